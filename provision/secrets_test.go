package provision_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

type (
	loginSpec struct{ Servers map[string][]state.Secret }
	loginPass = provision.Pass[loginSpec, state.Secret]
)

// loginDriver calls its function in Ensure.
type loginDriver func(*loginPass) error

func (d loginDriver) Ensure(_ context.Context, p *loginPass) error   { return d(p) }
func (loginDriver) Delete(context.Context, *loginPass) (bool, error) { return true, nil }

// loginURL does not parse. Every secret in this file contains "hunter".
const loginURL = "postgres://admin:hunter\"2/hunter@db/shop"

var testLogin = loginSpec{map[string][]state.Secret{"db": {state.NewSecret(loginURL)}}}

func parseLogin(spec loginSpec) error {
	_, err := url.Parse(spec.Servers["db"][0].Reveal())
	return err
}

func TestSecretsOfARecordAreRedactedFromStatusReportAndLog(t *testing.T) {
	for name, c := range map[string]struct {
		driver   loginDriver
		expected state.StatusValue
	}{
		"error":      {func(p *loginPass) error { return parseLogin(p.Spec) }, state.StatusError},
		"panic":      {func(p *loginPass) error { panic(parseLogin(p.Spec)) }, state.StatusError},
		"error kind": {func(p *loginPass) error { return errors.NewNotYetAvailable(parseLogin(p.Spec), "") }, state.StatusWaiting},
		"new outputs": {func(p *loginPass) error {
			p.Observed, p.SecretEnv = state.NewSecret("hunter3"), map[string]state.Secret{"TOKEN": state.NewSecret("hunter4")}
			return errors.New("hunter3 and hunter4 were refused")
		}, state.StatusError},
		"status and logger": {func(p *loginPass) error {
			err := parseLogin(p.Spec)
			p.Logger().With("url", loginURL).Warn(err.Error(), "error", err, slog.Group("request", "url", loginURL))
			p.Status = state.Status{Value: state.StatusBlocked, Message: err.Error(), Data: map[string]string{"url": loginURL}}
			return nil
		}, state.StatusBlocked},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				table, err := store.Resources[loginSpec, state.Secret](r.Store, "logins")
				require.NoError(t, err)
				var log bytes.Buffer
				p, err := provision.New(provision.Config[loginSpec, state.Secret]{
					Name: "logins", State: table, Driver: c.driver, Logger: slog.New(slog.NewTextHandler(&log, nil)),
				})
				r.Own(p, err)
				ref, err := table.Put(t.Context(), store.Resource[loginSpec]{Name: "shop", Spec: testLogin})
				r.Must(err)

				stored, _, err := table.Get(t.Context(), ref)
				require.NoError(t, err)
				status := stored.Report.Status
				r.RequireStatus(status, c.expected, "[redacted]")
				require.Contains(t, log.String(), "[redacted]")
				require.NotContains(t, fmt.Sprint(status.Message, status.Data, p.Report().Work.Failures, log.String()), "hunter")
			})
		})
	}
}

type cyclicSpec struct {
	Next     *cyclicSpec
	Values   map[string]any
	Password state.Secret
}

// dryRunDriver calls its function in DryRun.
type dryRunDriver struct {
	provision.Driver[*cyclicSpec, string]
	dryRun func() ([]string, error)
}

func (d dryRunDriver) DryRun(context.Context, state.Record[*cyclicSpec, string]) ([]string, error) {
	return d.dryRun()
}

type driverWrapper struct {
	provision.Driver[*cyclicSpec, string]
}

func (w driverWrapper) Unwrap() provision.Driver[*cyclicSpec, string] { return w.Driver }

func TestDryRunIsFoundThroughAWrapperAndRedacted(t *testing.T) {
	spec := &cyclicSpec{Password: state.NewSecret("hunter2")}
	spec.Next, spec.Values = spec, map[string]any{"token": state.NewSecret("hunter3")}
	spec.Values["self"] = spec.Values
	needs := []state.NeedOutput{{Secrets: map[string]state.Secret{"/Password": state.NewSecret("hunter4")}}}
	dryRun := func(implementation func() ([]string, error)) ([]string, error) {
		runner, found := provision.NewDryRunner(provision.Config[*cyclicSpec, string]{Driver: driverWrapper{dryRunDriver{dryRun: implementation}}})
		require.True(t, found)
		return runner.DryRun(t.Context(), state.Record[*cyclicSpec, string]{Spec: spec, Needs: needs})
	}

	changes, err := dryRun(func() ([]string, error) { return []string{"set hunter2, hunter3 and hunter4"}, nil })
	require.NoError(t, err)
	require.Equal(t, []string{"set [redacted], [redacted] and [redacted]"}, changes)
	_, err = dryRun(func() ([]string, error) { panic("hunter2") })
	require.EqualError(t, err, "panic: [redacted]")
	_, found := provision.NewDryRunner(provision.Config[string, string]{Driver: forgetful{}})
	require.False(t, found)
}

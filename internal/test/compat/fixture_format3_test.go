package compat_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/sample"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/schedule"
)

// This file writes what format 3 has added.

// format3Fields has the fields that a new fixture must use, by kind of record.
var format3Fields = map[string][]string{
	"application": {
		"revision", "isStable", "stable.needs", "workloadReport.halt.revision", "workloadReport.halt.ordinal", "workloadReport.halt.cause",
		"workloadReport.halt.minUptime", "removalPending", "removesOwned", "stopping", "hadData", "deferredExposure", "portsChangedAt",
	},
	"spec":   {"spec.args", "spec.operator.args", "spec.user.primaryGroup"},
	"stable": {"spec", "secretEnv"},
	"resource": {
		"removalPending", "removesOwned", "paused", "retain", "composed", "isRead", "isComposition", "composedAt", "needs", "formerNeeds",
		"labels", "traceParent", "spec.version", "spec.secrets", "report.observed.version", "report.observed.secrets",
	},
	"schedule":       {"through", "updated", "started", "running", "retryAt", "retries", "interrupted"},
	"agent-password": {"hash"},
	"identity":       {"id", "restoredAt"},
}

const traceParent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

// runApplication adds an application, and reports that its rollout is complete.
func (f filler) runApplication(name string, spec state.Spec) state.Ref {
	app := must(f.AddApplication(f.Context(), store.Application{Name: name, Spec: &spec, Scale: 1}))
	status, _, err := f.Application(f.Context(), app)
	f.ok(err, f.Units().HoldWorkload(f.Context(), app, "units"))
	for _, item := range status.Storage {
		f.provision(item.Ref)
	}
	f.reportUnit(app, sample.Status(state.StatusActive), state.Halt{})
	return app
}

func (f filler) reportUnit(app state.Ref, status state.Status, halt state.Halt) {
	workload, _, err := f.Units().Workload(f.Context(), app)
	unit := state.Unit{ID: app.Name + "-0", Current: true, Status: sample.Status(state.StatusRunning)}
	f.ok(err, f.Units().ReportWorkload(f.Context(), app, state.WorkloadReport{
		Generation: workload.Generation, Applied: workload.Generation, Status: status, Units: []state.Unit{unit}, Halt: halt,
	}))
}

// addRevisions has a halted rollout, an edit and an exposure that wait for it, and a removal
// that its stable revision keeps pending.
func (f filler) addRevisions() {
	ctx, ports := f.Context(), []state.Port{{Number: 8080}}
	cache := f.runApplication("cache", state.Spec{Image: "v1", Ports: ports})
	halted := f.runApplication("halted", state.Spec{
		Image: "v1", Ports: ports, Needs: []string{"cache"}, SecretEnv: map[string]state.Secret{"TOKEN": state.NewSecret("stable" + sample.Awkward)},
	})
	front := f.runApplication("front", state.Spec{Image: "v1", Ports: ports, Needs: []string{"halted"}})

	f.ok(f.SetSpec(ctx, halted, state.Spec{Image: "v2", Ports: []state.Port{{Number: 9090}}, User: &state.User{UID: 6, GID: 6, PrimaryGroup: true}}))
	workload, _, err := f.Units().Workload(ctx, halted)
	f.ok(err)
	f.reportUnit(halted, sample.Status(state.StatusError), state.Halt{Revision: workload.Revision, Ordinal: 1, Cause: "exit status 3", MinUptime: time.Minute})
	f.ok(f.SetSpec(ctx, front, state.Spec{Image: "v2", Ports: []state.Port{{Number: 9090}}, Needs: []string{"halted"}}),
		f.Expose(ctx, front, state.Exposure{}), f.RemoveApplication(ctx, cache))
}

// addRename has an application that stops, so that the storage of its need can be imported under a new name.
func (f filler) addRename() {
	ctx, data := f.Context(), state.StorageSpec{Provider: "disk", Size: state.GiB}
	previous := f.runApplication("mysql", state.Spec{Image: "v1", Storage: map[string]state.StorageSpec{"data": data}})
	client := f.runApplication("client", state.Spec{Image: "v1", Needs: []string{"mysql"}})
	status, _, err := f.Application(ctx, previous)
	f.ok(err)
	data.Import = []state.ProviderID{status.Storage[0].Info.ProviderID}
	f.ok(f.Write(ctx, func(b *store.Batch) error {
		b.PutApplication(store.Application{Name: "maria", Scale: 1, Spec: &state.Spec{Image: "v1", Storage: map[string]state.StorageSpec{"data": data}}})
		b.PutApplication(store.Application{Name: client.Name, Scale: 1, Spec: &state.Spec{Image: "v1", Needs: []string{"maria"}}})
		b.Remove(previous)
		return nil
	}))
}

// addResources has a composition with a child, needs, and owners whose removal waits for what they own.
func (f filler) addResources() {
	ctx, accounts, credentials := f.Context(), openAccounts(f.Store), sample.OperatorInfo().Pull
	putActive := func(resource store.Resource[state.Credentials]) state.Ref {
		ref := must(accounts.Put(ctx, resource))
		f.ok(accounts.Hold(ctx, ref, "accounts"), accounts.Report(ctx, ref, state.Report[state.Credentials]{
			Generation: 1, Status: sample.Status(state.StatusActive), Observed: credentials,
		}))
		return ref
	}
	first, second := putActive(store.Resource[state.Credentials]{Name: "first"}), putActive(store.Resource[state.Credentials]{Name: "second"})
	moved := store.Resource[state.Credentials]{Name: "moved", Needs: []state.Ref{first}, Labels: map[string]string{"tier": "gold"}, Retain: true, Spec: credentials}
	putActive(moved)
	moved.Needs = []state.Ref{second}
	must(accounts.Put(ctx, moved))
	f.ok(accounts.Remove(ctx, first), f.Pause(ctx, second))

	ownerResource, ownerApplication := putActive(store.Resource[state.Credentials]{Name: "owner"}), f.runApplication("owner", state.Spec{Image: "v1"})
	putActive(store.Resource[state.Credentials]{Name: "of-resource", Owner: ownerResource})
	putActive(store.Resource[state.Credentials]{Name: "of-application", Owner: ownerApplication, Needs: []state.Ref{ownerApplication}})
	f.ok(accounts.Remove(ctx, ownerResource), f.RemoveApplication(ctx, ownerApplication))

	tenants := must(store.Resources[string, string](f.Store, "tenants"))
	composer := must(provision.New(provision.Config[string, string]{
		Name: "tenants", State: tenants, Logger: slog.New(slog.DiscardHandler),
		Driver: store.Compose(tenants, func(c *store.Composition, tenant state.Record[string, string]) (string, error) {
			login, err := c.Put(accounts, store.Resource[state.Credentials]{Name: tenant.Ref.Name, Spec: credentials}).GetObserved()
			return login.Username, err
		}),
	}))
	tenant := must(tenants.Put(ctx, store.Resource[string]{Name: "acme", Spec: "gold"}))
	synctest.Wait()
	child := must(accounts.Select(ctx, store.Query{Owner: tenant}))[0].Ref
	f.ok(accounts.Hold(ctx, child, "accounts"), accounts.Report(ctx, child, state.Report[state.Credentials]{
		Generation: 1, Status: sample.Status(state.StatusActive), Observed: credentials,
	}), tenants.WaitLive(ctx, tenant), worker.Stop(composer))
}

// addJobRecords has a job that waits to retry, one that a stop has interrupted, and one whose
// result is never recorded. It closes the store during that last run.
func (f filler) addJobRecords() {
	runJob := func(name string, run func(_ context.Context, stop func()) error) {
		ctx, stop := context.WithTimeout(f.Context(), 90*time.Minute)
		defer stop()
		job := must(schedule.NewJob(schedule.JobConfig{
			Name: name, Times: schedule.Every(24 * time.Hour), RunAtStart: true, Retries: 5, Backoff: backoff.Policy{Min: time.Hour, Max: time.Hour},
			Logger: slog.New(slog.DiscardHandler), Run: func(ctx context.Context) error { return run(ctx, stop) },
		}))
		if err := f.Lead(ctx, func(ctx context.Context, _ *store.Store) error { return job.Run(ctx) }); !errors.Is(err, store.ErrClosed) {
			f.ok(err)
		}
	}
	runJob("failing", func(context.Context, func()) error { return errors.New("injected failure") })
	runJob("interrupted", func(ctx context.Context, stop func()) error {
		stop()
		return ctx.Err()
	})
	runJob("running", func(context.Context, func()) error { return f.Close() })
}

func requireFormat3Fields(t *testing.T, backup []byte) {
	t.Helper()
	stored := parseBackup(backup)
	for kind, fields := range format3Fields {
		for _, field := range fields {
			require.True(t, stored.hasField(kind, field), "no %s record has the field %s", kind, field)
		}
	}
}

package provision_test

import (
	"context"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/fault"
	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
)

func TestSaveReportsWaitingUnlessTheDriverHasSetAStatus(t *testing.T) {
	for name, c := range map[string]struct {
		setStatus func(*pass)
		expected  state.Status
	}{
		"default":      {func(*pass) {}, state.Waiting("provisioning")},
		"message only": {func(p *pass) { p.Status.Message = "copying" }, state.Waiting("copying")},
		"active":       {func(p *pass) { p.Status = state.Status{Value: state.StatusActive} }, state.Status{Value: state.StatusActive}},
		"blocked":      {func(p *pass) { p.Status.Value = state.StatusBlocked }, state.Status{Value: state.StatusBlocked}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				r.ensure = func(p *pass) error {
					p.Observed = "password"
					c.setStatus(p)
					err := p.Save(t.Context())
					time.Sleep(time.Second)
					p.Status.Value = state.StatusActive
					return err
				}
				r.start()
				web := r.put("web", "v1")
				r.shows(web, c.expected.Value, c.expected.Message, "password")
				require.WithinDuration(t, time.Now(), r.record(web).Report.Status.Since, 0)
				r.Pass(time.Second)
				r.shows(web, state.StatusActive, "", "password")
			})
		})
	}
}

func TestSaveInAResyncWritesNothing(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.Resync = time.Minute
		r.ensure = func(p *pass) error { p.Observed = "password"; return p.Save(t.Context()) }
		r.start()
		r.put("web", "v1")
		writeCount := r.Writes()
		r.Pass(90 * time.Second)
		r.called("ensure web", "ensure web")
		require.Equal(t, writeCount, r.Writes())
	})
}

// setToken is the result of a cloud call that returns a token only once.
func setToken(p *pass) {
	p.Observed, p.SecretEnv = "id-1", map[string]state.Secret{"TOKEN": state.NewSecret("shown once")}
}

func requireToken(r *rig, ref state.Ref, expected state.StatusValue) {
	r.T.Helper()
	r.shows(ref, expected, "", "id-1")
	require.Equal(r.T, "shown once", r.record(ref).Report.SecretEnv["TOKEN"].Reveal())
}

func TestWhatACallReturnsDuringAStopIsStored(t *testing.T) {
	for name, c := range map[string]struct {
		finish   func(*pass) error
		expected state.StatusValue
	}{
		"success":   {func(*pass) error { return nil }, state.StatusActive},
		"Again":     {func(p *pass) error { p.Again(); return nil }, ""},
		"cancelled": {func(*pass) error { return context.Canceled }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				r.ensure = func(p *pass) error { time.Sleep(time.Second); setToken(p); return c.finish(p) }
				p := r.start()
				web := r.put("web", "v1")
				require.NoError(t, worker.Stop(p))
				requireToken(r, web, c.expected)
			})
		})
	}
}

func TestStopGivesUpOnAStateThatHangs(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.State.Add(pt.StateFault{Call: pt.Report, Mode: fault.Hang})
		p := r.start()
		r.put("web", "v1")
		started := time.Now()
		require.NoError(t, worker.Stop(p))
		require.Equal(t, 5*time.Second, time.Since(started))
	})
}

func TestWhatACallReturnedReachesTheNextPass(t *testing.T) {
	for name, finish := range map[string]func(*rig, *pass){
		"Again":        func(_ *rig, p *pass) { p.Again() },
		"State outage": func(r *rig, _ *pass) { r.State.Add(pt.StateFault{Call: pt.Report, Err: io.EOF, Times: 5}) },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(_ *testing.T, r *rig) {
				isFirst := true
				r.ensure = func(p *pass) error {
					if isFirst {
						isFirst = false
						setToken(p)
						finish(r, p)
					}
					return nil
				}
				r.start()
				web := r.put("web", "v1")
				r.Pass(time.Minute)
				requireToken(r, web, state.StatusActive)
			})
		})
	}
}

func TestOutputsThatWaitForARetryAreStoredOnStop(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.ensure = func(p *pass) error { setToken(p); return nil }
		repair := r.State.Add(pt.StateFault{Call: pt.Report})
		p := r.start()
		web := r.put("web", "v1")
		repair()
		require.NoError(t, worker.Stop(p))
		requireToken(r, web, "")
	})
}

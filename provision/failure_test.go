package provision_test

import (
	"context"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func TestFailureIsTheStatusBesideWhatWasObserved(t *testing.T) {
	for name, c := range map[string]struct {
		fail    func() error
		value   state.StatusValue
		text    string
		retried bool
	}{
		"error":   {func() error { return io.EOF }, state.StatusError, "EOF", true},
		"panic":   {func() error { panic("oops") }, state.StatusError, "oops", true},
		"wait":    {func() error { return errors.NotYetAvailablef("zone") }, state.StatusWaiting, "zone", true},
		"refusal": {func() error { return errors.NotValidf("name") }, state.StatusError, "name", false},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				r.ensure = func(p *pass) error {
					if p.Observed = "part of " + p.Spec; p.Spec == "bad" {
						return c.fail()
					}
					return nil
				}
				r.start()
				web := r.put("web", "bad")
				r.shows(web, c.value, c.text, "part of bad")
				r.called("ensure web")
				writes := r.Writes()
				if r.Pass(pt.Retry); c.retried {
					r.called("ensure web")
				}
				r.called()
				require.Equal(t, writes, r.Writes())
				r.put("web", "good")
				r.shows(web, state.StatusActive, "", "part of good")
			})
		})
	}
}

func TestCallThatIgnoresItsTimeoutShowsUntilItReturns(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		stall := time.Hour
		r.ensure = func(*pass) error { time.Sleep(stall); stall = 0; return nil }
		r.start()
		web := r.put("web", "v1")
		r.Pass(2 * time.Minute)
		r.shows(web, state.StatusError, "ignoring its timeout", "")
		r.Pass(time.Hour)
		r.shows(web, state.StatusActive, "", "")
	})
}

func TestObservationThatStateRefusesIsTheFailure(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.ensure = func(p *pass) error {
			if p.Observed = p.Spec; p.Spec == "huge" {
				p.Observed = strings.Repeat("x", store.MaxValue)
			}
			return nil
		}
		r.start()
		web := r.put("web", "small")
		r.put("web", "huge")
		r.shows(web, state.StatusError, "the limit is", "small")
		require.Equal(t, r.record(web).Generation, r.record(web).Report.Generation)
		r.remove(web)
		r.gone(web)
	})
}

func TestExplainerRewritesTheReportOfAFailure(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.ensure = func(p *pass) error { p.Observed = "half"; return io.EOF }
		r.config.Driver = explainer{r, func(p *pass, cause error) {
			assert.ErrorIs(t, cause, io.EOF)
			p.Status.Value, p.Observed = state.StatusBlocked, p.Observed+", explained"
		}}
		r.start()
		r.shows(r.put("web", "v1"), state.StatusBlocked, "EOF", "half, explained")
	})
}

func TestExplainerThatPanicsDoesNotHideTheFailure(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.ensure = func(*pass) error { return io.EOF }
		r.config.Driver = explainer{r, func(*pass, error) { panic("oops") }}
		p := r.start()
		r.put("web", "v1")
		require.Contains(t, p.Report().Work.Failures[0].Error, "EOF")
		require.Contains(t, p.Report().Work.Failures[0].Error, "oops")
	})
}

func TestRefusalIsRetriedUntilItShows(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.ensure = func(*pass) error { return errors.NotValidf("name") }
		r.State.Add(pt.StateFault{Call: pt.Report, Times: 1})
		r.start()
		web := r.put("web", "v1")
		r.Pass(time.Hour)
		r.shows(web, state.StatusError, "name", "")
		r.called("ensure web", "ensure web")
	})
}

// failingReader is a State whose first read fails.
type failingReader struct {
	*rig
	hasFailed bool
}

func (s *failingReader) Get(ctx context.Context, ref state.Ref) (record, bool, error) {
	if !s.hasFailed {
		s.hasFailed = true
		return record{}, false, io.EOF
	}
	return s.rig.Get(ctx, ref)
}

func TestFailedReadDoesNotEndThePauseOfARecord(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		owner, err := r.Store.AddApplication(t.Context(), store.Application{Name: "web"})
		require.NoError(t, err)
		require.NoError(t, r.Store.Pause(t.Context(), owner))
		ref, err := r.table.Put(t.Context(), store.Resource[string]{Name: "role", Owner: owner, Spec: "v1"})
		require.NoError(t, err)
		r.config.State = &failingReader{rig: r}
		r.start()
		r.Pass(pt.Retry)
		r.called()
		require.True(t, r.record(ref).Paused)
	})
}

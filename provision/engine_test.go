package provision_test

import (
	"context"
	"io"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/workertest"
)

func TestRecordIsEnsuredUnderItsHoldAndKeptUntilItIsGone(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.ensure = func(p *pass) error { assert.True(t, p.Held()); return nil }
		deletes := 0
		r.delete = func(*pass) (bool, error) { deletes++; return deletes > 1, nil }
		r.start()
		web := r.put("web", "v1")
		r.shows(web, state.StatusActive, "", "")
		r.remove(web)
		r.shows(web, state.StatusWaiting, "removing", "")
		r.Pass(time.Second)
		r.gone(web)
		r.called("ensure web", "delete web", "delete web")
	})
}

func TestWithoutHoldsWhatWasMadeIsDeletedOnceItsRecordHasGone(t *testing.T) {
	for name, failure := range map[string]error{"after a success": nil, "after a failure": errors.NotValidf("half of it")} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				var deleted pass
				r.config.State = withoutHolds{r}
				r.ensure = func(p *pass) error { p.Observed = "id-1"; return failure }
				r.delete = func(p *pass) (bool, error) { deleted = *p; return true, nil }
				r.start()
				web := r.put("web", "v1")
				require.Empty(t, r.record(web).Holds)
				r.remove(web)
				r.gone(web)
				r.called("ensure web", "delete web")
				require.Equal(t, state.Dead, deleted.Life)
				require.Equal(t, "v1", deleted.Spec)
				require.Equal(t, "id-1", deleted.Observed)
			})
		})
	}
}

func TestWithoutHoldsADeleteIsRetriedAndMadeAgainAfterSettling(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.config.State, r.config.Settle = withoutHolds{r}, time.Minute
		deletes := 0
		r.delete = func(*pass) (bool, error) {
			if deletes++; deletes == 1 {
				return false, errors.NotValidf("even this")
			}
			return true, nil
		}
		r.start()
		r.remove(r.put("web", "v1"))
		r.Pass(time.Minute - 1)
		r.called("ensure web", "delete web", "delete web")
		r.Pass(time.Hour)
		r.called("delete web")
	})
}

func TestPlannerChoosesTheAction(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.Driver = planner{r, func(p *pass) (provision.Action, error) {
			p.Status = state.Waiting("not yet")
			if p.Spec == "refuse" {
				return provision.Ensure, provision.CloudError("planning", errors.NotValidf("spec"))
			}
			return map[string]provision.Action{"skip": provision.Skip, "wait": provision.Wait, "up": provision.Ensure, "down": provision.Delete}[p.Spec], nil
		}}
		r.start()
		web := r.put("web", "skip")
		require.Zero(t, r.Writes())
		r.put("web", "wait")
		r.shows(web, state.StatusWaiting, "not yet", "")
		r.put("web", "refuse")
		r.shows(web, state.StatusError, "planning: spec not valid", "")
		r.put("web", "no action")
		r.shows(web, state.StatusError, "unknown action 0", "")
		require.Zero(t, r.State.Calls(pt.Hold))
		r.called()

		r.put("web", "up")
		r.shows(web, state.StatusActive, "", "up")
		r.put("web", "down")
		r.called("ensure web", "delete web")
		require.Empty(t, r.record(web).Holds, "a living record is let go once it is taken down")
	})
}

func TestWhatAPlanObservesIsStoredBeforeTheHold(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.Driver = planner{r, func(p *pass) (provision.Action, error) { p.Observed = "about to"; return provision.Ensure, nil }}
		repair := r.State.Add(pt.StateFault{Call: pt.Report})
		r.start()
		web := r.put("web", "v1")
		require.Zero(t, r.State.Calls(pt.Hold))
		r.called()

		r.ensure = func(p *pass) error {
			stored, _, err := r.table.Get(t.Context(), p.Ref)
			assert.Equal(t, "about to", stored.Report.Observed)
			return err
		}
		repair()
		r.Pass(pt.Retry)
		r.shows(web, state.StatusActive, "", "about to")
	})
}

func TestFilteredRecordIsLeftAloneUntilItIsRemoved(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		matching := "web"
		r.config.Filter = func(_ context.Context, ref state.Ref) (bool, error) { return ref.Name == matching, nil }
		p := r.start()
		web, db := r.put("web", "v1"), r.put("db", "v1")
		require.Zero(t, r.record(db).Report)
		r.remove(db)
		r.called("ensure web")

		workertest.CleanStop(t, p)
		matching = ""
		r.start()
		r.put("web", "v2")
		r.shows(web, state.StatusActive, "", "v1")
		r.remove(web)
		r.gone(web)
		r.called("delete web")
	})
}

func TestFailingFilterShowsUnlessOnlyOthersHoldTheRecord(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.Filter = func(context.Context, state.Ref) (bool, error) { return false, io.EOF }
		web, theirs := r.put("web", "v1"), r.put("theirs", "v1")
		r.Must(r.table.Hold(t.Context(), theirs, "other"))
		r.start()
		r.shows(web, state.StatusError, "filtering: EOF", "")
		require.Zero(t, r.record(theirs).Report)
		r.called()
	})
}

func TestRemovalSettlesOnlyWhileACallMayBeInFlight(t *testing.T) {
	for name, c := range map[string]struct {
		failure   error
		otherHold bool
		settles   bool
	}{
		"success":         {},
		"refusal":         {failure: errors.NotSupportedf("that")},
		"wait":            {failure: errors.NotYetAvailablef("that")},
		"unknown outcome": {failure: io.EOF, settles: true},
		"another holder":  {otherHold: true, settles: true},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				r.config.Settle, r.ensure = time.Minute, func(*pass) error { return c.failure }
				web := r.put("web", "v1")
				if c.otherHold {
					r.Must(r.table.Hold(t.Context(), web, "other"))
				}
				r.start()
				r.Must(r.table.LiftHold(t.Context(), web, "other"))
				r.remove(web)
				r.called("ensure web", "delete web")
				if c.settles {
					r.Pass(time.Minute - 1)
					r.shows(web, state.StatusWaiting, "removing: waiting up to 1m0s, since an earlier call may still take effect", "")
					r.Pass(1)
					r.called("delete web")
				}
				r.gone(web)
			})
		})
	}
}

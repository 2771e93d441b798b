package provision_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
)

// lossyState can lose holds, and sets Retain and Paused once retain is true.
type lossyState struct {
	*rig
	retain atomic.Bool
}

func (*lossyState) CanLoseHolds() bool { return true }

func (s *lossyState) Get(ctx context.Context, ref state.Ref) (record, bool, error) {
	result, found, err := s.rig.Get(ctx, ref)
	result.Retain, result.Paused = s.retain.Load(), s.retain.Load()
	return result, found, err
}

func TestRecordThatLostItsHoldIsStillDeleted(t *testing.T) {
	for name, hasOtherHold := range map[string]bool{"record has gone": false, "record is dying": true} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				var deleted string
				r.config.State = &lossyState{rig: r}
				r.delete = func(p *pass) (bool, error) { deleted = p.Spec + " " + p.Observed; return true, nil }
				r.start()
				web := r.put("web", "v1")
				r.called("ensure web")
				if hasOtherHold {
					r.Must(r.table.Hold(t.Context(), web, "other"))
				}
				r.Must(r.table.LiftHold(t.Context(), web, "things"))
				r.remove(web)
				r.Must(r.table.LiftHold(t.Context(), web, "other"))
				r.Pass(time.Hour)
				r.called("delete web")
				require.Equal(t, "v1 v1", deleted)
			})
		})
	}
}

func TestRecordThatLostItsHoldIsRetainedAsLastRead(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		lossy := &lossyState{rig: r}
		r.config.State = lossy
		r.start()
		web := r.put("web", "v1")
		lossy.retain.Store(true)
		r.put("web", "v2")
		r.Must(r.table.LiftHold(t.Context(), web, "things"))
		r.remove(web)
		r.gone(web)
		r.called("ensure web")
	})
}

func TestRecordThatLostItsReportIsStillDeleted(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.State, r.config.Settle = &lossyState{rig: r}, time.Minute
		r.start()
		web := r.put("web", "v1")
		r.Must(r.table.Report(t.Context(), web, state.Report[string]{Generation: 1}))
		r.remove(web)
		r.called("ensure web", "delete web")
	})
}

// claimingState claims each record that has no hold, and counts the calls of Get.
type claimingState struct {
	*rig
	getCount atomic.Int32
}

func (s *claimingState) Get(ctx context.Context, ref state.Ref) (record, bool, error) {
	s.getCount.Add(1)
	return s.rig.Get(ctx, ref)
}

func (s *claimingState) Claim(ctx context.Context, ref state.Ref, hold state.Hold) (_ record, claimed bool) {
	if before, _, _ := s.rig.Get(ctx, ref); len(before.Holds) > 0 || s.Hold(ctx, ref, hold) != nil {
		return record{}, false
	}
	result, _, err := s.rig.Get(ctx, ref)
	return result, err == nil
}

func TestClaimReplacesBothReadsOfANewRecord(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		claiming := &claimingState{rig: r}
		r.config.State, r.config.Settle = claiming, time.Minute
		r.start()
		web := r.put("web", "v1")
		r.shows(web, state.StatusActive, "", "v1")
		require.Equal(t, []state.Hold{"things"}, r.record(web).Holds)
		require.Zero(t, claiming.getCount.Load())

		r.remove(web)
		r.gone(web) // The first holder does not wait for an earlier process's calls.
	})
}

func TestFilterAndPlannerPrecedeAnyClaim(t *testing.T) {
	for name, configure := range map[string]func(*rig){
		"Filter": func(r *rig) {
			r.config.Filter = func(context.Context, state.Ref) (bool, error) { return false, nil }
		},
		"Planner": func(r *rig) {
			r.config.Driver = planner{r, func(*pass) (provision.Action, error) { return provision.Skip, nil }}
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				r.config.State = &claimingState{rig: r}
				configure(r)
				r.start()
				require.Empty(t, r.record(r.put("web", "v1")).Holds)
			})
		})
	}
}

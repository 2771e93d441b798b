package provision_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/state"
)

var orphan = state.Ref{UID: "orphan", Name: "old"}

func TestOrphanIsReportedAndLeft(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.cloudHas(orphan)
		r.config.OnOrphan = func(ref state.Ref) { r.note("told of " + ref.Name) }
		p := r.start()
		r.Pass(time.Hour)
		r.called("told of old")
		require.Len(t, p.Report().Work.Failures, 1)
		require.Equal(t, orphan.String(), p.Report().Work.Failures[0].Key)
	})
}

func TestWhatHasARecordIsNoOrphan(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		web := r.put("web", "v1")
		r.cloudHas(web)
		r.config.RemoveOrphans, r.config.OnOrphan = true, func(state.Ref) { r.note("told") }
		r.start()
		r.shows(web, state.StatusActive, "", "v1")
		r.remove(web)
		require.NotContains(t, r.calls, "told")
	})
}

func TestOrphanIsRemovedIfAskedAndAgainAfterSettling(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.cloudHas(orphan)
		r.config.RemoveOrphans, r.config.Settle = true, time.Minute
		r.config.OnOrphan = func(ref state.Ref) { r.note("told of " + ref.Name) }
		r.delete = func(p *pass) (bool, error) {
			assert.Equal(t, record{Ref: orphan, Life: state.Dead}, p.Record)
			return true, nil
		}
		p := r.start()
		r.called("told of old", "delete old")
		r.Pass(time.Hour)
		r.called("delete old")
		require.Zero(t, p.Report().Work.Failing)
	})
}

func TestHookThatPanicsDoesNotKeepAnOrphan(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.cloudHas(orphan)
		r.config.RemoveOrphans, r.config.OnOrphan = true, func(state.Ref) { panic("oops") }
		r.start()
		r.Pass(pt.Retry)
		r.called("delete old")
	})
}

package provision_test

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/backoff"
)

func TestPollingOfSlowDeletionsBacksOffAndObeysRetryRate(t *testing.T) {
	const recordCount, duration = 300, 10 * time.Minute
	for retryRate, maxCallCount := range map[float64]int64{0: 30 * recordCount, 2: 2*recordCount + 2*600 + 60} {
		t.Run(fmt.Sprint("RetryRate=", retryRate), func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				var callCount atomic.Int64
				finishTime := time.Now().Add(duration)
				r.config.RetryRate, r.config.Backoff = retryRate, backoff.Policy{}
				r.delete = func(*pass) (bool, error) { callCount.Add(1); return !time.Now().Before(finishTime), nil }
				p := r.start()
				for i := range recordCount {
					r.remove(r.put(fmt.Sprint(i), "v1"))
				}
				r.Pass(duration - time.Second)
				require.Zero(t, p.Report().Work.Failing)
				r.Pass(31 * time.Second)
				remaining, err := r.table.List(t.Context())
				require.NoError(t, err)
				require.Empty(t, remaining)
				require.LessOrEqual(t, callCount.Load(), maxCallCount)
				t.Log(callCount.Load(), "calls of Delete")
			})
		})
	}
}

// retainingState sets Retain on every record.
type retainingState struct{ *rig }

func (s retainingState) Get(ctx context.Context, ref state.Ref) (record, bool, error) {
	result, found, err := s.rig.Get(ctx, ref)
	result.Retain = true
	return result, found, err
}

func TestRetainedRecordIsRemovedWithoutDelete(t *testing.T) {
	for name, prepare := range map[string]func(*rig){
		"default":             func(*rig) {},
		"State without holds": func(r *rig) { r.config.State = withoutHolds{r.config.State} },
		"unknown outcome":     func(r *rig) { r.config.Settle, r.ensure = time.Minute, failOnce(returnEOF) },
		"Planner": func(r *rig) {
			r.config.Driver = planner{r, func(*pass) (provision.Action, error) { return provision.Ensure, nil }}
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(_ *testing.T, r *rig) {
				r.config.State = retainingState{r}
				prepare(r)
				r.start()
				web := r.put("web", "v1")
				r.remove(web)
				r.gone(web)
				r.Pass(time.Hour)
				r.called("ensure web")
			})
		})
	}
}

func TestObjectIsNotRetainedOnlyToBeRemovedAsAnOrphan(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		web := r.put("web", "v1")
		r.config.State, r.config.RemoveOrphans = retainingState{r}, true
		r.cloudHas(web)
		r.start()
		r.remove(web)
		r.Pass(time.Minute)
		r.shows(web, state.StatusError, "not a provision.Releaser", "v1")
		require.NotContains(r.T, r.calls, "delete web")
	})
}

// laggingReleaser fails its first Release, and finds the object for 10 seconds after the next.
type laggingReleaser struct {
	*rig
	hasFailed  bool
	releasedAt time.Time
}

func (d *laggingReleaser) Release(context.Context, *pass) error {
	if !d.hasFailed {
		d.hasFailed = true
		return io.EOF
	}
	if d.releasedAt.IsZero() {
		d.releasedAt = time.Now()
	}
	return nil
}

func (d *laggingReleaser) Exists(context.Context, state.Ref) (bool, error) {
	return d.releasedAt.IsZero() || time.Since(d.releasedAt) < 10*time.Second, nil
}

func TestRetainedRecordStaysUntilItsObjectIsNoLongerFound(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.config.State, r.config.Driver, r.config.RemoveOrphans = retainingState{r}, &laggingReleaser{rig: r}, true
		r.start()
		web := r.put("web", "v1")
		r.remove(web)
		r.shows(web, state.StatusError, "EOF", "v1")
		r.Pass(10 * time.Second)
		r.shows(web, state.StatusWaiting, "removing", "v1")
		r.Pass(time.Minute)
		r.gone(web)
		r.called("ensure web")
	})
}

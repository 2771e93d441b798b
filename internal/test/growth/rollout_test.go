package growth_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// rollingBroker has one workload, whose first units have been replaced.
type rollingBroker struct {
	units.Broker
	events          reconcile.Hub[state.Ref]
	scale           int
	replaced, reads atomic.Int64
}

func (b *rollingBroker) WatchWorkloads(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return b.events.Watch(ctx, sink, func() []state.Ref { return nil })
}

func (*rollingBroker) EnsureWorkload(context.Context, broker.Workload) error { return nil }

func (b *rollingBroker) Workload(context.Context, state.Ref) (broker.WorkloadStatus, bool, error) {
	b.reads.Add(1)
	have := broker.WorkloadStatus{Generation: 1}
	for i := range b.scale {
		have.Units = append(have.Units, state.Unit{
			ID: strconv.Itoa(i), Ordinal: i, Status: state.Status{Value: state.StatusRunning}, Current: int64(i) < b.replaced.Load(),
		})
	}
	return have, true, nil
}

// roll replaces a unit every 5ms. It returns the passes, and how late the end was reported.
func roll(t *testing.T, scale int) (passes int64, late time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		s, err := store.New(store.Config{})
		require.NoError(t, err)
		app, err := s.AddApplication(t.Context(), store.Application{Name: "web", Spec: new(specWith()), Scale: scale})
		require.NoError(t, err)
		cloud := &rollingBroker{scale: scale}
		p, err := units.New(units.Config{State: s.Units(), Broker: cloud, Resync: -1, Logger: quiet})
		require.NoError(t, err)
		defer func() { assert.NoError(t, worker.Stop(p)) }()
		for range scale {
			time.Sleep(5 * time.Millisecond)
			cloud.replaced.Add(1)
			cloud.events.Changed(app)
		}
		ended := time.Now()
		require.NoError(t, s.WaitLive(t.Context(), app))
		passes, late = cloud.reads.Load(), time.Since(ended)
	})
	return passes, late
}

// Each pass reads every unit, so their number must not grow with the scale too.
func TestALargerRolloutTakesNoMorePasses(t *testing.T) {
	small, _ := roll(t, 50)
	large, late := roll(t, 500)
	assert.LessOrEqual(t, large, small+2)
	assert.LessOrEqual(t, late, 110*time.Millisecond)
}

func TestASmallRolloutIsReportedAtOnce(t *testing.T) {
	_, late := roll(t, 20)
	assert.Zero(t, late)
}

package store_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/sharedtest"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

func TestLeadWorkersAreCancelledTogetherAndComeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link := sharedtest.NewDatabase().Connect()
		link.RequireFaultsFire(t)
		s, err := store.OpenShared(t.Context(), link, store.Config{Replica: "a"})
		require.NoError(t, err)
		defer func() { assert.NoError(t, s.Close()) }()

		var clouds atomic.Int32
		release := make(chan struct{})
		w := s.LeadWorkers(worker.SupervisorConfig{}, func(*store.Store) []worker.Child {
			return []worker.Child{
				{Name: "cloud", Run: func(ctx context.Context) error {
					clouds.Add(1)
					defer clouds.Add(-1)
					<-ctx.Done()
					return nil
				}},
				{Name: "slow", Needs: []string{"cloud"}, Run: func(ctx context.Context) error {
					<-ctx.Done()
					<-release
					return nil
				}},
			}
		})
		after := func(d time.Duration) worker.Report {
			synctest.Sleep(d)
			return w.(worker.Reporter).Report()
		}
		report := after(time.Second)
		assert.Equal(t, &worker.LeadReport{Leader: "a", Self: true, Term: 1}, report.Lead)
		assert.Len(t, report.Children, 2)

		link.Inject(sharedtest.Cut)
		assert.Equal(t, &worker.LeadReport{Term: 1, WaitingFor: "the work of the last term to stop"}, after(5*time.Second).Lead)
		assert.Zero(t, clouds.Load(), "the cloud does not wait for the child that needs it")

		close(release)
		assert.Regexp(t, "^the database: .*the connection is cut", after(time.Second).Lead.WaitingFor)
		link.Inject(sharedtest.None)
		assert.Equal(t, &worker.LeadReport{Leader: "a", Self: true, Term: 2}, after(5*time.Second).Lead)
		assert.EqualValues(t, 1, clouds.Load())
		assert.NoError(t, worker.Stop(w))
	})
}

func TestLeadWorkersEndWithACriticalChild(t *testing.T) {
	s, err := store.New(store.Config{})
	require.NoError(t, err)
	err = s.LeadWorkers(worker.SupervisorConfig{}, func(*store.Store) []worker.Child {
		return []worker.Child{{Name: "cloud", Critical: true, Run: func(context.Context) error { return backoff.Permanent(assert.AnError) }}}
	}).Wait()
	require.ErrorIs(t, err, assert.AnError)
	assert.True(t, backoff.IsPermanent(err), "its own supervisor must not start it again")
}

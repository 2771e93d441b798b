package provision_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/reconcile"
)

const commitDuration = 10 * time.Millisecond

// slowState delays each write by commitDuration, however many there are.
type slowState struct {
	*store.Table[string, string]
	batchesWrites bool
}

func (s slowState) BatchesWrites() bool { return s.batchesWrites }

func (s slowState) Hold(ctx context.Context, ref state.Ref, hold state.Hold) error {
	time.Sleep(commitDuration)
	return s.Table.Hold(ctx, ref, hold)
}

func (s slowState) LiftHold(ctx context.Context, ref state.Ref, hold state.Hold) error {
	time.Sleep(commitDuration)
	return s.Table.LiftHold(ctx, ref, hold)
}

func (s slowState) Report(ctx context.Context, ref state.Ref, report state.Report[string]) error {
	time.Sleep(commitDuration)
	return s.Table.Report(ctx, ref, report)
}

func (r *rig) putMany(count int) (refs []state.Ref) {
	for index := range count {
		refs = append(refs, r.put(fmt.Sprint("record", index), "v1"))
	}
	return refs
}

func TestPassesOfABatcherWaitForCommitsTogether(t *testing.T) {
	const recordCount, concurrency = 200, 2
	for batchesWrites, expectedDuration := range map[bool]time.Duration{true: 2 * commitDuration, false: 2 * recordCount / concurrency * commitDuration} {
		run(t, func(t *testing.T, r *rig) {
			r.config.State, r.config.Concurrency = slowState{r.table, batchesWrites}, concurrency
			refs, started := r.putMany(recordCount), time.Now()
			r.start()
			for _, ref := range refs {
				require.NoError(t, r.table.WaitLive(t.Context(), ref))
			}
			require.Equal(t, expectedDuration, time.Since(started))

			started = time.Now()
			require.NoError(t, r.Store.RemoveModel(t.Context()))
			for _, ref := range refs {
				require.NoError(t, r.Store.WaitRemoved(t.Context(), ref))
			}
			require.Equal(t, expectedDuration, time.Since(started))
		})
	}
}

func TestRecordThatIsHeldAheadLosesNeitherItsTimeoutNorItsEdits(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.State, r.config.Concurrency = slowState{r.table, true}, 1
		r.ensure = func(p *pass) error {
			time.Sleep(50 * time.Second)
			p.Observed = p.Spec
			return nil
		}
		refs := r.putMany(10)
		r.start()
		r.Pass(time.Second)
		// Exactly one record has begun its Ensure.
		refs = slices.DeleteFunc(refs, func(ref state.Ref) bool { return r.calls[0] == "ensure "+ref.Name })
		r.calls = nil
		for _, ref := range refs {
			require.Equal(t, []state.Hold{"things"}, r.record(ref).Holds)
		}

		edited, removed, paused := refs[0], refs[1], refs[2]
		r.put(edited.Name, "v2")
		r.Pass(time.Minute)
		require.Equal(t, []string{"ensure " + edited.Name}, r.calls, "a live change goes first")
		r.remove(removed)
		r.Must(r.Store.Pause(t.Context(), paused))
		r.Pass(time.Hour)
		r.shows(edited, state.StatusActive, "", "v2")
		r.gone(removed)
		for _, ref := range refs[3:] {
			r.shows(ref, state.StatusActive, "", "v1")
		}
		require.Len(t, r.calls, len(refs)-2, "the removed and the paused record get no call, and each other gets one")
	})
}

// interruptedState has a watch that fails whenever interruptions receives.
type interruptedState struct {
	slowState
	interruptions chan struct{}
}

func (s interruptedState) Watch(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		select {
		case <-s.interruptions:
		case <-ctx.Done():
		}
	}()
	return s.slowState.Watch(ctx, sink)
}

func TestRecordThatIsHeldAheadIsDeletedIfAnotherProcessMayHaveEnsuredIt(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		interrupted := interruptedState{slowState{r.table, true}, make(chan struct{})}
		r.config.State, r.config.Concurrency = interrupted, 1
		r.ensure = func(*pass) error { time.Sleep(50 * time.Second); return nil }
		refs := r.putMany(2)
		r.start()
		r.Pass(time.Second)
		interrupted.interruptions <- struct{}{}
		for _, ref := range refs {
			r.remove(ref)
		}
		r.Pass(time.Hour)
		require.ElementsMatch(t, []string{"delete record0", "delete record1"}, r.calls[1:])
	})
}

func TestNewRecordIsStoredWithTheHoldOfARunningProvisioner(t *testing.T) {
	for name, test := range map[string]struct {
		configure func(*rig)
		isHeld    bool
	}{
		"table":   {func(*rig) {}, true},
		"wrapper": {configure: func(r *rig) { r.config.State = slowState{Table: r.table} }},
		"filter": {configure: func(r *rig) {
			r.config.Filter = func(context.Context, state.Ref) (bool, error) { return true, nil }
		}},
		"planner": {configure: func(r *rig) {
			r.config.Driver = planner{r, func(*pass) (provision.Action, error) { return provision.Ensure, nil }}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				r.config.State, r.config.Concurrency = r.table, 1
				r.ensure = func(*pass) error { time.Sleep(time.Second); return nil }
				test.configure(r)
				p := r.start()
				r.put("running", "v1")
				require.Equal(t, test.isHeld, len(r.record(r.put("queued", "v1")).Holds) > 0)
				require.NoError(t, worker.Stop(p))
				require.Empty(t, r.record(r.put("late", "v1")).Holds)
			})
		})
	}
}

func TestHoldAtCreationDelaysNothingUntilARestart(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.State, r.config.Concurrency, r.config.Idempotent, r.config.Settle = r.table, 1, false, time.Minute
		r.ensure = func(*pass) error { time.Sleep(time.Second); return nil }
		p := r.start()
		first, removed := r.put("first", "v1"), r.put("removed", "v1")
		r.remove(removed)
		r.Pass(time.Second)
		r.shows(first, state.StatusActive, "", "")
		r.gone(removed)
		r.called("ensure first")

		r.put("running", "v1")
		queued := r.put("queued", "v1")
		require.NoError(t, worker.Stop(p))
		r.start()
		r.Pass(time.Minute / 2)
		r.shows(queued, state.StatusWaiting, "an earlier call may still take effect", "")
	})
}

func TestRecordThatCannotStartIsNotHeldAtCreation(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.State = r.table
		r.delete = func(*pass) (bool, error) { return false, nil }
		r.start()
		others, err := store.Resources[string, string](r.Store, "others")
		require.NoError(t, err)
		other, err := others.Put(t.Context(), store.Resource[string]{Name: "other"})
		require.NoError(t, err)
		r.Must(r.Store.Pause(t.Context(), other))
		r.remove(r.put("successor", "v1"))
		refs, err := r.table.PutAll(t.Context(), []store.Resource[string]{
			{Name: "successor"}, {Name: "user", Needs: []state.Ref{other}}, {Name: "child", Owner: other},
		})
		require.NoError(t, err)
		for _, ref := range refs {
			r.remove(ref)
			require.NoError(t, r.Store.WaitRemoved(t.Context(), ref))
		}
		r.called("ensure successor", "delete successor")
	})
}

// checkedCloud asserts the engine's guarantees in each call.
type checkedCloud struct {
	t           *testing.T
	table       *store.Table[string, string]
	concurrency int32
	callCount   atomic.Int32
	// inCall has the UID of each record with a call in progress, and objects the spec of each object.
	inCall, objects sync.Map
}

func (c *checkedCloud) call(p *pass, apply func()) {
	assert.LessOrEqual(c.t, c.callCount.Add(1), c.concurrency)
	_, overlaps := c.inCall.LoadOrStore(p.Ref.UID, nil)
	assert.False(c.t, overlaps, "two calls for %s", p.Ref)
	stored, _, err := c.table.Get(context.Background(), p.Ref)
	assert.NoError(c.t, err)
	assert.NotEmpty(c.t, stored.Holds, "a call for %s without a hold", p.Ref)
	time.Sleep(time.Duration(len(p.Spec)) * time.Millisecond)
	apply()
	c.inCall.Delete(p.Ref.UID)
	c.callCount.Add(-1)
}

func (c *checkedCloud) Ensure(_ context.Context, p *pass) error {
	c.call(p, func() { c.objects.Store(p.Ref.UID, p.Spec) })
	return nil
}

func (c *checkedCloud) Delete(_ context.Context, p *pass) (bool, error) {
	c.call(p, func() { c.objects.Delete(p.Ref.UID) })
	return true, nil
}

func TestFewSlotsKeepTheGuaranteesThroughRandomEditsAndRestarts(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			ctx, random := t.Context(), rand.New(rand.NewPCG(seed, 0))
			table, err := store.Resources[string, string](pt.New(t).Store, "things")
			require.NoError(t, err)
			cloud := &checkedCloud{t: t, table: table, concurrency: 1 + random.Int32N(3)}
			start := func() worker.Worker {
				p, err := provision.New(provision.Config[string, string]{
					Name: "things", Driver: cloud, State: []provision.State[string, string]{table, slowState{table, true}}[random.IntN(2)],
					Idempotent: seed%2 == 0, Concurrency: int(cloud.concurrency), Settle: time.Second, Resync: -1, Logger: pt.Logger,
				})
				require.NoError(t, err)
				return p
			}
			p, refs, expected := start(), map[string]state.Ref{}, map[any]any{}
			for range 300 {
				switch name, choice := fmt.Sprint("record", random.IntN(30)), random.IntN(100); {
				case choice < 55:
					spec := fmt.Sprint(random.Int64() >> random.IntN(64))
					refs[name], err = table.Put(ctx, store.Resource[string]{Name: name, Spec: spec})
					require.NoError(t, err)
					expected[refs[name].UID] = spec
				case choice < 80 && refs[name].UID != "":
					require.NoError(t, table.Remove(ctx, refs[name]))
					delete(expected, refs[name].UID)
				case choice < 98:
					time.Sleep(time.Duration(random.IntN(40)) * time.Millisecond)
				default:
					require.NoError(t, worker.Stop(p))
					p = start()
				}
			}
			synctest.Sleep(time.Minute)
			require.NoError(t, worker.Stop(p))

			actual := map[any]any{}
			for uid, spec := range cloud.objects.Range {
				actual[uid] = spec
			}
			require.Equal(t, expected, actual, "seed %d", seed)
			statuses, err := table.List(ctx)
			require.NoError(t, err)
			require.Len(t, statuses, len(expected), "seed %d", seed)
			for _, status := range statuses {
				require.True(t, status.Live(), "seed %d: %+v", seed, status)
			}
		})
	}
}

package storage_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	st "github.com/chandler-go/chandler/storage/storagetest"
	"github.com/chandler-go/chandler/worker/reconcile"
)

func TestStaticProvidersRecordsMoveToTheEndWithNoCalls(t *testing.T) {
	for _, how := range []state.Removal{state.Keep, state.Destroy} {
		run(t, func(t *testing.T, r *rig) {
			r.config.Providers["fake"] = storage.Provider{Static: true}
			r.start()
			app, data := r.addApp("web", 1, how)
			r.shows(data[0], state.StatusAttached, "")
			require.Len(t, r.Status(app).Workload.Mounts, 1)
			r.scale(app, 0)
			r.shows(data[0], state.StatusDetached, "")
			r.Remove(app)
			r.RequireGone(app)
			require.Empty(t, r.released())

			request := filesystem
			request.Import = "old"
			r.shows(r.add("import", request), state.StatusError, "not supported")
		})
	}
}

func TestHeldStorageWaitsForItsProviderToComeBack(t *testing.T) {
	runKinds(t, func(_ *testing.T, r *rig, request state.StorageRequest) {
		ref := r.addAttached("data", request)
		providers := r.config.Providers
		r.config.Providers = storage.Registry{"other": {Static: true}}
		r.restart()
		r.shows(ref, state.StatusError, "unknown provider")
		r.remove(ref, state.Destroy)
		r.shows(ref, state.StatusError, "unknown provider")
		r.config.Providers = providers
		r.restart()
		r.requireEnded(ref, state.Destroy)
	})
}

func TestSourceIsChosenForEachItem(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		all := r.fake.Provider()
		r.config.Providers = storage.Registry{
			"dirs": {Filesystems: all.Filesystems}, "disks": {Volumes: all.Volumes}, "fake": {Volumes: all.Volumes, Mounter: all.Mounter},
		}
		r.start()
		from := func(provider string, request state.StorageRequest) state.StorageRequest {
			request.Provider = provider
			return request
		}
		r.shows(r.add("a", from("dirs", volume)), state.StatusError, "makes no volumes")
		r.shows(r.add("b", from("dirs", backed)), state.StatusError, "makes no filesystems on volumes")
		r.shows(r.add("c", from("disks", filesystem)), state.StatusError, "makes no filesystems")
		ref := r.addAttached("d", filesystem)
		require.Equal(t, state.Volume, r.object(ref).Kind)

		// It stays on its volume when the provider learns to make filesystems.
		r.config.Providers = storage.Registry{"fake": all}
		r.restart()
		r.settled(ref, state.StatusAttached)
		r.remove(ref, state.Destroy)
		require.Empty(t, r.fake.Objects())
	})
}

// describer edits what Create returns.
type describer struct {
	storage.Source
	edit func(*state.StorageInfo)
}

func (d describer) Create(ctx context.Context, item storage.Item) (state.StorageInfo, error) {
	info, err := d.Source.Create(ctx, item)
	d.edit(&info)
	return info, err
}

func TestNativeFilesystemMayNameTheVolumeUnderIt(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.wrap(func(s storage.Source) storage.Source {
			return describer{s, func(info *state.StorageInfo) { info.Volume = "pv-1" }}
		})
		r.start()
		ref := r.addAttached("data", filesystem)
		r.settled(ref, state.StatusAttached)
		require.EqualValues(t, "pv-1", r.item(ref).Info.Volume)
		r.remove(ref, state.Destroy)
		r.requireEnded(ref, state.Destroy)
	})
}

func TestReplyWithNoIDIsNotRecorded(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.wrap(func(s storage.Source) storage.Source {
			return describer{s, func(info *state.StorageInfo) { info.ProviderID = "" }}
		})
		r.start()
		ref := r.add("data", filesystem)
		r.shows(ref, state.StatusPending, "no ID")
		require.Nil(t, r.item(ref).Info)
	})
}

// lingerer takes its time to destroy, and says how long its calls may.
type lingerer struct {
	storage.Source
	until time.Time
}

func (lingerer) SettleTime() time.Duration { return settle }

func (l lingerer) Destroy(ctx context.Context, item storage.Item) (bool, error) {
	if time.Now().Before(l.until) {
		return false, nil
	}
	return l.Source.Destroy(ctx, item)
}

func TestRecordStaysUntilDestroyIsProved(t *testing.T) {
	for _, wait := range []struct{ linger, total time.Duration }{{0, settle}, {2 * settle, 2 * settle}} {
		run(t, func(t *testing.T, r *rig) {
			r.wrap(func(s storage.Source) storage.Source { return lingerer{s, time.Now().Add(wait.linger)} })
			r.start()
			r.fake.Inject(st.Fault{Call: st.Create, Mode: st.FailAfter})
			ref := r.add("data", filesystem)
			r.remove(ref, state.Destroy)
			r.Pass(wait.total - time.Second)
			require.Empty(t, r.item(ref).Status.Message)
			r.Pass(time.Second)
			r.requireEnded(ref, state.Destroy)
		})
	}
}

type monitor struct {
	storage.Source
	changed chan state.Ref
	lost    atomic.Bool
}

func (m *monitor) WatchItems(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	sink.Synced()
	for {
		select {
		case ref := <-m.changed:
			sink.Changed(ref)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (m *monitor) Check(context.Context, storage.Item) error {
	if m.lost.Load() {
		return errors.NotFoundf("claim")
	}
	return nil
}

func TestLossThatAMonitorSeesIsAnErrorUntilItIsBack(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		m := &monitor{Source: r.fake.Provider().Filesystems, changed: make(chan state.Ref)}
		r.wrap(func(storage.Source) storage.Source { return m })
		r.start()
		ref := r.addAttached("data", filesystem)
		m.lost.Store(true)
		r.Do(func() { m.changed <- ref })
		r.shows(ref, state.StatusError, "claim not found")
		m.lost.Store(false)
		r.Pass(pt.Retry)
		r.settled(ref, state.StatusAttached)
	})
}

type stalledMonitor struct {
	monitor
	release chan struct{}
}

func (m *stalledMonitor) Check(context.Context, storage.Item) error {
	if m.lost.Load() {
		<-m.release
	}
	return nil
}

func TestCheckThatIgnoresItsTimeoutIsAnError(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		m := &stalledMonitor{monitor{Source: r.fake.Provider().Filesystems, changed: make(chan state.Ref)}, make(chan struct{})}
		defer close(m.release)
		r.wrap(func(storage.Source) storage.Source { return m })
		r.start()
		ref := r.addAttached("data", filesystem)
		m.lost.Store(true)
		r.Do(func() { m.changed <- ref })
		r.Pass(2 * time.Minute)
		r.shows(ref, state.StatusError, "ignoring its timeout")
	})
}

type warner struct{ monitor }

func (*warner) Warning(storage.Item) string { return "nearly full" }

func TestWarningHoldsBackNoLaterStatus(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.wrap(func(s storage.Source) storage.Source { return &warner{monitor{Source: s}} })
		r.start()
		ref := r.add("data", filesystem)
		r.shows(ref, state.StatusDetached, "nearly full")
		r.attach(ref, "0", "")
		r.shows(ref, state.StatusAttached, "nearly full")

		var statuses []string
		r.stop()
		r.onReport = func(_ state.Storage, status state.Status) { statuses = append(statuses, status.String()) }
		r.attach(ref, "1", "")
		r.attach(ref, "2", "")
		r.start()
		require.Equal(t, []string{"attaching", "attached: nearly full"}, statuses)

		r.restart()
		r.detach(ref, "0")
		require.Equal(t, "detaching", r.item(ref).Status.String(), "a message would pass for a failure's")
	})
}

func TestSlowProviderHoldsUpNoOther(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		slow := st.NewFake()
		slow.RequireFaultsFire(t)
		defer slow.Inject(st.Fault{Call: st.Create, Mode: st.Stall})()
		r.config.Providers["slow"], r.config.Concurrency = slow.Provider(), 2
		r.start()
		for i := range 10 {
			r.add(fmt.Sprint("slow", i), state.StorageRequest{Kind: state.Volume, Provider: "slow", Size: state.GiB})
		}
		require.Equal(t, 2, slow.Calls(st.Create))
		r.settled(r.addAttached("data", filesystem), state.StatusAttached)
	})
}

var batchCalls = map[st.Call]state.Removal{
	st.CreateBatch: state.Destroy, st.AttachBatch: state.Destroy, st.DetachBatch: state.Destroy,
	st.DestroyBatch: state.Destroy, st.ReleaseBatch: state.Keep,
}

func TestOperationsDueTogetherGoInOneBatchForEachProvider(t *testing.T) {
	for call, how := range batchCalls {
		run(t, func(t *testing.T, r *rig) {
			other := st.NewFake()
			r.config.Providers = storage.Registry{"fake": r.fake.BatchProvider(), "other": other.BatchProvider()}
			r.start()
			app, data := r.addApp("web", 50, how)
			r.add("apart", state.StorageRequest{Kind: state.Filesystem, Provider: "other", Size: state.GiB})
			r.Pass(time.Second)
			for _, ref := range data {
				r.settled(ref, state.StatusAttached)
			}
			r.Remove(app)
			r.Pass(time.Second)
			r.RequireGone(app)
			require.Equal(t, 1, r.fake.Calls(call), call)
			require.Equal(t, 1, other.Calls(st.CreateBatch))
			require.Len(t, other.Objects(), 1)
		})
	}
}

func TestEachItemOfABatchHasItsOwnResult(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.Providers["fake"] = r.fake.BatchProvider()
		r.fake.Inject(st.Fault{Call: st.Create, Storage: "web/data/0", Err: errBusy})
		r.fake.Inject(st.Fault{Call: st.Create, Storage: "web/data/2", Err: errors.NotValidf("zone")})
		r.start()
		_, data := r.addApp("web", 3, state.Keep)
		r.Pass(pt.Retry / 2)
		require.Equal(t, 1, r.fake.Calls(st.CreateBatch))
		r.shows(data[0], state.StatusPending, errBusy.Error())
		r.settled(data[1], state.StatusAttached)
		r.shows(data[2], state.StatusError, "zone")
	})
}

func TestBadBatchFailsAllOfItsItemsAndNoOthers(t *testing.T) {
	for call, how := range batchCalls {
		for _, mode := range []st.Mode{st.FailBefore, st.FailAfter, st.Panic, st.ShortReply, st.LongReply, st.NilReply} {
			t.Run(fmt.Sprint(call, mode), func(t *testing.T) {
				run(t, func(t *testing.T, r *rig) {
					r.config.Providers["fake"] = r.fake.BatchProvider()
					r.start()
					earlier := r.addAttached("earlier", filesystem)
					r.Pass(time.Second)
					// The kind may be one item's doing, so even this is retried.
					repair := r.fake.Inject(st.Fault{Call: call, Mode: mode, Err: errors.NotValidf("batch")})
					app, data := r.addApp("web", 3, how)
					failed := func() {
						r.Pass(pt.Retry / 2)
						for _, ref := range data {
							require.Contains(t, r.item(ref).Status.Message, "batch")
						}
						r.settled(earlier, state.StatusAttached)
						repair()
					}
					if call == st.CreateBatch || call == st.AttachBatch {
						failed()
					}
					r.Pass(2 * pt.Retry)
					for _, ref := range data {
						r.settled(ref, state.StatusAttached)
					}
					r.Remove(app)
					if call != st.CreateBatch && call != st.AttachBatch {
						failed()
					}
					r.Pass(2 * pt.Retry)
					r.RequireGone(app)
					require.Len(t, r.released(), map[state.Removal]int{state.Keep: 3}[how])
					require.Len(t, r.fake.Objects(), 1+len(r.released()))
				})
			})
		}
	}
}

func TestSourceThatNamesNoSettlingTimeIsGivenAMinute(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.wrap(func(s storage.Source) storage.Source { return struct{ storage.Source }{s} })
		r.start()
		r.fake.Inject(st.Fault{Call: st.Create, Mode: st.LandLate, Delay: 30 * time.Second})
		ref := r.add("data", filesystem)
		r.remove(ref, state.Destroy)
		r.Pass(time.Minute)
		r.requireEnded(ref, state.Destroy)
		require.Empty(t, r.fake.Objects())
	})
}

package storage_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	st "github.com/chandler-go/chandler/storage/storagetest"
)

func TestEachScopeServesItsOwnRecordsAndNoOthers(t *testing.T) {
	for name, want := range map[string][]string{
		"model": {"db/data/0", "shared", "web/data/0"}, "application": {"web/data/0"}, "machine": {"disk0"},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				web, _ := r.addApp("web", 1, state.Keep)
				r.config.Scope = map[string]state.Scope{"application": {Application: web}, "machine": {Machine: "0"}}[name]
				r.start()
				r.addApp("db", 1, state.Keep)
				r.add("shared", volume)
				for _, machine := range []string{"0", "1"} {
					_, err := r.Store.AddStorage(t.Context(), store.StorageParams{Name: "disk" + machine, Request: volume, Machine: machine})
					r.Must(err)
				}
				records, err := r.Store.StorageRecords(t.Context())
				require.NoError(t, err)
				var touched []string
				for _, item := range records {
					if item.Status.Value != "" || len(item.Holds) > 0 {
						touched = append(touched, item.Ref.Name)
					}
				}
				require.Equal(t, want, touched)
				require.Len(t, r.fake.Objects(), len(want))
			})
		})
	}
}

// filter gives the provisioner one that matches until it is switched off.
func (r *rig) filter() (off *atomic.Bool) {
	off = new(atomic.Bool)
	r.config.Filter = func(context.Context, state.Ref) (bool, error) { return !off.Load(), nil }
	return off
}

func TestApplicationThatNeverMatchedCostsNoWrite(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.filter().Store(true)
		r.start()
		app, data := r.addApp("web", 1, state.Keep)
		require.Zero(t, r.item(data[0]).Status)
		r.Remove(app)
		r.RequireGone(app)
		require.Zero(t, r.writes())
	})
}

func TestOneShardAloneServesTheModelsStorage(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		for shard, hold := range []state.Hold{"even", "odd"} {
			r.config.Hold = hold
			r.config.Filter = func(_ context.Context, app state.Ref) (bool, error) { return len(app.Name)%2 == shard, nil }
			r.start()
		}
		ref := r.addAttached("shared", backed)
		r.settled(ref, state.StatusAttached)
		require.Equal(t, []state.Hold{"even"}, r.item(ref).Holds)
		r.remove(ref, state.Destroy)
		r.gone(ref)
	})
}

func TestApplicationThatStopsMatchingIsLeftAndStillCleanedUp(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		off := r.filter()
		r.start()
		app, data := r.addApp("web", 2, state.Destroy)
		off.Store(true)
		writes := r.writes()
		r.scale(app, 3)
		r.restart()
		require.Equal(t, writes, r.writes())

		r.fake.Inject(st.Fault{Call: st.Detach, Err: errBusy, Times: 1})
		r.scale(app, 1)
		r.shows(data[1], state.StatusDetaching, errBusy.Error())
		r.Pass(pt.Retry)
		r.settled(data[1], state.StatusDetached)

		r.Remove(app)
		r.RequireGone(app)
		require.Empty(t, r.fake.Objects())
	})
}

func TestAnotherWorkerTakesOverWithoutMakingAnything(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		off := r.filter()
		r.start()
		app, data := r.addApp("web", 1, state.Destroy)
		r.write(data[0], "precious")
		off.Store(true)
		r.config.Filter, r.config.Hold = nil, "second"
		r.start()
		require.ElementsMatch(t, []state.Hold{"storage", "second"}, r.item(data[0]).Holds)
		r.holds(data[0], "precious")
		require.Equal(t, 1, r.fake.Calls(st.Create))
		r.Remove(app)
		r.RequireGone(app)
		require.Empty(t, r.fake.Objects())
	})
}

func TestBrokenFilterShowsAndHoldsUpNoCleanUp(t *testing.T) {
	for cause, broken := range map[string]func(context.Context) error{
		"busy":     func(context.Context) error { return errBusy },
		"oops":     func(context.Context) error { panic("oops") },
		"deadline": func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	} {
		t.Run(cause, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				r.start()
				app, data := r.addApp("web", 1, state.Destroy)
				r.stop()
				r.config.Filter = func(ctx context.Context, _ state.Ref) (bool, error) { return false, broken(ctx) }
				r.start()
				r.Pass(time.Minute)
				r.shows(data[0], state.StatusAttaching, cause)
				r.Remove(app)
				r.RequireGone(app)
				require.Empty(t, r.fake.Objects())
			})
		})
	}
}

func TestBrokenFilterLeavesAnotherWorkersStatusAlone(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		_, data := r.addApp("web", 1, state.Keep)
		r.config.Hold = "second"
		r.config.Filter = func(context.Context, state.Ref) (bool, error) { return false, errBusy }
		reportCount := r.State.Calls(pt.Report)
		r.start()
		r.Pass(10 * pt.Retry)
		require.Equal(t, []string{data[0].String()}, r.failing(), "the second worker's filter must fail for the record")
		require.Equal(t, reportCount, r.State.Calls(pt.Report))
		r.settled(data[0], state.StatusAttached)
	})
}

func TestOrphanIsReportedAndNeverDestroyed(t *testing.T) {
	runKinds(t, func(t *testing.T, r *rig, request state.StorageRequest) {
		r.add("recorded", request)
		r.remove(r.add("released", request), state.Keep)
		orphan := r.add("orphan", request)
		r.stop()
		r.remove(orphan, state.Destroy)
		r.Must(r.Store.ForceHoldOff(t.Context(), orphan, "storage"))
		before := r.fake.Objects()

		seen := make(chan state.Ref, 100)
		r.config.OnOrphan, r.config.Resync = func(ref state.Ref) { seen <- ref }, time.Minute
		r.fake.Inject(st.Fault{Call: st.List, Times: 1})
		r.start()
		r.Pass(pt.Retry + 2*time.Minute)
		require.Len(t, seen, 3)
		for range 3 {
			require.Equal(t, orphan, <-seen)
		}
		require.Equal(t, []string{orphan.String()}, r.failing())
		require.Equal(t, before, r.fake.Objects())

		for _, source := range []storage.Source{r.fake.Provider().Filesystems, r.fake.Provider().Volumes} {
			r.Must(source.Release(t.Context(), storage.Item{Ref: orphan}))
		}
		r.Pass(time.Minute)
		require.Empty(t, r.failing())
	})
}

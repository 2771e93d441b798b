package reconcile_test

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/reconcile"
)

const noProgress = "the listing has made no progress for 2m0s"

func watching(watch reconcile.Watch[string]) config {
	return config{Resync: -1, Watches: []reconcile.Watch[string]{watch}}
}

func (h *harness) watchAfter(d time.Duration) worker.WatchReport {
	time.Sleep(d)
	return h.work().Watches[0]
}

func untilEnded(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestStalledListingFailsAndIsOpenedAgain(t *testing.T) {
	for name, begin := range map[string]func(context.Context, sink){
		"no key":           func(context.Context, sink) {},
		"some keys":        func(_ context.Context, s sink) { s.Listed("old") },
		"later":            func(_ context.Context, s sink) { s.Synced(); s.Listed("old") },
		"later, announced": func(ctx context.Context, s sink) { s.Synced(); reconcile.Relisting(ctx) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var cause error
				h := start(t, watching(func(ctx context.Context, s sink) error {
					if cause != nil {
						s.Synced()
						return untilEnded(ctx)
					}
					begin(ctx, s)
					<-ctx.Done()
					cause = context.Cause(ctx)
					return ctx.Err()
				}), nil)
				require.Empty(t, h.watchAfter(2*time.Minute-1).LastError)
				require.Equal(t, worker.WatchReport{LastError: noProgress}, h.watchAfter(1))
				require.ErrorIs(t, cause, errors.Timeout)
				require.Equal(t, worker.WatchReport{Synced: true, Restarts: 1, LastError: noProgress}, h.watchAfter(1000*time.Hour))
				require.Zero(t, h.work().Known)
				require.Equal(t, 1, count(h.log.take(), noProgress))
			})
		})
	}
}

func TestStalledWatchThatIgnoresItsContextIsLeftBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var opened atomic.Int32
		h := start(t, watching(func(ctx context.Context, s sink) error {
			if opened.Add(1) <= 3 {
				time.Sleep(time.Hour)
				s.Listed("late")
				panic("late")
			}
			s.Listed("web")
			s.Synced()
			return untilEnded(ctx)
		}), nil)
		require.Equal(t, []string{"web"}, h.after(7*time.Minute))
		require.Equal(t, worker.WatchReport{Synced: true, Restarts: 3, LastError: noProgress}, h.watchAfter(2*time.Hour))
		require.Empty(t, h.calls.take())
		log := h.log.take()
		require.Len(t, log, 2)
		require.Contains(t, log[1], "ignores its context")
	})
}

func TestPollIsBoundByItsOwnTimeout(t *testing.T) {
	for name, c := range map[string]struct {
		timeout, takes time.Duration
		want           string
	}{
		"slow":             {10 * time.Minute, 9 * time.Minute, ""},
		"no timeout":       {-1, 20 * time.Minute, ""},
		"deaf":             {0, 5 * time.Hour, "List has not returned after 2m0s"},
		"deaf and patient": {10 * time.Minute, 5 * time.Hour, "List has not returned after 10m1s"},
	} {
		for _, quickCalls := range []int32{0, 1} {
			synctest.Test(t, func(t *testing.T) {
				var calls atomic.Int32
				h := start(t, watching(reconcile.Poll(reconcile.PollConfig[string, int]{
					Timeout: c.timeout,
					List: func(context.Context) (map[string]int, error) {
						if calls.Add(1) == quickCalls+1 {
							time.Sleep(c.takes)
						}
						return nil, nil //nolint:nilnil // There are no keys.
					},
				})), nil)
				report := h.watchAfter(30 * time.Minute)
				require.Equal(t, c.want, report.LastError, name)
				require.True(t, report.Synced, name)
			})
		}
	}
}

// silentWatcher sends the events that it was given, and then none.
type silentWatcher struct {
	worker.Worker
	events chan []string
}

func (w silentWatcher) Changes() <-chan []string { return w.events }

func TestWatcherThatHangsFailsTheWatch(t *testing.T) {
	for want, events := range map[string][][]string{
		noProgress: nil,
		"the look-up of a changed key has not returned after 2m0s": {{}, {"web"}},
	} {
		synctest.Test(t, func(t *testing.T) {
			open := func(context.Context) (silentWatcher, error) {
				w := silentWatcher{worker.Go(untilEnded), make(chan []string, len(events))}
				for _, event := range events {
					w.events <- event
				}
				return w, nil
			}
			exists := func(ctx context.Context, _ string) (bool, error) { return false, untilEnded(ctx) }
			report := start(t, watching(reconcile.FromKeyWatcher(open, exists)), nil).watchAfter(3 * time.Minute)
			require.Equal(t, want, report.LastError)
			require.Equal(t, 1, report.Restarts)
		})
	}
}

func TestWatchFailsExactlyWhenItsListingStalls(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		limit := rapid.SampledFrom([]time.Duration{-1, time.Minute, 5 * time.Minute}).Draw(rt, "limit")
		ops := rapid.SliceOfN(rapid.SampledFrom([]string{"listed", "progress", "synced", "relisting", "changed", "wait", "wait"}), 40, 40).Draw(rt, "ops")

		synctest.Test(t, func(t *testing.T) {
			type call struct {
				ctx context.Context
				sink
			}
			var latest atomic.Pointer[call]
			c := watching(func(ctx context.Context, s sink) error {
				latest.Store(&call{ctx, s})
				return untilEnded(ctx)
			})
			c.ListTimeout, c.Reconcile = limit, func(context.Context, string) (result, error) { return result{}, nil }
			c.Backoff.Immediate = len(ops)
			h := &harness{Loop: quietLoop(t, c)}
			synctest.Wait()

			listing, still, restarts := true, time.Duration(0), 0
			for i, op := range ops {
				switch w := latest.Load(); op {
				case "listed":
					w.Listed("web")
					listing, still = true, 0
				case "progress":
					reconcile.Progress(w.ctx)
					still = 0
				case "synced":
					w.Synced()
					listing, still = false, 0
				case "relisting":
					reconcile.Relisting(w.ctx)
					listing = true
				case "changed":
					w.Changed("web")
				case "wait":
					if time.Sleep(30 * time.Second); listing {
						still += 30 * time.Second
					}
					if still == limit {
						still, restarts = 0, restarts+1
					}
				}
				assert.Equal(rt, restarts, h.watchAfter(0).Restarts, "step %d", i)
			}
		})
	})
}

func TestEveryLineHasTheLoggersAttributesAndNamesItsSubject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			log   journal
			calls atomic.Int32
		)
		c := watching(func(context.Context, sink) error { return errBoom })
		c.Logger = slog.New(slog.NewTextHandler(&log, nil)).With("worker", "/shop/units")
		c.Reconcile = func(context.Context, string) (result, error) {
			if calls.Add(1) > 1 {
				return result{}, nil
			}
			time.Sleep(2 * time.Minute)
			panic("boom")
		}
		loop, err := reconcile.New(c)
		require.NoError(t, err)
		loop.Add("web")
		time.Sleep(time.Hour)
		require.NoError(t, worker.Stop(loop))

		lines := log.take()
		require.Len(t, lines, 4)
		for i, want := range []string{
			`"watch failed" worker=/shop/units watch=0`, `"reconcile ignores its timeout" worker=/shop/units key=web`,
			`"reconcile failed" worker=/shop/units key=web`, `"reconcile recovered" worker=/shop/units key=web`,
		} {
			require.Contains(t, lines[i], want)
		}
	})
}

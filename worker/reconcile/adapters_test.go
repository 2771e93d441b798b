package reconcile_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// record runs a watch, and notes what it says.
func record(t *testing.T, watch reconcile.Watch[string]) (*journal, worker.Worker) {
	events := &journal{}
	note := func(what string) func(string) { return func(key string) { events.add(what + " " + key) } }
	w := worker.Go(func(ctx context.Context) error {
		return watch(ctx, reconcile.NewSink(reconcile.SinkFuncs[string]{
			Listed: note("listed"), Changed: note("changed"), Removed: note("removed"),
			Synced: func() { events.add("synced") },
		}))
	})
	t.Cleanup(w.Kill)
	return events, w
}

type pollConfig = reconcile.PollConfig[string, int]

func TestPollReportsOnlyDifferencesEvenInAReusedMap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rows, calls := map[string]int{"same": 1, "edited": 1, "gone": 1}, 0
		events, w := record(t, reconcile.Poll(pollConfig{List: func(context.Context) (map[string]int, error) {
			switch calls++; calls {
			case 2:
				rows["edited"], rows["new"] = 2, 0
				delete(rows, "gone")
			case 4:
				return nil, errBoom
			}
			return rows, nil
		}}))
		listing := events.take()
		require.Len(t, listing, 4)
		assert.ElementsMatch(t, []string{"listed same", "listed edited", "listed gone"}, listing[:3])
		assert.Equal(t, "synced", listing[3])

		time.Sleep(5 * time.Second)
		assert.ElementsMatch(t, []string{"changed edited", "changed new", "removed gone"}, events.take())
		assert.ErrorIs(t, w.Wait(), errBoom)
		assert.Empty(t, events.take(), "a failed list is not a removal")
	})
}

func TestPollTimesOutAListThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events, w := record(t, reconcile.Poll(pollConfig{List: func(ctx context.Context) (map[string]int, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}}))
		assert.ErrorIs(t, w.Wait(), context.DeadlineExceeded)
		assert.Empty(t, events.take())
	})
}

func TestAdaptersRefuseBadInput(t *testing.T) {
	list := func(context.Context) (map[string]int, error) { return nil, nil }
	var noOpen func(context.Context) (*watcher[<-chan struct{}], error)
	for rule, watch := range map[string]reconcile.Watch[string]{
		"List must be set":              reconcile.Poll(pollConfig{}),
		"Interval must not be negative": reconcile.Poll(pollConfig{List: list, Interval: -1}),
		"must not be nil":               reconcile.FromNotifyWatcher(noOpen, "a"),
	} {
		err := watch(t.Context(), sink{})
		assert.ErrorIs(t, err, errors.NotValid)
		assert.ErrorContains(t, err, rule)
	}
}

// stringsChannel is a named channel type, as some watchers have.
type stringsChannel <-chan []string

type watcher[C any] struct {
	worker.Worker
	changes C
	fail    chan error
	stopped chan struct{}
}

func newWatcher[C any](changes C) *watcher[C] {
	w := &watcher[C]{changes: changes, fail: make(chan error), stopped: make(chan struct{})}
	w.Worker = worker.Go(func(ctx context.Context) error {
		defer close(w.stopped)
		select {
		case err := <-w.fail:
			return err
		case <-ctx.Done():
			time.Sleep(time.Second)
			return nil
		}
	})
	return w
}

func (w *watcher[C]) Changes() C                                { return w.changes }
func (w *watcher[C]) open(context.Context) (*watcher[C], error) { return w, nil }

func TestKeyWatcherListsThenTellsChangesFromRemovals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		changes := make(chan []string)
		source := newWatcher[stringsChannel](changes)
		events, w := record(t, reconcile.FromKeyWatcher(source.open, func(_ context.Context, key string) (bool, error) {
			if key == "unreadable" {
				return false, errBoom
			}
			return key != "gone", nil
		}))
		changes <- []string{"a", "gone"}
		changes <- []string{"a", "gone", "unreadable"}
		assert.ErrorIs(t, w.Wait(), errBoom)
		assert.True(t, isClosed(source.stopped))
		assert.Equal(t, []string{
			"listed a", "listed gone", "synced", "changed a", "removed gone", "changed unreadable",
		}, events.take())
	})
}

func TestKeyWatcherWithoutExistsReportsChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		changes := make(chan []string)
		events, w := record(t, reconcile.FromKeyWatcher(newWatcher[<-chan []string](changes).open, nil))
		changes <- nil
		changes <- []string{"a"}
		assert.Equal(t, []string{"synced", "changed a"}, events.take())
		assert.NoError(t, worker.Stop(w))
	})
}

func TestNotifyWatcherNamesItsKeyAndIsStoppedHoweverTheWatchEnds(t *testing.T) {
	for end, want := range map[string]string{"kill": "", "close": "watcher stopped", "fail": "watcher failed: boom"} {
		synctest.Test(t, func(t *testing.T) {
			changes := make(chan struct{})
			source := newWatcher[<-chan struct{}](changes)
			events, w := record(t, reconcile.FromNotifyWatcher(source.open, "model"))
			changes <- struct{}{}
			changes <- struct{}{}
			switch end {
			case "kill":
				w.Kill()
			case "close":
				close(changes)
			case "fail":
				source.fail <- errBoom
			}
			if err := w.Wait(); want == "" {
				assert.NoError(t, err)
			} else {
				assert.EqualError(t, err, want)
			}
			assert.True(t, isClosed(source.stopped))
			assert.Equal(t, []string{"listed model", "synced", "changed model"}, events.take())
		})
	}
}

func TestWatcherThatCannotBeOpenedFailsTheWatch(t *testing.T) {
	open := func(context.Context) (*watcher[<-chan struct{}], error) { return nil, errBoom }
	assert.EqualError(t, reconcile.FromNotifyWatcher(open, "a")(t.Context(), sink{}), "opening watcher: boom")
}

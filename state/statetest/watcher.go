package statetest

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// watcher keeps what a reconcile loop would make of a watch.
type watcher struct {
	subject *subject
	cancel  context.CancelFunc

	mu sync.Mutex
	// known has the keys that exist, and listing those named since the last Synced.
	known, listing map[state.Ref]bool
	// first is the first whole listing, and nil until there is one.
	first map[state.Ref]bool
	// queued has the keys that a loop would reconcile, and woken the live changes
	// among them.
	queued, woken map[state.Ref]bool
	ended         bool
	err           error
}

// startWatch opens a watch that lasts until the test ends.
func (s *subject) startWatch() *watcher {
	ctx, cancel := context.WithCancel(s.t.Context())
	w := &watcher{
		subject: s, cancel: cancel,
		known: map[state.Ref]bool{}, listing: map[state.Ref]bool{}, queued: map[state.Ref]bool{}, woken: map[state.Ref]bool{},
	}
	sink := reconcile.NewSink(reconcile.SinkFuncs[state.Ref]{
		Listed:  func(ref state.Ref) { w.note(ref, true, false) },
		Changed: func(ref state.Ref) { w.note(ref, true, true) },
		Removed: func(ref state.Ref) { w.note(ref, false, true) },
		Synced:  w.synced,
	})
	go func() {
		err := s.watch(ctx, sink)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.ended, w.err = true, err
	}()
	s.t.Cleanup(w.stop)
	return w
}

// openWatch also waits for the listing, and for whatever else is on its way.
func (s *subject) openWatch() *watcher {
	s.t.Helper()
	w := s.startWatch()
	w.awaitSynced()
	w.reset()
	return w
}

func (w *watcher) note(ref state.Ref, exists, live bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queued[ref] = true
	if live {
		w.woken[ref] = true
	}
	if exists {
		w.known[ref], w.listing[ref] = true, true
	} else {
		delete(w.known, ref)
		delete(w.listing, ref)
	}
}

func (w *watcher) synced() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for ref := range w.known {
		if !w.listing[ref] {
			w.queued[ref] = true
		}
	}
	if w.first == nil {
		w.first = maps.Clone(w.listing)
	}
	w.known, w.listing = w.listing, map[state.Ref]bool{}
}

func (w *watcher) stop() {
	w.subject.t.Helper()
	w.cancel()
	w.subject.eventually("the watch to return once its context ended", func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return w.ended
	})
}

// await calls done under the lock.
func (w *watcher) await(what string, done func() bool) {
	t := w.subject.t
	t.Helper()
	w.subject.eventually("the watch to "+what, func() bool {
		t.Helper()
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.ended {
			t.Fatalf("the watch returned before its context ended, with error: %v", w.err)
		}
		return done()
	})
}

// awaitSynced returns the first listing.
func (w *watcher) awaitSynced() []state.Ref {
	w.subject.t.Helper()
	w.await("say Synced", func() bool { return w.first != nil })
	return slices.Collect(maps.Keys(w.first))
}

func (w *watcher) awaitNamed(ref state.Ref, why string) {
	w.subject.t.Helper()
	w.await("name "+ref.String()+" "+why, func() bool { return w.queued[ref] && w.known[ref] })
}

func (w *watcher) awaitRemoved(ref state.Ref) {
	w.subject.t.Helper()
	w.await("say that "+ref.String()+" is gone", func() bool { return w.queued[ref] && !w.known[ref] })
}

// drain waits until the watch has said all that it will about earlier writes,
// by making later ones. It takes two, since one poll has no order within it.
// With only one record, there is nothing to go by but time.
func (w *watcher) drain() {
	s := w.subject
	s.t.Helper()
	if s.lag > 0 {
		time.Sleep(s.lag)
		return
	}
	for range 2 {
		s.barriers++
		w.awaitNamed(s.create("barrier"+strconv.Itoa(s.barriers)), "once it was added")
	}
}

// reset forgets the events of all earlier writes.
func (w *watcher) reset() {
	w.subject.t.Helper()
	w.drain()
	w.mu.Lock()
	defer w.mu.Unlock()
	clear(w.queued)
	clear(w.woken)
}

// woke reports whether a write since the last reset made a live change of ref.
func (w *watcher) woke(ref state.Ref) bool {
	w.subject.t.Helper()
	w.drain()
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.woken[ref]
}

// expectChange checks that an edit wakes the watch and moves the generation on.
func (w *watcher) expectChange(ref state.Ref, what string, edit func() error) {
	s := w.subject
	s.t.Helper()
	w.reset()
	before := s.get(ref).generation
	if err := edit(); err != nil {
		s.t.Fatalf("%s: %v", what, err)
	}
	if after := s.get(ref).generation; after <= before {
		s.t.Errorf("Generation must grow after %s: it was %d and is %d", what, before, after)
	}
	w.awaitNamed(ref, "after "+what)
}

package brokertest

import (
	"context"
	"sync"
	"time"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// recorder keeps a watch open, and remembers what it says.
type recorder struct {
	stop func()

	mu     sync.Mutex
	counts map[state.Ref]int
	// known holds the keys that are not removed, each with the number of listings
	// that had ended when it was last named.
	known    map[state.Ref]int
	listings int
	// first holds the keys that were named before the first Synced.
	first []state.Ref
}

// record opens a watch until the case ends, and waits for its first listing.
func (s *suite) record(watch reconcile.Watch[state.Ref]) *recorder {
	s.t.Helper()
	ctx, cancel := context.WithCancel(s.ctx)
	done := make(chan struct{})
	r := &recorder{counts: map[state.Ref]int{}, known: map[state.Ref]int{}}
	r.stop = sync.OnceFunc(func() {
		cancel()
		select {
		case <-done:
		case <-time.After(s.Patience):
			s.t.Errorf("the watch did not return within %v of the end of its context", s.Patience)
		}
	})
	s.t.Cleanup(r.stop)

	sink := reconcile.NewSink(reconcile.SinkFuncs[state.Ref]{
		Listed: r.present, Changed: r.present, Removed: r.removed, Synced: r.synced,
	})
	go func() {
		defer close(done)
		for _ = watch(ctx, sink); ctx.Err() == nil; _ = watch(ctx, sink) {
			time.Sleep(pollPeriod) // A watch may fail, and is then opened again.
		}
	}()
	s.eventually("the watch to say Synced", func(context.Context) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		return expect(r.listings > 0, "it has not")
	})
	return r
}

func (r *recorder) present(app state.Ref) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counts[app]++
	r.known[app] = r.listings
}

func (r *recorder) removed(app state.Ref) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counts[app]++
	delete(r.known, app)
}

func (r *recorder) synced() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for app, listing := range r.known {
		switch {
		case r.listings == 0:
			r.first = append(r.first, app)
		case listing < r.listings:
			r.counts[app]++
			delete(r.known, app)
		}
	}
	r.listings++
}

func (r *recorder) listed() []state.Ref {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.first
}

func (r *recorder) knows(app state.Ref) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, known := r.known[app]
	return known
}

func (r *recorder) count(app state.Ref) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.counts[app]
}

// await reports whether the application is named more than seen times before the
// deadline.
func (r *recorder) await(app state.Ref, seen int, deadline time.Time) bool {
	for ; time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if r.count(app) > seen {
			return true
		}
	}
	return false
}

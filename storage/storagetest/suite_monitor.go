package storagetest

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// monitor skips the case if the source is none.
func (s *suite) monitor() storage.Monitor {
	monitor, ok := broker.As[storage.Monitor](s.source)
	if !ok {
		s.t.Skip("the source is no Monitor")
	}
	return monitor
}

// watch runs a monitor's watch until the test ends. It returns after the first
// listing, with a function that reports whether ref has been named since.
func (s *suite) watch(monitor storage.Monitor, ref state.Ref) (named func() bool) {
	var synced, seen atomic.Bool
	note := func(key state.Ref) {
		if key == ref && synced.Load() {
			seen.Store(true)
		}
	}
	sink := reconcile.NewSink(reconcile.SinkFuncs[state.Ref]{Listed: note, Changed: note, Removed: note, Synced: func() { synced.Store(true) }})
	ctx, cancel := context.WithCancel(s.ctx())
	var watching sync.WaitGroup
	watching.Go(func() { _ = monitor.WatchItems(ctx, sink) })
	s.t.Cleanup(func() {
		cancel()
		watching.Wait()
	})
	s.must("WatchItems", func() error {
		if !synced.Load() {
			return errors.NotYetAvailablef("the first listing")
		}
		return nil
	})
	return seen.Load
}

package reconcile_test

import (
	"context"
	"fmt"
	"log"
	"sync"

	"github.com/chandler-go/chandler/worker/reconcile"
)

type Unit struct {
	Application string
	Number      int
}

// byApplication names an application for as long as it has a unit.
func byApplication(units reconcile.Watch[Unit]) reconcile.Watch[string] {
	return func(ctx context.Context, sink reconcile.Sink[string]) error {
		var mu sync.Mutex // A sink may be called from any goroutine.
		members, listing := map[string]map[Unit]bool{}, true
		beginListing := func() {
			if !listing {
				clear(members)
			}
			listing = true
		}
		add := func(u Unit) {
			if members[u.Application] == nil {
				members[u.Application] = map[Unit]bool{}
			}
			members[u.Application][u] = true
		}
		return units(ctx, reconcile.NewSink(reconcile.SinkFuncs[Unit]{
			Listed: func(u Unit) {
				mu.Lock()
				defer mu.Unlock()
				beginListing()
				add(u)
				sink.Listed(u.Application)
			},
			Synced: func() {
				mu.Lock()
				defer mu.Unlock()
				beginListing() // It may be an empty one.
				listing = false
				sink.Synced()
			},
			Changed: func(u Unit) {
				mu.Lock()
				defer mu.Unlock()
				add(u)
				sink.Changed(u.Application)
			},
			Removed: func(u Unit) {
				mu.Lock()
				defer mu.Unlock()
				if delete(members[u.Application], u); len(members[u.Application]) > 0 {
					sink.Changed(u.Application)
					return
				}
				delete(members, u.Application)
				sink.Removed(u.Application)
			},
		}))
	}
}

func ExampleNewSink() {
	units := func(_ context.Context, sink reconcile.Sink[Unit]) error {
		sink.Listed(Unit{"web", 0})
		sink.Synced()
		sink.Changed(Unit{"web", 1})
		sink.Changed(Unit{"web", 2})
		sink.Removed(Unit{"web", 0})

		sink.Listed(Unit{"web", 1}) // The second listing lacks unit 2.
		sink.Synced()
		sink.Removed(Unit{"web", 1})
		return nil
	}
	say := func(event string) func(string) {
		return func(application string) { fmt.Println(event, application) }
	}
	if err := byApplication(units)(context.Background(), reconcile.NewSink(reconcile.SinkFuncs[string]{
		Listed: say("listed"), Changed: say("changed"), Removed: say("removed"),
	})); err != nil {
		log.Fatal(err)
	}
	// Output:
	// listed web
	// changed web
	// changed web
	// changed web
	// listed web
	// removed web
}

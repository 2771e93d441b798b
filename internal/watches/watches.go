// Package watches adapts the watches of package reconcile.
package watches

import (
	"context"

	"github.com/chandler-go/chandler/worker/reconcile"
)

// ReplaceKeys returns a watch that reports every event of watch under key.
func ReplaceKeys[K comparable](watch reconcile.Watch[K], key K) reconcile.Watch[K] {
	return func(ctx context.Context, sink reconcile.Sink[K]) error {
		return watch(ctx, reconcile.NewSink(reconcile.SinkFuncs[K]{
			Listed: func(K) { sink.Listed(key) }, Synced: sink.Synced,
			Changed: func(K) { sink.Changed(key) }, Removed: func(K) { sink.Removed(key) },
		}))
	}
}

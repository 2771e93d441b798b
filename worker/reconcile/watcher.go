package reconcile

import (
	"context"
	"fmt"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/worker"
)

const errWatcherStopped = errors.ConstError("watcher stopped")

// Watcher is a worker that sends events on a channel of type C, as Juju's watchers do.
// Its first event describes the present, and comes unprompted. A watch that is made
// from one fails if it dies or closes its channel.
type Watcher[C any] interface {
	worker.Worker
	Changes() C
}

// FromKeyWatcher returns a watch that opens a watcher of keys, and stops it when
// done. The first event is the listing, and later ones are live changes.
//
// Such a watcher names a removed key like any other, so exists is asked about
// each key that changes. If exists is nil, removed keys are still reconciled,
// but stay known, and are resynced, until the watcher is opened again.
//
// The first event, and each call of exists, must come within [Config.ListTimeout].
func FromKeyWatcher[K comparable, C ~<-chan []K, W Watcher[C]](
	open func(context.Context) (W, error),
	exists func(context.Context, K) (bool, error),
) Watch[K] {
	return func(ctx context.Context, sink Sink[K]) error {
		return follow(ctx, open, func(keys []K, first bool) error {
			if first {
				for _, key := range keys {
					sink.Listed(key)
				}
				sink.Synced()
				return nil
			}
			for _, key := range keys {
				if err := reportKey(ctx, sink, key, exists); err != nil {
					return err
				}
			}
			return nil
		})
	}
}

func reportKey[K comparable](ctx context.Context, sink Sink[K], key K, exists func(context.Context, K) (bool, error)) error {
	if exists == nil {
		sink.Changed(key)
		return nil
	}
	defer expectReturn(ctx, "the look-up of a changed key", 0)()
	found, err := exists(ctx, key)
	if err == nil && !found {
		sink.Removed(key)
		return nil
	}
	// It has changed, even if there is no telling how.
	sink.Changed(key)
	if err != nil {
		return fmt.Errorf("looking up %v: %w", key, err)
	}
	return nil
}

// FromNotifyWatcher returns a watch of the one given key. It opens a watcher of
// bare notifications, and stops it when done. The first event is the listing,
// and later ones are live changes.
func FromNotifyWatcher[K comparable, C ~<-chan struct{}, W Watcher[C]](
	open func(context.Context) (W, error),
	key K,
) Watch[K] {
	return func(ctx context.Context, sink Sink[K]) error {
		return follow(ctx, open, func(_ struct{}, first bool) error {
			if first {
				sink.Listed(key)
				sink.Synced()
			} else {
				sink.Changed(key)
			}
			return nil
		})
	}
}

// follow passes the events of a new watcher to handle, until something fails or
// ctx ends. The watcher has stopped when it returns.
func follow[E any, C ~<-chan E, W Watcher[C]](
	ctx context.Context,
	open func(context.Context) (W, error),
	handle func(event E, first bool) error,
) error {
	if open == nil {
		return errors.NewNotValid(nil, "the function that opens the watcher must not be nil")
	}
	watcher, err := open(ctx)
	if err != nil {
		return errors.Annotate(err, "opening watcher")
	}
	changes := watcher.Changes()

	// A watcher may die and leave its channel open.
	dead := make(chan struct{})
	waiter := worker.Go(func(context.Context) error {
		defer close(dead)
		return watcher.Wait()
	})
	stop := func() error {
		defer expectReturn(ctx, "stopping the watcher", 0)()
		watcher.Kill()
		if err := waiter.Wait(); err != nil {
			return errors.Annotate(err, "watcher failed")
		}
		return errWatcherStopped
	}
	defer stop() //nolint:errcheck // Whatever ended the watch first is the cause.

	for first := true; ; first = false {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-dead:
			return stop()
		case event, ok := <-changes:
			if !ok {
				return stop()
			}
			if err := handle(event, first); err != nil {
				return err
			}
		}
	}
}

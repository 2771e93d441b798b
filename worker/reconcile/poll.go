package reconcile

import (
	"cmp"
	"context"
	"maps"
	"time"

	"github.com/juju/errors"
)

const defaultPollInterval = 5 * time.Second

// PollConfig configures [Poll]. Only List is required.
type PollConfig[K, V comparable] struct {
	// List returns every key with its version: any value that differs after a
	// change, such as a revision, a hash or the row itself.
	List func(context.Context) (map[K]V, error)

	// Interval is the pause between calls of List. Default 5 seconds.
	Interval time.Duration

	// Timeout ends the context of each call. Default 1 minute; negative for none. A
	// slow call is bound by this, and not by the loop's ListTimeout. One that ignores
	// its context fails the watch after the longer of the two.
	Timeout time.Duration
}

// Validate returns a NotValid error that names the first bad field.
func (c PollConfig[K, V]) Validate() error {
	switch {
	case c.List == nil:
		return errors.NewNotValid(nil, "List must be set")
	case c.Interval < 0:
		return errors.NewNotValid(nil, "Interval must not be negative")
	}
	return nil
}

// Poll returns a watch for a source that can only be listed, such as an SQL table.
// Keys that appear, vanish or change version between two calls of List are live
// changes. The watch fails if List does, or if config is not valid. So a failed List
// never looks like a removal.
func Poll[K, V comparable](config PollConfig[K, V]) Watch[K] {
	return func(ctx context.Context, sink Sink[K]) error {
		if err := config.Validate(); err != nil {
			return errors.Annotate(err, "poll")
		}
		before, err := config.list(ctx)
		if err != nil {
			return err
		}
		for key := range before {
			sink.Listed(key)
		}
		sink.Synced()
		for {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(cmp.Or(config.Interval, defaultPollInterval)):
			}
			now, err := config.list(ctx)
			if err != nil {
				return err
			}
			reportChanges(sink, before, now)
			before = now
		}
	}
}

func (c PollConfig[K, V]) list(ctx context.Context) (map[K]V, error) {
	timeout := cmp.Or(c.Timeout, defaultTimeout)
	defer expectReturn(ctx, "List", timeout)()
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	versions, err := c.List(ctx)
	if err != nil {
		return nil, errors.Annotate(err, "listing keys")
	}
	// List may fill the same map next time.
	return maps.Clone(versions), nil
}

func reportChanges[K, V comparable](sink Sink[K], before, now map[K]V) {
	for key, version := range now {
		if old, found := before[key]; !found || old != version {
			sink.Changed(key)
		}
	}
	for key := range before {
		if _, found := now[key]; !found {
			sink.Removed(key)
		}
	}
}

package remote

import (
	"cmp"
	"context"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// watch passes the events of one stream to sink. It waits through an outage for a session, so that
// it lists as soon as there is one, and not after a provisioner's longest backoff.
func (c *Client) watch(ctx context.Context, name string, sink reconcile.Sink[state.Ref]) error {
	session, err := c.getSession(ctx, true)
	for isOutage(err) {
		session, err = c.getSession(ctx, false)
	}
	if err != nil {
		return err
	}
	streamCtx, cancel := joinContexts(ctx, session.ctx)
	defer cancel(nil)
	events, err := session.postMessage(streamCtx, routeWatch, &watchRequest{State: name})
	if err == nil {
		defer events.close()
	}
	for err == nil {
		var event watchEvent
		if err = events.read(&event); err == nil {
			err = event.deliver(sink)
		}
	}
	session.endIfRefused(err)
	return cmp.Or(ctx.Err(), context.Cause(session.ctx), err)
}

func isOutage(err error) bool {
	return errors.Is(err, store.ErrUnavailable) && !errors.Is(err, errors.Unauthorized) && !errors.Is(err, ErrFenced)
}

// deliver returns the error of a stream's last event.
func (e *watchEvent) deliver(sink reconcile.Sink[state.Ref]) error {
	switch e.Type {
	case eventListed:
		sink.Listed(e.Ref)
	case eventSynced:
		sink.Synced()
	case eventChanged:
		sink.Changed(e.Ref)
	case eventRemoved:
		sink.Removed(e.Ref)
	}
	if e.Error != nil {
		return e.Error
	}
	return nil
}

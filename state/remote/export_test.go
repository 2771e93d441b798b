package remote

import (
	"context"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

const MaxPendingEventCount = maxPendingEventCount

// NewUnreadSink returns the sink of a watch that no agent reads, and that watch's context.
func NewUnreadSink(ctx context.Context) (reconcile.Sink[state.Ref], context.Context) {
	ctx, cancel := context.WithCancelCause(ctx)
	return (&eventQueue{fail: cancel}).newSink(), ctx
}

func EncodeError(err error) error { return encodeError(err) }

package worker

import (
	"context"
	"log/slog"

	"github.com/chandler-go/chandler/internal/safe"
	"github.com/chandler-go/chandler/internal/workerpath"
)

// Path returns the names from the outermost owner down to the worker that was
// given ctx, as in "models/shop/units". It starts with the Name of the outermost
// supervisor, if that has one. It is empty for a worker with no owner.
//
// A worker that has been started but not yet handed to its owner has only the
// end of its path, so do not keep the result. [Logger] looks it up for each line.
func Path(ctx context.Context) string { return workerpath.FromContext(ctx).Path() }

// Logger returns a logger for the worker that was given ctx. Its lines have the
// worker's [Path] as the attribute "worker". They go to the Logger of the nearest
// supervisor above it, or else to slog.Default().
func Logger(ctx context.Context) *slog.Logger { return workerpath.FromContext(ctx).Logger() }

// Owned is a Worker that wants to know where it is in the tree. Supervisors, groups
// and the results of [Go] are. A worker that wraps one should pass the call on.
type Owned interface {
	// SetOwner is called when the worker is returned from [Child.Start], or given
	// to [Group.Add] or [Run]. ctx is for [Path] and [Logger], and may never end.
	// It must not block.
	SetOwner(ctx context.Context)
}

// SetOwner puts s under the worker that was given ctx. An owner calls it when it is
// handed s, which is after the first children have started. Call it before adding
// them, so that their earliest log lines have the whole path too, and so that they
// can [Value.Get] what the owning child needs.
func (s *Supervisor) SetOwner(ctx context.Context) {
	if a := attemptOf(ctx); s.node.SetOwner(ctx) && a != nil {
		s.owningAttempt.Store(a)
	}
}

// SetOwner implements [Owned].
func (g *Group) SetOwner(ctx context.Context) { g.node.SetOwner(ctx) }

func (r *routine) SetOwner(ctx context.Context) { r.node.SetOwner(ctx) }

// adopt gives w its node, if w is Owned.
func adopt(node *workerpath.Node, w Worker) {
	owned, ok := w.(Owned)
	if !ok || node == nil {
		return
	}
	ctx := workerpath.NewContext(context.Background(), node)
	if err := safe.Call(func() error { owned.SetOwner(ctx); return nil }); err != nil {
		Logger(ctx).Error("SetOwner failed", "error", err)
	}
}

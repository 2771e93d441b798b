package host

import (
	"context"
	"time"

	"github.com/chandler-go/chandler/examples/internal/host/datadir"
	"github.com/chandler-go/chandler/examples/internal/host/web"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// pollInterval spaces the reads of what no watch reports.
const pollInterval = 200 * time.Millisecond

// runConsole prints each change of status.
func (h *host) runConsole(ctx context.Context) error {
	changed := make(chan struct{}, 1)
	wake := func(state.Ref) {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	return worker.Run(ctx, worker.NewGroup(func(ctx context.Context, group *worker.Group) error {
		if err := group.Add("watch", worker.Go(func(ctx context.Context) error {
			return h.Store.WatchApplications(ctx, reconcile.NewSink(reconcile.SinkFuncs[state.Ref]{Changed: wake, Removed: wake}))
		})); err != nil {
			return err
		}
		return h.printChanges(ctx, changed)
	}))
}

func (h *host) printChanges(ctx context.Context, changed <-chan struct{}) error {
	var previous Status
	for {
		startTime := time.Now()
		current, err := h.getStatus(ctx)
		if err != nil {
			return err
		}
		// A read costs more for a larger model, so reads are spaced by their cost.
		cost := time.Since(startTime)
		if h.Store.IsShared() {
			cost = min(cost, pollInterval/4) // The rest may be a wait for the database.
		}
		if current.isUnknown {
			current.Applications, current.Filesystems, current.Operator = previous.Applications, previous.Filesystems, previous.Operator
		}
		for _, line := range append(diffReplica(previous, current), diffStatus(previous, current)...) {
			h.out.Printf("%s", line)
		}
		if current.Converged && !previous.Converged && datadir.IsDemo(h.Store.Model()) {
			h.printDemoLinks(current)
		}
		previous = current

		if !backoff.Sleep(ctx, 4*cost) {
			return ctx.Err()
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-changed:
		case <-time.After(max(pollInterval, 50*cost)): // State does not hold all of the status.
		}
	}
}

// printDemoLinks is only for the demo, since other models' ports may not speak HTTP.
func (h *host) printDemoLinks(status Status) {
	for _, app := range status.Applications {
		for _, endpoint := range app.Endpoints {
			h.out.Printf("open %s and reload it to hear from each unit; Ctrl-C stops", web.FormatBrowserURL(endpoint))
		}
	}
}

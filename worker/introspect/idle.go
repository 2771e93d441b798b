package introspect

import (
	"context"
	"fmt"
	"time"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/internal/tree"
)

// WaitIdle waits until root is ready and has no key queued or being reconciled, except
// those that wait out a delay or are overdue. Each key has then been tried by this
// process, so the statuses that an earlier one left are up to date.
//
// It sees a worker that is run through [worker.Run] only once that has been called,
// so give such a worker to [worker.Child.Start] instead. If ctx ends first, its
// error says what was awaited.
func WaitIdle(ctx context.Context, root worker.Reporter) error {
	for {
		began := time.Now()
		why := firstBusy(tree.Walk(root.Report()))
		if why == nil {
			return nil
		}
		select {
		case <-time.After(max(10*time.Millisecond, 10*time.Since(began))): // A large tree is slow to report.
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", why, ctx.Err())
		}
	}
}

func firstBusy(nodes []*tree.Node) error {
	if err := firstUnready(nodes); err != nil {
		return err
	}
	for _, n := range nodes {
		if work := n.Work; work != nil && !n.InDynamic && n.State == worker.Running && work.Ready+work.Active > len(work.Overdue) {
			return fmt.Errorf("worker %s is busy: %s", n.Path, workText(work))
		}
	}
	return nil
}

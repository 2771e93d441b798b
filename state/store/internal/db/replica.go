package db

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/membership"
	"github.com/chandler-go/chandler/internal/safe"
)

const (
	retryInterval = membership.RetryInterval
	// outageCheckInterval is how often a queued call checks whether the backend is down.
	outageCheckInterval = time.Second
	// slowWriteDelay is how long a provisioner's queued write may ignore the end of its context.
	slowWriteDelay = 250 * time.Millisecond
)

// replica is the committer of a shared database. Each batch locks the model, catches up, runs
// its writes and commits, so any process can write without a conflict. Other processes'
// commits go through the same tables, indexes and hooks as its own.
type replica struct {
	*DB
	member *membership.Member
	shared *membership.Subscription
	wake   chan struct{}
	ctx    context.Context // ends on Close
	cancel context.CancelFunc
	// done is closed once closeErr is set.
	done     chan struct{}
	closeErr error

	slowSignal chan struct{}

	// The fields below need mu, and only the replica's goroutine changes them.
	position                       backend.Position
	backendTime, backendTimeReadAt time.Time
	// sawLeaseWrite says that a leader has written the lease since the first load.
	sawLeaseWrite, hasLeader bool
	leaseLoadedAt            membership.Observation
	// leaseDeadline is when a lease of format 2 expires by this process's monotonic clock.
	leaseDeadline time.Time
	// isFormat2LeaseValid makes the replica poll, since no heartbeat will report that lease's end.
	isFormat2LeaseValid bool
	// rollback is ahead of the lease until this replica has saved what it detected.
	rollback rollbackState
}

// OpenShared makes d a replica of the named model, whose backend it passes through wrap. Close d
// even if OpenShared fails.
func (d *DB) OpenShared(ctx context.Context, member *membership.Member, name string, wrap func(backend.Shared) backend.Shared) (isEmpty bool, err error) {
	d.replica = &replica{DB: d, member: member, shared: member.OpenModel(name), wake: make(chan struct{}, 1), done: make(chan struct{})}
	d.replica.shared.Shared = wrap(d.replica.shared.Shared)
	d.replica.ctx, d.replica.cancel = context.WithCancel(context.Background())
	go d.replica.run()
	err = Session{DB: d}.Read(ctx, func() { isEmpty = d.replica.position.Revision == 0 })
	return isEmpty, err
}

func (r *replica) stop() error {
	r.cancel()
	<-r.done
	return r.closeErr
}

// submit waits for a write that has started even if ctx ends, so the context's error always
// means that nothing was written.
func (r *replica) submit(ctx context.Context, w *write) (err error) {
	if r.ctx.Err() != nil {
		return ErrClosed
	}
	w.signal = make(chan bool, 1)
	r.writers.mu.Lock()
	r.writers.queue = append(r.writers.queue, w)
	var slow <-chan struct{}
	if w.isDeferrable {
		slow = r.getSlowSignal()
	}
	r.writers.mu.Unlock()
	r.signalWake()

	if slow != nil {
		select {
		case <-w.signal:
			return w.err
		case <-slow:
		}
	}
	for err == nil {
		select {
		case <-w.signal:
			return w.err
		case <-ctx.Done():
			err = ctx.Err()
		case <-r.ctx.Done():
			err = ErrClosed
		case <-time.After(outageCheckInterval):
			err = r.shared.CheckOutage()
		}
	}
	if w.change == nil || w.claimed.CompareAndSwap(false, true) {
		return err
	}
	<-w.signal
	return w.err
}

func (r *replica) signalWake() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// getSlowSignal returns a channel that is closed within slowWriteDelay. Thousands of passes may be
// waiting, and most end before they need a timer of their own, or their context's. It needs writers.mu.
func (r *replica) getSlowSignal() <-chan struct{} {
	if r.slowSignal == nil {
		r.slowSignal = make(chan struct{})
		time.AfterFunc(slowWriteDelay, func() {
			r.writers.mu.Lock()
			defer r.writers.mu.Unlock()
			close(r.slowSignal)
			r.slowSignal = nil
		})
	}
	return r.slowSignal
}

// run makes no request while the model is idle. The member's poll reports its changes.
func (r *replica) run() {
	defer close(r.done)
	defer r.shared.Close()
	var retry <-chan time.Time
	var failingSince time.Time
	for {
		changed := r.shared.Changed
		if !failingSince.IsZero() {
			changed = nil // The retry loads the change.
		}
		select {
		case <-r.ctx.Done():
			r.closeErr = r.markClosed()
			return
		case <-r.shared.LivenessChanged:
			r.lock()
			r.updateHasLeader()
			r.unlock()
			continue
		case <-retry:
			// In an outage the poll retries once for all the models.
			if !r.member.IsReachable() && !r.isFormat2LeaseValid {
				retry = time.After(retryInterval)
				continue
			}
		case <-r.wake:
			if r.writers.isEmpty() {
				continue
			}
		case <-changed:
		}

		switch err := r.serveBatch(r.writers.takeBatch()); {
		case err != nil:
			failingSince = cmp.Or(failingSince, time.Now())
			r.handleReadFailure(err, time.Since(failingSince))
			retry = time.After(retryInterval)
		case r.hasUnsavedRollback(), r.isFormat2LeaseValid:
			failingSince, retry = time.Time{}, time.After(membership.PollInterval)
		default:
			failingSince, retry = time.Time{}, nil
		}
		r.shared.SetPosition(r.position)
		r.signalWake() // The batch may have left writes in the queue.
	}
}

// handleReadFailure ends the term of a leader that cannot follow its model, since the
// heartbeat would keep its lease.
func (r *replica) handleReadFailure(err error, duration time.Duration) {
	r.lock()
	defer r.unlock()
	if r.leading != nil && (isPermanent(err) || duration >= r.member.Lease()) {
		r.leading.end(errDeposed)
	}
	r.updateHasLeader()
}

// applyUpdate loads all of update, or none.
func (r *replica) applyUpdate(update backend.Update) error {
	r.lock()
	defer r.unlock()
	if update.Position != r.position {
		if err := safe.Call(func() error { return r.loadUpdate(update) }); err != nil {
			r.forEachChanged(table.undoChanges)
			r.clearChanges()
			return err
		}
	}
	r.backendTime, r.backendTimeReadAt = update.Now, time.Now()
	r.observeLease()
	r.position = update.Position
	r.publishChanges()
	return nil
}

func (r *replica) loadUpdate(update backend.Update) (err error) {
	var previous snapshot
	if update.Diverged {
		previous = r.takeSnapshot()
	}
	for _, t := range r.tables {
		if update.Records, err = t.unpackRecords(update); err != nil {
			return err
		}
		if update.Whole {
			t.deleteAll()
		}
	}
	if err := r.loadRecords(backend.NewSource(update.Records)); err != nil {
		return err
	}
	if err := r.config.CheckUpdate(); err != nil {
		return err
	}
	r.forEachChanged(table.mergeChanges)
	// A snapshot omits the SharedOnly tables, whose loss is harmless.
	reason := ""
	if update.Diverged && !reflect.DeepEqual(previous.encode(), r.takeSnapshot().encode()) {
		reason = fmt.Sprintf("replica %q had read revision %d at %s, and the database no longer has that commit",
			r.config.Replica, r.position.Revision, r.backendTime.UTC().Format(time.RFC3339))
	}
	r.updateRollback(reason)
	if update.Whole && r.leading != nil {
		// The history may differ from what the provisioners have acted on.
		r.leading.end(errDeposed)
	}
	return nil
}

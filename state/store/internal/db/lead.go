package db

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/membership"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/backoff"
)

// ErrNotLeader is the kind of error for a write that its term does not allow.
const ErrNotLeader = errors.ConstError("not the leader")

var (
	errDeposed  = fmt.Errorf("%w: the term is over", ErrNotLeader)
	errResigned = fmt.Errorf("%w: the term is over, since its work has ended", ErrNotLeader)
	errNoTerm   = fmt.Errorf("%w: a provisioner of a shared store must use the store that Lead gives", ErrNotLeader)
)

// term is one period of leadership.
type term struct {
	id state.UID
	// number is the lease's Term.
	number int64
	ctx    context.Context // ends with the term
	end    context.CancelCauseFunc
	// session is nil unless the database is shared. The term ends with it.
	session *membership.Session
	// leave withdraws the term's need for a session.
	leave func()
	// mayHoldLease says that a write of the lease has succeeded, or may have.
	mayHoldLease bool
}

func newTerm() *term {
	t := &term{id: state.NewUID(), leave: func() {}}
	t.ctx, t.end = context.WithCancelCause(context.Background())
	return t
}

// check returns the cause of the term's end, or nil.
func (t *term) check() error {
	if t.session != nil && t.session.IsOver() {
		t.end(errDeposed)
	}
	return context.Cause(t.ctx)
}

// Lead calls run in each term that this process wins. See store.Store.Lead.
func (s Session) Lead(ctx context.Context, log *LeadLog, run func(context.Context, Session) error) error {
	if s.term != nil {
		return errors.NotValidf("Lead on the store of a term")
	}
	select {
	case s.leadSlot <- struct{}{}:
		defer func() { <-s.leadSlot }()
	case <-ctx.Done():
		return nil
	}
	for failed := false; ; {
		t, err := s.startTerm(ctx, log)
		if err == nil {
			err = Session{DB: s.DB, term: t}.runTerm(ctx, log, failed, run)
		}
		switch {
		case ctx.Err() != nil && (errors.Is(err, ctx.Err()) || isTransient(err)):
			return nil
		case !isTransient(err):
			return err
		}
		failed = !errors.Is(err, errDeposed)
		if failed {
			log.recordWait("a term whose work does not fail", err)
		}
		backoff.Sleep(ctx, retryInterval)
	}
}

// isTransient reports whether a new campaign may resolve err.
func isTransient(err error) bool { return errors.Is(err, ErrNotLeader) || isOutage(err) }

func isOutage(err error) bool {
	return errors.Is(err, backend.ErrUnavailable) || errors.Is(err, backend.ErrUnknown)
}

// isPermanent reports whether the backend now holds another model or format.
func isPermanent(err error) bool {
	return errors.Is(err, errors.NotValid) || errors.Is(err, errors.NotSupported)
}

func (s Session) startTerm(ctx context.Context, log *LeadLog) (*term, error) {
	t := newTerm()
	if s.replica != nil {
		if err := s.waitForLease(ctx, t, log); err != nil {
			s.releaseLease(ctx, t)
			return nil, err
		}
	}
	s.lock()
	err := error(ErrClosed)
	if !s.closed {
		t.number, s.leading, err = s.getLease().Term, t, nil
		if s.replica != nil && !s.replica.isLeasedTo(t) {
			t.end(errDeposed)
		}
	}
	s.unlock()
	if err != nil {
		s.releaseLease(ctx, t)
		return nil, err
	}
	return t, nil
}

// waitForLease retries through any failure of the backend, for as long as t's session lasts.
func (s Session) waitForLease(ctx context.Context, t *term, log *LeadLog) error {
	for {
		if err := s.waitForVacancy(ctx, t, log); err != nil {
			return err
		}
		acquired, err := s.writeLease(ctx, t)
		switch {
		case t.mayHoldLease && t.check() != nil:
			if acquired {
				log.recordWait("a faster database", errors.New("the heartbeat lapsed during the write of the lease"))
			}
			return errDeposed
		case acquired:
			return nil
		case isPermanent(err):
			return err
		case err != nil && ctx.Err() == nil && !errors.Is(err, ErrClosed):
			log.recordWriteFailure(err)
			backoff.Sleep(ctx, retryInterval)
		case !s.replica.member.IsReachable():
			backoff.Sleep(ctx, retryInterval)
		}
	}
}

// waitForVacancy returns once t may try to take the lease.
func (s Session) waitForVacancy(ctx context.Context, t *term, log *LeadLog) error {
	for {
		var changed <-chan struct{}
		var current lease
		var isOwn bool
		var rollback error
		if err := s.readLocal(ctx, func() {
			// The lease may already be this term's, after a write of unknown outcome.
			current, rollback = s.getLease(), s.CheckRollback()
			liveness := s.replica.getLeaseLiveness()
			isOwn = s.leading != nil && s.leading.id == current.ID
			// While polls fail, only an attempt can find and log the cause.
			isVacant := liveness == membership.Dead || liveness == membership.Overdue && !s.replica.member.IsReachable()
			if rollback != nil || !isVacant && current.ID != t.id {
				changed = s.waiters.subscribe(leaseID)
			}
		}); err != nil || changed == nil {
			return err
		}
		if rollback != nil {
			log.recordWait("the host to accept a rollback", rollback)
		} else if !isOwn { // The log already has the reason that the previous term ended.
			log.recordWait("the lease that "+current.Replica+" holds", nil)
		}
		if !t.mayHoldLease {
			t.leave() // A follower writes no heartbeat.
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// writeLease gives t a session, and tries to take the lease.
func (s Session) writeLease(ctx context.Context, t *term) (acquired bool, err error) {
	if !t.mayHoldLease {
		leavePrevious := t.leave
		t.session, t.leave = nil, s.replica.member.Join()
		leavePrevious()
		if t.session, err = s.replica.member.WaitForSession(ctx); err != nil {
			return false, err
		}
	}
	err = s.Write(ctx, func() error {
		acquired = s.replica.acquireLease(t)
		return nil
	})
	t.mayHoldLease = t.mayHoldLease || acquired && (err == nil || errors.Is(err, backend.ErrUnknown))
	if acquired = acquired && err == nil; acquired {
		t.session.ForgetEndedTerms(s.replica.shared)
	}
	return acquired, err
}

// runTerm returns the error of run, or the cause of the term's end if that came first. After a
// term that failed, it logs the new one only once that has lasted a lease, to limit the log.
func (s Session) runTerm(ctx context.Context, log *LeadLog, previousFailed bool, run func(context.Context, Session) error) error {
	t := s.term
	var background sync.WaitGroup
	defer func() {
		t.end(errResigned)
		background.Wait()
		Session{DB: s.DB}.releaseLease(ctx, t)
	}()
	if s.replica != nil {
		defer context.AfterFunc(t.session.Context(), func() { t.end(errDeposed) })()
		background.Go(func() {
			if !previousFailed || backoff.Sleep(t.ctx, s.replica.member.Lease()) {
				log.recordWin(t.number)
			}
			<-t.ctx.Done()
			if errors.Is(context.Cause(t.ctx), errDeposed) {
				log.recordLoss(t.number)
			}
		})
	}

	termCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.ctx, cancel)()
	err := run(termCtx, s)
	return cmp.Or(t.check(), err)
}

// releaseLease lets the next leader start at once. If the write fails, the heartbeat announces
// the end of the term. A session that is over holds no lease.
func (s Session) releaseLease(ctx context.Context, t *term) {
	defer t.leave()
	if !t.mayHoldLease || t.session.IsOver() {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.replica.member.Lease())
	defer cancel()
	if err := s.Write(ctx, func() error {
		if current := s.getLease(); current.ID == t.id {
			s.leases.Put(leaseID, &lease{Term: current.Term, Rollback: current.Rollback})
		}
		return nil
	}); err != nil {
		t.session.EndTerm(s.replica.shared, string(t.id))
	}
}

package db

import (
	"cmp"
	"slices"
	"time"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/membership"
	"github.com/chandler-go/chandler/state"
)

// leaseID is the one key of the leases table.
const leaseID state.UID = "leader"

// lease is an ordinary row, which is written only at the start and the end of a term. It is
// valid for as long as the heartbeats of its session continue.
type lease struct {
	// Term counts leaders, and ID is random for each. ID is empty once the leader has resigned.
	Term    int64             `json:"term"`
	ID      state.UID         `json:"id,omitempty"`
	Replica string            `json:"replica,omitempty"`
	Session backend.SessionID `json:"session,omitzero"`
	// Expires replaces Session in format 2, whose leaders renew the row itself.
	Expires  time.Time     `json:"expires,omitzero"`
	Rollback rollbackState `json:"rollback,omitzero"`
}

func (d *DB) getLease() lease { return *cmp.Or(d.leases.Get(leaseID), &lease{}) }

// acquireLease takes the lease for t, in a write.
func (r *replica) acquireLease(t *term) (acquired bool) {
	current := r.getLease()
	if r.rollback.Reason != "" || t.session.IsOver() || current.ID != t.id && r.getLeaseLiveness() != membership.Dead {
		return false
	}
	if current.ID != t.id {
		r.Hooks.OnRunStart()
		r.leases.Put(leaseID, &lease{Term: current.Term + 1, ID: t.id, Replica: r.config.Replica, Session: t.session.ID, Rollback: current.Rollback})
	}
	return true
}

// checkFence rejects a write of a term that is over. In a shared database it runs under the
// model's lock, on the rows that were just loaded.
func (d *DB) checkFence(t *term) error {
	switch {
	case t == nil:
		return nil
	case d.replica != nil && !d.replica.isLeasedTo(t):
		return errDeposed
	}
	return t.check()
}

func (r *replica) isLeasedTo(t *term) bool {
	t.session.CheckDatabaseTime(r.backendTime)
	return r.getLease().ID == t.id && !t.session.IsOver() && r.rollback.Reason == ""
}

func (r *replica) getLeaseLiveness() membership.Liveness {
	switch current := r.getLease(); {
	case current.Session != backend.SessionID{}:
		return r.member.GetLiveness(current.Session, string(current.ID), r.leaseLoadedAt)
	case r.getFormat2LeaseRemaining() > 0:
		return membership.Unconfirmed
	}
	return membership.Dead
}

// getFormat2LeaseRemaining also uses the monotonic clock, because the backend's can step back.
func (r *replica) getFormat2LeaseRemaining() time.Duration {
	return min(r.getLease().Expires.Sub(r.backendTime.Add(time.Since(r.backendTimeReadAt))), time.Until(r.leaseDeadline))
}

// observeLease acts on the changes that are about to be published. It needs the write lock.
func (r *replica) observeLease() {
	if len(r.leases.changes) > 0 {
		r.leaseLoadedAt, r.leaseDeadline = r.member.Observe(), time.Now().Add(max(r.getLease().Expires.Sub(r.backendTime), 0))
		// The lease that the first load finds may belong to a process that has died.
		r.sawLeaseWrite = r.sawLeaseWrite || r.position != backend.Position{}
	}
	if r.leading != nil && !r.isLeasedTo(r.leading) {
		r.leading.end(errDeposed)
	}
	if slices.ContainsFunc(r.leases.changes, func(c Change[state.UID, lease]) bool {
		return c.Previous != nil && (c.Next == nil || c.Next.ID != c.Previous.ID)
	}) {
		r.Hooks.OnTermEnd()
	}
	r.updateHasLeader()
}

// updateHasLeader needs the write lock.
func (r *replica) updateHasLeader() {
	liveness, isStopped := r.getLeaseLiveness(), r.rollback.Reason != ""
	r.isFormat2LeaseValid = liveness != membership.Dead && !r.getLease().Expires.IsZero()
	if liveness <= membership.Overdue && !isStopped {
		r.Wake(leaseID)
	}
	isAlive := liveness == membership.Confirmed || liveness == membership.Unconfirmed && r.sawLeaseWrite
	if hasLeader := isAlive && !isStopped; hasLeader != r.hasLeader {
		r.hasLeader = hasLeader
		r.waiters.wakeAll()
		r.Hooks.OnLeaderChange()
	}
}

// HasLeader is false for a shared database whose leader is absent or has shown no sign of life.
func (d *DB) HasLeader() bool { return d.replica == nil || d.replica.hasLeader }

// GetLeadership uses the last loaded lease. leader is empty if no replica leads.
func (d *DB) GetLeadership() (leader string, isSelf bool, termNumber int64) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	switch current := d.getLease(); {
	case d.leading != nil && d.leading.check() == nil:
		return d.config.Replica, true, current.Term
	case d.replica != nil && !d.closed && d.replica.getLeaseLiveness() > membership.Overdue && (d.leading == nil || current.ID != d.leading.id):
		return current.Replica, false, current.Term
	default:
		return "", false, current.Term
	}
}

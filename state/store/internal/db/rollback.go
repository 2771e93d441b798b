package db

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"

	"github.com/juju/errors"
)

// ErrRolledBack is the kind of error for a backend that has lost a commit that a replica had read.
const ErrRolledBack = errors.ConstError("the database was rolled back")

// rollbackState is stored in the lease, so that it reaches every replica.
type rollbackState struct {
	// Reason is empty unless a rollback is pending.
	Reason string `json:"reason,omitempty"`
	// AcceptedCount lets a replica that reconnects late see that the rollback was accepted.
	AcceptedCount int64 `json:"acceptedCount,omitempty"`
}

// CheckRollback returns an [ErrRolledBack] while a rollback is pending. Call it inside a read.
func (d *DB) CheckRollback() error {
	if d.replica == nil || d.replica.rollback.Reason == "" {
		return nil
	}
	return fmt.Errorf("%w: %s; provisioning and logins are stopped until the host accepts the rollback", ErrRolledBack, d.replica.rollback.Reason)
}

// AcceptRollback ends a pending rollback on every replica.
func (s Session) AcceptRollback(ctx context.Context) error {
	return s.Write(ctx, func() error {
		if current := s.getLease(); current.Rollback.Reason != "" {
			current.Rollback = rollbackState{AcceptedCount: current.Rollback.AcceptedCount + 1}
			s.leases.Put(leaseID, &current)
		}
		return nil
	})
}

// updateRollback merges the stored state with the rollback, if any, that this replica has
// just detected. It needs the write lock.
func (r *replica) updateRollback(detectedReason string) {
	previous := r.rollback
	r.rollback.Reason = cmp.Or(detectedReason, previous.Reason)
	if stored := r.getLease().Rollback; stored.Reason != "" || stored.AcceptedCount > previous.AcceptedCount {
		r.rollback = stored
	}
	if err := r.CheckRollback(); err != nil && previous.Reason == "" {
		cmp.Or(r.config.Logger, slog.Default()).Error("stopped provisioning and logins", "error", err)
	}
}

func (r *replica) hasUnsavedRollback() bool {
	return r.rollback.Reason != "" && r.getLease().Rollback.Reason == ""
}

func (r *replica) saveRollback() error {
	if current := r.getLease(); r.hasUnsavedRollback() {
		current.Rollback = r.rollback
		r.leases.Put(leaseID, &current)
	}
	return nil
}

package backend

import (
	"context"
	"time"

	"github.com/juju/errors"
)

// Shared keeps one model's records for several processes. The store calls one method
// at a time, of this and its [Tx], except for CheckOutage. Each call gives up by itself if the server does not
// answer, and then fails with [ErrUnavailable].
type Shared interface {
	// Read returns what has been committed since a position, and takes no lock.
	Read(ctx context.Context, since Position) (Update, error)

	// Begin waits for the model's lock, and then reads. A holder whose process has
	// stalled loses the lock, and then cannot commit.
	Begin(ctx context.Context, since Position) (Tx, Update, error)

	// CheckOutage returns an [ErrUnavailable] if the server has made no progress for several
	// seconds, and nil if it is only busy. It never blocks, and is safe for concurrent use.
	CheckOutage() error
}

// Tx is the model's lock. One call to either method frees it.
type Tx interface {
	// Commit makes all the changes durable, or none, and moves the revision on by one.
	// No two changes have the same kind and ID. Any error but [ErrUnknown] means none.
	// With no changes it makes what Begin read as durable as a commit, since a visible
	// commit may not have reached a synchronous standby. The revision may then stay the same.
	Commit(ctx context.Context, changes []Record) (Position, error)
	Rollback(ctx context.Context)
}

// Position names one commit. The zero position is before the first.
type Position struct {
	Revision Revision
	// Token is random. It tells a commit from another of the same revision, as a
	// database that was put back to an earlier time would make.
	Token int64
}

// Update is the difference between two positions, as of one moment.
type Update struct {
	Position
	// Now is the database's time, no earlier than the call.
	Now time.Time
	// Records has the last version of each that has changed, in any order.
	Records []Record
	// Whole says that Records is all that there is, since the position that was asked for
	// is zero, is no longer remembered, or is not in this history.
	Whole bool
	// Diverged says that the position that was asked for is known not to be in this history.
	// Whole is then true.
	Diverged bool
}

const (
	// ErrUnavailable is the kind of error for a call that did nothing, and may work later.
	ErrUnavailable = errors.ConstError("the database is unavailable")
	// ErrUnknown is the kind of error for a commit whose outcome could not be learnt.
	ErrUnknown = errors.ConstError("it is not known whether the write was saved")
)

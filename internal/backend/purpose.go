package backend

import "errors"

// Purpose says what a commit is for, and so how much of a full disk's last room
// it may use.
type Purpose int

const (
	// Adding asks for more than the model had. It leaves all reserved room.
	Adding Purpose = iota
	// Reporting records what has become of the model. It leaves the room that
	// removals need.
	Reporting
	// Removing takes something away, or records a step of that. It may use all room.
	Removing
)

// Reserver is a Backend that keeps room in reserve, so that a removal can be saved
// on a full disk. The store calls CommitFor in place of Commit.
type Reserver interface {
	// CommitFor is Commit, but fails with [ErrNoRoom] if it would use room that is kept for another
	// purpose.
	CommitFor(purpose Purpose, expected Revision, changes []Record) error
}

// ErrNoRoom is the error of a commit that was refused before anything was written.
var ErrNoRoom = errors.New("cannot grow, and the room that it has left is kept for removals")

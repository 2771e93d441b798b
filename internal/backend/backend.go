// Package backend is the seam between the store's rules and where its records
// are kept.
package backend

import "github.com/juju/errors"

// Revision counts commits. An empty backend is at zero.
type Revision uint64

// Kind is a sort of record, such as "application".
type Kind string

// Record is one stored value. In a commit, a nil Value deletes it.
type Record struct {
	Kind  Kind
	ID    string
	Value []byte
}

// Source passes records to each, and stops at its first error.
type Source func(each func(Record) error) error

// NewSource returns a Source of records.
func NewSource(records []Record) Source {
	return func(each func(Record) error) error {
		for _, r := range records {
			if err := each(r); err != nil {
				return err
			}
		}
		return nil
	}
}

// ErrConflict means that someone else has committed since the expected revision.
const ErrConflict = errors.ConstError("state was changed by another writer")

// Backend keeps records. The store calls one method at a time.
type Backend interface {
	// Load gives every record to each, and returns their revision. A Value is
	// good only during its call. Load writes nothing.
	Load(each func(Record) error) (Revision, error)

	// Commit makes all the changes durable, or none, and moves the revision on
	// by one. It fails with ErrConflict unless the revision is expected.
	Commit(expected Revision, changes []Record) error

	// Close frees the backend.
	Close() error
}

package state

import (
	"slices"
	"time"
)

// Revision is everything that a unit starts with, apart from its ordinal. It never changes,
// except that Mounts follows the storage.
type Revision struct {
	// Spec includes the variables that the State adds, with the values of that time.
	Spec Spec
	// Needs has an entry for each of Spec.Needs, with the port of that time.
	Needs []Need
	// Mounts has the ready filesystems of the entries that only this revision has. The
	// others are in the workload's own Mounts.
	Mounts []Mount
}

// Clone copies a revision, which may be nil.
func (r *Revision) Clone() *Revision {
	if r == nil {
		return nil
	}
	return &Revision{Spec: *r.Spec.Clone(), Needs: cloneSlice(r.Needs), Mounts: cloneSlice(r.Mounts)}
}

// Equal reports whether two revisions, which may be nil, are the same.
func (r *Revision) Equal(other *Revision) bool {
	if r == nil || other == nil {
		return r == other
	}
	return r.Spec.Equal(&other.Spec) && slices.Equal(r.Needs, other.Needs) && slices.Equal(r.Mounts, other.Mounts)
}

// Halt records that a unit failed during a rollout. Until that unit recovers or the revision
// changes, only that unit runs the current revision, and all others run the stable one.
// The zero value means no halt.
type Halt struct {
	// Revision is the [Workload.Revision] that failed.
	Revision Generation `json:"revision"`
	// Ordinal identifies the unit that failed. It may be [NoOrdinal].
	Ordinal int `json:"ordinal"`
	// Cause is for people, as in "exit status 3".
	Cause string `json:"cause"`
	// MinUptime is how long the unit must run, at least, to end the halt.
	MinUptime time.Duration `json:"minUptime,omitempty"`
}

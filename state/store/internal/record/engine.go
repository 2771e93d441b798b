// Package record is the lifecycle that every kind of record shares: holds, reports,
// staleness, succession, ownership, pause, the dependency graph and removal. It knows no kind by name.
//
// [Engine.Declare] adds a [Kind] from one [Schema]. Each [Role] of the schema is one
// provisioner's part of a record, and its [View] has the calls of that provisioner's State.
// Functions that take no context run inside a read or a write of the database.
package record

import (
	"fmt"
	"iter"
	"slices"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/db"
)

// Engine has the kinds of record in one database.
type Engine struct {
	db *db.DB
	// root is the kind whose one record stands for the whole model. kinds includes it.
	root  anyKind
	kinds []anyKind
	// rootErr is set while the root is not alive.
	rootErr error
	// Marks has an entry for each stale report.
	Marks *db.Table[markKey, Mark]
	// NeededBy has, for each record, the set of those that have it in their Graph.Needs.
	NeededBy db.Groups[state.UID, state.UID, bool]
	// singleHolds interns the sets of one hold, which most records share.
	singleHolds map[state.Hold][]state.Hold
	// rechecks has the pending removals that the present write may have unblocked, and
	// newlyRemoved the records whose removal it has started.
	rechecks, newlyRemoved []state.UID
}

// anyKind is what the engine needs from a Kind of any row type.
type anyKind interface {
	Len() int
	contains(uid state.UID) bool
	getLabel() string
	findHeader(uid state.UID) (_ Header, found bool)
	hasOwner(owner state.UID) bool
	iterateEdges(uid state.UID, include func(EdgeKind) bool) iter.Seq[state.UID]
	iterateUsers(uid state.UID) iter.Seq[User]
	desiresNeed(uid, need state.UID) bool
	getOwnedUsers(owner state.UID) map[state.UID]bool
	advanceRemoval(uid state.UID)
	removeOwnedBy(owner state.UID)
	removeUnowned()
	resave(uid state.UID)
	forceHoldOff(ref state.Ref, hold state.Hold) (lifted bool)
	markAllStale()
	notifyStatusOf(uid state.UID) (found bool)
	notifyAllStatuses()
	notifyOwnedOfPause(owner state.UID, wakeProvisioners bool)
	notifyMarkChange(uid state.UID, provisioner string, isPart, needsPass bool)
}

// NewEngine adds the engine's own table and hooks to d, which must not be open yet.
func NewEngine(d *db.DB) *Engine {
	e := &Engine{db: d, NeededBy: db.Groups[state.UID, state.UID, bool]{}, singleHolds: map[state.Hold][]state.Hold{}}
	e.declareMarks()
	return e
}

// Contains reports whether a record of any kind has uid.
func (e *Engine) Contains(uid state.UID) bool {
	return slices.ContainsFunc(e.kinds, func(k anyKind) bool { return k.contains(uid) })
}

// Count returns the number of records, without the root.
func (e *Engine) Count() (count int) {
	for _, k := range e.kinds {
		if k != e.root {
			count += k.Len()
		}
	}
	return count
}

// RequireAlive fails with ErrNotAlive once the removal of the root has started.
func (e *Engine) RequireAlive() error { return e.rootErr }

// RemoveAll starts the removal of every record, the root included.
func (e *Engine) RemoveAll() {
	for _, k := range e.kinds {
		k.removeUnowned()
	}
}

// ForceHoldOff lifts hold from each role and part of a record, without the hooks that
// assume a finished clean-up. It fails with NotFound if the record has no such hold.
func (e *Engine) ForceHoldOff(ref state.Ref, hold state.Hold) error {
	if !slices.ContainsFunc(e.kinds, func(k anyKind) bool { return k.forceHoldOff(ref, hold) }) {
		return errors.NotFoundf("hold %q on %q with UID %q", hold, ref.Name, ref.UID)
	}
	return nil
}

func (e *Engine) ownsRecords(owner state.UID) bool {
	return slices.ContainsFunc(e.kinds, func(k anyKind) bool { return k.hasOwner(owner) })
}

// notifyStatus reports a change of status to the record of uid, if that is not empty.
func (e *Engine) notifyStatus(uid state.UID) {
	if uid != "" {
		_ = slices.ContainsFunc(e.kinds, func(k anyKind) bool { return k.notifyStatusOf(uid) })
	}
}

// RequireUID rejects a ref that is empty, or that a host built from a name alone.
func RequireUID(kind string, ref state.Ref) error {
	switch {
	case ref.UID != "":
		return nil
	case ref.Name == "":
		return invalid.Errorf("%s: the Ref must not be empty, as it is after a Find that found nothing", kind)
	}
	return invalid.Errorf("%s %q: UID must be set; use the Ref that the store gave", kind, ref.Name)
}

// NewNotFoundError returns a NotFound error, or that of [RequireUID].
func NewNotFoundError(kind string, ref state.Ref) error {
	if err := RequireUID(kind, ref); err != nil {
		return err
	}
	return errors.NotFoundf("%s %q with UID %q", kind, ref.Name, ref.UID)
}

// NewNotAliveError returns an error of the kind [state.ErrNotAlive].
func NewNotAliveError(kind string, ref state.Ref) error {
	return errors.WithType(fmt.Errorf("%s %q is being removed", kind, ref.Name), state.ErrNotAlive)
}

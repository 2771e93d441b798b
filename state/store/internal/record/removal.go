package record

import (
	"fmt"
	"iter"
	"slices"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
)

// This file orders removals: a record is not removed while another uses it. Until then its
// removal is pending. Provisioners still see it alive, and a host can cancel the removal.
// What it owns stays too, until it has no user left but those that wait for the owned records.

// RemoveRef removes the record of ref, unless check, which may be nil, rejects it. It
// succeeds if the record is being removed or is gone.
func (k *Kind[V]) RemoveRef(ref state.Ref, check func(row *V) error) error {
	row, err := k.GetAlive(ref)
	if errors.Is(err, state.ErrNotAlive) || !k.contains(ref.UID) {
		return nil
	}
	if err == nil && check != nil {
		err = check(row)
	}
	if err == nil {
		k.Remove(row)
	}
	return err
}

// Remove starts the removal of row, or makes it pending if the record is in use.
func (k *Kind[V]) Remove(row *V) {
	if next := k.copyAsRemoved(row); next != nil {
		k.Save(next)
	}
}

// copyAsRemoved returns nil if the removal of row cannot advance.
func (k *Kind[V]) copyAsRemoved(row *V) *V {
	h := k.schema.Header(row)
	if !h.isAlive() {
		return nil
	}
	isPending := h.RemovalPending != nil && (k.schema.WaitsForOwned && k.engine.ownsRecords(h.Ref.UID) || k.isUsed(h.Ref.UID))
	removesOwned := isPending && (h.isRemovingOwned() || k.canRemoveOwned(row, h.Ref.UID))
	if isPending && h.isRemovalPending() && removesOwned == h.isRemovingOwned() {
		return nil
	}
	row = k.Copy(row)
	h = k.schema.Header(row)
	if h.RemovalPending != nil {
		*h.RemovalPending, *h.RemovesOwned = isPending, removesOwned
	}
	if !isPending {
		*h.Life = state.Dying
	}
	return row
}

func (k *Kind[V]) isUsed(uid state.UID) bool {
	for range k.iterateUsers(uid) {
		return true
	}
	return false
}

// getOwnedUsers returns the set of the records of owner, if this kind can use other records.
func (k *Kind[V]) getOwnedUsers(owner state.UID) map[state.UID]bool {
	if k.schema.Needs == nil {
		return nil
	}
	return k.ByOwner[owner]
}

func (e *Engine) iterateOwnedUsers(owner state.UID) iter.Seq[state.UID] {
	return func(yield func(state.UID) bool) {
		for _, k := range e.kinds {
			for uid := range k.getOwnedUsers(owner) {
				if !yield(uid) {
					return
				}
			}
		}
	}
}

// canRemoveOwned reports whether the pending removal of row waits only for records that it owns.
func (k *Kind[V]) canRemoveOwned(row *V, uid state.UID) bool {
	e := k.engine
	if !slices.ContainsFunc(e.kinds, func(other anyKind) bool { return other.getOwnedUsers(uid) != nil }) ||
		k.schema.CanRemoveOwned != nil && !k.schema.CanRemoveOwned(row) {
		return false
	}
	for user := range k.iterateUsers(uid) {
		if !Reaches(user.UID, e.iterateBlockers, func(blocker state.UID) bool { return e.isDescendant(blocker, uid) }, map[state.UID]bool{uid: true}) {
			return false
		}
	}
	return true
}

func (e *Engine) isDescendant(uid, ancestor state.UID) bool {
	for uid != "" {
		if uid = e.findNode(uid).Owner; uid == ancestor {
			return true
		}
	}
	return false
}

// iterateBlockers yields the records whose removal that of uid waits for. A record that has
// not been removed waits for the nearest of its owners that has.
func (e *Engine) iterateBlockers(uid state.UID) iter.Seq[state.UID] {
	return func(yield func(state.UID) bool) {
		n := e.findNode(uid)
		for !n.isRemoved() {
			if n = e.findNode(n.Owner); n.kind == nil {
				return
			}
		}
		for user := range n.kind.iterateUsers(n.Ref.UID) {
			if !yield(user.UID) {
				return
			}
		}
		if n.Ref.UID == uid {
			e.iterateOwnedUsers(uid)(yield)
		}
	}
}

// putInGraph stores a row whose removal can be pending, and advances the removals that depend on it.
func (k *Kind[V]) putInGraph(row *V, h Header) {
	e, uid := k.engine, h.Ref.UID
	*h.RemovesOwned = *h.RemovesOwned && *h.RemovalPending
	previousRow := k.Get(uid)
	k.Table.Put(uid, row)
	if previousRow == nil {
		return
	}
	previous := k.schema.Header(previousRow)
	e.recheckRemovals(k.listDroppedNeeds(previousRow, row)...)
	if previous.Owner != h.Owner {
		e.rechecks = append(e.rechecks, previous.Owner)
	}
	if h.isRemoved() && !previous.isRemoved() && len(e.NeededBy) > 0 {
		e.newlyRemoved = append(e.newlyRemoved, uid)
	}
	if h.isRemovingOwned() && !previous.isRemovingOwned() {
		for _, other := range e.kinds {
			if other.getOwnedUsers(uid) != nil {
				other.removeOwnedBy(uid)
			}
		}
	}
}

// ExplainRemoval returns the status of a record whose removal is pending.
func (k *Kind[V]) ExplainRemoval(row *V) state.Status {
	const maxCounted = 100 // Each user that goes changes the status, which must not cost a scan.
	var users []string
	for user := range k.iterateUsers(k.schema.Header(row).Ref.UID) {
		if users = append(users, user.Description); len(users) > maxCounted {
			return state.Waiting(fmt.Sprintf("removing: waiting for more than %d records to stop using it", maxCounted))
		}
	}
	if len(users) == 0 {
		return state.Waiting("removing: waiting for the records that it owns")
	}
	slices.Sort(users)
	return state.Waiting("removing: " + state.WaitingFor(slices.Compact(users)).Message + " to stop using it")
}

func (k *Kind[V]) removeOwnedBy(owner state.UID) {
	for row := range k.OwnedBy(owner) {
		if next := k.copyAsRemoved(row); next != nil {
			k.Put(next)
		}
	}
}

func (k *Kind[V]) removeUnowned() {
	for _, row := range k.All() {
		if k.schema.Header(row).Owner == "" {
			k.Remove(row)
		}
	}
}

// RecheckRemoval says that row, which may be nil, may have lost a user. If its removal is
// pending, [Engine.AdvanceRemovals] checks it.
func (k *Kind[V]) RecheckRemoval(row *V) {
	if row == nil {
		return
	}
	if h := k.schema.Header(row); h.isRemovalPending() {
		k.engine.rechecks = append(k.engine.rechecks, h.Ref.UID)
	}
}

func (e *Engine) recheckRemovals(uids ...state.UID) {
	for _, uid := range uids {
		if uid != "" && e.findNode(uid).isRemovalPending() {
			e.rechecks = append(e.rechecks, uid)
		}
	}
}

// recheckBlocked is for records whose removal has just been asked for. It rechecks the pending
// removals that wait for them directly, and those that may now wait, through them, for owned records.
func (e *Engine) recheckBlocked(removed []state.UID) {
	isListed, visited := map[state.UID]bool{}, map[state.UID]bool{}
	recheck := func(uid state.UID) {
		if !isListed[uid] {
			isListed[uid] = true
			e.recheckRemovals(uid)
		}
	}
	recheckOwners := func(blocker state.UID) (isTarget bool) {
		for owner := e.findNode(e.findNode(blocker).Owner); owner.kind != nil; owner = e.findNode(owner.Owner) {
			if !owner.isRemovingOwned() {
				recheck(owner.Ref.UID)
			}
		}
		return false
	}
	for _, uid := range removed {
		recheck(uid)
		blocked := e.appendBlocked(nil, uid, uid)
		for _, other := range blocked {
			recheck(other)
		}
		if len(blocked) > 0 && e.Contains(uid) {
			Reaches(uid, e.iterateBlockers, recheckOwners, visited)
		}
	}
}

// appendBlocked appends the pending removals, but that of root, which wait directly for the
// record of uid or for a descendant that has not been removed.
func (e *Engine) appendBlocked(blocked []state.UID, root, uid state.UID) []state.UID {
	for next := range e.iterateLaterRemovals(stage{uid: uid}, true) {
		if next.uid != root && e.findNode(next.uid).isRemovalPending() {
			blocked = append(blocked, next.uid)
		}
	}
	for owned := range e.iterateOwnedUsers(uid) {
		if !e.findNode(owned).isRemoved() {
			blocked = e.appendBlocked(blocked, root, owned)
		}
	}
	return blocked
}

func (k *Kind[V]) advanceRemoval(uid state.UID) {
	if row := k.Get(uid); k.schema.Header(row).isRemovalPending() {
		k.Remove(row)
	} else {
		k.resave(uid)
	}
}

// AdvanceRemovals starts the pending removals whose records are no longer used. It runs at
// the end of every write, so the order of a write's edits does not matter.
func (e *Engine) AdvanceRemovals() {
	for len(e.rechecks)+len(e.newlyRemoved) > 0 {
		e.recheckBlocked(e.newlyRemoved)
		batch := e.rechecks
		e.rechecks, e.newlyRemoved = nil, nil
		for _, uid := range batch {
			if n := e.findNode(uid); n.kind != nil {
				n.kind.advanceRemoval(uid)
			}
		}
	}
}

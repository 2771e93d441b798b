package record

import (
	"slices"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
)

// Copy returns a copy of row that may be modified and then saved.
func (k *Kind[V]) Copy(row *V) *V {
	if k.schema.Copy != nil {
		return k.schema.Copy(row)
	}
	return new(*row)
}

// Add saves a new record. It is queued if a predecessor of its name is still being removed.
func (k *Kind[V]) Add(row *V) error {
	if err := k.engine.RequireAlive(); err != nil {
		return err
	}
	h := k.schema.Header(row)
	*h.Life = state.Alive
	if k.FindFirst(h.Ref.Name) != nil {
		if h.Queued == nil || k.FindProvisioned(h.Ref.Name) != nil {
			return errors.AlreadyExistsf("%s %q", k.getLabel(), h.Ref.Name)
		}
		*h.Queued = true
	}
	k.Save(row)
	return nil
}

// Edit passes a copy of the visible record of ref to edit, and saves it if that reports a change.
func (k *Kind[V]) Edit(ref state.Ref, edit func(row *V) (changed bool, _ error)) error {
	row := k.findVisible(ref)
	if row == nil {
		return NewNotFoundError(k.getLabel(), ref)
	}
	row = k.Copy(row)
	changed, err := edit(row)
	if changed && err == nil {
		k.Save(row)
	}
	return err
}

// Save is [Kind.Put], followed by the effects on other records. An owner that is being
// removed is deleted with the last of its records.
func (k *Kind[V]) Save(row *V) {
	h := k.schema.Header(row)
	var previous *V
	if k.schema.AfterSave != nil {
		previous = k.Get(h.Ref.UID)
	}
	deleted := k.Put(row)
	if k.schema.AfterSave != nil {
		k.schema.AfterSave(previous, row, deleted)
	}
	if deleted && h.Owner != "" && !k.engine.ownsRecords(h.Owner) {
		for _, other := range k.engine.kinds {
			other.resave(h.Owner)
		}
	}
}

// resave continues the removal of the record of uid, if this kind has it.
func (k *Kind[V]) resave(uid state.UID) {
	if row := k.Get(uid); row != nil && !k.schema.Header(row).isAlive() {
		k.Save(k.Copy(row))
	}
}

// Put stores row and advances its removal as far as possible: the records that it owns are
// removed, and it is deleted once it has no hold, part or owned record. Put does not touch
// the owner, so an owner's own rules call it instead of Save.
func (k *Kind[V]) Put(row *V) (deleted bool) {
	if k.schema.BeforePut != nil {
		k.schema.BeforePut(row)
	}
	h := k.schema.Header(row)
	uid := h.Ref.UID
	k.clearMarksOfDeletedParts(uid, row)
	if h.RemovalPending == nil {
		k.Table.Put(uid, row)
	} else {
		k.putInGraph(row, h)
	}
	if h.isAlive() || k.schema.IsRoot {
		return false
	}
	for _, other := range k.engine.kinds {
		other.removeOwnedBy(uid)
	}
	if k.IsHeld(row) || k.engine.ownsRecords(uid) || slices.ContainsFunc(k.schema.Roles, func(r *Role[V]) bool { return len(r.getParts(row)) > 0 }) {
		return false
	}

	k.Table.Put(uid, nil)
	k.engine.recheckRemovals(k.listNeeds(row)...)
	k.engine.recheckRemovals(h.Owner)
	for _, role := range k.schema.Roles {
		role.Confirm(uid)
	}
	if successor := k.Get(k.Names[nameGroup{h.Namespace, true}][h.Ref.Name]); successor != nil && !h.isQueued() {
		successor = k.Copy(successor)
		*k.schema.Header(successor).Queued = false
		k.Put(successor)
	}
	return true
}

// IsHeld reports whether any role has a hold on row.
func (k *Kind[V]) IsHeld(row *V) bool {
	return slices.ContainsFunc(k.schema.Roles, func(r *Role[V]) bool { return len(*r.Holds(row)) > 0 })
}

// indexRootLife maintains the result of [Engine.RequireAlive], which every addition checks.
func (k *Kind[V]) indexRootLife(_, next *V) {
	if k.engine.rootErr = nil; next != nil {
		if h := k.schema.Header(next); !h.isAlive() {
			k.engine.rootErr = NewNotAliveError(k.getLabel(), h.Ref)
		}
	}
}

func (k *Kind[V]) forceHoldOff(ref state.Ref, hold state.Hold) (lifted bool) {
	row := k.Get(ref.UID)
	if row == nil || k.schema.Header(row).Ref != ref {
		return false
	}
	row = k.Copy(row)
	for _, role := range k.schema.Roles {
		lifted = removeHold(role.Holds(row), hold) || lifted
		for _, part := range role.getParts(row) {
			lifted = removeHold(part.Holds, hold) || lifted
		}
	}
	if lifted {
		k.Save(row)
	}
	return lifted
}

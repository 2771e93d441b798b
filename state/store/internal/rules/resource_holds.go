package rules

import (
	"github.com/chandler-go/chandler/state"
)

// CreationHolds adds one provisioner's hold to the new resources of a kind that this process puts.
type CreationHolds struct {
	table *Resources
	kind  string
	holds []state.Hold
	// id is the creationHoldsID of those rows. It is not zero.
	id uint32
}

// HoldAtCreation replaces any earlier CreationHolds of kind. It needs no lock.
func (t *Resources) HoldAtCreation(kind string, hold state.Hold) *CreationHolds {
	c := &CreationHolds{t, kind, []state.Hold{hold}, t.lastCreationHoldsID.Add(1)}
	t.creationHolds.Store(kind, c)
	return c
}

// Stop implements provisioner.CreationHolds.
func (c *CreationHolds) Stop() { c.table.creationHolds.CompareAndDelete(c.kind, c) }

// Contains implements provisioner.CreationHolds.
func (c *CreationHolds) Contains(uid state.UID) (contains bool) {
	c.table.model.db.Peek(func() {
		r := c.table.Get(uid)
		contains = r != nil && r.creationHoldsID == c.id
	})
	return contains
}

// addCreationHold holds a new row, unless its first Ensure waits for a need or a resume.
func (t *Resources) addCreationHold(r *Resource) {
	if value, found := t.creationHolds.Load(r.Kind); found && len(r.Needs) == 0 && !t.IsPaused(r) {
		c := value.(*CreationHolds)
		r.Holds, r.creationHoldsID = c.holds, c.id
	}
}

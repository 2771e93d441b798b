package rules

import "github.com/chandler-go/chandler/state"

// This file has the rules of a composition: a resource whose driver puts its children.

// isComponent reports whether r is a child that its composition still has.
func (r *Resource) isComponent() bool { return r.Composed && !r.IsRemoved() }

// NeedsFinalRun reports whether the children of r may not have the Retain that its last spec
// gives them. They are not removed with r before they have.
func (r *Resource) NeedsFinalRun() bool {
	return r.IsComposition && r.ComposedAt != r.Generation && len(r.Holds) > 0 && !r.Retain && !r.RemovesOwned
}

// StartRun precedes the puts of one run of parent. isComplete says that the run put every child.
func (t *Resources) StartRun(parent *Resource, isComplete bool) {
	if !parent.IsComposition || isComplete && parent.ComposedAt != parent.Generation {
		parent = new(*parent)
		if parent.IsComposition = true; isComplete {
			parent.ComposedAt = parent.Generation
		}
		t.Save(parent)
	}
}

// ListComponents returns those children of the composition parent that include accepts.
func (t *Resources) ListComponents(parent state.UID, include func(*Resource) bool) (children []*Resource) {
	for child := range t.OwnedBy(parent) {
		if child.isComponent() && include(child) {
			children = append(children, child)
		}
	}
	return children
}

// ApplyFinalInput gives child the Retain of input. A child that is a composition also gets the
// spec, from which its own children's Retain follows.
func (t *Resources) ApplyFinalInput(child *Resource, input *ResourceInput) {
	next := *child
	next.Retain = input.Row.Retain
	if child.IsComposition && !child.Spec.Equal(input.Row.Spec) {
		next.Spec, next.Generation = input.Row.Spec, child.Generation+1
	}
	if next.Retain != child.Retain || next.Generation != child.Generation {
		t.Save(&next)
	}
}

// prepareRemovalOfChildren runs before a composition whose removal is pending is put. Its
// children are its cloud's objects, so its own Retain applies to each of them.
func (t *Resources) prepareRemovalOfChildren(previous, next *Resource) {
	if previous.NeedsFinalRun() && !next.NeedsFinalRun() {
		t.RecheckRemoval(next)
	}
	if !next.Retain || !next.RemovesOwned || previous.RemovesOwned && previous.Retain {
		return
	}
	for child := range t.OwnedBy(next.UID) {
		if child.Composed && !child.Retain {
			child = new(*child)
			child.Retain = true
			t.Put(child)
		}
	}
}

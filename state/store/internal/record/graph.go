package record

import (
	"iter"
	"slices"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/db"
)

// This file is the dependency graph over the records of all kinds. Each schema declares the
// edges of its rows, and every record has an edge to its owner. removal.go follows the graph.

// EdgeKind says which orders an [Edge] is part of.
type EdgeKind int

// The kinds of edge.
const (
	// Need starts the record after the target. The target outlives the record and what that owns.
	Need EdgeKind = iota
	// FormerNeed is a Need that the host has dropped, and that the cloud may still use. It
	// orders only removal, and is ignored where it closes a cycle.
	FormerNeed
	// Requirement leads to an owned record that starts before its owner, and outlives only the
	// owner's running part.
	Requirement
	// Component leads to an owned record without which the owner is not ready.
	Component
)

// Edge leads from a record to one that it depends on.
type Edge struct {
	Kind   EdgeKind
	Target state.UID
}

// User is a record that keeps the removal of another pending.
type User struct {
	UID state.UID
	// Description names the user in a status.
	Description string
}

// Graph declares the edges of a kind of record. Every field is optional.
type Graph[V any] struct {
	// Needs returns the targets of the Need and FormerNeed edges that row stores by UID.
	// The engine indexes them, and rechecks a pending removal when one is dropped.
	Needs func(row *V) (desired, former []state.UID)
	// Edges yields the edges of row that Needs omits. It may omit a kind that include rejects.
	Edges func(row *V, include func(EdgeKind) bool) iter.Seq[Edge]
	// Users yields the records that use row through such edges. A rule that ends such a use
	// must call [Kind.RecheckRemoval].
	Users func(row *V) iter.Seq[User]
	// WaitsForOwned keeps the removal of a record pending until what it owns is deleted.
	WaitsForOwned bool
	// CanRemoveOwned delays the removal of the records that a pending row owns. A rule that
	// changes its result must call [Kind.RecheckRemoval].
	CanRemoveOwned func(row *V) bool
}

// node is a record of any kind.
type node struct {
	Header
	kind anyKind
}

// findNode returns a node whose kind is nil if there is no record of uid.
func (e *Engine) findNode(uid state.UID) node {
	for _, k := range e.kinds {
		if h, found := k.findHeader(uid); found {
			return node{h, k}
		}
	}
	return node{}
}

func (k *Kind[V]) findHeader(uid state.UID) (_ Header, found bool) {
	if row := k.Get(uid); row != nil {
		return k.schema.Header(row), true
	}
	return Header{}, false
}

func (n node) getLabel() string {
	if n.Namespace != "" {
		return n.Namespace
	}
	return n.kind.getLabel()
}

func (n node) String() string { return n.getLabel() + " " + n.Ref.Name }

// Identify returns the namespace, or else the kind, and the Ref of the record of uid, if any.
func (e *Engine) Identify(uid state.UID) (kind string, _ state.Ref) {
	if n := e.findNode(uid); n.kind != nil {
		return n.getLabel(), n.Ref
	}
	return "", state.Ref{}
}

// RequireTarget fails with NotFound or ErrNotAlive unless a new edge may lead to ref. Only a
// record whose removal can be pending may be a target.
func (e *Engine) RequireTarget(ref state.Ref) error {
	switch n := e.findNode(ref.UID); {
	case n.kind == nil || n.Ref != ref:
		return NewNotFoundError("record", ref)
	case n.RemovalPending == nil:
		return invalid.Errorf("%s %q: must be an application or a resource", n.getLabel(), ref.Name)
	case n.isRemoved():
		return NewNotAliveError(n.getLabel(), ref)
	}
	return nil
}

// listNeeds returns both results of Graph.Needs for row, which may be nil.
func (k *Kind[V]) listNeeds(row *V) []state.UID {
	if row == nil || k.schema.Needs == nil {
		return nil
	}
	desired, former := k.schema.Needs(row)
	if len(former) == 0 {
		return desired
	}
	return slices.Concat(desired, former)
}

func (k *Kind[V]) newNeedIndex() db.Index[V] {
	return db.Index[V]{Update: func(previous, next *V) {
		before, after := k.listNeeds(previous), k.listNeeds(next)
		if slices.Equal(before, after) {
			return
		}
		for _, need := range before {
			k.engine.NeededBy.Remove(need, k.schema.Header(previous).Ref.UID, true)
		}
		for _, need := range after {
			k.engine.NeededBy.Set(need, k.schema.Header(next).Ref.UID, true)
		}
	}}
}

// iterateEdges yields the targets of those edges of the record of uid that include accepts.
func (k *Kind[V]) iterateEdges(uid state.UID, include func(EdgeKind) bool) iter.Seq[state.UID] {
	return func(yield func(state.UID) bool) {
		row := k.Get(uid)
		if k.schema.Needs != nil {
			desired, former := k.schema.Needs(row)
			for kind, targets := range [...][]state.UID{Need: desired, FormerNeed: former} {
				for _, target := range targets {
					if include(EdgeKind(kind)) && !yield(target) {
						return
					}
				}
			}
		}
		if k.schema.Edges != nil {
			for edge := range k.schema.Edges(row, include) {
				if include(edge.Kind) && !yield(edge.Target) {
					return
				}
			}
		}
	}
}

// iterateUsers yields the records that use the record of uid.
func (k *Kind[V]) iterateUsers(uid state.UID) iter.Seq[User] {
	return func(yield func(User) bool) {
		for userUID := range k.engine.NeededBy[uid] {
			user := k.engine.findNode(userUID)
			// Two removed records that use each other would otherwise both wait.
			isIgnored := user.isRemovalPending() && !user.kind.desiresNeed(userUID, uid) && k.engine.IsRemovedBefore(uid, userUID)
			if !isIgnored && !yield(User{userUID, user.String()}) {
				return
			}
		}
		if k.schema.Users != nil {
			k.schema.Users(k.Get(uid))(yield)
		}
	}
}

func (k *Kind[V]) desiresNeed(uid, need state.UID) bool {
	desired, _ := k.schema.Needs(k.Get(uid))
	return slices.Contains(desired, need)
}

// stage is a step of a record's life, and a node of an order. A record's running part goes
// before its requirements, which go before the record itself.
type stage struct {
	uid      state.UID
	isRecord bool
}

// iterateEarlierStarts yields the stages that must be ready before from is.
func (e *Engine) iterateEarlierStarts(from stage) iter.Seq[stage] {
	return func(yield func(stage) bool) {
		if n := e.findNode(from.uid); n.kind != nil {
			for target := range n.kind.iterateEdges(from.uid, func(kind EdgeKind) bool { return kind != FormerNeed }) {
				if !yield(stage{uid: target}) {
					return
				}
			}
		}
	}
}

// iterateLaterRemovals yields the stages that must outlive from.
func (e *Engine) iterateLaterRemovals(from stage, includeFormer bool) iter.Seq[stage] {
	return func(yield func(stage) bool) {
		n := e.findNode(from.uid)
		if n.kind == nil || n.Owner != "" && !yield(stage{n.Owner, true}) {
			return
		}
		for target := range n.kind.iterateEdges(from.uid, func(kind EdgeKind) bool {
			return kind == Need || kind == FormerNeed && includeFormer || kind == Requirement && !from.isRecord
		}) {
			if !yield(stage{uid: target}) {
				return
			}
		}
	}
}

// IsRemovedBefore reports whether a path of present or former edges makes second outlive first.
func (e *Engine) IsRemovedBefore(first, second state.UID) bool {
	return Reaches(stage{uid: first},
		func(from stage) iter.Seq[stage] { return e.iterateLaterRemovals(from, true) },
		func(s stage) bool { return s.uid == second }, map[stage]bool{})
}

// CheckCycles fails with NotValid and the cycle's path if the edges of the records of changed,
// which the tables already have, leave no order of start or no order of removal.
func (e *Engine) CheckCycles(changed ...state.UID) error {
	starts := CycleFinder[stage]{Edges: e.iterateEarlierStarts}
	removals := CycleFinder[stage]{Edges: func(from stage) iter.Seq[stage] { return e.iterateLaterRemovals(from, false) }}
	for _, uid := range changed {
		if cycle := starts.Find(stage{uid: uid}); cycle != nil {
			return invalid.Errorf("needs make a cycle: %s", e.formatStages(cycle))
		}
		if cycle := removals.Find(stage{uid: uid}); cycle != nil {
			return invalid.Errorf("needs and owners make a cycle, in which each record must be removed before the next: %s", e.formatStages(cycle))
		}
	}
	return nil
}

func (e *Engine) formatStages(cycle []stage) string {
	names := make([]string, len(cycle))
	for i, s := range cycle {
		names[i] = e.findNode(s.uid).String()
	}
	return FormatCycle(names)
}

// listDroppedNeeds returns the needs of previous that next lacks. Either row may be nil.
func (k *Kind[V]) listDroppedNeeds(previous, next *V) []state.UID {
	before, after := k.listNeeds(previous), k.listNeeds(next)
	if len(before) == 0 || slices.Equal(before, after) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(before), func(need state.UID) bool { return slices.Contains(after, need) })
}

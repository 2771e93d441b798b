package record

import (
	"context"
	"slices"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/db"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// Role is one provisioner's part of a kind of record: its holds, its report and its watch.
// The first three fields are required.
type Role[V any] struct {
	// Provisioner is unique in the engine. It is stored in the ID of a stale mark.
	Provisioner string
	// Holds points into row, at a sorted set that is never modified in place.
	Holds func(row *V) *[]state.Hold
	// Generations returns the record's generation and that of its report, or zero without one.
	Generations func(row *V) (current, reported state.Generation)

	// Parts returns the records that are stored inside row. Each keeps row from being deleted.
	Parts func(row *V) []Part
	// NeedsPass wakes the provisioner for a change that keeps the generation.
	NeedsPass func(previous, next *V) bool
	// AfterReport runs for each accepted report, with the rows before and after it.
	AfterReport func(previous, next *V) error
	// OnHoldLifted runs when the provisioner has lifted its hold from row, before row is saved.
	OnHoldLifted func(row *V)
	// OnMarkChange runs when the report of row, or of a part, is confirmed or becomes stale.
	OnMarkChange func(row *V, isPart bool)

	engine *Engine
	topic  db.Topic
}

// Part is a record inside another's row, such as an attachment, with its own holds and staleness.
type Part struct {
	UID        state.UID
	Life       state.Life
	Holds      *[]state.Hold
	IsReported bool
}

func (r *Role[V]) getParts(row *V) []Part {
	if r.Parts == nil {
		return nil
	}
	return r.Parts(row)
}

func (r *Role[V]) isInputChanged(previous, next *V) bool {
	before, _ := r.Generations(previous)
	after, _ := r.Generations(next)
	return before != after || r.NeedsPass != nil && r.NeedsPass(previous, next)
}

// View is a kind of record as the provisioner of one role uses it.
type View[V any] struct {
	Kind    *Kind[V]
	Role    *Role[V]
	Session db.Session
}

// Watch names each visible record, and again whenever it needs a pass.
func (v View[V]) Watch(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return v.Kind.watch(ctx, &v.Role.topic, sink, v.Kind.IsVisible)
}

// Get returns what convert makes of the visible record of ref.
func (v View[V]) Get[T any](ctx context.Context, ref state.Ref, convert func(row *V) T) (result T, found bool, err error) {
	err = v.Session.Read(ctx, func() {
		if row := v.Kind.findVisible(ref); row != nil {
			result, found = convert(row), true
		}
	})
	return result, found, err
}

// Edit runs [Kind.Edit] as one write.
func (v View[V]) Edit(ctx context.Context, ref state.Ref, edit func(row *V) (changed bool, _ error)) error {
	kind := v.Kind
	return v.Session.Write(ctx, func() error { return kind.Edit(ref, edit) })
}

// findPart returns the part of row that has uid, which for the record's own UID is the record.
func (k *Kind[V]) findPart(role *Role[V], row *V, uid state.UID) (Part, error) {
	h := k.schema.Header(row)
	if uid == h.Ref.UID {
		return Part{UID: uid, Life: *h.Life, Holds: role.Holds(row)}, nil
	}
	for _, part := range role.getParts(row) {
		if part.UID == uid {
			return part, nil
		}
	}
	return Part{}, errors.NotFoundf("part %q of %s %q", uid, k.getLabel(), h.Ref.Name)
}

// Hold adds hold to the living record of ref if target is ref.UID, or else to its part target.
func (v View[V]) Hold(ctx context.Context, ref state.Ref, target state.UID, hold state.Hold) error {
	if err := hold.Validate(); err != nil {
		return err
	}
	kind, role := v.Kind, v.Role
	return v.Session.Write(ctx, func() error { return kind.addHold(role, ref, target, hold) })
}

func (k *Kind[V]) addHold(role *Role[V], ref state.Ref, target state.UID, hold state.Hold) error {
	return k.Edit(ref, func(row *V) (bool, error) {
		part, err := k.findPart(role, row, target)
		switch {
		case err != nil:
			return false, err
		case part.Life != state.Alive && target != ref.UID:
			return false, NewNotAliveError("part "+string(target)+" of "+k.getLabel(), ref)
		case part.Life != state.Alive:
			return false, NewNotAliveError(k.getLabel(), ref)
		}
		return k.engine.addHold(part.Holds, hold), nil
	})
}

// LiftHold undoes [View.Hold]. It succeeds if the hold, the part or the record is gone.
func (v View[V]) LiftHold(ctx context.Context, ref state.Ref, target state.UID, hold state.Hold) error {
	err := v.Edit(ctx, ref, func(row *V) (bool, error) {
		part, err := v.Kind.findPart(v.Role, row, target)
		lifted := err == nil && removeHold(part.Holds, hold)
		if lifted && target == ref.UID && v.Role.OnHoldLifted != nil {
			v.Role.OnHoldLifted(row)
		}
		return lifted, err
	})
	if errors.Is(err, errors.NotFound) {
		return nil
	}
	return err
}

func (e *Engine) addHold(holds *[]state.Hold, hold state.Hold) (added bool) {
	switch i, found := slices.BinarySearch(*holds, hold); {
	case found:
		return false
	case len(*holds) > 0:
		*holds = slices.Insert(slices.Clip(*holds), i, hold)
	default:
		if e.singleHolds[hold] == nil {
			e.singleHolds[hold] = []state.Hold{hold}
		}
		*holds = e.singleHolds[hold]
	}
	return true
}

func removeHold(holds *[]state.Hold, hold state.Hold) (removed bool) {
	i := slices.Index(*holds, hold)
	if i >= 0 {
		*holds = slices.Concat((*holds)[:i], (*holds)[i+1:])
	}
	return i >= 0
}

// Report accepts a report on generation, which store puts into a copy of the row. It drops
// a report that arrives after one on a later generation. The stored report is confirmed
// unless isStale is set, and becomes stale if the write cannot be saved.
func (v View[V]) Report(ctx context.Context, ref state.Ref, generation state.Generation, isStale bool, store func(row *V) (changed bool)) error {
	kind, role := v.Kind, v.Role
	var onFailure func(error)
	if v.Session.IsPersistent() {
		onFailure = func(cause error) { role.markWriteFailure(ref.UID, cause) }
	}
	return v.Session.WriteWithFallback(ctx, func() error {
		previous, accepted := kind.Get(ref.UID), false
		err := kind.Edit(ref, func(row *V) (bool, error) {
			current, reported := role.Generations(row)
			if generation > current {
				// It would outrank every later report.
				return false, invalid.Errorf("report on %q: Generation %d must not be past the record's, %d", ref.Name, generation, current)
			}
			accepted = generation >= reported
			if accepted && !isStale {
				role.Confirm(ref.UID)
			}
			return accepted && store(row), nil
		})
		if next := kind.Get(ref.UID); accepted && next != nil && role.AfterReport != nil {
			return role.AfterReport(previous, next)
		}
		return err
	}, onFailure)
}

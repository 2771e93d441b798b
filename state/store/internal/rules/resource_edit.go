package rules

import (
	"fmt"
	"maps"
	"slices"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/record"
	"github.com/chandler-go/chandler/state/valuecodec"
)

// ResourceInput is all that a host or a composition says of one resource.
type ResourceInput struct {
	Row   ResourceFields
	Owner state.Ref
	Needs []state.Ref
	// ChangesSpec starts a generation. Without it, Row.Spec is at most a new encoding.
	ChangesSpec bool
}

// ResourceFields are the fields of a [Resource] that a put copies.
type ResourceFields struct {
	// Ref has a UID only if that was chosen for a new resource.
	state.Ref
	Kind             string
	Spec             valuecodec.Value
	Labels           map[string]string
	Required, Retain bool
	// Only a composition sets Composed and IsRead.
	Composed, IsRead bool
}

// ResourceEdits is the part of one write that changes resources.
type ResourceEdits struct {
	table *Resources
	// rewired has the resources whose new edges may close a cycle.
	rewired []state.UID
}

// StartEdits returns edits that the write must end with [ResourceEdits.Finish].
func (t *Resources) StartEdits() ResourceEdits { return ResourceEdits{table: t} }

// Finish rejects edits that have closed a cycle.
func (e *ResourceEdits) Finish() error {
	if len(e.rewired) == 0 {
		return nil
	}
	return e.table.model.Engine.CheckCycles(e.rewired...)
}

// Set adds a resource to kind if previous is nil. Otherwise it updates previous, which is the
// provisioned one of that name, and cancels its pending removal.
func (e *ResourceEdits) Set(kind *record.Kind[Resource], previous *Resource, input *ResourceInput) (state.Ref, error) {
	t := e.table
	if err := t.checkEdges(previous, input); err != nil {
		return state.Ref{}, err
	}
	if previous == nil {
		fields := &input.Row
		row := Resource{
			Ref: fields.Ref, Kind: fields.Kind, Spec: fields.Spec, Labels: fields.Labels, Required: fields.Required, Retain: fields.Retain,
			Composed: fields.Composed, IsRead: fields.IsRead, Owner: input.Owner.UID, Needs: input.listNeeds(), Generation: 1,
		}
		if row.UID == "" {
			row.UID = state.NewUID()
		}
		if len(row.Needs) > 0 && (row.Required || row.Composed) { // No other edge leads to a new record.
			e.rewired = append(e.rewired, row.UID)
		}
		if kind.FindFirst(row.Name) == nil { // No provisioner sees a row that waits for its predecessor.
			t.addCreationHold(&row)
		}
		return row.Ref, kind.Add(&row)
	}

	next := previous.applyInput(input)
	isRewired := next.Owner != previous.Owner || next.Required != previous.Required || next.isComponent() != previous.isComponent() || !slices.Equal(next.Needs, previous.Needs)
	if !isRewired && next.HasSameInput(previous) && next.Generation == previous.Generation && next.IsRead == previous.IsRead && !previous.RemovalPending {
		return previous.Ref, nil
	}
	if isRewired {
		e.rewired = append(e.rewired, next.UID)
	}
	t.Save(next)
	if previous.Composed && !input.Row.Composed {
		t.renewGeneration(next.Owner) // The composition undoes this drift.
	}
	return next.Ref, t.checkOwnerVariables(previous, next)
}

func (input *ResourceInput) listNeeds() (uids []state.UID) {
	for _, need := range input.Needs {
		uids = append(uids, need.UID)
	}
	return uids
}

// HasNeedsOf reports whether input has the same needs as r.
func (input *ResourceInput) HasNeedsOf(r *Resource) bool {
	return slices.EqualFunc(r.Needs, input.Needs, func(uid state.UID, ref state.Ref) bool { return uid == ref.UID })
}

// HasSameInput reports whether r and other agree in all that a host writes.
func (r *Resource) HasSameInput(other *Resource) bool {
	return r.Owner == other.Owner && r.Required == other.Required && r.Retain == other.Retain &&
		r.Spec.Equal(other.Spec) && slices.Equal(r.Needs, other.Needs) && maps.Equal(r.Labels, other.Labels)
}

// applyInput returns a modified copy of r.
func (r *Resource) applyInput(input *ResourceInput) *Resource {
	next := *r
	next.Owner, next.Required, next.Labels, next.Retain, next.RemovalPending = input.Owner.UID, input.Row.Required, input.Row.Labels, input.Row.Retain, false
	next.Spec = input.Row.Spec
	if input.Row.Composed {
		next.Composed, next.IsRead = true, input.Row.IsRead
	}
	// A composition whose removal is cancelled must put back the children that it has lost.
	if !input.ChangesSpec && input.HasNeedsOf(r) && !(r.IsComposition && r.RemovalPending) {
		return &next
	}
	next.Needs, next.Generation = input.listNeeds(), r.Generation+1
	if len(r.Holds) > 0 {
		next.FormerNeeds = slices.DeleteFunc(slices.Concat(r.FormerNeeds, r.Needs), func(uid state.UID) bool { return slices.Contains(next.Needs, uid) })
	}
	return &next
}

// checkEdges rejects an owner or a need that input must not give to previous, which may be nil.
// An edge that previous has may lead to a record whose removal is pending.
func (t *Resources) checkEdges(previous *Resource, input *ResourceInput) error {
	engine := t.model.Engine
	if err := engine.RequireAlive(); err != nil {
		return err
	}
	if previous != nil && previous.Owner != input.Owner.UID && (previous.Composed || input.Row.Composed) {
		return t.newOwnerConflictError(previous, input.Owner)
	}
	keepsOwner := previous != nil && previous.Owner == input.Owner.UID && !previous.RemovalPending
	if input.Owner != (state.Ref{}) && !input.Row.Composed {
		if err := engine.RequireTarget(input.Owner); err != nil && !(keepsOwner && errors.Is(err, state.ErrNotAlive)) {
			return fmt.Errorf("owner: %w", err)
		}
	}
	if input.Row.Required && t.model.Applications.Get(input.Owner.UID) == nil {
		return invalid.Errorf("must have an application as its Owner to be Required")
	}
	for _, need := range input.Needs {
		if err := engine.RequireTarget(need); err != nil && !(previous != nil && slices.Contains(previous.Needs, need.UID) && errors.Is(err, state.ErrNotAlive)) {
			return fmt.Errorf("need: %w", err)
		}
	}
	return nil
}

func (t *Resources) newOwnerConflictError(r *Resource, claimant state.Ref) error {
	describe := func(uid state.UID) string {
		if kind, ref := t.model.Engine.Identify(uid); kind != "" {
			return fmt.Sprintf("%s %q", kind, ref.Name)
		}
		return "no owner"
	}
	return errors.WithType(fmt.Errorf("already exists with %s, and cannot also belong to %s: a child has one parent", describe(r.Owner), describe(claimant.UID)), errors.AlreadyExists)
}

// SetRetainOfRemoved applies input to r, whose removal continues. It fails with ErrNotAlive unless
// input changes Retain and nothing else.
func (t *Resources) SetRetainOfRemoved(r *Resource, input *ResourceInput) error {
	if input.Row.Retain == r.Retain || input.ChangesSpec || !input.HasNeedsOf(r) || input.Owner.UID != r.Owner ||
		input.Row.Required != r.Required || !maps.Equal(input.Row.Labels, r.Labels) {
		return record.NewNotAliveError(r.Kind, r.Ref)
	}
	r = new(*r)
	r.Retain = input.Row.Retain
	t.Save(r)
	return nil
}

// RemoveByHost is RemoveRef of kind. A composition puts a child back that it still has.
func (t *Resources) RemoveByHost(kind *record.Kind[Resource], ref state.Ref) error {
	return kind.RemoveRef(ref, func(r *Resource) error {
		if r.Composed {
			t.renewGeneration(r.Owner)
		}
		return nil
	})
}

// renewGeneration makes the living resource of uid, if any, wait for another pass.
func (t *Resources) renewGeneration(uid state.UID) {
	if r := t.Get(uid); r != nil && r.Life == state.Alive {
		r = new(*r)
		r.Generation++
		t.Save(r)
	}
}

// renewUsers is for a record whose output has changed.
func (t *Resources) renewUsers(need state.UID) {
	for uid := range t.model.Engine.NeededBy[need] {
		// A provisioner reads the record again after its first hold.
		if user := t.Get(uid); slices.Contains(user.Needs, need) && (len(user.Holds) > 0 || user.Report != nil) {
			t.renewGeneration(uid)
		}
	}
}

// propagateReport passes what a report has changed to the records that use it.
func (t *Resources) propagateReport(previous, next *Resource) error {
	if (next.IsRead || t.model.Engine.NeededBy[next.UID] != nil) && !previous.LastReport().Observed.Equal(next.LastReport().Observed) {
		defer t.SetTraceParent(next.TraceParent)()
		t.renewUsers(next.UID)
		if next.IsRead && next.isComponent() {
			t.renewGeneration(next.Owner)
		}
	}
	return t.checkOwnerVariables(previous, next)
}

// SetTraceParent attributes the generations and removals that a write starts to traceParent,
// until the write calls the result.
func (t *Resources) SetTraceParent(traceParent string) (reset func()) {
	t.traceParent = traceParent
	return func() { t.traceParent = "" }
}

// updateDerived runs before next is put.
func (t *Resources) updateDerived(next *Resource) {
	previous := t.Get(next.UID)
	if report := next.LastReport(); report.Generation == next.Generation && report.Status.Value == state.StatusActive {
		next.FormerNeeds = nil
	}
	if previous == nil || previous.Generation != next.Generation || next.IsRemoved() && !previous.IsRemoved() {
		next.TraceParent = t.traceParent
		if owner := t.Get(next.Owner); owner != nil && owner.RemovesOwned && next.IsRemoved() {
			next.TraceParent = owner.TraceParent
		}
	}
	if next.IsComposition && next.RemovalPending {
		t.prepareRemovalOfChildren(previous, next)
	}
	t.renewOwnerVariables(previous, next)
}

// Pause makes the provisioners leave r, and all that it owns, as they are.
func (t *Resources) Pause(r *Resource) {
	if !r.Paused {
		r = new(*r)
		r.Paused = true
		t.Save(r)
	}
}

// Resume undoes Pause. It starts new generations, so that waits include a check for drift.
func (t *Resources) Resume(r *Resource) {
	if r.Paused {
		r = new(*r)
		r.Paused = false
		t.Save(r)
		if !t.IsPaused(r) {
			t.renewTree(r)
		}
	}
}

func (t *Resources) renewTree(r *Resource) {
	t.renewGeneration(r.UID)
	for child := range t.OwnedBy(r.UID) {
		if !child.Paused {
			t.renewTree(child)
		}
	}
}

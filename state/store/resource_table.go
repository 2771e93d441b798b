package store

import (
	"context"
	"slices"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/record"
	"github.com/chandler-go/chandler/state/store/internal/rules"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// resourceTable is the part of a [Table] that does not depend on its types. Only this part uses
// the store's tables, for the reason that [tables] gives.
type resourceTable struct {
	view
	kind string
	// rows is a *record.Kind. Read it with getRows.
	rows any
}

var reservedKinds = []string{"model", "application", "released", "resource", "resources", "lease", "units", "storage", "firewall", "modeloperator"}

func newResourceTable(s *Store, kind string) resourceTable {
	return resourceTable{view{s}, kind, getResources(s).In(kind)}
}

// openResourceTable also validates kind.
func openResourceTable(s *Store, kind string) (table resourceTable, _ error) {
	switch {
	case state.Hold(kind).Validate() != nil:
		return table, invalid.Errorf("kind %.80q: must be 1 to 63 lower-case letters, digits and inner hyphens", kind)
	case slices.Contains(reservedKinds, kind):
		return table, invalid.Errorf("kind %q: is reserved", kind)
	}
	return newResourceTable(s, kind), nil
}

func getRows(t *resourceTable) *record.Kind[rules.Resource] {
	return t.rows.(*record.Kind[rules.Resource])
}

func viewResources(t *resourceTable) record.View[rules.Resource] {
	return newRecordView(t.store, getRows(t), getResources(t.store).Role)
}

// Find returns the living resource of a name.
func (t *resourceTable) Find(ctx context.Context, name string) (ref state.Ref, found bool, err error) {
	return findOne(ctx, t.store, func() *rules.Resource { return getRows(t).FindAlive(name) }, func(r *rules.Resource) state.Ref { return r.Ref })
}

// List returns the status of every resource of the kind, in order of name.
func (t *resourceTable) List(ctx context.Context) (all []ResourceStatus, err error) {
	err = t.store.session.Read(ctx, func() {
		for r := range getRows(t).IterateNamespace() {
			all = append(all, t.store.getResourceStatus(r))
		}
	})
	slices.SortFunc(all, compareResources)
	return all, err
}

// WaitLive waits until the resource is reported active as its record now is, as is all that it owns. Unlike
// [Store.WaitLive], it does not wait for the owner's units. It waits through errors,
// as [Store.WaitLive] does.
func (t *resourceTable) WaitLive(ctx context.Context, ref state.Ref) error {
	resources := getResources(t.store)
	return waitWhileAlive(ctx, t.store, t.kind, getRows(t), ref, resources.GetStatus, resources.IsLive)
}

// Watch implements provision.State.
func (t *resourceTable) Watch(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return viewResources(t).Watch(ctx, sink)
}

// resourceRead is what a provisioner reads of one resource. row is nil if there is none.
type resourceRead struct {
	row                  *rules.Resource
	needs                []state.NeedOutput
	isStale, isSuspended bool
}

func (t *resourceTable) readRow(ctx context.Context, ref state.Ref) (resourceRead, error) {
	resources := getResources(t.store)
	read, _, err := viewResources(t).Get(ctx, ref, func(r *rules.Resource) resourceRead {
		return resourceRead{r, t.store.listNeedOutputs(r), resources.Role.IsStale(r.UID), resources.IsSuspended(r)}
	})
	return read, err
}

// peekRow returns this replica's row of ref, or nil.
func (t *resourceTable) peekRow(ref state.Ref) (row *rules.Resource) {
	t.store.session.Peek(func() { row = getRows(t).Find(ref) })
	return row
}

func (t *resourceTable) writeReport(ctx context.Context, ref state.Ref, next *rules.ResourceReport, isStale, keepsObserved bool) error {
	return viewResources(t).Report(ctx, ref, next.Generation, isStale, func(r *rules.Resource) bool {
		previous := r.LastReport()
		// The report of an earlier failure may land late, and must not restart the units without variables.
		if r.Required && next.Status.Value != state.StatusActive && len(next.SecretEnv) == 0 {
			next.SecretEnv = previous.SecretEnv
		}
		if keepsObserved {
			next.Observed = previous.Observed
		}
		r.Report = next
		return !next.Equal(previous)
	})
}

// Hold implements provision.Holder.
func (t *resourceTable) Hold(ctx context.Context, ref state.Ref, hold state.Hold) error {
	return viewResources(t).Hold(ctx, ref, ref.UID, hold)
}

// LiftHold implements provision.Holder.
func (t *resourceTable) LiftHold(ctx context.Context, ref state.Ref, hold state.Hold) error {
	return viewResources(t).LiftHold(ctx, ref, ref.UID, hold)
}

package store

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/db"
	"github.com/chandler-go/chandler/state/store/internal/record"
	"github.com/chandler-go/chandler/state/store/internal/rules"
)

// The limits of a [Resource].
const (
	MaxLabels = 64
	MaxNeeds  = 1000
	// maxTextSize limits the bytes of a name, and of a label's key and value.
	maxTextSize = 253
)

// resourcePut is a validated and encoded [Resource] of any kind.
type resourcePut struct {
	rules.ResourceInput
	table *resourceTable
	// checkSpec is that of the kind's codec.
	checkSpec func(previous *rules.Resource) (startsGeneration bool, _ error)
	// mayDropOwner is set by an Update, whose caller has seen the owner.
	mayDropOwner bool
}

func isValidText(text string) bool {
	return len(text) <= maxTextSize && utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl)
}

// validateMetadata checks all of r but its spec.
func (r Resource[S]) validateMetadata() error {
	switch {
	case r.Name == "" || !isValidText(r.Name):
		return invalid.Errorf("name must be 1 to %d bytes of text, with no control character", maxTextSize)
	case r.Required && r.Owner == (state.Ref{}):
		return invalid.Errorf("must have an Owner to be Required")
	case len(r.Labels) > MaxLabels:
		return invalid.Errorf("has %d labels, and the limit is %d", len(r.Labels), MaxLabels)
	case len(r.Needs) > MaxNeeds:
		return invalid.Errorf("has %d needs, and the limit is %d", len(r.Needs), MaxNeeds)
	}
	for key, value := range r.Labels {
		if key == "" || !isValidText(key) || !isValidText(value) {
			return invalid.Errorf("label %.80q: its key must be 1 to %[2]d bytes of text and its value at most %[2]d, with no control character", key, maxTextSize)
		}
	}
	return nil
}

// preparePut does all the work of a put that needs no lock.
func (t *Table[S, O]) preparePut(r Resource[S]) (put resourcePut, _ error) {
	if err := r.validateMetadata(); err != nil {
		return put, rules.AnnotateError(t.kind, r.Name, err)
	}
	put.table, put.Owner = &t.resourceTable, r.Owner
	put.Row = rules.ResourceFields{Name: r.Name, Kind: t.kind, Required: r.Required, Retain: r.Retain}
	if len(r.Labels) > 0 {
		put.Row.Labels = maps.Clone(r.Labels)
	}
	for _, need := range r.Needs {
		if !slices.Contains(put.Needs, need) {
			put.Needs = append(put.Needs, need)
		}
	}
	spec := r.Spec
	encoded, err := t.codec.spec.Encode(spec)
	if err != nil {
		return put, rules.AnnotateError(t.kind, r.Name, fmt.Errorf("spec %w", err))
	}
	put.Row.Spec = encoded
	put.checkSpec = func(previous *rules.Resource) (bool, error) { return t.codec.checkSpec(previous, spec, encoded) }
	return put, nil
}

// changesSpec validates the spec, and reports whether it starts a generation of previous, which may be nil.
func (put *resourcePut) changesSpec(previous *rules.Resource) (bool, error) {
	// Only a host's own write discards a stored Observed that does not decode.
	if put.Row.Composed && previous != nil && previous.Spec.Equal(put.Row.Spec) {
		return false, nil
	}
	return put.checkSpec(previous)
}

// applyPut runs inside a write.
func applyPut(edits *rules.ResourceEdits, put *resourcePut) (ref state.Ref, err error) {
	previous := getRows(put.table).FindProvisioned(put.Row.Name)
	if previous != nil && previous.Owner != "" && put.Owner.UID == "" && !put.mayDropOwner {
		err = invalid.Errorf("Owner must be set, because the resource has one and would no longer be removed with it")
	} else if put.ChangesSpec, err = put.changesSpec(previous); err == nil {
		ref, err = edits.Set(getRows(put.table), previous, &put.ResourceInput)
	}
	return ref, rules.AnnotateError(put.Row.Kind, put.Row.Name, err)
}

// writeTraced runs change as one write, and attributes what it starts to the span of ctx.
func (s *Store) writeTraced(ctx context.Context, session db.Session, change func() error) error {
	if s.config.TraceParent == nil {
		return session.Write(ctx, change)
	}
	traceParent := s.config.TraceParent(ctx)
	return session.Write(ctx, func() error {
		defer getResources(s).SetTraceParent(traceParent)()
		return change()
	})
}

// Put adds a resource, or replaces all the fields of the living one of its name. It cancels a
// pending removal. If a removal is further on, the new resource waits for the old one to go,
// and inherits nothing. To keep what others have written meanwhile, use [Table.Update].
// A Put without the Owner that the resource has is NotValid: only Update can take that away.
//
// An owner or a new need that is unknown is NotFound, and one that is being removed is
// [state.ErrNotAlive]. A cycle is NotValid, and the error has its path. A child of a
// composition cannot move to another owner, which is AlreadyExists.
func (t *Table[S, O]) Put(ctx context.Context, resource Resource[S]) (state.Ref, error) {
	refs, err := t.PutAll(ctx, []Resource[S]{resource})
	if err != nil {
		return state.Ref{}, err
	}
	return refs[0], nil
}

// PutAll is [Table.Put] for many, in one write. If any is refused, nothing changes.
// [Store.Write] does the same for records of several kinds.
func (t *Table[S, O]) PutAll(ctx context.Context, resources []Resource[S]) (_ []state.Ref, err error) {
	puts := make([]resourcePut, len(resources))
	for i, r := range resources {
		if puts[i], err = t.preparePut(r); err != nil {
			return nil, err
		}
	}
	if len(resources) > 1 && slices.ContainsFunc(resources, func(r Resource[S]) bool { return r.Owner != resources[0].Owner }) {
		owners := make(map[string]state.Ref, len(resources))
		for _, r := range resources {
			if owner, isListed := owners[r.Name]; isListed && owner != r.Owner {
				return nil, invalid.Errorf("%s %q: is listed with the owners %q and %q, and can have one", t.kind, r.Name, owner.Name, r.Owner.Name)
			}
			owners[r.Name] = r.Owner
		}
	}
	return t.writePuts(ctx, puts)
}

func (t *resourceTable) writePuts(ctx context.Context, puts []resourcePut) ([]state.Ref, error) {
	refs := make([]state.Ref, len(puts))
	if err := t.store.writeTraced(ctx, t.store.session, func() (err error) {
		edits := getResources(t.store).StartEdits()
		for i := range puts {
			if refs[i], err = applyPut(&edits, &puts[i]); err != nil {
				return err
			}
		}
		return edits.Finish()
	}); err != nil {
		return nil, err
	}
	return refs, nil
}

// Update reads a resource, lets edit change the copy, and writes that, unless someone
// else, on any replica, has changed the resource meanwhile. It then starts again, so edit may be
// called more than once. If edit fails, nothing is written and its error is returned.
// Of a resource that is being removed, only Retain can change.
//
//	err := tenants.Update(ctx, acme, func(tenant *store.Resource[Tenant]) error {
//		tenant.Spec.Rotation++
//		return nil
//	})
func (t *Table[S, O]) Update(ctx context.Context, ref state.Ref, edit func(*Resource[S]) error) error {
	for {
		linked, err := t.readLinkedRow(ctx, ref)
		if err != nil {
			return err
		}
		row, resource := linked.row, copyMetadata[S](linked)
		if resource.Spec, err = t.codec.spec.Decode(row.Spec); err != nil {
			return rules.AnnotateError(t.kind, ref.Name, &state.DecodeError{Spec: err})
		}
		if err := edit(&resource); err != nil {
			return err
		}
		if resource.Name != ref.Name {
			return invalid.Errorf("%s %q: name cannot change", t.kind, ref.Name)
		}
		put, err := t.preparePut(resource)
		if err != nil {
			return err
		}
		put.mayDropOwner = true
		err = t.store.writeTraced(ctx, t.store.session, func() error { return put.applyUpdate(row) })
		if !errors.Is(err, errConflict) {
			return err
		}
	}
}

func (t *resourceTable) readLinkedRow(ctx context.Context, ref state.Ref) (linkedRow, error) {
	linked, found, err := findOne(ctx, t.store, func() *rules.Resource { return getRows(t).Find(ref) }, t.store.linkRow)
	if err == nil && !found {
		err = record.NewNotFoundError(t.kind, ref)
	}
	return linked, err
}

// applyUpdate runs inside a write, and fails with errConflict unless the resource still has the input of read.
func (put *resourcePut) applyUpdate(read *rules.Resource) error {
	resources := getResources(put.table.store)
	latest := resources.Get(read.UID)
	if latest == nil || !latest.HasSameInput(read) {
		return errConflict
	}
	if latest.IsRemoved() {
		put.ChangesSpec, _ = put.changesSpec(latest) // A spec that is refused is a change too.
		return resources.SetRetainOfRemoved(latest, &put.ResourceInput)
	}
	edits := resources.StartEdits()
	_, err := applyPut(&edits, put)
	return cmp.Or(err, edits.Finish())
}

// Remove starts to remove a resource and all that it owns. Its record goes last, once it has been
// cleaned up; see [Store.WaitRemoved]. It succeeds if the resource is already going or gone.
//
// The removal is pending while another resource needs this one, while its owner has units if it
// is Required, and until what it owns is gone. The resource is still ensured meanwhile, and a
// Put cancels the removal. What it owns is removed only once nothing else uses the resource.
func (t *resourceTable) Remove(ctx context.Context, ref state.Ref) error {
	if err := record.RequireUID(t.kind, ref); err != nil {
		return err
	}
	return t.store.writeTraced(ctx, t.store.session, func() error { return getResources(t.store).RemoveByHost(getRows(t), ref) })
}

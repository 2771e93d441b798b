package store

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/record"
	"github.com/chandler-go/chandler/state/store/internal/rules"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// Query selects resources. Every field that is set must match, so the zero value selects all.
type Query struct {
	Name  string
	Owner state.Ref
	// Labels must all be among the resource's own, with the same values.
	Labels map[string]string
}

// Entry is a resource with its status.
type Entry[S, O any] struct {
	Resource[S]
	Ref state.Ref
	// Life and Status are as in [ResourceStatus].
	Life     state.Life
	Status   state.Status
	Observed O
}

// Select reads the resources that match query at one moment, in order of name. It includes those
// that are being removed, each before its successor. Every field of a query is indexed.
//
// If a stored value does not fit S or O, its entry has the fields that did decode, and an
// error as its status.
func (t *Table[S, O]) Select(ctx context.Context, query Query) (entries []Entry[S, O], _ error) {
	rows, err := t.selectRows(ctx, query)
	if err != nil {
		return nil, err
	}
	// Rows are immutable, so the values are decoded outside the lock.
	entries = slices.Grow(entries, len(rows))
	for _, r := range rows {
		entry := Entry[S, O]{Resource: copyMetadata[S](r.linkedRow), Ref: r.row.Ref, Life: r.row.GetHostLife(), Status: r.status}
		if entry.Spec, entry.Observed, err = t.codec.decodeValues(r.row); err != nil {
			entry.Status = state.Status{Value: state.StatusError, Message: err.Error()}
		}
		entries = append(entries, entry)
	}
	slices.SortFunc(entries, func(a, b Entry[S, O]) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(b.Life, a.Life)) })
	return entries, nil
}

type selectedRow struct {
	linkedRow
	status state.Status
}

func (t *resourceTable) selectRows(ctx context.Context, query Query) (selected []selectedRow, err error) {
	if query.Owner != (state.Ref{}) {
		if err := record.RequireUID("Query.Owner", query.Owner); err != nil {
			return nil, err
		}
	}
	if _, hasEmptyKey := query.Labels[""]; hasEmptyKey {
		return nil, invalid.Errorf("Query.Labels: a key must not be empty")
	}
	err = t.store.session.Read(ctx, func() {
		resources := getResources(t.store)
		rows := resources.Select(getRows(t), &rules.Resource{Kind: t.kind, Name: query.Name, Owner: query.Owner.UID, Labels: query.Labels})
		selected = slices.Grow(selected, len(rows))
		for _, r := range rows {
			selected = append(selected, selectedRow{t.store.linkRow(r), resources.GetStatus(r).Clone()})
		}
	})
	return selected, err
}

// linkedRow is a row with the Refs of its owner and its needs.
type linkedRow struct {
	row   *rules.Resource
	owner state.Ref
	needs []state.Ref
}

// linkRow must be called inside a read.
func (s *Store) linkRow(r *rules.Resource) linkedRow {
	linked := linkedRow{row: r, needs: s.listRefs(r.Needs)}
	_, linked.owner = getTables(s).Engine.Identify(r.Owner)
	return linked
}

// copyMetadata returns all of a resource but its spec.
func copyMetadata[S any](r linkedRow) Resource[S] {
	return Resource[S]{Name: r.row.Name, Owner: r.owner, Required: r.row.Required, Needs: r.needs, Labels: maps.Clone(r.row.Labels), Retain: r.row.Retain}
}

func (s *Store) listRefs(uids []state.UID) (refs []state.Ref) {
	for _, uid := range uids {
		_, ref := getTables(s).Engine.Identify(uid)
		refs = append(refs, ref)
	}
	return refs
}

// WatchStatus names each resource of the kind, and again whenever anything in its [Entry] or its
// [ResourceStatus] may have changed. It is a reconcile.Watch, and works on every replica.
//
//go:noinline
func (t *resourceTable) WatchStatus(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return getRows(t).WatchStatus(ctx, sink)
}

// listNeedOutputs returns what the provisioner of r is given of its needs. Call it inside a read.
func (s *Store) listNeedOutputs(r *rules.Resource) (outputs []state.NeedOutput) {
	for _, uid := range r.Needs {
		if need := getResources(s).Get(uid); need != nil {
			observed := need.LastReport().Observed
			secrets := rules.ConvertValues(observed.Secrets, func(secret []byte) state.Secret { return state.NewSecret(string(secret)) })
			outputs = append(outputs, state.NeedOutput{Kind: need.Kind, Ref: need.Ref, JSON: observed.JSON.Clone(), Secrets: secrets})
		} else if app := getApps(s).Get(uid); app != nil {
			encoded, _ := json.Marshal(state.ApplicationOutput{Addresses: app.LastWorkloadReport().Addresses}) // Any strings can be encoded.
			outputs = append(outputs, state.NeedOutput{Kind: state.ApplicationKind, Ref: app.Ref, JSON: encoded})
		}
	}
	return outputs
}

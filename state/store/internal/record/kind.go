package record

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/db"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// Schema declares a kind of record. Table.Codec and Header are required.
type Schema[V any] struct {
	Table  db.Schema[state.UID, V]
	Header func(row *V) Header
	Roles  []*Role[V]
	// IsRoot declares the kind of the model's own record, which is never deleted. An
	// engine needs exactly one.
	IsRoot bool
	// Copy returns a row whose header, holds and parts may be modified. Default: a shallow copy.
	Copy func(row *V) *V
	// BeforePut updates what is derived from a row, in the row or in records that it owns.
	BeforePut func(row *V)
	// AfterSave updates other records, such as the owner. previous may be nil.
	AfterSave func(previous, next *V, deleted bool)
	// OnStatusChange runs in a hook whenever the status of the record of uid may have changed,
	// before its owner's does. The record may have been deleted.
	OnStatusChange func(uid state.UID)
	// InheritsPause says that the pause of an owner covers the records of this kind.
	InheritsPause bool
	// Graph requires Header.RemovalPending and Header.RemovesOwned.
	Graph[V]
}

// Header has the lifecycle's fields of a row. The pointers are into that row.
type Header struct {
	Ref state.Ref
	// Namespace is optional. Names are unique within it, and it replaces the kind in errors.
	Namespace string
	// Owner is optional. Its removal removes this record, and it is deleted last.
	Owner state.UID
	Life  *state.Life
	// Queued is true while the record waits for a predecessor of its name to be deleted.
	// If the pointer is nil, a name cannot be reused before that.
	Queued *bool
	// RemovalPending is true while a removal waits for the record's users. Life is still Alive,
	// and clearing it cancels the removal. The pointer is nil in a kind that has no users.
	RemovalPending *bool
	// RemovesOwned is true once a pending removal has started to remove the owned records.
	RemovesOwned *bool
	Paused       bool
}

func (h Header) isRemovalPending() bool { return h.RemovalPending != nil && *h.RemovalPending }

func (h Header) isRemovingOwned() bool { return h.RemovesOwned != nil && *h.RemovesOwned }
func (h Header) isRemoved() bool       { return !h.isAlive() || h.isRemovalPending() }

func (h Header) isAlive() bool  { return *h.Life == state.Alive }
func (h Header) isQueued() bool { return h.Queued != nil && *h.Queued }

// nameGroup separates the records that have their names from successors that wait for one.
type nameGroup struct {
	namespace string
	queued    bool
}

// Kind is the table of one kind of record, seen in one namespace.
type Kind[V any] struct {
	*db.Table[state.UID, V]
	// Names has the UID of each name, and ByOwner the set of each owner's records.
	Names   db.Groups[nameGroup, string, state.UID]
	ByOwner db.Groups[state.UID, state.UID, bool]

	engine      *Engine
	schema      Schema[V]
	namespace   string
	statusTopic *db.Topic
}

// Declare adds a kind of record. Call it before the database is opened.
func (e *Engine) Declare[V any](schema Schema[V]) *Kind[V] {
	k := &Kind[V]{Names: db.Groups[nameGroup, string, state.UID]{}, ByOwner: db.Groups[state.UID, state.UID, bool]{}, engine: e, schema: schema, statusTopic: &db.Topic{}}
	table := schema.Table
	table.Validate, table.OnChange = k.validateRow, k.notifyWatchers
	table.Indexes = append(table.Indexes, k.newHeaderIndex())
	if schema.Needs != nil {
		table.Indexes = append(table.Indexes, k.newNeedIndex())
	}
	if schema.IsRoot {
		table.Indexes = append(table.Indexes, db.Index[V]{Update: k.indexRootLife})
	}
	k.Table = e.db.NewTable(table)
	for _, role := range schema.Roles {
		role.engine = e
	}
	e.kinds = append(e.kinds, k)
	if schema.IsRoot {
		e.root = k
	}
	return k
}

// newHeaderIndex maintains Names and ByOwner. Most writes change neither.
func (k *Kind[V]) newHeaderIndex() db.Index[V] {
	names := k.Names.NewIndex(func(row *V) (nameGroup, string, state.UID, bool) {
		// A successor that is removed while it waits gives up its position at once.
		h := k.schema.Header(row)
		return nameGroup{h.Namespace, h.isQueued()}, h.Ref.Name, h.Ref.UID, !h.isQueued() || h.isAlive()
	})
	owners := k.ByOwner.NewIndex(func(row *V) (state.UID, state.UID, bool, bool) {
		h := k.schema.Header(row)
		return h.Owner, h.Ref.UID, true, h.Owner != ""
	})
	return db.Index[V]{IsDuplicate: names.IsDuplicate, Update: func(previous, next *V) {
		if previous != nil && next != nil {
			if a, b := k.schema.Header(previous), k.schema.Header(next); a.Owner == b.Owner && !a.isQueued() && !b.isQueued() {
				return
			}
		}
		names.Update(previous, next)
		owners.Update(previous, next)
	}}
}

// In returns the kind with its lookups by Ref and by name limited to namespace.
func (k *Kind[V]) In(namespace string) *Kind[V] {
	limited := *k
	limited.namespace = namespace
	return &limited
}

func (k *Kind[V]) getLabel() string {
	return cmp.Or(k.namespace, string(k.schema.Table.Codec.Kinds[0]))
}

// Get returns the record of uid, or nil. Most records have no owner and no predecessor, so an
// empty uid is common.
func (k *Kind[V]) Get(uid state.UID) *V {
	if uid == "" {
		return nil
	}
	return k.Table.Get(uid)
}

func (k *Kind[V]) contains(uid state.UID) bool   { return k.Get(uid) != nil }
func (k *Kind[V]) hasOwner(owner state.UID) bool { return k.ByOwner[owner] != nil }

// Find returns the record of ref, or nil.
func (k *Kind[V]) Find(ref state.Ref) *V {
	if row := k.Get(ref.UID); row != nil {
		if h := k.schema.Header(row); h.Ref == ref && h.Namespace == k.namespace {
			return row
		}
	}
	return nil
}

// GetAlive returns the record of ref, or fails with NotFound or ErrNotAlive.
func (k *Kind[V]) GetAlive(ref state.Ref) (*V, error) {
	switch row := k.Find(ref); {
	case row == nil:
		return nil, NewNotFoundError(k.getLabel(), ref)
	case k.schema.Header(row).isRemoved():
		return nil, NewNotAliveError(k.getLabel(), ref)
	default:
		return row, nil
	}
}

// FindFirst returns the record that has name, and not a successor that waits for it, or nil.
func (k *Kind[V]) FindFirst(name string) *V {
	return k.Get(k.Names[nameGroup{k.namespace, false}][name])
}

// FindLatest returns the only record of name that may be alive, or nil.
func (k *Kind[V]) FindLatest(name string) *V {
	if uid := k.Names[nameGroup{k.namespace, true}][name]; uid != "" {
		return k.Get(uid)
	}
	return k.FindFirst(name)
}

// FindAlive returns the record of name that a host has not removed, or nil.
func (k *Kind[V]) FindAlive(name string) *V {
	if row := k.FindProvisioned(name); row != nil && !k.schema.Header(row).isRemovalPending() {
		return row
	}
	return nil
}

// FindProvisioned is FindAlive, but also finds a record whose removal is pending.
func (k *Kind[V]) FindProvisioned(name string) *V {
	if row := k.FindLatest(name); row != nil && k.schema.Header(row).isAlive() {
		return row
	}
	return nil
}

// FindProvisionedUID returns the UID of the result of FindProvisioned, or "".
func (k *Kind[V]) FindProvisionedUID(name string) state.UID {
	if row := k.FindProvisioned(name); row != nil {
		return k.schema.Header(row).Ref.UID
	}
	return ""
}

// HasQueued reports whether any record waits for its predecessor.
func (k *Kind[V]) HasQueued() bool { return k.Names[nameGroup{k.namespace, true}] != nil }

// IterateNamespace yields the records of the namespace, but no successor that was removed while it waited.
func (k *Kind[V]) IterateNamespace() iter.Seq[*V] {
	return func(yield func(*V) bool) {
		for _, isQueued := range []bool{false, true} {
			for _, uid := range k.Names[nameGroup{k.namespace, isQueued}] {
				if !yield(k.Get(uid)) {
					return
				}
			}
		}
	}
}

// CountByNamespace returns the number of records that IterateNamespace yields in each.
func (k *Kind[V]) CountByNamespace() map[string]int {
	counts := map[string]int{}
	for group, names := range k.Names {
		counts[group.namespace] += len(names)
	}
	return counts
}

// IsVisible reports whether provisioners see row, which may be nil.
func (k *Kind[V]) IsVisible(row *V) bool {
	return row != nil && k.isVisibleWith(row, k.schema.Header(row))
}

func (k *Kind[V]) isVisibleWith(row *V, h Header) bool {
	return row != nil && !h.isQueued() && (!k.schema.IsRoot || h.isAlive() || k.IsHeld(row))
}

// findVisible returns the record of ref if provisioners see it, or nil.
func (k *Kind[V]) findVisible(ref state.Ref) *V {
	if row := k.Get(ref.UID); row != nil {
		if h := k.schema.Header(row); h.Ref == ref && h.Namespace == k.namespace && k.isVisibleWith(row, h) {
			return row
		}
	}
	return nil
}

// OwnedBy iterates over the records of owner. The loop's body may replace or delete them.
func (k *Kind[V]) OwnedBy(owner state.UID) iter.Seq[*V] {
	return func(yield func(*V) bool) {
		for uid := range k.ByOwner[owner] {
			if !yield(k.Get(uid)) {
				return
			}
		}
	}
}

func (k *Kind[V]) validateRow(uid state.UID, row *V) error {
	switch h := k.schema.Header(row); {
	case uid != h.Ref.UID:
		return errors.New("has another record's UID")
	case h.isQueued() && h.isAlive() && k.Names[nameGroup{h.Namespace, false}][h.Ref.Name] == "":
		return errors.New("waits for a predecessor that is not there")
	case h.Owner != "" && !k.engine.Contains(h.Owner):
		return errors.New("its owner is not there")
	case slices.ContainsFunc(k.listNeeds(row), func(need state.UID) bool { return !k.engine.Contains(need) }):
		return errors.New("a record that it needs is not there")
	case k.schema.Table.Validate != nil:
		return k.schema.Table.Validate(uid, row)
	}
	return nil
}

// WatchStatus names each record, and again whenever its status may have changed.
func (k *Kind[V]) WatchStatus(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return k.watch(ctx, k.statusTopic, sink, func(*V) bool { return true })
}

func (k *Kind[V]) watch(ctx context.Context, topic *db.Topic, sink reconcile.Sink[state.Ref], include func(*V) bool) error {
	return k.engine.db.Watch(ctx, topic, k.namespace, sink, func() (refs []state.Ref) {
		for row := range k.iterateRows() {
			if include(row) {
				refs = append(refs, k.schema.Header(row).Ref)
			}
		}
		return refs
	})
}

// iterateRows yields the records of the namespace, or without one those of the whole table.
func (k *Kind[V]) iterateRows() iter.Seq[*V] {
	if k.namespace != "" {
		return k.IterateNamespace()
	}
	return k.Values()
}

// NotifyStatus wakes the status watches and the waiters of row, which may be nil, and of its owner.
func (k *Kind[V]) NotifyStatus(row *V) {
	if row != nil {
		k.notifyStatus(k.schema.Header(row), false)
	}
}

func (k *Kind[V]) notifyStatus(h Header, removed bool) {
	if k.schema.OnStatusChange != nil {
		k.schema.OnStatusChange(h.Ref.UID)
	}
	k.statusTopic.Notify(h.Namespace, h.Ref, removed)
	k.engine.db.Wake(h.Ref.UID)
	k.engine.notifyStatus(h.Owner)
}

func (k *Kind[V]) notifyStatusOf(uid state.UID) (found bool) {
	row := k.Get(uid)
	k.NotifyStatus(row)
	return row != nil
}

func (k *Kind[V]) notifyAllStatuses() {
	for _, row := range k.All() {
		k.NotifyStatus(row)
	}
}

// NotifyProvisioner asks the provisioner of role for a pass over row, if it sees that row.
func (k *Kind[V]) NotifyProvisioner(role *Role[V], row *V) {
	if k.IsVisible(row) {
		h := k.schema.Header(row)
		role.topic.Notify(h.Namespace, h.Ref, false)
	}
}

// notifyWatchers is the table's change hook. A hold or a report wakes no provisioner.
func (k *Kind[V]) notifyWatchers(changes []db.Change[state.UID, V]) {
	for _, c := range changes {
		h := k.schema.Header(cmp.Or(c.Next, c.Previous))
		k.notifyStatus(h, c.Next == nil)
		previous := k.schema.Header(cmp.Or(c.Previous, c.Next))
		if previous.Owner != h.Owner {
			k.engine.notifyStatus(previous.Owner)
		}
		if c.Next != nil && (previous.Owner != h.Owner || previous.Paused != h.Paused) {
			k.engine.notifyOfPause(c.Key, !k.IsPaused(c.Next))
		}
		for _, need := range k.listDroppedNeeds(c.Previous, c.Next) {
			if k.engine.findNode(need).isRemovalPending() { // Its status names its users.
				k.engine.notifyStatus(need)
			}
		}
		wasVisible, isVisible := k.isVisibleWith(c.Previous, previous), k.isVisibleWith(c.Next, h)
		for _, role := range k.schema.Roles {
			if wasVisible != isVisible || isVisible && (previous.isAlive() != h.isAlive() || role.isInputChanged(c.Previous, c.Next)) {
				role.topic.Notify(h.Namespace, h.Ref, !isVisible)
			}
		}
	}
	if k.schema.Table.OnChange != nil {
		k.schema.Table.OnChange(changes)
	}
	// The removal of the root waits for the deletion of the last other record.
	if k.Len() == 0 && k.engine.Count() == 0 {
		k.engine.root.notifyAllStatuses()
	}
}

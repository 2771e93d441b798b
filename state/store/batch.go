package store

import (
	"cmp"
	"context"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/record"
	"github.com/chandler-go/chandler/state/store/internal/rules"
)

// Batch collects the edits of one [Store.Write]. Its methods write nothing and return no error:
// the first bad input fails the whole write. It is not safe for concurrent use.
type Batch struct {
	store *Store
	err   error
	// targets has the record that each put is about, which it may name only once.
	targets  map[recordName]target
	apps     []rules.Input
	puts     []*resourcePut
	removals []state.Ref
}

type recordName struct{ kind, name string }

// target is the record that a put has returned the Ref of.
type target struct {
	uid   state.UID
	isNew bool
}

// isCurrent reports whether the record of the name, whose UID is empty if there is none, is
// still the one that the put saw.
func (t target) isCurrent(uid state.UID) bool { return t.isNew && uid == "" || uid == t.uid }

func (s *Store) newBatch() *Batch { return &Batch{store: s, targets: map[recordName]target{}} }

// Write makes all the edits that build adds to the batch, or none. They may be of applications
// and of resources of any kinds, and no provisioner sees one without the others. If build fails,
// nothing is written and its error is returned. If someone else adds or removes a record of a
// name that the batch puts, Write starts again, so build may be called more than once.
//
//	err := st.Write(ctx, func(b *store.Batch) error {
//		web := b.PutApplication(store.Application{Name: "web", Spec: spec, Scale: 3})
//		b.Put(table, store.Resource[string]{Name: "shop", Owner: web, Required: true, Spec: "utf8"})
//		return nil
//	})
func (s *Store) Write(ctx context.Context, build func(*Batch) error) error {
	for {
		b := s.newBatch()
		if err := cmp.Or(build(b), b.err); err != nil {
			return err
		}
		if err := s.writeTraced(ctx, s.session, b.apply); !errors.Is(err, errConflict) {
			return err
		}
	}
}

// reserveRef returns the Ref that the record of name has, or will have. existing may be empty.
func (b *Batch) reserveRef(name recordName, existing state.UID) state.Ref {
	if _, isListed := b.targets[name]; isListed {
		b.fail(invalid.Errorf("%s %q: must be put once", name.kind, name.name))
	} else if existing == "" {
		b.targets[name] = target{state.NewUID(), true}
	} else {
		b.targets[name] = target{uid: existing}
	}
	return state.Ref{UID: b.targets[name].uid, Name: name.name}
}

func (b *Batch) fail(err error) { b.err = cmp.Or(b.err, err) }

// PutApplication adds an application, or replaces the spec, scale and exposure of the one of its
// name, and returns its Ref. Its needs may be put later in the batch.
func (b *Batch) PutApplication(app Application) state.Ref {
	b.fail(app.Validate())
	b.apps = append(b.apps, cloneInput(rules.Input(app)))
	var existing state.UID
	b.store.session.Peek(func() { existing = getApps(b.store).FindProvisionedUID(app.Name) })
	return b.reserveRef(recordName{state.ApplicationKind, app.Name}, existing)
}

// Put is [Table.Put]. Later puts of the batch can use its result as an owner or a need.
func (b *Batch) Put[S, O any](table *Table[S, O], resource Resource[S]) state.Ref {
	_, ref := b.addPut(table, resource)
	return ref
}

// addPut returns nil for a resource that is not valid.
func (b *Batch) addPut[S, O any](table *Table[S, O], resource Resource[S]) (*resourcePut, state.Ref) {
	put, err := table.preparePut(resource)
	if table.store.core != b.store.core {
		err = invalid.Errorf("%s %q: its table must be of the same store", table.kind, resource.Name)
	}
	if err != nil {
		b.fail(err)
		return nil, state.Ref{}
	}
	return &put, b.appendPut(&put)
}

func (b *Batch) appendPut(put *resourcePut) state.Ref {
	var existing state.UID
	b.store.session.Peek(func() { existing = getRows(put.table).FindProvisionedUID(put.Row.Name) })
	ref := b.reserveRef(recordName{put.Row.Kind, put.Row.Name}, existing)
	put.Row.UID, b.puts = ref.UID, append(b.puts, put)
	return ref
}

// Remove is [Store.RemoveApplication] or [Table.Remove]. Removals apply after all the puts.
func (b *Batch) Remove(ref state.Ref) {
	b.fail(record.RequireUID("record", ref))
	b.removals = append(b.removals, ref)
}

// apply runs inside a write, and fails with errConflict if a Ref that a put returned is wrong.
func (b *Batch) apply() error {
	names, err := b.applyApplications()
	if err != nil {
		return err
	}
	if err := b.applyResources(); err != nil {
		return err
	}
	if err := b.applyRemovals(); err != nil {
		return err
	}
	return getApps(b.store).FinishEdits(names...)
}

func (b *Batch) applyApplications() (names []string, err error) {
	apps := getApps(b.store)
	if err := b.store.checkNeeds(b.apps...); err != nil {
		return nil, err
	}
	for _, input := range b.apps {
		target := b.targets[recordName{state.ApplicationKind, input.Name}]
		if !target.isCurrent(apps.FindProvisionedUID(input.Name)) {
			return nil, errConflict
		}
		if app := apps.FindAlive(input.Name); app != nil {
			err = apps.Update(app, input)
		} else {
			_, err = apps.Create(target.uid, input)
		}
		if err != nil {
			return nil, err
		}
		names = append(names, input.Name)
	}
	return names, nil
}

func (b *Batch) applyResources() error {
	edits := getResources(b.store).StartEdits()
	for _, put := range b.puts {
		if !b.targets[recordName{put.Row.Kind, put.Row.Name}].isCurrent(getRows(put.table).FindProvisionedUID(put.Row.Name)) {
			return errConflict
		}
		if _, err := applyPut(&edits, put); err != nil {
			return err
		}
	}
	return edits.Finish()
}

func (b *Batch) applyRemovals() error {
	s := b.store
	var removedApps []*rules.Application
	for _, ref := range b.removals {
		kind, _ := getTables(s).Engine.Identify(ref.UID)
		if b.targets[recordName{kind, ref.Name}].uid == ref.UID {
			return invalid.Errorf("%s %q: cannot be both put and removed", kind, ref.Name)
		}
		var err error
		switch {
		case getResources(s).Get(ref.UID) != nil:
			err = getResources(s).RemoveByHost(getResources(s).In(kind), ref)
		case kind == state.ApplicationKind:
			err = getApps(s).RemoveRef(ref, func(app *rules.Application) error {
				removedApps = append(removedApps, app)
				return nil
			})
		case kind != "":
			err = invalid.Errorf("%s %q: must be an application or a resource", kind, ref.Name)
		}
		if err != nil {
			return err
		}
	}
	for _, app := range removedApps {
		if err := s.checkUnneeded(app); err != nil {
			return err
		}
	}
	return nil
}

package programs

import (
	"context"
	"slices"
	"sync"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// table is one table of a host's own database.
type table[R any] struct {
	mu   sync.Mutex
	rows map[state.Ref]*row[R]
	// tidy brings a record up to date after a write, and says whether it has gone.
	tidy func(*R) (gone bool)
}

type row[R any] struct {
	record R
	// version grows with the host's edits, and not with what provisioners write.
	version int
}

func newTable[R any](tidy func(*R) bool) *table[R] {
	return &table[R]{rows: map[state.Ref]*row[R]{}, tidy: tidy}
}

func (t *table[R]) insert(ref state.Ref, record R) state.Ref {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rows[ref] = &row[R]{record: clone(record)}
	return ref
}

func (t *table[R]) read(ref state.Ref) (record R, found bool, _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r, ok := t.rows[ref]; ok {
		return clone(r.record), true, nil
	}
	return record, false, nil
}

func (t *table[R]) watch(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return poll(ctx, sink, &t.mu, t.rows, func(r *row[R]) int { return r.version })
}

// transact changes a row, or nothing if change fails.
func (t *table[R]) transact(ref state.Ref, change func(*row[R]) error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	old, ok := t.rows[ref]
	if !ok {
		return errors.NotFoundf("record %s", ref)
	}
	next := row[R]{clone(old.record), old.version}
	if err := change(&next); err != nil {
		return err
	}
	if t.tidy(&next.record) {
		delete(t.rows, ref)
		return nil
	}
	*old = row[R]{clone(next.record), next.version}
	return nil
}

// write is a provisioner's change, which wakes no watch.
func (t *table[R]) write(ref state.Ref, change func(*R)) error {
	return t.transact(ref, func(r *row[R]) error { change(&r.record); return nil })
}

// edit is a change that wakes the watch.
func (t *table[R]) edit(ref state.Ref, change func(*R)) error {
	return t.transact(ref, func(r *row[R]) error { r.version++; change(&r.record); return nil })
}

func addHold(life state.Life, holds *[]state.Hold, hold state.Hold) error {
	if life != state.Alive {
		return state.ErrNotAlive
	}
	if !slices.Contains(*holds, hold) {
		*holds = append(*holds, hold)
	}
	return nil
}

func dropHold(holds *[]state.Hold, hold state.Hold) {
	*holds = slices.DeleteFunc(*holds, func(h state.Hold) bool { return h == hold })
}

func ignoreMissing(err error) error {
	if errors.Is(err, errors.NotFound) {
		return nil
	}
	return err
}

func newRef(name string) state.Ref { return state.Ref{UID: state.NewUID(), Name: name} }

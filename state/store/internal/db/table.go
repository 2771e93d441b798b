package db

import (
	"iter"
	"maps"
	"slices"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/invalid"
)

// Schema declares a table. Only Codec is required.
type Schema[K comparable, V any] struct {
	Codec   Codec[K, V]
	Indexes []Index[V]
	// SharedOnly keeps the rows out of state files and backups. A shared backend stores them.
	SharedOnly bool
	// Validate rejects a loaded row that breaks an invariant of the table.
	Validate func(key K, row *V) error
	// Purpose reports whether a change adds to the model, and whether it is a step of a
	// removal. That decides how much reserved disk space its commit may use.
	Purpose func(previous, next *V) (adds, removes bool)
	// OnChange receives each commit's changes, from any replica, once they are readable.
	// It must not write.
	OnChange func([]Change[K, V])
}

// Change is one row's transition. Previous or Next is nil where there is no row.
type Change[K comparable, V any] struct {
	Key            K
	Previous, Next *V
}

// Table is a set of immutable rows: a write puts a modified copy. Use it only inside a
// read, a write or a hook of its database.
type Table[K comparable, V any] struct {
	db     *DB
	schema Schema[K, V]
	rows   map[K]*V
	// changes have not been published. The first savepoint of them are from earlier writes.
	changes   []Change[K, V]
	savepoint int
	// isListed says that the database's list of changed tables has this one.
	isListed bool
	// packer is nil unless the codec is packed.
	packer *packer
}

// table is what a commit needs from a Table of any type.
type table interface {
	endWrite(keep bool)
	mergeChanges()
	undoChanges()
	redoChanges()
	clearChanges()
	deleteAll()
	publishChanges()
	validateRows() error
	classifyChanges() (adds, removes bool)
	encodeChanges(*Encoder)
	unpackRecords(backend.Update) ([]backend.Record, error)
	snapshotRows() func(*Encoder)
	newDecoder() ([]backend.Kind, Decoder)
}

// NewTable adds a table. Call it before the database is opened.
func (d *DB) NewTable[K comparable, V any](schema Schema[K, V]) *Table[K, V] {
	t := &Table[K, V]{db: d, schema: schema, rows: map[K]*V{}}
	if schema.Codec.newPacker != nil {
		t.packer = schema.Codec.newPacker(t)
	}
	d.tables = append(d.tables, t)
	return t
}

// Get returns the row of key, or nil.
func (t *Table[K, V]) Get(key K) *V { return t.rows[key] }

// Len returns the row count.
func (t *Table[K, V]) Len() int { return len(t.rows) }

// All iterates over the rows, in no order. The loop's body may replace or delete any row.
func (t *Table[K, V]) All() iter.Seq2[K, *V] { return maps.All(t.rows) }

// Values is All without the keys.
func (t *Table[K, V]) Values() iter.Seq[*V] { return maps.Values(t.rows) }

// Put sets the row of key, or deletes it if row is nil. It panics outside a write.
func (t *Table[K, V]) Put(key K, row *V) {
	if !t.db.writable {
		panic("db: Put outside a write")
	}
	t.markChanged()
	previous := t.rows[key]
	t.changes = append(t.changes, Change[K, V]{key, previous, row})
	t.replaceRow(key, previous, row)
}

func (t *Table[K, V]) markChanged() {
	if !t.isListed {
		t.isListed, t.db.changed = true, append(t.db.changed, t)
	}
}

func (t *Table[K, V]) replaceRow(key K, previous, next *V) {
	if next == nil {
		delete(t.rows, key)
	} else {
		t.rows[key] = next
	}
	for _, index := range t.schema.Indexes {
		index.Update(previous, next)
	}
}

func (t *Table[K, V]) deleteAll() {
	for key := range t.rows {
		t.Put(key, nil)
	}
}

// endWrite keeps or rolls back the changes since the savepoint.
func (t *Table[K, V]) endWrite(keep bool) {
	if !keep {
		t.undoFrom(t.savepoint)
		t.changes = slices.Delete(t.changes, t.savepoint, len(t.changes))
	}
	t.savepoint = len(t.changes)
}

func (t *Table[K, V]) undoChanges() { t.undoFrom(0) }

func (t *Table[K, V]) undoFrom(first int) {
	for _, c := range slices.Backward(t.changes[first:]) {
		t.replaceRow(c.Key, c.Next, c.Previous)
	}
}

func (t *Table[K, V]) redoChanges() {
	for _, c := range t.changes {
		t.replaceRow(c.Key, c.Previous, c.Next)
	}
}

// mergeChanges leaves one change for each row that differs.
func (t *Table[K, V]) mergeChanges() {
	// Only the first change of a row can be an insertion, unless a deletion precedes it.
	if len(t.changes) > 1 && slices.ContainsFunc(t.changes, func(c Change[K, V]) bool { return c.Previous != nil || c.Next == nil }) {
		indexes, merged := make(map[K]int, len(t.changes)), t.changes[:0]
		for _, c := range t.changes {
			if i, seen := indexes[c.Key]; seen {
				merged[i].Next = c.Next
			} else {
				indexes[c.Key], merged = len(merged), append(merged, c)
			}
		}
		clear(t.changes[len(merged):])
		t.changes = merged
	}
	t.changes = slices.DeleteFunc(t.changes, func(c Change[K, V]) bool { return c.Previous == c.Next })
}

func (t *Table[K, V]) clearChanges() {
	const maxRetainedCapacity = 1024
	clear(t.changes)
	t.changes, t.savepoint, t.isListed = t.changes[:0], 0, false
	if cap(t.changes) > maxRetainedCapacity {
		t.changes = nil
	}
	if t.packer != nil {
		t.packer.moves = nil
	}
}

func (t *Table[K, V]) publishChanges() {
	if t.packer != nil {
		t.packer.publishMoves()
	}
	if len(t.changes) > 0 && t.schema.OnChange != nil {
		t.schema.OnChange(t.changes)
	}
}

func (t *Table[K, V]) classifyChanges() (adds, removes bool) {
	if t.schema.Purpose != nil {
		for _, c := range t.changes {
			a, r := t.schema.Purpose(c.Previous, c.Next)
			adds, removes = adds || a, removes || r
		}
	}
	return adds, removes
}

func (t *Table[K, V]) validateRows() error {
	for key, row := range t.rows {
		var err error
		if slices.ContainsFunc(t.schema.Indexes, func(index Index[V]) bool { return index.IsDuplicate != nil && index.IsDuplicate(row) }) {
			err = invalid.Errorf("repeats another")
		} else if t.schema.Validate != nil {
			err = t.schema.Validate(key, row)
		}
		if err != nil {
			return NewCorruptError(t.schema.Codec.Kinds[0], key, err)
		}
	}
	return nil
}

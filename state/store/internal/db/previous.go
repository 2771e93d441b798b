package db

import (
	"iter"
	"maps"
	"slices"
)

// Previous is a table as it was before the present write. It is valid until the next Put.
type Previous[K comparable, V any] struct {
	table *Table[K, V]
	// rows has each key that the write has put. The row is nil if the write has added it.
	rows map[K]*V
}

// GetPrevious costs time in proportion to what the present write has put.
func (t *Table[K, V]) GetPrevious() Previous[K, V] {
	p := Previous[K, V]{table: t, rows: map[K]*V{}}
	for c := range t.IteratePuts() {
		if _, isKnown := p.rows[c.Key]; !isKnown {
			p.rows[c.Key] = c.Previous
		}
	}
	return p
}

// IteratePuts yields each Put that the present write has made so far, in order.
func (t *Table[K, V]) IteratePuts() iter.Seq[Change[K, V]] {
	return slices.Values(t.changes[t.savepoint:])
}

// Get returns the previous row of key, or nil.
func (p Previous[K, V]) Get(key K) *V {
	if row, isChanged := p.rows[key]; isChanged {
		return row
	}
	return p.table.Get(key)
}

// IterateChanged yields each key that the write has put, with its previous row or nil.
func (p Previous[K, V]) IterateChanged() iter.Seq2[K, *V] { return maps.All(p.rows) }

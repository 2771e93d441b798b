package queue

import (
	"hash/maphash"
	"math/bits"

	"github.com/chandler-go/chandler/internal/shrink"
)

const (
	minBuckets = 8
	// maxBucketsPerKey is how sparse a table may become.
	maxBucketsPerKey = 4
)

// table finds entries by key. The zero value is empty.
//
// It stands in for a map[K]*entry[K], which hashes a key to look it up, again to add
// it and again to delete it; BenchmarkAddGetDone in package schedule shows the cost.
// A table hashes it once. It uses linear hashing, so it grows and shrinks one bucket
// at a time.
type table[K comparable] struct {
	seed maphash.Seed
	// buckets are chains of entries, linked by entry.chain. There are at least as
	// many as entries.
	buckets []*entry[K]
	count   int
}

// find returns the entry of key, or nil, and the hash that insert needs.
func (t *table[K]) find(key K) (_ *entry[K], hash uint32) {
	if t.buckets == nil {
		t.seed, t.buckets = maphash.MakeSeed(), make([]*entry[K], minBuckets)
	}
	hash = uint32(maphash.Comparable(t.seed, key))
	e := *t.bucket(hash)
	for e != nil && (e.hash != hash || e.key != key) {
		e = e.chain
	}
	return e, hash
}

// insert adds e, whose key find has just missed.
func (t *table[K]) insert(e *entry[K], hash uint32) {
	e.hash = hash
	t.link(e)
	if t.count++; t.count > len(t.buckets) {
		t.grow()
	}
}

// delete removes e, which must be in the table.
func (t *table[K]) delete(e *entry[K]) {
	at := t.bucket(e.hash)
	for *at != e {
		at = &(*at).chain
	}
	*at, e.chain = e.chain, nil
	t.count--
	for len(t.buckets) > max(minBuckets, maxBucketsPerKey*t.count) {
		t.shrink()
	}
}

// bucket returns the head of the chain that the low bits of hash select.
func (t *table[K]) bucket(hash uint32) **entry[K] {
	size := uint64(len(t.buckets))
	i := uint64(hash) & (1<<bits.Len64(size-1) - 1)
	if i >= size {
		i = parent(i)
	}
	return &t.buckets[i]
}

// parent returns the bucket that has the entries of bucket i until i exists: i
// without its highest bit.
func parent(i uint64) uint64 { return i &^ (1 << (bits.Len64(i) - 1)) }

// grow adds a bucket, which takes its share of its parent's entries.
func (t *table[K]) grow() {
	from := parent(uint64(len(t.buckets)))
	chain := t.buckets[from]
	t.buckets[from] = nil
	t.buckets = append(t.buckets, nil)
	t.relink(chain)
}

// shrink drops the last bucket, whose entries go back to its parent.
func (t *table[K]) shrink() {
	last := len(t.buckets) - 1
	chain := t.buckets[last]
	t.buckets[last] = nil
	t.buckets = shrink.Slice(t.buckets[:last])
	t.relink(chain)
}

func (t *table[K]) relink(chain *entry[K]) {
	for chain != nil {
		e := chain
		chain = e.chain
		t.link(e)
	}
}

func (t *table[K]) link(e *entry[K]) {
	at := t.bucket(e.hash)
	e.chain, *at = *at, e
}

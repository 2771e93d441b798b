// Package shrink gives back the memory that a map or a slice took for a burst.
package shrink

import (
	"iter"
	"maps"
)

const (
	// small is the size up to which nothing is worth copying.
	small = 1024
	// slack is how many times too large a map or a slice may be. Copying stalls
	// the caller, so it waits until little is left to copy.
	slack = 8
)

func oversized(length, room int) bool { return room > max(small, slack*length) }

// Slice returns s, in a smaller array if most of its own is unused.
func Slice[T any](s []T) []T {
	if oversized(len(s), cap(s)) {
		return append([]T(nil), s...)
	}
	return s
}

// Map is a Go map that is copied to a smaller one once most of its keys have
// gone. The zero value is empty. It is not safe for concurrent use.
type Map[K comparable, V any] struct {
	values map[K]V
	peak   int // the most keys that values has had
}

// Len returns the number of keys.
func (m *Map[K, V]) Len() int { return len(m.values) }

// Get returns the value of key, or the zero V.
func (m *Map[K, V]) Get(key K) V { return m.values[key] }

// Set stores value under key, and reports whether it could. It refuses a key that
// differs from itself, such as a NaN, which could never be deleted.
func (m *Map[K, V]) Set(key K, value V) (stored bool) {
	if key != key {
		return false
	}
	if m.values == nil {
		m.values = make(map[K]V)
	}
	m.values[key] = value
	m.peak = max(m.peak, len(m.values))
	return true
}

// Delete removes key, if it is there.
func (m *Map[K, V]) Delete(key K) {
	delete(m.values, key)
	if oversized(len(m.values), m.peak) {
		smaller := make(map[K]V, len(m.values))
		maps.Copy(smaller, m.values) // maps.Clone would keep the size.
		m.values, m.peak = smaller, len(smaller)
	}
}

// All yields the keys and values, in no order. The loop's body may delete the key
// that it was given, and must make no other change.
func (m *Map[K, V]) All() iter.Seq2[K, V] { return maps.All(m.values) }

package db

// Index is data derived from a table's rows. It must not depend on the order in which
// rows are set, because a commit undoes and redoes its changes.
type Index[V any] struct {
	// Update is called for each row that is set. Either row may be nil.
	Update func(previous, next *V)
	// IsDuplicate is optional, and reports whether another loaded row has replaced the entry of row.
	IsDuplicate func(row *V) bool
}

// Groups is a two-level map that keeps no empty group.
type Groups[G, K, E comparable] map[G]map[K]E

// NewIndex returns an Index that keeps g filled with each row's entry, if it has one.
// Two loaded rows with the same group and key are reported as corruption.
func (g Groups[G, K, E]) NewIndex[V any](entryOf func(row *V) (group G, key K, entry E, ok bool)) Index[V] {
	lookUp := func(row *V) (group G, key K, entry E, ok bool) {
		if row != nil {
			return entryOf(row)
		}
		return group, key, entry, false
	}
	return Index[V]{
		Update: func(previous, next *V) {
			oldGroup, oldKey, oldEntry, had := lookUp(previous)
			group, key, entry, has := lookUp(next)
			stays := had && has && oldGroup == group && oldKey == key
			if had && !stays {
				g.Remove(oldGroup, oldKey, oldEntry)
			}
			if has && (!stays || oldEntry != entry) {
				g.Set(group, key, entry)
			}
		},
		IsDuplicate: func(row *V) bool {
			group, key, entry, ok := entryOf(row)
			return ok && g[group][key] != entry
		},
	}
}

// Set adds or replaces an entry.
func (g Groups[G, K, E]) Set(group G, key K, entry E) {
	members := g[group]
	if members == nil {
		members = map[K]E{}
		g[group] = members
	}
	members[key] = entry
}

// Remove deletes an entry, unless another row has replaced it.
func (g Groups[G, K, E]) Remove(group G, key K, entry E) {
	members := g[group]
	if members[key] == entry {
		delete(members, key)
	}
	if len(members) == 0 {
		delete(g, group)
	}
}

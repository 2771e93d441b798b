package storage

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/chandler-go/chandler/state"
)

// Inventory is the storage that the providers have, and that no record owns. Each
// list is in order of provider, owner's name and ID.
type Inventory struct {
	// Orphans are tagged as the model's, as after an older State is restored. One
	// from a source that is only a [Lister] has no Info.
	Orphans []Stored
	// Released is what anyone has released, whether or not State has a note of it.
	Released []Stored
	// Searched says that each provider's first search has ended, if only in a failure,
	// which is logged and retried.
	Searched bool
}

// Inventory returns what the latest search of each provider found, less what has
// been imported since. It makes no call.
func (p *Provisioner) Inventory() Inventory { return p.findings.inventory() }

func (all allFindings) inventory() Inventory {
	inventory := Inventory{Searched: true}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		all[name].addTo(&inventory)
	}
	return inventory
}

func (s Stored) released() bool { return s.Owner.UID == "" }

// findings are the results of one provider's search for orphans.
type findings struct {
	// outdated has a value when another search is due.
	outdated chan struct{}
	// conflict has a value when a record waits because of an orphan.
	conflict chan struct{}

	mu       sync.Mutex
	searched bool
	// searchErr is the failure of the latest search, and succeeded says that any has succeeded.
	searchErr error
	succeeded bool
	// waiters are the records that need a pass after the next search.
	waiters map[state.Ref]struct{}
	items   []Stored
	// orphans are the items with an owner, as the search left them. The map is never
	// changed in place.
	orphans map[state.Ref]Stored
}

// allFindings are by provider. The map never changes.
type allFindings map[string]*findings

func newFindings(providers []string) allFindings {
	all := allFindings{}
	for _, name := range providers {
		all[name] = &findings{outdated: make(chan struct{}, 1), conflict: make(chan struct{}, 1)}
	}
	return all
}

// imported drops an item, and has every provider search again. One source may have
// two names, or take two spellings of an ID, and a search may be under way.
func (all allFindings) imported(provider string, id state.ProviderID) {
	all[provider].drop(id)
	for _, f := range all {
		signal(f.outdated)
	}
}

// signal does not block if the channel already has a value.
func signal(channel chan struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}

// replace returns the orphans of the last search and of this one.
func (f *findings) replace(items []Stored) (before, now map[state.Ref]Stored) {
	slices.SortFunc(items, func(a, b Stored) int {
		return cmp.Or(cmp.Compare(a.Owner.Name, b.Owner.Name), cmp.Compare(a.Info.ProviderID, b.Info.ProviderID))
	})
	now = map[state.Ref]Stored{}
	for _, item := range items {
		if !item.released() {
			now[item.Owner] = item
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	before, f.orphans, f.items = f.orphans, now, items
	return before, now
}

// searchEnded records the result of a search, and returns the records that waited for it.
func (f *findings) searchEnded(err error) (waiters map[state.Ref]struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.searched, f.searchErr, f.succeeded = true, err, f.succeeded || err == nil
	waiters, f.waiters = f.waiters, nil
	return waiters
}

func (f *findings) drop(id state.ProviderID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.items = slices.DeleteFunc(f.items, func(item Stored) bool { return item.Info.ProviderID == id })
}

func (f *findings) isOrphan(ref state.Ref) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	_, found := f.orphans[ref]
	return found
}

func (f *findings) addTo(inventory *Inventory) {
	f.mu.Lock()
	defer f.mu.Unlock()
	inventory.Searched = inventory.Searched && f.searched
	for _, item := range f.items {
		if item.released() {
			inventory.Released = append(inventory.Released, item)
		} else {
			inventory.Orphans = append(inventory.Orphans, item)
		}
	}
}

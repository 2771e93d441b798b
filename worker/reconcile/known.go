package reconcile

import "github.com/chandler-go/chandler/internal/shrink"

// known is the set of keys that any watch has.
type known[K comparable] struct {
	// watches has the keys of each watch. Watches that have the same key share
	// its resyncEntry.
	watches []*watchKeys[K]
	// resync has one entry for each key that any of them has.
	resync resyncOrder[K]
}

// watchKeys is the keys that one watch has. No key is in both of its maps.
type watchKeys[K comparable] struct {
	// confirmed has those that it has named since its latest listing began.
	confirmed shrink.Map[K, *resyncEntry[K]]
	// unconfirmed has the rest, and is empty once that listing has ended.
	unconfirmed shrink.Map[K, *resyncEntry[K]]
}

func (w *watchKeys[K]) find(key K) *resyncEntry[K] {
	if e := w.confirmed.Get(key); e != nil {
		return e
	}
	return w.unconfirmed.Get(key)
}

// beginListing makes every key unconfirmed. The last listing must have ended.
func (w *watchKeys[K]) beginListing() { w.confirmed, w.unconfirmed = w.unconfirmed, w.confirmed }

// restartListing makes one batch of keys unconfirmed again.
func (w *watchKeys[K]) restartListing() (more bool) {
	return takeBatch(&w.confirmed, func(key K, e *resyncEntry[K]) { w.unconfirmed.Set(key, e) })
}

func (k *known[K]) addWatch() *watchKeys[K] {
	w := new(watchKeys[K])
	k.watches = append(k.watches, w)
	return w
}

func (k *known[K]) count() int { return k.resync.count }

func (k *known[K]) has(key K) bool { return k.find(key) != nil }

func (k *known[K]) find(key K) *resyncEntry[K] {
	for _, w := range k.watches {
		if e := w.find(key); e != nil {
			return e
		}
	}
	return nil
}

// confirm records that w has key.
func (k *known[K]) confirm(w *watchKeys[K], key K) {
	if w.confirmed.Get(key) != nil {
		return
	}
	if e := k.find(key); e != nil {
		w.unconfirmed.Delete(key)
		w.confirmed.Set(key, e)
	} else if e := (&resyncEntry[K]{key: key}); w.confirmed.Set(key, e) {
		k.resync.add(e)
	}
}

// remove records that w does not have key.
func (k *known[K]) remove(w *watchKeys[K], key K) {
	if e := w.find(key); e != nil {
		w.confirmed.Delete(key)
		w.unconfirmed.Delete(key)
		k.forgetIfUnwatched(e)
	}
}

// removeUnconfirmed takes from w one batch of the keys that its listing lacks, and
// passes each to removed.
func (k *known[K]) removeUnconfirmed(w *watchKeys[K], removed func(K)) (more bool) {
	return takeBatch(&w.unconfirmed, func(key K, e *resyncEntry[K]) {
		k.forgetIfUnwatched(e)
		removed(key)
	})
}

func (k *known[K]) forgetIfUnwatched(e *resyncEntry[K]) {
	if !k.has(e.key) {
		k.resync.remove(e)
	}
}

// takeBatch deletes one batch of keys from m, and passes each to taken.
func takeBatch[K comparable, V any](m *shrink.Map[K, V], taken func(K, V)) (more bool) {
	left := batch
	for key, value := range m.All() {
		m.Delete(key)
		taken(key, value)
		if left--; left == 0 {
			break
		}
	}
	return m.Len() > 0
}

package kube

import (
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// version is a resource version. One that is not a number is zero, and then the
// cache simply follows the watch.
type version uint64

func parseVersion(s string) version {
	n, _ := strconv.ParseUint(s, 10, 64)
	return version(n)
}

func versionOf(object metav1.Object) version { return parseVersion(object.GetResourceVersion()) }

// informer holds what a watch has shown, and the replies to our own writes until
// it shows those too. Objects in it are shared, and never changed.
type informer[T Object] struct {
	once      sync.Once
	tried     chan struct{} // closed after the first attempt to list and watch
	listeners []func(T)

	mu      sync.RWMutex
	objects map[string]packed[T]
	owned   map[Owner][]string // names, by Owner.key
	foreign sets.Set[string]   // names of the objects that have no owner
	seen    version            // how far the watch has come
	// tombstones has the UIDs of what we deleted, until the watch shows it gone or
	// lists again. Older events and late replies would otherwise bring it back.
	tombstones sets.Set[types.UID]
	down       error
	since      time.Time
	restarts   int
}

func newInformer[T Object]() informer[T] {
	return informer[T]{tried: make(chan struct{}), objects: map[string]packed[T]{}, owned: map[Owner][]string{}, foreign: sets.Set[string]{}, tombstones: sets.Set[types.UID]{}}
}

// Listen adds a function that is given each object which has come, changed or
// gone, and both forms of one that has changed owner. It is called once the cache
// shows the change, from any goroutine, and must not block. Add it before the
// kind is used.
func (k *Kind[T]) Listen(listener func(T)) { k.listeners = append(k.listeners, listener) }

func (k *Kind[T]) notify(objects ...T) {
	for _, object := range objects {
		for _, listener := range k.listeners {
			listener(object)
		}
	}
}

// Cached returns the informer's object of a name. See [Kind.Ready].
func (k *Kind[T]) Cached(name string) (_ T, found bool) {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return k.lookUp(name)
}

// lookUp needs mu.
func (k *Kind[T]) lookUp(name string) (_ T, found bool) {
	entry, found := k.objects[name]
	return entry.unpack(), found
}

// Owned returns the informer's objects of an owner, in order of name.
func (k *Kind[T]) Owned(owner Owner) []T {
	k.mu.RLock()
	var entries []packed[T]
	for _, name := range k.owned[owner.key()] {
		entries = append(entries, k.objects[name])
	}
	k.mu.RUnlock()
	return unpackAll(slices.Values(entries))
}

// ListForeign returns the informer's objects that are not the model's, in order of name.
// It is empty unless the kind has KeepForeign.
func (k *Kind[T]) ListForeign() []T {
	k.mu.RLock()
	var entries []packed[T]
	for _, name := range sets.List(k.foreign) {
		entries = append(entries, k.objects[name])
	}
	k.mu.RUnlock()
	return unpackAll(slices.Values(entries))
}

// Has reports whether the informer has any object of an owner.
func (k *Kind[T]) Has(owner Owner) bool {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return len(k.owned[owner.key()]) > 0
}

// Owners returns the owners that the informer has objects of a part for.
func (k *Kind[T]) Owners(part Part) (owners []Owner) {
	k.mu.RLock()
	defer k.mu.RUnlock()
	for key, names := range k.owned {
		if key.Part == part {
			owner, _ := k.cluster.OwnerOf(k.objects[names[0]].unpack())
			owners = append(owners, owner)
		}
	}
	return owners
}

// remember caches a reply that the watch has not reached. If it has, the object
// may be gone since.
func (k *Kind[T]) remember(object T) {
	var changed []T
	k.mu.Lock()
	if _, ours := k.cluster.OwnerOf(object); ours && k.seen != 0 && versionOf(object) > k.seen {
		changed = k.put(object.DeepCopyObject().(T))
	}
	k.mu.Unlock()
	// The watch will tell of the object. If it has to list again, it can no longer
	// tell of another owner's that this one has replaced.
	if len(changed) > 1 {
		k.notify(changed[1:]...)
	}
}

// forget drops one version of an object, which a listing has shown to be out of
// date. The object may yet exist, under other labels.
func (k *Kind[T]) forget(object T) {
	k.mu.Lock()
	cached, found := k.lookUp(object.GetName())
	if found = found && cached.GetResourceVersion() == object.GetResourceVersion(); found {
		k.drop(cached)
	}
	k.mu.Unlock()
	if found {
		k.notify(cached)
	}
}

// markDeleted drops an object that is proved gone, ahead of the watch.
func (k *Kind[T]) markDeleted(object T) {
	k.mu.Lock()
	cached, found := k.lookUp(object.GetName())
	if found = found && cached.GetUID() == object.GetUID(); found {
		k.drop(cached)
	}
	// In any other case the watch has shown it gone, or never will.
	if _, ours := k.cluster.OwnerOf(object); found || ours && k.seen != 0 && versionOf(object) > k.seen {
		k.tombstones.Insert(object.GetUID())
	}
	k.mu.Unlock()
	if found {
		k.notify(cached)
	}
}

// put needs mu. It returns what the listeners must be told.
func (k *Kind[T]) put(object T) []T {
	if k.tombstones.Has(object.GetUID()) {
		return nil
	}
	changed := []T{object}
	owner, ours := k.cluster.OwnerOf(object)
	if old, found := k.lookUp(object.GetName()); found {
		if versionOf(old) > versionOf(object) {
			return nil
		}
		if was, _ := k.cluster.OwnerOf(old); was != owner {
			changed = append(changed, old)
		}
		k.drop(old)
	}
	object.SetManagedFields(nil) // often half of an object
	k.objects[object.GetName()] = pack(object)
	if ours {
		names := k.owned[owner.key()]
		i, _ := slices.BinarySearch(names, object.GetName())
		k.owned[owner.key()] = slices.Insert(names, i, object.GetName())
	} else {
		k.foreign.Insert(object.GetName())
	}
	return changed
}

// drop needs mu.
func (k *Kind[T]) drop(object T) {
	delete(k.objects, object.GetName())
	delete(k.foreign, object.GetName())
	owner, _ := k.cluster.OwnerOf(object)
	names := k.owned[owner.key()]
	if i, found := slices.BinarySearch(names, object.GetName()); found && len(names) > 1 {
		k.owned[owner.key()] = slices.Delete(names, i, i+1)
	} else if found {
		delete(k.owned, owner.key())
	}
}

// reflection is the store that one run of a reflector fills.
type reflection[T Object] struct {
	*Kind[T]
	failure atomic.Pointer[error]
}

func (r *reflection[T]) Add(object any) error { return r.Update(object) }
func (r *reflection[T]) Resync() error        { return nil }

func (r *reflection[T]) Update(event any) error {
	object := event.(T)
	r.mu.Lock()
	r.seen = versionOf(object)
	changed := r.put(object)
	r.mu.Unlock()
	r.notify(changed...)
	return nil
}

func (r *reflection[T]) Delete(event any) error {
	object := event.(T)
	r.mu.Lock()
	r.seen = versionOf(object)
	delete(r.tombstones, object.GetUID())
	changed := []T{object}
	if old, found := r.lookUp(object.GetName()); found && versionOf(old) <= r.seen {
		r.drop(old)
		changed = append(changed, old) // The event may have other labels.
	}
	r.mu.Unlock()
	r.notify(changed...)
	return nil
}

func (r *reflection[T]) Replace(list []any, resourceVersion string) error {
	var changed []T
	r.mu.Lock()
	before := r.seen
	r.seen = parseVersion(resourceVersion)
	listed := make(map[string]T, len(list))
	for _, entry := range list {
		listed[entry.(T).GetName()] = entry.(T)
	}
	clear(r.tombstones)
	for name, entry := range r.objects {
		old := entry.unpack()
		now, found := listed[name]
		switch {
		case found && now.GetResourceVersion() == old.GetResourceVersion() && versionOf(old) <= before:
			delete(listed, name)
		case versionOf(old) <= r.seen || r.seen < before: // The latter is a restored etcd.
			r.drop(old)
			changed = append(changed, old)
		}
	}
	for _, object := range listed {
		changed = append(changed, r.put(object.DeepCopyObject().(T))...) // or one that is not packed would pin the whole listing
	}
	r.mu.Unlock()
	r.notify(changed...)
	return nil
}

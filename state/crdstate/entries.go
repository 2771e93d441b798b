package crdstate

import (
	"sync"

	"k8s.io/apimachinery/pkg/types"
)

// entry is what a State keeps in memory for one object.
type entry struct {
	// confirmedDigest identifies the report that this State last wrote or confirmed.
	confirmedDigest uint64
	// claimableVersion is the resourceVersion at which the watch found the object claimable.
	claimableVersion string
	// lifted says that this State removed a hold from the living object, which is no change.
	lifted bool
}

// entryTable is safe for concurrent use, and stores no zero entry.
type entryTable struct {
	mu    sync.Mutex
	byUID map[types.UID]entry
}

func (t *entryTable) getEntry(uid types.UID) entry {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byUID[uid]
}

func (t *entryTable) updateEntry(uid types.UID, edit func(*entry)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	edited := t.byUID[uid]
	if edit(&edited); edited == (entry{}) {
		delete(t.byUID, uid)
	} else {
		t.byUID[uid] = edited
	}
}

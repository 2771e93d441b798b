package storage

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
)

// This file delays new storage that has the name of an orphan. After an older State is
// restored, a unit would otherwise start on empty storage beside its own data.

// conflictInterval is the time between searches while a record waits because of an orphan,
// which another provisioner may import or an operator may delete.
const conflictInterval = 30 * time.Second

// checkOrphans reports whether a record must wait before its first create, and returns
// the message for its status, which is empty during the first search. A record that waits
// gets a pass after the next search.
func (d *driver) checkOrphans(p *pass) (message string, waits bool) {
	if p.Held() || p.Spec.Request.Import != "" || !d.hasDescriber() {
		return "", false
	}
	f := d.findings[d.name]
	f.mu.Lock()
	defer f.mu.Unlock()
	orphans := f.findOrphans(p.Ref.Name)
	switch {
	case len(orphans) > 0:
		message = describeConflict(p.Spec, orphans)
		signal(f.conflict)
	case f.succeeded || provision.Refused(f.searchErr) || errors.Is(f.searchErr, errors.Forbidden):
		// A search that is refused would never succeed.
		return "", false
	case f.searchErr != nil:
		message = "looking for orphaned storage with this name: " + f.searchErr.Error()
	}
	if f.waiters == nil {
		f.waiters = map[state.Ref]struct{}{}
	}
	f.waiters[p.Ref] = struct{}{}
	return message, true
}

// hasDescriber reports whether the provider lists orphans with the IDs to import.
func (d *driver) hasDescriber() bool {
	for _, describer := range d.describers() {
		if _, listsOnly := describer.(ownersOnly); !listsOnly {
			return true
		}
	}
	return false
}

// findOrphans returns the orphans that have an ID and whose owner had name. It requires f.mu.
func (f *findings) findOrphans(name string) (orphans []Stored) {
	first, _ := slices.BinarySearchFunc(f.items, name, func(item Stored, name string) int { return strings.Compare(item.Owner.Name, name) })
	for _, item := range f.items[first:] {
		if item.Owner.Name != name {
			break
		}
		if !item.released() && item.Info.ProviderID != "" {
			orphans = append(orphans, item)
		}
	}
	return orphans
}

func describeConflict(item state.Storage, orphans []Stored) string {
	choices := make([]string, len(orphans))
	for i, orphan := range orphans {
		choices[i] = fmt.Sprintf("{provider: %s, size: %s, import: %s}", orphan.Provider, max(orphan.Info.Size, item.Request.Size), orphan.Info.ProviderID)
	}
	message := fmt.Sprintf("orphaned storage with this name exists; to use its data, set %s; to start empty and leave the orphan, set import: %s",
		strings.Join(choices, " or "), state.NoImport)
	if item.Slot.Ordinal > 0 {
		message += fmt.Sprintf(" (import is a list in order of ordinal, and this is entry %d)", item.Slot.Ordinal+1)
	}
	return message
}

package rules

import (
	"maps"
	"slices"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
)

// This file makes an import wait for the release of its storage, and resolves the cycle that
// arises when the release waits for the importer, as it does when a database is renamed.

type providerID struct {
	provider string
	id       state.ProviderID
}

// indexProviderID maintains ByProviderID. Two records have one ID while an import overtakes
// the end of a release.
func (s *Storage) indexProviderID(previous, next *state.Storage) {
	keyOf := func(item *state.Storage) (key providerID) {
		if item != nil && item.Info != nil && item.Info.ProviderID != "" {
			key = providerID{item.Request.Provider, item.Info.ProviderID}
		}
		return key
	}
	oldKey, newKey := keyOf(previous), keyOf(next)
	if oldKey != newKey && oldKey.id != "" {
		s.ByProviderID[oldKey] = slices.DeleteFunc(s.ByProviderID[oldKey], func(uid state.UID) bool { return uid == previous.Ref.UID })
		if len(s.ByProviderID[oldKey]) == 0 {
			delete(s.ByProviderID, oldKey)
		}
	}
	if oldKey != newKey && newKey.id != "" {
		s.ByProviderID[newKey] = append(s.ByProviderID[newKey], next.Ref.UID)
		slices.Sort(s.ByProviderID[newKey])
	}
}

// findOutgoing returns the record that has the storage which request imports, if the host has
// asked for that record's removal, or else nil.
func (s *Storage) findOutgoing(request state.StorageRequest) *state.Storage {
	for _, uid := range s.ByProviderID[providerID{request.Provider, request.Import}] {
		item := s.Get(uid)
		if item.Life != state.Alive {
			return item
		}
		if app := s.model.Applications.Get(item.Scope.Application.UID); app != nil {
			if _, listed := app.Desired().Spec.Storage[item.Slot.Storage]; app.RemovalPending || !listed {
				return item
			}
		}
	}
	return nil
}

// notifyImporters wakes the records that import the storage of item.
func (s *Storage) notifyImporters(item *state.Storage) {
	if item.Info != nil {
		for _, importer := range s.Importers[providerID{item.Request.Provider, item.Info.ProviderID}] {
			if IsUntouched(importer) {
				s.NotifyProvisioner(s.Role, importer)
				s.NotifyStatus(importer)
			}
		}
	}
}

// hasImports reports whether app may wait for an import.
func (app *Application) hasImports() bool {
	if spec := app.Desired().Spec; spec != nil && app.Life == state.Alive && !app.RemovalPending {
		for _, entry := range spec.Storage {
			if len(entry.Import) > 0 {
				return true
			}
		}
	}
	return false
}

// resolveImports rejects an import of storage that is about to be destroyed, and stops the
// units that keep storage from an importer while they themselves wait for it.
func (a *Applications) resolveImports(onRefusal func(name string, refusal error) error) error {
	if len(a.Importing) == 0 {
		return nil
	}
	for _, uid := range slices.Sorted(maps.Keys(a.Importing[true])) {
		importer := a.Get(uid)
		if err := a.resolveImportsOf(importer); err != nil {
			if err := onRefusal(importer.Name, AnnotateError("application", importer.Name, err)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (a *Applications) resolveImportsOf(importer *Application) error {
	desired, visited := importer.Desired(), map[state.UID]bool{}
	for name, entry := range desired.Spec.Storage {
		for ordinal := range min(len(entry.Import), desired.Scale) {
			own := a.model.Storage.Slots[importer.UID][state.Slot{Storage: name, Ordinal: ordinal}]
			if own == nil || own.Info == nil {
				a.stopBlockersOfEarlierImports(providerID{entry.Provider, entry.Import[ordinal]}, importer.Name, visited)
			}
			switch outgoing := a.model.Storage.findOutgoing(entry.Request(ordinal)); {
			case outgoing == nil || own != nil && own.Info != nil:
			case outgoing.OnRemove == state.Destroy:
				return invalid.Errorf("storage %q: cannot import %q, since %s is removed with on-remove: destroy; set that to keep in an earlier edit",
					name, entry.Import[ordinal], outgoing.Ref.Name)
			case outgoing.Life == state.Alive:
				a.stopBlockers(a.Get(outgoing.Scope.Application.UID), importer.Name, visited)
			}
		}
	}
	return nil
}

// stopBlockersOfEarlierImports handles an application that is being removed before its own import
// of id has completed. It will get the storage, and no later edit may come to resolve the cycle.
func (a *Applications) stopBlockersOfEarlierImports(id providerID, importer string, visited map[state.UID]bool) {
	for _, item := range slices.Collect(maps.Values(a.model.Storage.Importers[id])) {
		if owner := a.Get(item.Scope.Application.UID); owner != nil && owner.RemovalPending {
			a.stopBlockers(owner, importer, visited)
		}
	}
}

// stopBlockers stops app if it waits for importer. If app is being removed, it visits its users.
func (a *Applications) stopBlockers(app *Application, importer string, visited map[state.UID]bool) {
	if visited[app.UID] {
		return
	}
	visited[app.UID] = true
	listDesiredNeeds := func(app *Application) []string { return ListNeeds(app.Desired().Spec) }
	switch {
	case app.RemovalPending:
		for _, user := range slices.Collect(a.iterateUsers(app)) {
			a.stopBlockers(a.Get(user.UID), importer, visited)
		}
	case app.Life != state.Alive || app.Paused != nil || app.Scale == 0 && app.Spec.Equal(app.Desired().Spec):
	case app.Name == importer || app.Pending != nil && a.reaches(app, importer, listDesiredNeeds, map[string]bool{}):
		// The desired spec becomes current at scale 0, and the scale stays pending.
		desired := app.Desired()
		app = new(*app)
		app.Pending, app.Stopping = &desired, true
		a.applyRevision(app, Revision{desired.Spec, 0})
	}
}

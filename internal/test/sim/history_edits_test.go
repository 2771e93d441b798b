package sim

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage/storagetest"
)

// This file generates the edits of a history. Each edit that replaces units also sets a new
// image, so the image of a unit identifies the spec that it runs.

// modelNames is in order of rank: an application normally needs only earlier ones. At most
// one of "db" and "pg" is in a model, and a rename swaps them.
var modelNames = []string{"db", "pg", "cache", "migrate", "api", "seed", "web"}

var renames = map[string]string{"db": "pg", "pg": "db"}

func isBad(spec state.Spec) bool { return strings.HasPrefix(spec.Image, "bad-") }

func (h *history) setImage(spec *state.Spec, bad bool) {
	spec.Image = "good-" + strconv.Itoa(h.nextSerial())
	if bad {
		spec.Image = "bad-" + strconv.Itoa(h.serial)
	}
}

// parseSerial returns the serial at which an image was first written.
func parseSerial(image string) int {
	_, number, _ := strings.Cut(image, "-")
	serial, _ := strconv.Atoi(number) // setImage wrote it.
	return serial
}

// editModel calls edit in a step, since it may read the store, which a restart replaces.
func (h *history) editModel(edit func(model)) {
	next := h.models[len(h.models)-1].clone()
	h.Step(func() { edit(next) })
	h.writeModel(next)
}

// revertModel puts an earlier model file back, most often the previous one.
func (h *history) revertModel() {
	h.writeModel(h.models[max(1, len(h.models)-pick(h, 2, 2, 2, 3, 4))].clone())
}

// writeModel plans and applies next in one step. The store may refuse it for a need or for storage.
func (h *history) writeModel(next model) {
	changes := h.models[len(h.models)-1].describeChanges(next)
	if changes == "" {
		return
	}
	h.act("writes"+changes, func() {
		apps, records := next.listApplications(), h.listStorage()
		plan, planErr := h.store.Plan(h.ctx, apps)
		err := h.store.SetApplications(h.ctx, apps)
		h.expect((err != nil) == (planErr != nil || plan.Refused()), "the plan is %q (%v), and the write returns %v", plan, planErr, err)
		if errors.Is(err, errors.NotSupported) || errors.Is(err, errors.NotValid) {
			h.Logf("HOST is refused: %v", err)
			return
		}
		require.NoError(h.t, err)
		h.Logf("HOST had the plan %v", []store.Change(plan))
		h.recordWrite(next, plan, records)
	})
}

func (h *history) editRandomly(m model) {
	for range pick(h, 1, 1, 2, 3) {
		if len(m) == 0 {
			h.addApplication(m)
		}
		app := pick(h, m.listApplications()...)
		switch n := h.IntN(20); {
		case n < 2:
			h.addApplication(m)
		case n < 5:
			h.removeApplication(m, app.Name)
		case n < 7:
			h.renameDatabase(m)
		case n < 9:
			h.upgradeDependants(m, app.Name)
		case n == 9:
			h.checkUndeclaredNeedIsRefused(app)
		default:
			for range pick(h, 1, 1, 2) {
				h.editApplication(m, &app)
			}
			m[app.Name] = app
		}
	}
}

func (h *history) addApplication(m model) {
	name := pick(h, modelNames...)
	if m[name].Spec != nil || m[renames[name]].Spec != nil {
		if len(m) == 0 || h.isOneIn(4) {
			return
		}
		h.addApplication(m)
		return
	}
	app := store.Application{Name: name, Spec: &state.Spec{Job: name == "migrate" || name == "seed"}, Scale: 1}
	h.setImage(app.Spec, h.isOneIn(12))
	if !app.Spec.Job {
		app.Scale, app.Spec.Ports = pick(h, 1, 1, 2, 3), h.pickPorts()
		if renames[name] != "" || h.isOneIn(3) {
			h.addStorageEntry(app.Spec)
		}
		if h.isOneIn(3) {
			app.Exposure = h.pickExposure(app.Spec)
		}
	}
	m[name] = app
	for _, other := range m.listApplications() {
		user, need := app, other
		if slices.Index(modelNames, name) < slices.Index(modelNames, other.Name) {
			user, need = other, app
		}
		if other.Name != name && h.isOneIn(2) {
			user.Spec.Needs = append(user.Spec.Needs, need.Name)
			h.setImage(user.Spec, isBad(*user.Spec))
		}
	}
}

// removeApplication also removes each dependant, or drops its need.
func (h *history) removeApplication(m model, name string) {
	delete(m, name)
	for _, user := range m.listApplications() {
		switch index := slices.Index(user.Spec.Needs, name); {
		case index < 0:
		case h.isOneIn(3):
			h.removeApplication(m, user.Name)
		default:
			user.Spec.Needs = slices.Delete(user.Spec.Needs, index, index+1)
			h.setImage(user.Spec, h.isOneIn(4))
		}
	}
}

// upgradeDependants gives name a new image, and everything that needs it directly or not.
func (h *history) upgradeDependants(m model, name string) {
	upgraded := []string{name}
	for _, other := range modelNames {
		spec := m[other].Spec
		if spec != nil && (other == name || slices.ContainsFunc(spec.Needs, func(need string) bool { return slices.Contains(upgraded, need) })) {
			upgraded = append(upgraded, other)
			h.setImage(spec, h.isOneIn(6))
		}
	}
}

// renameDatabase swaps "db" and "pg", and imports the storage.
func (h *history) renameDatabase(m model) {
	name := "db"
	if m[name].Spec == nil {
		name = "pg"
	}
	app, listed := m[name]
	if !listed {
		return
	}
	for entryName := range app.Spec.Storage {
		app.Spec.Storage[entryName] = h.importEntry(app, entryName)
	}
	delete(m, name)
	app.Name = renames[name]
	m[app.Name] = app
	for _, user := range m.listApplications() {
		if index := slices.Index(user.Spec.Needs, name); index >= 0 {
			user.Spec.Needs[index] = app.Name
			h.setImage(user.Spec, false)
		}
	}
}

// importEntry returns an entry that imports the kept filesystems of one of app's entries.
func (h *history) importEntry(app store.Application, entryName string) state.StorageSpec {
	entry := app.Spec.Storage[entryName]
	if living := h.findLiving(app.Name); living != nil && entry.OnRemove == state.Keep {
		entry.Import = nil
		for _, record := range h.application(living.ref).Storage {
			if record.Slot.Storage == entryName && record.Slot.Ordinal == len(entry.Import) && record.Info != nil {
				entry.Import = append(entry.Import, record.Info.ProviderID)
			}
		}
	}
	return entry
}

func (h *history) editApplication(m model, app *store.Application) {
	spec := app.Spec
	switch n := h.IntN(16); {
	case n < 2:
		h.setImage(spec, false)
	case n < 5:
		h.setImage(spec, true)
	case n < 7:
		h.toggleNeed(m, app)
	case spec.Job:
		h.setImage(spec, h.isOneIn(3))
	case n < 9:
		app.Scale = pick(h, 0, 1, 2, 3, 3)
	case n < 11:
		spec.Ports, app.Exposure = h.pickPorts(), pick(h, nil, app.Exposure)
		h.setImage(spec, h.isOneIn(5))
		if app.Exposure == nil && !h.isOneIn(3) || app.Exposure != nil && len(app.Exposure.Ports) > 0 && app.Exposure.Ports[0].Target != 0 {
			app.Exposure = h.pickExposure(spec)
		}
	case n == 11:
		app.Exposure = pick(h, nil, h.pickExposure(spec))
	default:
		h.editStorageEntry(app)
	}
}

func (h *history) toggleNeed(m model, app *store.Application) {
	need := pick(h, m.listApplications()...).Name
	switch index := slices.Index(app.Spec.Needs, need); {
	case index >= 0:
		app.Spec.Needs = slices.Delete(app.Spec.Needs, index, index+1)
	case slices.Index(modelNames, need) < slices.Index(modelNames, app.Name):
		app.Spec.Needs = append(app.Spec.Needs, need)
	case h.allowsReversal && need != app.Name:
		other := m[need].Spec
		app.Spec.Needs, other.Needs = append(app.Spec.Needs, need), slices.DeleteFunc(other.Needs, func(name string) bool { return name == app.Name })
		h.setImage(other, false)
	}
	h.setImage(app.Spec, false)
}

func (h *history) pickPorts() (ports []state.Port) {
	for _, number := range pick(h, []uint16{9000}, []uint16{9000}, []uint16{8080}, []uint16{8080, 9000}, []uint16{9000, 8080}) {
		ports = append(ports, state.Port{Number: number})
	}
	return ports
}

// pickExposure opens all ports, or one new port with a default or an explicit target.
func (h *history) pickExposure(spec *state.Spec) *state.Exposure {
	exposure := openTo(uint16(20000+h.nextSerial()), clients[:h.IntN(2)]...)
	switch h.IntN(5) {
	case 0:
		exposure.Ports = nil
	case 1:
		exposure.Ports[0].Target = pick(h, spec.Ports...).Number
	}
	return exposure
}

// addStorageEntry uses a new name each time, so the attributes of a name never change.
func (h *history) addStorageEntry(spec *state.Spec) {
	entry := state.StorageSpec{Provider: "fake", Size: state.MiB, OnRemove: pick(h, state.Keep, state.Keep, state.Destroy), VolumeBacked: h.isOneIn(4)}
	if h.isOneIn(2) {
		entry.Attributes = map[string]string{storagetest.GrowOffline: "true"}
	}
	if spec.Storage == nil {
		spec.Storage = map[string]state.StorageSpec{}
	}
	spec.Storage[fmt.Sprint("data", h.nextSerial())] = entry
}

func (h *history) editStorageEntry(app *store.Application) {
	spec := app.Spec
	if len(spec.Storage) == 0 {
		h.addStorageEntry(spec)
		h.setImage(spec, h.isOneIn(4))
		return
	}
	name := pick(h, slices.Sorted(maps.Keys(spec.Storage))...)
	entry := spec.Storage[name]
	switch n := h.IntN(10); {
	case n < 4:
		entry.Size += state.MiB
		spec.Storage[name] = entry
		if h.isOneIn(2) {
			return
		}
	case n == 4 && len(entry.Import) == 0:
		entry.OnRemove = pick(h, state.Keep, state.Destroy)
		spec.Storage[name] = entry
		return
	case n <= 5:
		spec.Storage[fmt.Sprint("data", h.nextSerial())] = h.importEntry(*app, name)
		delete(spec.Storage, name)
	case n == 6:
		delete(spec.Storage, name)
	case n == 7:
		h.addStorageEntry(spec)
	default:
		clear(spec.Storage)
		h.addStorageEntry(spec)
	}
	h.setImage(spec, h.isOneIn(3))
}

// checkUndeclaredNeedIsRefused plans an edit that uses the address of an application which is not a need.
func (h *history) checkUndeclaredNeedIsRefused(app store.Application) {
	m := h.models[len(h.models)-1].clone()
	other := pick(h, modelNames...)
	if spec := m[app.Name].Spec; spec != nil && other != app.Name && m[other].Spec != nil && !slices.Contains(spec.Needs, other) {
		spec.Env = map[string]string{"URL": "$(" + state.NeedHostVariable(other) + ")"}
		plan, err := h.store.Plan(h.ctx, m.listApplications())
		h.expect(err == nil && plan.Refused(), "%s may use %s without needing %s (%v)", app.Name, spec.Env["URL"], other, err)
	}
}

// repairModel corrects what could never converge: bad specs, needs at scale 0, sizes below
// what storage may have, and imports of data that is gone or that is still desired elsewhere.
func (h *history) repairModel(m model) {
	for _, app := range m.listApplications() {
		if isBad(*app.Spec) && !h.endsBroken {
			h.setImage(app.Spec, false)
		}
		for _, name := range app.Spec.Needs {
			if need := m[name]; need.Scale == 0 {
				need.Scale = 1
				m[name] = need
			}
		}
		for name, entry := range app.Spec.Storage {
			entry.Size = max(entry.Size, h.findMaxSize(name, entry))
			for ordinal, id := range entry.Import {
				if !h.canImport(app.Name, state.Slot{Storage: name, Ordinal: ordinal}, id) {
					entry.Import[ordinal] = ""
				}
			}
			app.Spec.Storage[name] = entry
		}
	}
}

// findMaxSize returns the largest size that any model gave to the entry of name, or to what it imports.
func (h *history) findMaxSize(name string, entry state.StorageSpec) (size state.Size) {
	for _, m := range h.models {
		for _, app := range m {
			for otherName, other := range app.Spec.Storage {
				if otherName == name || len(entry.Import) > 0 {
					size = max(size, other.Size)
				}
			}
		}
	}
	return size
}

// canImport reports whether the slot of the application of name has id, or can still get it.
func (h *history) canImport(name string, slot state.Slot, id state.ProviderID) bool {
	object, found := h.disks.Inspect(id)
	uid, owner := h.findLiving(name).ref.UID, h.record(object.Owner)
	for _, record := range h.application(h.findLiving(name).ref).Storage {
		if record.Slot == slot && record.Life == state.Alive && record.Info != nil {
			return record.Info.ProviderID == id
		}
	}
	if !found || object.Released {
		return found
	}
	app := h.apps[owner.Scope.Application.UID]
	isOutgoing := owner.Life != state.Alive || app.drops[owner.Slot.Storage] != nil
	return app.ref.UID == uid && owner.Slot == slot && owner.Life == state.Alive || isOutgoing && owner.OnRemove == state.Keep
}

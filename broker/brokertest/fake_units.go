package brokertest

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/chandler-go/chandler/state"
)

// The fake's addresses are a name, and one of these.
const (
	unitDomain    = ".unit.invalid"
	serviceDomain = ".service.invalid"
	publicDomain  = ".public.invalid"
)

type unit struct {
	state.Unit
	// starting says that SlowStart holds the unit, and stopping that SlowStop does.
	starting, stopping bool
	// crashing says that FailSpecs matches the unit's spec.
	crashing bool
	template *template
	// readyAt is when it has lasted MinReady, and zero from then on.
	readyAt time.Time
}

type mountKey struct {
	ordinal int
	storage string
}

// advance applies every change to a workload that its conditions allow, and reports
// whether there was any.
func (f *Fake) advance(w *workload) (changed bool) {
	scale := w.want.Scale
	if w.deleted || w.want.Succeeded || w.want.Run > 0 && w.succeeded == w.want.Run {
		scale = 0
	}
	w.units = append(w.units, make([]unit, max(0, scale-len(w.units)))...)
	wasStarved, mounts := w.starved, w.indexMounts()
	for again := true; again; {
		paced := f.isPaced(w)
		progress := paced && w.updateHalt(scale)
		w.starved = false
		for ordinal := range w.units {
			progress = f.replaceUnit(w, ordinal, scale, paced, mounts) || progress
			progress = f.advanceUnit(w, &w.units[ordinal]) || progress
		}
		changed, again = changed || progress, paced && progress
	}
	f.scheduleReadiness(w)
	for len(w.units) > 0 && w.units[len(w.units)-1].ID == "" {
		w.units = w.units[:len(w.units)-1]
	}
	if w.starting && !f.in(w.owner().Name, SlowStart) {
		w.operator, w.starting, changed = state.Status{Value: state.StatusRunning}, false, true
	}
	return changed || w.starved != wasStarved
}

// replaceUnit stops the unit at ordinal if it must go, and creates one if it is missing.
func (f *Fake) replaceUnit(w *workload, ordinal, scale int, paced bool, mounts mountIndex) (changed bool) {
	name, u := w.owner().Name, &w.units[ordinal]
	target, replace := w.current, !u.Current
	if paced {
		target, replace = w.selectTemplate(ordinal, scale)
	}
	filesystems, ready := mounts.listFilesystems(ordinal, &target.spec)
	desired := ordinal < scale && !slices.Contains(w.want.Suspended, ordinal)
	if u.ID != "" && !u.stopping && (!desired || ready && replace && (!paced || !u.template.hasSameUnits(target))) {
		u.stop()
		changed = true
	}
	if u.stopping && !f.in(name, SlowStop) {
		*u, changed = unit{}, true
	}
	if u.ID != "" || !desired || !ready {
		return changed
	}
	if f.in(name, NoQuota) {
		w.starved = true
		return changed
	}
	*u = f.newUnit(w, ordinal, target, filesystems)
	return true
}

// advanceUnit moves a unit from allocating to running, or to error if its spec fails.
func (f *Fake) advanceUnit(w *workload, u *unit) (changed bool) {
	if u.ID == "" || u.stopping || u.starting && f.in(w.owner().Name, SlowStart) {
		return false
	}
	switch failing := !u.template.spec.Job && f.isFailing(&u.template.spec); {
	case failing && !u.crashing:
		u.set(state.Status{Value: state.StatusError, Message: failureCause})
		u.crashing, changed = true, true
	case !failing && (u.starting || u.crashing):
		u.set(state.Status{Value: state.StatusMaintenance})
		u.crashing, u.readyAt, changed = false, time.Now().Add(w.want.Spec.MinReady), true
	}
	if !u.readyAt.IsZero() && !time.Now().Before(u.readyAt) {
		u.Status, u.readyAt, changed = state.Status{Value: state.StatusRunning}, time.Time{}, true
	}
	if w.want.Spec.Job && u.Current {
		changed = f.advanceJob(w, u) || changed
	}
	return changed
}

func (f *Fake) advanceJob(w *workload, u *unit) (changed bool) {
	before := u.Status
	switch name := w.owner().Name; {
	case f.in(name, FailingJob) || f.isFailing(&u.template.spec):
		u.Status = state.Status{Value: state.StatusError, Message: failureCause}
	case f.in(name, SlowJob):
		u.Status = state.Status{Value: state.StatusRunning}
	default:
		*u, w.succeeded = unit{}, w.want.Run
		f.successes[name]++
	}
	return !u.Status.Equal(before)
}

func (f *Fake) scheduleReadiness(w *workload) {
	if w.readinessTimer != nil {
		w.readinessTimer.Stop()
	}
	var next time.Time
	for _, u := range w.units {
		if !u.readyAt.IsZero() && (next.IsZero() || u.readyAt.Before(next)) {
			next = u.readyAt
		}
	}
	if name := w.owner().Name; !next.IsZero() {
		w.readinessTimer = time.AfterFunc(time.Until(next), func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.refresh(name)
		})
	}
}

// set gives a unit a status that lasts.
func (u *unit) set(status state.Status) { u.Status, u.starting, u.readyAt = status, false, time.Time{} }

func (u *unit) stop() {
	u.set(state.Status{Value: state.StatusTerminated})
	u.stopping = true
}

func (f *Fake) newUnit(w *workload, ordinal int, from *template, filesystems []state.UnitFilesystem) unit {
	f.unitsStarted++
	id := w.owner().Name + "-" + strconv.Itoa(ordinal)
	return unit{starting: true, template: from, Unit: state.Unit{
		ID: id, UID: state.UID("unit-" + strconv.Itoa(f.unitsStarted)), Ordinal: ordinal,
		Address: id + unitDomain, Ports: from.spec.Ports,
		Status: state.Status{Value: state.StatusAllocating}, Current: from.hasSameUnits(w.current), Filesystems: filesystems,
	}}
}

// mountIndex holds the ready filesystems of a workload and of its stable revision.
type mountIndex map[mountKey]*state.Mount

func (w *workload) indexMounts() mountIndex {
	index := mountIndex{}
	add := func(mounts []state.Mount) {
		for i, m := range mounts {
			index[mountKey{m.Ordinal, m.Storage}] = &mounts[i]
		}
	}
	if w.want.Stable != nil {
		add(w.want.Stable.Mounts)
	}
	add(w.want.Mounts)
	return index
}

// listFilesystems returns what a unit of spec at ordinal would mount, if all of it is ready.
func (index mountIndex) listFilesystems(ordinal int, spec *state.Spec) (filesystems []state.UnitFilesystem, ready bool) {
	if len(spec.Storage) == 0 {
		return nil, true
	}
	for _, name := range slices.Sorted(maps.Keys(spec.Storage)) {
		m := index[mountKey{ordinal, name}]
		if m == nil {
			return nil, false
		}
		filesystems = append(filesystems, filesystemOf(m, spec.Storage[name]))
	}
	return filesystems, true
}

func filesystemOf(m *state.Mount, spec state.StorageSpec) state.UnitFilesystem {
	attached := state.Status{Value: state.StatusAttached}
	filesystem := state.UnitFilesystem{
		Storage: m.Storage, ProviderID: m.Filesystem.ProviderID, Size: cmp.Or(m.Filesystem.Size, spec.Size),
		Path: spec.MountPath(m.Storage), ReadOnly: spec.ReadOnly || m.Attachment.ReadOnly, Status: attached,
	}
	if m.Filesystem.Volume != "" {
		filesystem.Volume = state.UnitVolume{
			ProviderID: m.Filesystem.Volume, Size: filesystem.Size, Persistent: m.Filesystem.Persistent, Status: attached,
		}
	}
	return filesystem
}

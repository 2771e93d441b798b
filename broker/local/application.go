//go:build linux || darwin

package local

import (
	"iter"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/local/internal/proxy"
	"github.com/chandler-go/chandler/state"
)

// application is a workload and its units. Its methods need the broker's mutex.
type application struct {
	broker *Broker
	ref    state.Ref
	since  time.Time
	pool   proxy.Pool

	// These are the desired workload. template is the current revision. stable is nil
	// unless a rollout can fall back on it, and operatorTemplate unless there is an operator.
	generation, revision state.Generation
	template, stable     *template
	operatorTemplate     *template
	scale                int
	mounts               map[mountKey]state.Mount
	suspended            []int
	removed              bool

	// failures halt the rollout, and are keyed by ordinal. With stable there is at most one.
	failures map[int]rolloutFailure
	// canary is the last result of selectCanary.
	canary int

	// succeeded is the last run of a job that has.
	succeeded state.Generation
	// shutdown is zero until the broker stops.
	shutdown shutdown

	// lastKill is of the last unit to outlast its grace since the spec or the scale
	// changed.
	lastKill kill

	// Every unit is in just one of these until its process has gone. slots is by
	// ordinal. operator stays set while it stops.
	slots    []slot
	leaving  []*unit
	operator *unit
	// logs has that of each name that a unit has had.
	logs map[string]*unitLog
}

// slot holds the units of one ordinal.
type slot struct {
	// active takes the connections. It is nil while the ordinal is suspended, or an earlier
	// unit that must stop first has not exited.
	active *unit
	// next is the successor of active, and takes no connection until it replaces it. Where
	// active must stop first, next is only a preflight.
	next *unit
}

type kill struct{ unit, warning string }

type mountKey struct {
	ordinal int
	storage string
}

func newApplication(b *Broker, ref state.Ref) *application {
	return &application{broker: b, ref: ref, since: time.Now(), logs: b.loadLogs(ref.Name), failures: map[int]rolloutFailure{}}
}

// applyWorkload makes w the desired workload, and does nothing if it already is. The needs'
// ports must be open.
func (a *application) applyWorkload(w broker.Workload, needs, stableNeeds needAddresses) {
	current, operator := a.internTemplate(w.Spec, needs, w.Run), a.operatorTemplateFor(w.Spec.Operator, w.Spec.User)
	mounts := indexMounts(w.Mounts)
	var stable *template
	if w.Stable != nil {
		maps.Copy(mounts, indexMounts(w.Stable.Mounts))
		if stable = a.internTemplate(w.Stable.Spec, stableNeeds, 0); stable.same(current) {
			stable = nil // A revert has no other revision to fall back on.
		}
	}
	sameUnits := current == a.template && w.Spec.Stop == current.stop && w.Scale == a.scale
	// Units read their mounts and their MinReady by themselves.
	wake := !maps.Equal(mounts, a.mounts) || w.Spec.MinReady != current.minReady
	sameRollout := stable == a.stable && w.Revision == a.revision && w.Spec.StopsFirst() == current.stopFirst &&
		(!w.Succeeded || a.succeeded == w.Run) && slices.Equal(w.Suspended, a.suspended)
	if sameUnits && sameRollout && !wake && operator == a.operatorTemplate && w.Generation == a.generation {
		return
	}
	if !sameUnits {
		a.lastKill = kill{}
	}
	if w.Succeeded {
		a.succeeded = w.Run
	}
	a.setRevisions(w, current, stable)
	a.applySettings(w.Spec, wake)
	a.generation, a.operatorTemplate = w.Generation, operator
	a.scale, a.mounts, a.suspended = w.Scale, mounts, slices.Clone(w.Suspended)
	a.advance()
}

func indexMounts(mounts []state.Mount) map[mountKey]state.Mount {
	index := make(map[mountKey]state.Mount, len(mounts))
	for _, m := range mounts {
		index[mountKey{m.Ordinal, m.Storage}] = m
	}
	return index
}

// setRevisions records the revisions of w, whose templates are current and stable.
func (a *application) setRevisions(w broker.Workload, current, stable *template) {
	if current != a.template {
		clear(a.failures)
	}
	if w.Revision != a.revision && w.Revision != 0 && w.Halt.Revision == w.Revision {
		a.adoptHalt(w.Halt)
	}
	a.revision = w.Revision
	if current == a.template && stable == a.stable {
		return
	}
	if a.template == nil || !slices.Equal(current.spec.Ports, a.template.spec.Ports) || stable != a.stable {
		a.broker.serviceChanged(a.ref)
	}
	a.template, a.stable = current, stable
	a.updateRoutes()
}

// applySettings applies the fields of spec that replace no unit.
func (a *application) applySettings(spec state.Spec, wakeAll bool) {
	a.template.setSettings(spec)
	// An old unit that runs the same program is stopped as the new spec says.
	for _, t := range a.listTemplates() {
		if slices.Equal(t.spec.Command, a.template.spec.Command) {
			t.stop = spec.Stop
		}
	}
	for u := range a.units() {
		if wakeAll || u.isStopping() {
			u.wakeUp()
		}
	}
}

// internTemplate returns the template for a revision. It prefers one that is in use, so that
// the units which already run the revision stay.
func (a *application) internTemplate(spec state.Spec, needs needAddresses, run state.Generation) *template {
	t := newTemplate(spec)
	t.needs, t.run = needs, run
	if t.same(a.template) {
		return a.template
	}
	for _, existing := range a.listTemplates() {
		if t.same(existing) {
			return existing
		}
	}
	t.setSettings(spec)
	return t
}

// listTemplates returns the distinct templates of the two revisions and of the units.
func (a *application) listTemplates() (templates []*template) {
	add := func(t *template) {
		if t != nil && !slices.Contains(templates, t) {
			templates = append(templates, t)
		}
	}
	add(a.template)
	add(a.stable)
	for u := range a.units() {
		add(u.template)
	}
	return templates
}

func (a *application) operatorTemplateFor(operator *state.OperatorSpec, user *state.User) *template {
	if operator == nil {
		return nil
	}
	t := newTemplate(state.Spec{Image: operator.Image, Command: operator.Command, Args: operator.Args, Env: operator.Env, SecretEnv: operator.SecretEnv, User: user})
	if t.same(a.operatorTemplate) {
		return a.operatorTemplate
	}
	return t
}

// finished reports whether the current revision is a run of a job that has succeeded.
func (a *application) finished() bool { return a.template.spec.Job && a.succeeded == a.template.run }

func (a *application) remove() {
	if !a.removed {
		a.removed, a.scale, a.stable = true, 0, nil
		a.broker.serviceChanged(a.ref)
		a.advance()
	}
}

// units yields every unit but the operator: active, then next, then leaving.
func (a *application) units() iter.Seq[*unit] {
	return func(yield func(*unit) bool) {
		for _, s := range a.slots {
			if s.active != nil && !yield(s.active) || s.next != nil && !yield(s.next) {
				return
			}
		}
		for _, u := range a.leaving {
			if !yield(u) {
				return
			}
		}
	}
}

func (a *application) isSuspended(ordinal int) bool { return slices.Contains(a.suspended, ordinal) }

// isCurrent reports whether u runs the current revision, on the filesystems that it should have.
func (a *application) isCurrent(u *unit) bool {
	return u.template == a.template && !a.hasReplacedMount(u)
}

// needsReplacement reports whether u differs from what its slot should run.
func (a *application) needsReplacement(u *unit) bool {
	return u.template != a.selectTemplate(u.ordinal) || a.hasReplacedMount(u)
}

// hasReplacedMount reports whether the process of u is on a filesystem that another has replaced.
func (a *application) hasReplacedMount(u *unit) bool {
	return u.backend != nil && slices.ContainsFunc(u.mounts, func(used state.Mount) bool {
		desired, ok := a.mounts[mountKey{used.Ordinal, used.Storage}]
		return ok && (desired.Attachment.Path != used.Attachment.Path || desired.Filesystem.ProviderID != used.Filesystem.ProviderID)
	})
}

func (a *application) hasOutdatedUnit() bool {
	return slices.ContainsFunc(a.slots, func(s slot) bool { return s.active != nil && !a.isCurrent(s.active) })
}

// findCurrentUnit returns the unit that runs the current revision at ordinal, or nil. A
// preflight does not count.
func (a *application) findCurrentUnit(ordinal int) *unit {
	if ordinal >= len(a.slots) {
		return nil
	}
	for _, u := range [...]*unit{a.slots[ordinal].active, a.slots[ordinal].next} {
		if u != nil && !u.isPreflight && a.isCurrent(u) {
			return u
		}
	}
	return nil
}

func (a *application) hasMounts(t *template, ordinal int) bool {
	_, missing := a.mountsFor(t, ordinal)
	return missing == ""
}

// mountsFor returns the filesystems that are ready for a unit, and the name of
// the first that is not.
func (a *application) mountsFor(t *template, ordinal int) (mounts []state.Mount, missing string) {
	for _, name := range t.storage {
		if m, ok := a.mounts[mountKey{ordinal, name}]; ok {
			mounts = append(mounts, m)
		} else if missing == "" {
			missing = name
		}
	}
	return mounts, missing
}

func (a *application) startUnit(ordinal int, t *template, isPreflight bool) *unit {
	tag, _ := state.UnitTag(a.ref.Name, ordinal) // EnsureWorkload has checked the name.
	name := a.unitName(ordinal)
	return a.broker.startUnit(unitConfig{
		name: name, ordinal: ordinal, template: t, log: a.logOf(name),
		env:     []string{applicationVariable + "=" + a.ref.Name, unitVariable + "=" + tag.Id()},
		storage: func() ([]state.Mount, string) { return a.mountsFor(t, ordinal) },
		changed: a.advance, failed: a.recordExit, isPreflight: isPreflight,
		recoveryUptime: func() time.Duration { return a.failures[ordinal].minUptime },
		succeeded:      func() { a.succeeded = t.run },
		killed: func(warning string) {
			a.lastKill = kill{name, warning}
			a.broker.workloadEvents.Changed(a.ref)
		},
	})
}

func (a *application) startOperator() *unit {
	name := a.ref.Name + "-operator"
	return a.broker.startUnit(unitConfig{
		name: name, ordinal: state.NoOrdinal, template: a.operatorTemplate, log: a.logOf(name),
		env:     []string{applicationVariable + "=" + a.ref.Name},
		changed: a.advance,
	})
}

// logOf makes units that overlap under one name share a log.
func (a *application) logOf(name string) *unitLog {
	if a.logs[name] == nil {
		a.logs[name] = &unitLog{File: a.broker.newLog(a.ref.Name, name)}
	}
	return a.logs[name]
}

func (a *application) unitName(ordinal int) string { return a.ref.Name + "-" + strconv.Itoa(ordinal) }

//go:build linux || darwin

package local

import (
	"slices"

	"github.com/chandler-go/chandler/broker/local/internal/proxy"
)

// rolloutHealth says whether the next working unit may be replaced.
type rolloutHealth uint8

const (
	// rolloutHealthy means that every slot has a unit, and each replacement so far has lasted.
	rolloutHealthy rolloutHealth = iota
	// rolloutPending means that a slot is empty, or a replacement has not lasted yet.
	rolloutPending
	// rolloutBlocked means a halt with no stable revision to roll back to.
	rolloutBlocked
)

// advance takes every step towards the desired workload that can be taken now. It is
// called after each change, to the workload or to a unit.
func (a *application) advance() {
	b := a.broker
	a.leaving = slices.DeleteFunc(a.leaving, func(u *unit) bool { return u.gone })
	if b.isDying() && !a.beginShutdown() {
		a.updatePool() // Its units serve on, and no other starts.
		return
	}
	ending := a.removed || b.isDying()
	scale := a.scale
	if ending || a.finished() {
		scale = 0
	}

	a.resize(scale)
	a.updateHalt()
	a.canary = a.selectCanary()
	health := a.assessRollout()
	for ordinal := range a.slots {
		a.reconcileSlot(ordinal, health)
	}
	if a.stable == nil && !a.hasOutdatedUnit() {
		clear(a.failures)
	}
	a.startNextReplacement()
	a.reconcileOperator(ending)
	a.updatePool()
	b.needs.setDependant(a.ref.Name, a.listNeedKeys())
	a.releaseNeeds()

	if !a.removed || len(a.leaving) > 0 || a.operator != nil {
		b.workloadEvents.Changed(a.ref)
		return
	}
	delete(b.applications, a.ref.Name)
	b.routeNeed(a.ref.Name)
	if err := b.removeLogs(a.ref); err != nil {
		b.config.Logger.Warn("cannot remove logs", "application", a.ref.Name, "error", err)
	}
	b.workloadEvents.Removed(a.ref)
}

func (a *application) resize(scale int) {
	for len(a.slots) < scale {
		a.slots = append(a.slots, slot{})
	}
	for ordinal := scale; ordinal < len(a.slots); ordinal++ {
		a.retire(&a.slots[ordinal].active)
		a.retire(&a.slots[ordinal].next)
	}
	a.slots = a.slots[:scale]
}

// retire stops the unit in a field of a slot, if there is one, and sets the field to nil.
func (a *application) retire(field **unit) {
	if u := *field; u != nil && !u.gone { // A job's unit exits by itself.
		u.retire()
		a.leaving = append(a.leaving, u)
	}
	*field = nil
}

// assessRollout ignores the canary, whose failure must not delay the rollback of the others.
func (a *application) assessRollout() rolloutHealth {
	if a.stable == nil && a.isHalted() {
		return rolloutBlocked
	}
	for ordinal, s := range a.slots {
		if ordinal != a.canary && (s.active == nil || !a.needsReplacement(s.active) && !s.active.hasLasted()) {
			return rolloutPending
		}
	}
	return rolloutHealthy
}

// hasLasted requires MinUptime only of a revision's first unit, or a large rollout would take
// minutes. Each unit needs MinReady to count as running.
func (u *unit) hasLasted() bool { return u.template.proven && u.isRunning() }

// reconcileSlot takes the steps in one slot that are due, but starts no successor beside a
// working unit unless the slot is the canary.
func (a *application) reconcileSlot(ordinal int, health rolloutHealth) {
	s := &a.slots[ordinal]
	if a.isSuspended(ordinal) {
		a.retire(&s.active)
		a.retire(&s.next)
		return
	}
	if s.next != nil && !a.isValidSuccessor(s.active, s.next) {
		a.retire(&s.next)
	}
	if ordinal == a.canary {
		a.reconcileCanary()
		return
	}
	if s.active == nil || a.needsReplacement(s.active) && a.mayReplace(s.active, s.next, health) {
		if s.next != nil && s.next.isPreflight {
			a.retire(&s.next)
		}
		a.retire(&s.active)
		s.active, s.next = s.next, nil
	}
	if s.active == nil {
		a.fillSlot(ordinal, a.selectTemplate(ordinal))
	}
}

// isValidSuccessor reports whether next is still the right successor to active, which may be nil.
func (a *application) isValidSuccessor(active, next *unit) bool {
	switch {
	case a.needsReplacement(next):
		return false
	case active == nil:
		return next.isPreflight == a.template.stopFirst
	}
	return a.needsReplacement(active) && next.isPreflight == a.mustStopFirst(active, next.template)
}

// mayReplace reports whether active, which needs replacement, may stop now. next may be nil.
func (a *application) mayReplace(active, next *unit, health rolloutHealth) bool {
	switch {
	case active.template.spec.Job, !active.hasServed && active.template != a.stable:
		return true
	case health == rolloutBlocked:
		return false
	case active.failing(), a.isHalted() && !active.serving:
		// Outside a rollback, a unit that has served and is only restarting stays, because
		// it may be the last one that works.
		return true
	case next == nil:
		return false
	}
	return health == rolloutHealthy && (next.passed || next.hasLasted()) || next.isRunning() && !active.serving
}

// fillSlot starts a unit of t in an empty slot, unless an earlier unit must exit first.
func (a *application) fillSlot(ordinal int, t *template) (started bool) {
	if slices.ContainsFunc(a.leaving, func(u *unit) bool {
		return !u.isPreflight && (u.ordinal == ordinal || u.template.spec.Job || t.spec.Job) && a.mustStopFirst(u, t)
	}) {
		return false
	}
	a.slots[ordinal].active = a.startUnit(ordinal, t, false)
	return true
}

// mustStopFirst reports whether u must have exited before a unit of successor starts. The
// current revision decides whether its own units may overlap others, in a rollback too.
func (a *application) mustStopFirst(u *unit, successor *template) bool {
	return a.template.stopFirst || u.template.spec.Job || successor.stopFirst && u.template != a.template
}

// startNextReplacement starts the successor of one unit, if the previous replacement is
// complete and the rollout is healthy. During a halt that successor is a stable unit.
func (a *application) startNextReplacement() {
	if len(a.leaving) > 0 || a.isCanaryPhase() && !a.isHalted() || a.assessRollout() != rolloutHealthy {
		return
	}
	var chosen *slot
	for ordinal := range a.slots {
		switch s := &a.slots[ordinal]; {
		case ordinal == a.canary:
		case s.next != nil:
			return
		case !a.needsReplacement(s.active):
		case chosen == nil || chosen.active.serving && !s.active.serving:
			chosen = s
		}
	}
	if chosen != nil {
		successor := a.selectTemplate(chosen.active.ordinal)
		chosen.next = a.startUnit(chosen.active.ordinal, successor, a.mustStopFirst(chosen.active, successor))
	}
}

// reconcileOperator never lets two operators overlap.
func (a *application) reconcileOperator(ending bool) {
	if a.operator != nil && a.operator.gone {
		a.operator = nil
	}
	switch {
	case a.operator != nil && (ending || a.operator.template != a.operatorTemplate):
		a.operator.retire()
	case a.operator == nil && !ending && a.operatorTemplate != nil:
		a.operator = a.startOperator()
	}
}

// updatePool gives the listeners the units that take connections.
func (a *application) updatePool() {
	var backends []*proxy.Backend
	expected := false
	for _, s := range a.slots {
		if s.active != nil && s.active.ready {
			backends = append(backends, s.active.backend)
		}
		expected = expected || s.active == nil || !s.active.failing()
	}
	a.pool.Set(backends, expected)
}

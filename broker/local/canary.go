//go:build linux || darwin

package local

import (
	"slices"

	"github.com/chandler-go/chandler/state"
)

// This file limits a revision to one slot, the canary, while it is unproven or its rollout
// is halted. That takes a stable revision for the other slots. Its methods need the broker's mutex.

// isCanaryPhase reports whether only the canary may start on the current revision.
func (a *application) isCanaryPhase() bool {
	return a.stable != nil && (a.isHalted() || !a.template.proven)
}

// selectTemplate returns the revision that a slot should run.
func (a *application) selectTemplate(ordinal int) *template {
	if a.isCanaryPhase() && ordinal != a.canary {
		return a.stable
	}
	return a.template
}

// selectCanary returns the ordinal that failed, or else the one that is cheapest to lose.
// It returns NoOrdinal outside the canary phase, and if every slot is suspended.
func (a *application) selectCanary() int {
	switch {
	case !a.isCanaryPhase():
		return state.NoOrdinal
	case a.isHalted():
		return a.findHaltedOrdinal()
	}
	canary, lowestCost := state.NoOrdinal, 0
	for ordinal := range a.slots {
		if cost := a.computeCanaryCost(ordinal); !a.isSuspended(ordinal) && (canary == state.NoOrdinal || cost < lowestCost) {
			canary, lowestCost = ordinal, cost
		}
	}
	return canary
}

// computeCanaryCost ranks a slot. A stop-first canary replaces its predecessor, which
// should not be stable. A start-first one runs beside its predecessor, which should be.
func (a *application) computeCanaryCost(ordinal int) int {
	switch active := a.slots[ordinal].active; {
	case a.findCurrentUnit(ordinal) != nil:
		return 0
	case active == nil:
		return 1
	case !active.serving:
		return 2
	case (active.template == a.stable) != a.template.stopFirst:
		return 3
	}
	return 4
}

// reconcileCanary tries the current revision in the canary's slot. The slot also has a stable
// unit wherever it can: beside a start-first canary, and until a stop-first one passes its preflight.
func (a *application) reconcileCanary() {
	s, stopFirst := &a.slots[a.canary], a.template.stopFirst
	if a.isHalted() && !stopFirst && s.active != nil && a.isCurrent(s.active) && !s.active.serving {
		s.active, s.next = nil, s.active
	}
	if s.active != nil && a.isCurrent(s.active) {
		return
	}
	if s.next == nil {
		s.next = a.startUnit(a.canary, a.template, stopFirst)
	}
	if s.active != nil && a.mayCanaryReplace(s.active, s.next) {
		a.retire(&s.active)
		if !stopFirst && s.next.isRunning() {
			s.active, s.next = s.next, nil
		}
	}
	switch {
	case s.active != nil:
	case s.next.passed:
		if a.fillSlot(a.canary, a.template) {
			a.retire(&s.next)
		}
	case !stopFirst || s.next.failing() || a.hasMounts(a.stable, a.canary) && !a.hasMounts(a.template, a.canary):
		a.fillSlot(a.canary, a.stable)
	}
}

// mayCanaryReplace reports whether active may stop before the current revision is proven.
func (a *application) mayCanaryReplace(active, next *unit) bool {
	switch {
	case active.template != a.stable && (!active.hasServed || active.failing()):
		return true
	case !next.isPreflight:
		return active.failing() && next.isRunning()
	}
	isAnotherStarting := slices.ContainsFunc(a.slots, func(s slot) bool {
		return s.active == nil || !s.active.serving && !s.active.failing()
	})
	return next.passed && (!active.serving || !isAnotherStarting)
}

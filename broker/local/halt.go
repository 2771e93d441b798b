//go:build linux || darwin

package local

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/chandler-go/chandler/state"
)

// This file starts and ends the halt of a rollout. Its methods need the broker's mutex.

// rolloutFailure is the failure of a unit of the current revision during a rollout.
type rolloutFailure struct {
	cause string
	// minUptime is how long a later process of the same ordinal must run to clear the failure.
	minUptime time.Duration
}

func (a *application) isHalted() bool { return len(a.failures) > 0 }

// findHaltedOrdinal returns the lowest ordinal that has a failure. The rollout must be halted.
func (a *application) findHaltedOrdinal() int {
	return slices.Min(slices.Collect(maps.Keys(a.failures)))
}

// adoptHalt restores a halt that the State has kept for the current revision.
func (a *application) adoptHalt(halt state.Halt) {
	clear(a.failures)
	a.failures[max(halt.Ordinal, 0)] = rolloutFailure{cause: halt.Cause, minUptime: halt.MinUptime}
}

// recordExit is called for each attempt of u that has failed.
func (a *application) recordExit(u *unit, end ending) {
	failure := rolloutFailure{cause: end.cause, minUptime: 2 * end.lived}
	if end.started {
		failure.cause += "; its output is in " + u.log.Path()
	}
	a.recordFailure(u, failure)
}

// recordFailure halts the rollout if u is part of one. With a stable revision only the first
// unit to fail is recorded, because the others are rolled back.
func (a *application) recordFailure(u *unit, failure rolloutFailure) {
	previous, hasFailed := a.failures[u.ordinal]
	switch {
	case u.retired || !a.isCurrent(u):
	case a.stable == nil && !a.hasOutdatedUnit():
	case a.stable != nil && a.isHalted() && !hasFailed:
	default:
		failure.minUptime = max(failure.minUptime, previous.minUptime)
		a.failures[u.ordinal] = failure
	}
}

// updateHalt clears the failures that no longer apply, and records those that involve no exit.
func (a *application) updateHalt() {
	if a.stable != nil && a.isHalted() {
		a.relocateHalt()
	}
	maps.DeleteFunc(a.failures, func(ordinal int, _ rolloutFailure) bool {
		if u := a.findCurrentUnit(ordinal); u != nil {
			return u.steady && u.hasRecovered
		}
		return a.stable == nil
	})
	if a.stable == nil {
		return
	}
	// A preflight has no process, and a process that never becomes ready does not exit.
	for u := range a.units() {
		if _, hasFailed := a.failures[u.ordinal]; u.failing() && (u.isPreflight || !hasFailed) {
			a.recordFailure(u, rolloutFailure{cause: u.status.Message})
		}
	}
}

// relocateHalt leaves one failure, at an ordinal below the scale. If scaling has removed the
// unit that failed, another retries the revision, or the halt could never end.
func (a *application) relocateHalt() {
	ordinal := a.findHaltedOrdinal()
	failure := a.failures[ordinal]
	if len(a.slots) > 0 {
		ordinal = min(ordinal, len(a.slots)-1)
	}
	clear(a.failures)
	a.failures[ordinal] = failure
}

// describeHalt returns WorkloadStatus.Halt and Problem, which are zero without a halt.
func (a *application) describeHalt() (halt state.Halt, problem state.Status) {
	if !a.isHalted() {
		return halt, problem
	}
	// In whole seconds, the report stays the same through a crash loop.
	roundUp := func(d time.Duration) time.Duration { return (d + time.Second - 1).Truncate(time.Second) }
	ordinal := a.findHaltedOrdinal()
	failure := a.failures[ordinal]
	if a.revision != 0 {
		halt = state.Halt{Revision: a.revision, Ordinal: ordinal, Cause: failure.cause, MinUptime: roundUp(failure.minUptime)}
	}
	minUptime := roundUp(max(failure.minUptime, a.broker.config.MinUptime, a.template.minReady))
	return halt, state.Status{
		Value:   state.StatusError,
		Message: fmt.Sprintf("rollout halted until the new %s has run for %v, or the spec changes: %s", a.unitName(ordinal), minUptime, failure.cause),
	}
}

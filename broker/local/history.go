//go:build linux || darwin

package local

import (
	"time"

	"github.com/chandler-go/chandler/state"
)

// forgiveAfter is the healthy time past which a failure is no part of a loop.
const forgiveAfter = 10 * time.Second

// ending is how one attempt to run a unit ended.
type ending struct {
	// cause is empty if the unit was retired, or is a job and has succeeded.
	cause     string
	succeeded bool
	// started is false if there never was a process. ran says that the unit
	// showed as running, and lived how long the process lasted.
	started, ran bool
	lived        time.Duration
	// healthyTime is the part of lived before the process began to fail. failedLiveness says
	// that its last liveness check failed.
	healthyTime    time.Duration
	failedLiveness bool
	// detached says that the program put itself in the background, as it will again.
	detached bool
	// status is that of the process, as a shell gives it.
	status int
}

func (e ending) exit() state.Exit {
	const cannotStart = 127
	if !e.started {
		e.status = cannotStart
	}
	return state.Exit{Status: e.status, Cause: e.cause, Time: time.Now()}
}

// history is a unit's failures in a row. It decides what they look like from
// outside: one is a restart, and a loop is an error until it is clearly over.
type history struct {
	// minUptime is the longer of the broker's MinUptime and the spec's MinReady.
	minUptime time.Duration
	// job makes each failure an error, which only success ends.
	job bool

	failures int
	last     ending
	// longest is the lifetime of the longest of the failed processes.
	longest time.Duration
	looping bool
	// failedLiveness says that one of the processes failed its liveness probe.
	failedLiveness bool
}

func (h *history) add(end ending) {
	if end.healthyTime >= max(forgiveAfter, h.minUptime) && !h.job {
		h.clear()
	} else {
		h.longest = max(h.longest, end.lived)
	}
	h.failures++
	h.last = end
	h.failedLiveness = h.failedLiveness || end.failedLiveness
	h.looping = h.looping || h.job || !end.started || end.detached || h.failures >= 3 || h.failures == 2 && !end.ran
}

func (h *history) clear() { *h = history{minUptime: h.minUptime, job: h.job} }

// needsProof reports whether being ready is not enough for the next process, which
// must last as well. Else one that listens and then fails would flicker.
func (h *history) needsProof() bool {
	neverLive := h.last.failedLiveness && h.last.healthyTime == 0
	return h.looping || h.failures > 0 && (h.last.lived < h.minUptime || neverLive)
}

// proof is how long a process must last for the failures to be forgotten: well
// past the point at which the others failed.
func (h *history) proof() time.Duration { return max(h.minUptime, min(2*h.longest, forgiveAfter)) }

// status is that of a unit which has failed and is not yet running again. It is
// the same between attempts and during one.
func (h *history) status(log string) state.Status {
	switch {
	case !h.last.started, h.last.detached:
		return state.Status{Value: state.StatusError, Message: h.last.cause}
	case h.job:
		return state.Status{Value: state.StatusError, Message: "failed, and is tried again: " + h.last.cause + "; its output is in " + log}
	case h.looping:
		return state.Status{Value: state.StatusError, Message: "keeps failing: " + h.last.cause + "; its output is in " + log}
	}
	return state.Status{Value: state.StatusMaintenance, Message: "restarting after " + h.last.cause}
}

//go:build linux || darwin

package local

import "time"

// livenessState is what the liveness probe has shown of one process.
type livenessState struct {
	hasPassed bool
	// failingSince is the time of the first of the consecutive failed checks. It is zero
	// unless the last check failed.
	failingSince time.Time
}

func (s *livenessState) record(result probeResult) {
	if result.err == nil {
		s.hasPassed, s.failingSince = true, time.Time{}
	} else if !s.isFailing() {
		s.failingSince = time.Now()
	}
}

func (s *livenessState) isFailing() bool { return !s.failingSince.IsZero() }

func (s *livenessState) isPassing() bool { return s.hasPassed && !s.isFailing() }

// livenessAllowsRollout reports whether a rollout may go on from the process. It does not
// wait for a first check that the probe's Delay defers.
func (a *attempt) livenessAllowsRollout() bool {
	probe := a.spec.Liveness
	return probe == nil || a.liveness.isPassing() || probe.Delay > 0 && !a.liveness.isFailing()
}

// measureHealthyTime returns the part of the process's lifetime before it began to fail.
// The time that probes take to condemn a process is no proof of its health.
func (a *attempt) measureHealthyTime() time.Duration {
	switch {
	case a.lastReady.IsZero(), a.liveness.isFailing() && !a.liveness.hasPassed:
		return 0
	case a.liveness.isFailing():
		return a.liveness.failingSince.Sub(a.began)
	}
	return time.Since(a.began)
}

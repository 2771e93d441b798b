//go:build linux || darwin

package local

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
)

// publish sets the status of a unit that has a process. The channel fires when time
// alone may change it.
func (a *attempt) publish() <-chan time.Time {
	u, h, minUptime := a.unit, a.history, a.unit.broker.config.MinUptime
	now := time.Now()
	up := now.Sub(a.began)
	if a.readiness == nil && up >= minUptime {
		a.unready = ""
	}
	ready := a.unready == ""
	if ready || !a.readySince.IsZero() {
		a.lastReady = now
	}
	if !ready {
		a.readySince = time.Time{}
	} else if a.readySince.IsZero() {
		a.readySince = now
	}

	// moments are times since the start.
	moments := []time.Duration{minUptime}
	u.update(func(s *unitState) {
		minReady := u.template.minReady
		h.minUptime = max(minUptime, minReady)
		if ready && up >= h.proof() && !h.job && (!h.failedLiveness || a.liveness.isPassing()) {
			h.clear()
		}
		s.backend, s.ready, s.serving = a.backend, ready, ready && !h.needsProof()
		a.ran = a.ran || s.serving
		s.status, s.phase = a.status(now, s.serving, minReady), worker.Starting
		if s.isRunning() {
			s.phase = worker.Running
		}
		s.steady = s.isRunning() && up >= minUptime && a.livenessAllowsRollout()

		if u.recoveryUptime != nil {
			s.hasRecovered = up >= u.recoveryUptime()
			moments = append(moments, u.recoveryUptime())
		}
		if moments = append(moments, h.proof()); ready {
			moments = append(moments, a.readySince.Sub(a.began)+minReady)
		}
	})
	if !a.ran {
		moments = append(moments, a.startTimeout())
	} else if !ready {
		moments = append(moments, a.lastReady.Sub(a.began)+u.broker.config.StartTimeout)
	}
	if moments = slices.DeleteFunc(moments, func(m time.Duration) bool { return m <= up }); len(moments) == 0 {
		return nil
	}
	return time.After(slices.Min(moments) - up)
}

func (a *attempt) status(now time.Time, serving bool, minReady time.Duration) state.Status {
	h, timeout := a.history, a.unit.broker.config.StartTimeout
	switch {
	case h.job && h.failures > 0:
		return h.status(a.unit.log.Path())
	case h.job, serving && now.Sub(a.readySince) >= minReady:
		return state.Status{Value: state.StatusRunning, Data: map[string]string{"pid": strconv.Itoa(a.process.PID())}}
	case serving:
		return state.Status{Value: state.StatusMaintenance, Message: fmt.Sprintf("ready, and must stay so for %v (min-ready)", minReady)}
	case a.ran && now.Sub(a.lastReady) >= timeout:
		return a.unit.newErrorStatus(fmt.Sprintf("%v after it was last ready, still %s", timeout, a.unready))
	case a.ran:
	case a.unready != "" && a.readiness != nil && now.Sub(a.began) >= a.startTimeout():
		return a.unit.newErrorStatus(fmt.Sprintf("%v after it started, still %s", timeout, a.unready))
	case h.failures > 0:
		return h.status(a.unit.log.Path())
	}
	return state.Status{Value: state.StatusMaintenance, Message: a.unready}
}

// newErrorStatus returns an error that points to the unit's log.
func (u *unit) newErrorStatus(problem string) state.Status {
	return state.Status{Value: state.StatusError, Message: problem + "; its output is in " + u.log.Path()}
}

// startTimeout is how long after its start the process should be ready.
func (a *attempt) startTimeout() time.Duration {
	if a.readiness == nil {
		return a.unit.broker.config.StartTimeout
	}
	return a.readiness.Delay + a.unit.broker.config.StartTimeout
}

// announce says what the unit does before it has a process. An error stays, so that a
// loop of failures does not flicker.
func (a *attempt) announce(doing string) {
	status := state.Status{Value: state.StatusMaintenance, Message: doing}
	if a.history.looping {
		status = a.history.status(a.unit.log.Path())
	}
	a.unit.update(func(s *unitState) { s.status, s.phase = status, worker.Starting })
}

//go:build linux || darwin

package local

import (
	"cmp"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/broker/local/internal/process"
	"github.com/chandler-go/chandler/state"
)

// stop ends the main process, its connections and all that it started.
func (a *attempt) stop(end ending) {
	u := a.unit
	u.update(func(s *unitState) {
		s.ready, s.serving, s.steady = false, false, false
		if end.cause != "" {
			after := *a.history
			after.add(end)
			s.status = after.status(u.log.Path())
		}
	})
	a.closeConnections(end)
	u.end(a.process, a.backend.Cut)
	a.backend.Close()
	u.update(func(s *unitState) { s.backend = nil })
	u.broker.config.Logger.Debug("unit ended", "unit", u.name, "pid", a.process.PID())
}

// end stops a process and all that it started, and calls atHalfGrace if that takes so
// long. It returns only once they have gone, so that no successor meets them, unless
// the broker is stopping.
func (u *unit) end(p *process.Process, atHalfGrace func()) {
	b := u.broker
	u.terminate(p, atHalfGrace)
	for err := p.Kill(); err != nil; err = p.Kill() {
		if !u.stuck {
			status := state.Status{Value: state.StatusError, Message: "cannot stop: " + err.Error()}
			b.config.Logger.Error("cannot end a unit's processes", "unit", u.name, "error", err)
			u.update(func(s *unitState) { s.status, s.stuck = status, true })
		}
		if b.isDying() {
			break
		}
	}
	u.log.endLine()
	u.update(func(s *unitState) { s.stopBy, s.stuck = time.Time{}, false })
}

// closeConnections comes before the signal, since many servers wait for their
// clients to leave. A retired unit is drained first. One that has failed, or whose
// host is stopping, may only finish the HTTP requests that it has.
func (a *attempt) closeConnections(end ending) {
	b := a.unit.broker
	if drained := a.backend.Drain(); end.cause == "" {
		select {
		case <-drained:
		case <-time.After(b.config.Drain):
			a.backend.Cut()
		case <-a.process.Exited():
		case <-b.dying:
		}
	}
	select {
	case <-a.process.Exited(): // Its last words may still be unread.
	default:
		a.backend.CutAllButRequests()
	}
}

// grace needs the mutex.
func (u *unit) grace() time.Duration { return cmp.Or(u.template.stop.Grace, u.broker.config.Grace) }

// awaitTermination sends the stop signal and waits out the grace. It follows an edit of Stop
// meanwhile, so that correcting a wrong signal or a long grace takes effect at once. It
// returns the Stop that applied last.
func (u *unit) awaitTermination(p *process.Process, atHalfGrace func()) (stop state.Stop, stopped bool) {
	var termination *process.Termination
	var signalTime time.Time
	for {
		previous := stop
		u.update(func(s *unitState) {
			stop = state.Stop{Signal: u.template.stop.Signal.OrTerm(), Grace: u.grace()}
			if stop.Signal != previous.Signal {
				signalTime = time.Now()
			}
			s.stopBy = signalTime.Add(stop.Grace)
		})
		if stop.Signal != previous.Signal {
			termination = p.Terminate(unix.SignalNum("SIG" + string(stop.Signal)))
		}
		// A request that never ends must not cost the unit its clean stop.
		halfGrace := time.AfterFunc(stop.Grace/2-time.Since(signalTime), atHalfGrace)
		outcome := termination.Wait(stop.Grace, u.wake)
		halfGrace.Stop()
		if outcome != process.Interrupted {
			return stop, outcome == process.Stopped
		}
	}
}

// terminate asks a process to stop, and reports one that outlasts its grace.
func (u *unit) terminate(p *process.Process, atHalfGrace func()) {
	b := u.broker
	stop, stopped := u.awaitTermination(p, atHalfGrace)
	if stopped {
		return
	}
	warning := fmt.Sprintf("%s was killed, as it had not stopped %v after SIG%s", u.name, stop.Grace, stop.Signal)
	if u.ordinal != state.NoOrdinal { // Operators have no such key.
		warning += "; stop.grace lengthens that time"
	}
	b.config.Logger.Error(warning, "unit", u.name, "log", u.log.Path())
	u.log.writeMessage(warning)
	b.mu.Lock()
	defer b.mu.Unlock()
	if u.killed != nil {
		u.killed(warning)
	}
}

//go:build linux || darwin

package local

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"sync"
	"time"

	"github.com/chandler-go/chandler/broker/local/internal/process"
	"github.com/chandler-go/chandler/broker/local/internal/proxy"
	"github.com/chandler-go/chandler/state"
)

// errExited is a failure like any other, since any unit but a job's should run until it is stopped.
var errExited = errors.New("exit status 0")

// attempt is the life of one of a unit's processes.
type attempt struct {
	unit    *unit
	history *history
	// spec has its variables expanded.
	spec    state.Spec
	command process.Command
	ports   portMap
	process *process.Process
	backend *proxy.Backend
	began   time.Time

	// readiness is nil if only lasting makes the unit ready. unready is why it is
	// not, and is empty if it is.
	readiness *state.Probe
	unready   string
	// readySince is zero while it is not ready.
	readySince time.Time
	// lastReady is zero until it has been ready, and then the last time that it was.
	lastReady time.Time
	liveness  livenessState
	// ran says that this process has shown as running, or would have but for MinReady.
	ran bool
}

// attempt runs the init commands and then one process, until that ends or the unit is
// retired. Nothing of them is left when it returns.
func (u *unit) attempt(mounts []state.Mount, h *history) ending {
	b, t := u.broker, u.template
	ports, err := b.ports.renew(t.spec.Ports, u.ports, h.failures > 0 && !h.last.ran)
	u.update(func(s *unitState) { s.ports = ports })
	if err != nil {
		return ending{cause: err.Error()}
	}
	a := &attempt{unit: u, history: h, ports: ports, unready: "starting"}
	if a.spec, a.command, err = u.prepare(ports, mounts); err != nil {
		return ending{cause: err.Error()}
	}
	if a.readiness = a.spec.Readiness; a.readiness == nil && t.tcpPort() != 0 {
		a.readiness = &state.Probe{}
	}
	if err := a.furnish(mounts); err != nil {
		return ending{cause: err.Error()}
	}
	if end, ok := a.runInit(); !ok {
		return end
	}
	if a.process, err = b.runner.Start(a.command); err != nil {
		return ending{cause: err.Error()}
	}
	a.began, a.backend = time.Now(), proxy.NewBackend(a.address)
	b.config.Logger.Debug("unit started", "unit", u.name, "pid", a.process.PID())

	end := a.judge(a.watch())
	a.stop(end)
	end.status = a.process.Status()
	return end
}

// furnish readies what the unit's commands will find on the disk.
func (a *attempt) furnish(mounts []state.Mount) error {
	if err := a.unit.grantAccess(a.command.User, mounts); err != nil {
		return err
	}
	if err := a.claimStorage(mounts); err != nil {
		return err
	}
	return a.unit.writeFiles(a.spec, a.command.User)
}

// judge says what it means that watch has returned. No signal has been sent yet.
func (a *attempt) judge(cause string) ending {
	end := ending{
		cause: cause, started: true, ran: a.ran, lived: time.Since(a.began),
		healthyTime: a.measureHealthyTime(), failedLiveness: a.liveness.isFailing(),
	}
	select {
	case <-a.process.Exited():
	default:
		return end
	}
	switch {
	case a.process.Err() != nil:
	case a.spec.Job:
		end.cause, end.succeeded = "", true
		a.awaitBackgroundProcesses()
	case a.process.Detached():
		end.cause, end.detached = "the program put itself in the background; have it stay in the foreground", true
	}
	return end
}

// backgroundTimeout is for processes that end just after a job, such as a tee of its output.
const backgroundTimeout = time.Second

// awaitBackgroundProcesses gives what a successful job has left running time to exit before
// it is stopped.
func (a *attempt) awaitBackgroundProcesses() {
	for deadline := time.Now().Add(backgroundTimeout); a.process.Detached(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			a.unit.broker.config.Logger.Warn("stopping the background processes of a job that has succeeded", "unit", a.unit.name)
			a.unit.log.writeMessage("the job has succeeded, and its background processes are being stopped; to let them finish, have the job wait for them")
			return
		}
	}
}

// address returns where the process serves route, if it does.
func (a *attempt) address(route proxy.Route) (netip.AddrPort, bool) {
	declared := a.unit.template.resolveRoute(route)
	return a.ports.address(declared), declared != 0
}

// watch keeps the unit's status true until the process must end, and says why.
func (a *attempt) watch() (cause string) {
	var probing sync.WaitGroup
	ctx, cancel := context.WithCancel(a.unit.ctx)
	defer probing.Wait()
	defer cancel()

	readiness, liveness := make(chan probeResult), make(chan probeResult)
	if a.readiness != nil {
		probing.Go(func() { a.probe(ctx, *a.readiness, readinessPace, readiness) })
	}
	awaitingLiveness := a.spec.Liveness != nil
	for {
		changes := a.publish()
		// A server that is slow to start is not dead.
		if awaitingLiveness && (a.unready == "" || time.Since(a.began) >= a.startTimeout()) {
			awaitingLiveness = false
			probing.Go(func() { a.probe(ctx, *a.spec.Liveness, livenessPace, liveness) })
		}
		select {
		case <-ctx.Done():
			return ""
		case <-a.process.Exited():
			return cmp.Or(a.process.Err(), errExited).Error()
		case result := <-liveness:
			a.liveness.record(result)
			if result.err != nil && !result.tolerated {
				return "a failed liveness probe: " + result.err.Error()
			}
		case result := <-readiness:
			switch {
			case result.tolerated:
			case result.err == nil:
				a.unready = ""
			case !a.ran && a.spec.Readiness == nil:
				a.unready = "waiting for it to listen on 127.0.0.1:$PORT" // Every start goes through this.
			default:
				a.unready = "not ready: " + result.err.Error()
			}
		case <-changes:
		case <-a.unit.wake:
		}
	}
}

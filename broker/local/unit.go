//go:build linux || darwin

package local

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/chandler-go/chandler/broker/local/internal/proxy"
	"github.com/chandler-go/chandler/internal/access"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
)

// unitConfig is all that a unit knows of its owner. Its functions are called
// with the broker's mutex held.
type unitConfig struct {
	name     string
	ordinal  int
	template *template
	log      *unitLog
	// env is added to the inherited variables, and yields to the template's.
	env []string
	// storage returns the filesystems that are ready, and the name of one that
	// is not. It is only called if the template has storage.
	storage func() (_ []state.Mount, missing string)
	// changed is called after each change to the unit, last of all with gone set.
	changed func()
	// failed, if set, is told of each attempt that has.
	failed func(*unit, ending)
	// succeeded is called as a job's unit goes, if it has.
	succeeded func()
	// killed, if set, is told when a process had to be killed after its grace.
	killed func(warning string)
	// recoveryUptime, if set, returns how long a process must run to end the halt that the
	// unit's ordinal has caused, or zero.
	recoveryUptime func() time.Duration
	// isPreflight makes a unit that only checks whether it could start.
	isPreflight bool
}

// unit keeps one program running until it is retired or, as a job, has succeeded.
// An operator is one too.
type unit struct {
	unitConfig
	broker *Broker
	uid    state.UID
	// ctx ends when the unit is retired.
	ctx    context.Context
	cancel context.CancelFunc
	wake   chan struct{}
	// grant is used only by the unit's goroutine.
	grant access.Grant

	// The broker's mutex guards these. Only the unit's goroutine writes the
	// state, so it may read that without the mutex.
	unitState
	retired bool
	since   time.Time
}

// unitState is what a unit tells its owner.
type unitState struct {
	status state.Status
	phase  worker.State
	ports  portMap
	mounts []state.Mount
	// backend is set while there is a process, and ready if it can take connections.
	backend *proxy.Backend
	ready   bool
	// serving says that the unit is running, or would be but for MinReady, and hasServed
	// that it has been so. steady says that it is running, with MinUptime behind it.
	serving, hasServed, steady bool
	gone                       bool
	// hasRecovered says that the process has run for recoveryUptime.
	hasRecovered bool
	// passed says that a preflight has found nothing wrong.
	passed bool
	// stopBy is the end of the grace, during it. stuck says that SIGKILL has failed.
	stopBy time.Time
	stuck  bool

	restarts  int
	lastExit  state.Exit
	lastError string
	nextStart time.Time
}

func (s *unitState) same(other *unitState) bool {
	return s.status.Equal(other.status) && maps.Equal(s.ports, other.ports) && slices.Equal(s.mounts, other.mounts) &&
		s.ready == other.ready && s.serving == other.serving && s.steady == other.steady && s.gone == other.gone && s.passed == other.passed &&
		s.restarts == other.restarts && s.hasRecovered == other.hasRecovered
}

func (s *unitState) isRunning() bool { return s.status.Value == state.StatusRunning }

func (s *unitState) isStopping() bool { return !s.stopBy.IsZero() }

func (s *unitState) failing() bool {
	return s.status.Value == state.StatusError || s.status.Value == state.StatusBlocked
}

// startUnit needs the mutex, and a broker that has not begun to shut down.
func (b *Broker) startUnit(config unitConfig) *unit {
	u := &unit{unitConfig: config, broker: b, uid: state.NewUID(), wake: make(chan struct{}, 1), since: time.Now()}
	u.ctx, u.cancel = context.WithCancel(context.Background())
	u.status, u.phase = state.Status{Value: state.StatusAllocating}, worker.Starting
	b.running.Go(u.run)
	return u
}

// retire has the unit drain and stop. It needs the mutex.
func (u *unit) retire() {
	if !u.retired {
		u.retired, u.since = true, time.Now()
		u.cancel()
	}
}

// wakeUp makes a unit look again at its storage, its MinReady and its Stop.
func (u *unit) wakeUp() {
	select {
	case u.wake <- struct{}{}:
	default:
	}
}

// update changes the state, and tells the owner if that is news to it.
func (u *unit) update(change func(*unitState)) {
	u.broker.mu.Lock()
	defer u.broker.mu.Unlock()
	before := u.unitState
	change(&u.unitState)
	u.hasServed, u.template.proven = u.hasServed || u.serving, u.template.proven || u.steady
	if u.phase != before.phase && !u.retired {
		u.since = time.Now()
	}
	if !u.same(&before) {
		u.changed()
	}
}

func (u *unit) run() {
	succeeded := false
	if u.isPreflight {
		u.runPreflight()
	} else {
		succeeded = u.keepRunning()
		u.broker.ports.release(u.ports)
		u.log.Release()
		if u.template.spec.HasFiles() {
			u.broker.removeFiles(u.filesDir())
		}
	}
	u.revokeAccess()
	u.update(func(s *unitState) {
		if s.gone = true; succeeded {
			u.succeeded()
		}
	})
}

func (u *unit) keepRunning() (succeeded bool) {
	history := history{minUptime: u.broker.config.MinUptime, job: u.template.spec.Job}
	for {
		mounts, ok := u.awaitStorage()
		if !ok {
			return false
		}
		firstOutput := u.log.End()
		end := u.attempt(mounts, &history)
		if end.succeeded || u.ctx.Err() != nil {
			return end.succeeded
		}
		history.add(end)
		delay := u.broker.config.Backoff.Delay(history.failures)
		u.broker.config.Logger.Warn("unit failed", "unit", u.name, "cause", end.cause, "log", u.log.Path(), "retry", delay)
		u.update(func(s *unitState) {
			s.status, s.phase = history.status(u.log.Path()), worker.Restarting
			s.restarts, s.lastError, s.nextStart = s.restarts+1, end.cause, time.Now().Add(delay)
			s.lastExit = end.exit()
			u.log.failed, u.log.from, u.log.to = true, firstOutput, u.log.End()
			if u.failed != nil {
				u.failed(u, end)
			}
		})
		select {
		case <-u.ctx.Done():
		case <-time.After(delay):
		}
	}
}

// describe needs the mutex.
func (u *unit) describe() state.Unit {
	described := state.Unit{
		ID: u.name, UID: u.uid, Ordinal: u.ordinal, Address: loopback.String(),
		Status: u.status.Clone(), Restarts: u.restarts, LastExit: u.lastExit,
	}
	if u.retired && !u.stuck {
		described.Status = state.Status{Value: state.StatusTerminated}
	}
	if len(u.ports) > 0 {
		for _, port := range u.template.spec.Ports {
			described.Ports = append(described.Ports, state.Port{Number: u.ports[port.Number], Protocol: port.Protocol})
		}
	}
	return described
}

// report needs the mutex.
func (u *unit) report(name string) worker.Report {
	report := worker.Report{Name: name, State: u.phase, Since: u.since, Restarts: u.restarts, LastError: u.lastError, StopBy: u.stopBy}
	switch {
	case u.retired:
		report.State = worker.Stopping
	case u.phase == worker.Restarting:
		report.NextStart = u.nextStart
	case u.phase == worker.Waiting:
		report.WaitingFor = []string{"storage"}
	}
	return report
}

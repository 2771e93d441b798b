//go:build linux || darwin

package process

import (
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Termination is a request that a family stop.
type Termination struct {
	process *Process
	signal  syscall.Signal
	began   time.Time
	// since is the least start time of a process that was started after the signal.
	since uint64
	asked map[int]bool
}

// Outcome says why [Termination.Wait] returned.
type Outcome uint8

// The family has gone, the grace has passed, or the caller has interrupted the wait.
const (
	Stopped Outcome = iota
	GraceExpired
	Interrupted
)

// Terminate asks the family to stop. Call Wait on the result.
//
// The signal goes to the main process alone, which may want to stop its workers in
// its own way. Once that has gone, each process gets it as its parent goes: a shell
// dies at once, and the server that it started is then the main process in effect.
// At half the grace the rest get it, for the sake of a wrapper that does not pass it
// on, but for those that were started since, as part of stopping. No process gets
// it twice, since many take that to mean "at once".
func (p *Process) Terminate(signal syscall.Signal) *Termination {
	t := &Termination{process: p, signal: signal, since: awaitNextStart(), asked: map[int]bool{p.pid: true}}
	if !closed(p.exited) {
		ask(p.pid, signal)
	}
	t.began = time.Now()
	return t
}

// Wait passes the signal on until the family has gone, grace has passed since Terminate, or
// interrupt has a value. It may then be called again, with another grace.
func (t *Termination) Wait(grace time.Duration, interrupt <-chan struct{}) Outcome {
	p, elapsed := t.process, time.Since(t.began)
	half, end := time.After(grace/2-elapsed), time.After(grace-elapsed)
	exited := p.exited
	var poll <-chan time.Time
	for {
		select {
		case <-interrupt:
			return Interrupted
		case <-end:
			return GraceExpired
		case <-half:
			half = nil
		case <-exited:
			exited = nil
			// A family of one is proved empty in a moment, which saves listing all processes.
			select {
			case <-p.released:
			case <-time.After(releasePatience):
			}
		case <-poll:
		}
		members, err := p.members()
		if err == nil && len(members) == 0 {
			return Stopped
		}
		for pid, e := range members {
			_, hasParent := members[e.parent]
			if !t.asked[pid] && (exited == nil && !hasParent || half == nil && e.started < t.since) {
				t.asked[pid] = true
				ask(pid, e.heeded(t.signal))
			}
		}
		if exited == nil || err != nil {
			poll = time.After(pollDelay(t.began))
		}
	}
}

// releasePatience is how long an owner with nothing left takes to end.
const releasePatience = 30 * time.Millisecond

// ask also continues a process that is stopped, which would not see the signal.
func ask(pid int, signal syscall.Signal) {
	_ = unix.Kill(pid, signal)
	_ = unix.Kill(pid, unix.SIGCONT)
}

// heeded returns the signal, or SIGTERM if the process ignores it, as a shell's
// background jobs do SIGINT and SIGQUIT.
func (e entry) heeded(signal syscall.Signal) syscall.Signal {
	if e.ignored&(1<<(signal-1)) != 0 {
		return unix.SIGTERM
	}
	return signal
}

// ownerPatience is how long an owner has to kill its family before the host helps.
const ownerPatience = time.Second

// Kill kills what is left of the family. It returns once all are gone, or with an
// error if one cannot be killed, and may then be called again.
func (p *Process) Kill() error {
	p.hangUp()
	select {
	case <-p.released:
	case <-time.After(ownerPatience):
	}
	if !p.provedEmpty() {
		if err := p.runner.killAll(p.family); err != nil {
			return err
		}
	}
	<-p.released
	_ = os.Remove(p.runner.recordPath(p.pid)) // A stale record matches nothing.
	p.runner.limitMarks.release(p.limitMark)
	p.finishOutput()
	return nil
}

func (p *Process) provedEmpty() bool { return closed(p.released) && p.empty }

// members returns the family's live processes by ID, without its owner.
func (p *Process) members() (map[int]entry, error) {
	if p.provedEmpty() {
		return nil, nil
	}
	all, err := p.runner.scanner.scan()
	members := map[int]entry{}
	for _, e := range p.family(all) {
		if !e.zombie && !(e.owner && e.parent == os.Getpid()) {
			members[e.pid] = e
		}
	}
	return members, err
}

// family picks whatever is in the main process's session or has the mark, as the
// owner does, and all their descendants.
func (p *Process) family(all []entry) []entry {
	// A pid is not used again while a session has it, so a new process under it
	// means that the session is someone else's.
	reused := slices.ContainsFunc(all, func(e entry) bool { return e.pid == p.pid && e.started != p.started })
	return withDescendants(all, func(e entry) bool {
		return e.session == p.pid && !reused || (e.owner || e.started >= p.started) && p.isMarked(e)
	})
}

package worker_test

import (
	"slices"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

const (
	modelSteadyAfter  = 5 * time.Second
	modelStallAfter   = 2 * time.Second
	modelStartTimeout = 3 * time.Second
)

// model is the supervisor's rules written the slow, plain way: it keeps no
// counts, and applies every rule to every child until nothing changes.
type model struct {
	now      time.Time
	dying    bool
	children map[string]*modelChild
}

type modelSpec struct {
	Needs   []string
	Restart worker.RestartPolicy
	Signals bool // is ready only when told
	Once    bool
	Timeout bool // has a StartTimeout
	Slow    bool // ignores Kill, and ends only when told
}

type modelChild struct {
	modelSpec
	live, ready, draining, killed bool
	replacing, removed            bool
	restarting, timedOut          bool
	succeeded, retiring           bool
	interrupted                   bool      // its last run ended cleanly because it was due to stop
	upAtKill                      bool      // it was available when the supervisor was killed
	asks                          int       // in a row, each within a second
	since                         time.Time // when it last began to start, or to run
	final                         worker.State
	readyAt, notBefore            time.Time
	starts, streak                int
}

func (c *modelChild) available() bool {
	return c != nil && (c.ready && !c.draining || c.succeeded && !c.retiring)
}

func (m *model) kill() {
	m.dying = true
	for _, c := range m.children {
		c.upAtKill = c.available()
	}
}

func (m *model) lacking(c *modelChild) (names []string) {
	for _, need := range slices.Sorted(slices.Values(c.Needs)) {
		if n := m.children[need]; !n.available() {
			names = append(names, need)
		}
	}
	return slices.Compact(names)
}

// users returns the dependants of name that are live, or that something live needs,
// however indirectly. A Once child passes that on only in a shutdown.
func (m *model) users(name string) (names []string) {
	for other, c := range m.children {
		if slices.Contains(c.Needs, name) && (c.live || (!c.Once || m.children[name].upAtKill) && m.used(other)) {
			names = append(names, other)
		}
	}
	slices.Sort(names)
	return names
}

func (m *model) used(name string) bool { return len(m.users(name)) > 0 }

func (m *model) heldUpBy(name string) []string {
	if m.children[name].available() {
		return nil
	}
	return m.users(name)
}

func (m *model) reaches(needs []string, target string) bool {
	return slices.ContainsFunc(needs, func(need string) bool {
		return need == target || m.children[need] != nil && m.reaches(m.children[need].Needs, target)
	})
}

func (m *model) wanted(c *modelChild) bool {
	return !m.askedToStop(c) && c.final == "" && len(m.lacking(c)) == 0
}

func (m *model) askedToStop(c *modelChild) bool {
	return m.dying || c.replacing || c.removed || c.restarting
}

func (m *model) advance() {
	for m.drain() || m.step() {
	}
}

func (m *model) drain() bool {
	for _, c := range m.children {
		if c.live && !c.draining && !m.wanted(c) {
			c.draining = true
			return true
		}
		if c.live && c.Timeout && !c.ready && !c.draining && m.now.Sub(c.since) >= modelStartTimeout {
			c.draining, c.timedOut = true, true
			return true
		}
		if c.succeeded && !c.retiring && m.askedToStop(c) {
			c.retiring = true
			return true
		}
	}
	return false
}

func (m *model) step() bool {
	for name, c := range m.children {
		switch {
		case m.used(name) || c.available() && !c.live:
			continue
		case c.draining && !c.killed:
			m.noteSteadiness(c)
			c.killed = true
			if !c.Slow {
				m.end(c, nil)
			}
		case c.live:
			continue
		case c.removed:
			delete(m.children, name)
		case c.restarting && !m.dying:
			c.restarting, c.succeeded, c.retiring, c.final, c.notBefore = false, false, false, "", time.Time{}
		case c.retiring && !m.askedToStop(c):
			c.retiring = false
		case m.dying && c.final == "":
			c.final = worker.Stopped
		case m.wanted(c) && !m.now.Before(c.notBefore):
			c.live, c.ready, c.readyAt = true, !c.Signals && !c.Once, m.now
			c.since, c.interrupted = m.now, false
			c.starts++
		default:
			continue
		}
		return true
	}
	return false
}

func (m *model) noteSteadiness(c *modelChild) {
	if c.ready && !c.killed && m.now.Sub(c.readyAt) >= modelSteadyAfter {
		c.streak = 0
	}
}

func (m *model) end(c *modelChild, err error) {
	m.noteSteadiness(c)
	killed, asked := c.killed, errors.Is(err, worker.ErrRestart)
	if asked && (c.draining || m.dying) {
		killed, asked, err = true, false, nil
	}
	if c.timedOut && !m.askedToStop(c) && err == nil {
		err = errors.Timeout
	}
	c.live, c.ready, c.draining, c.killed, c.timedOut = false, false, false, false, false
	last := m.dying || c.removed || c.Restart == worker.RestartNever
	switch {
	case c.restarting && !last:
	case err != nil && (last || backoff.IsPermanent(err)):
		c.final = worker.Failed
	case asked:
		m.pace(c)
	case last || err == nil && !killed && c.Restart == worker.RestartOnFailure:
		c.final, c.succeeded = worker.Stopped, c.Once && !killed
	case err != nil || !killed:
		c.streak++
		c.notBefore = m.now.Add(max(exact.Delay(c.streak), backoff.RetryAfter(err)))
	default:
		c.interrupted = true
	}
}

func (m *model) pace(c *modelChild) {
	if c.asks++; m.now.Sub(c.since) >= time.Second {
		c.asks = 0
	} else if c.asks > 10 {
		c.notBefore = c.since.Add(time.Second)
	}
}

func (m *model) add(name string, spec modelSpec) error {
	switch {
	case slices.Contains(spec.Needs, name):
		return errors.NotValid
	case m.children[name] != nil:
		return errors.AlreadyExists
	case m.reaches(spec.Needs, name):
		return errors.NotValid
	}
	m.children[name] = &modelChild{modelSpec: spec}
	return nil
}

// errGaveUp is the result of a call that would have to wait for a slow child.
const errGaveUp = errors.ConstError("gave up")

func (m *model) replace(name string, spec modelSpec) error {
	c := m.children[name]
	switch {
	case slices.Contains(spec.Needs, name):
		return errors.NotValid
	case c == nil || c.removed:
		return errors.NotFound
	case m.reaches(spec.Needs, name):
		return errors.NotValid
	}
	c.replacing = true
	m.advance()
	c.replacing = false
	if c.live || m.used(name) {
		return errGaveUp
	}
	*c = modelChild{modelSpec: spec}
	return nil
}

func (m *model) restart(name string) error {
	c := m.children[name]
	switch {
	case c == nil || c.removed:
		return errors.NotFound
	case c.Restart == worker.RestartNever:
		return errors.NotValid
	}
	c.restarting = true
	if m.advance(); c.restarting {
		return errGaveUp
	}
	return nil
}

func (m *model) remove(name string) error {
	c := m.children[name]
	if c == nil {
		return errors.NotFound
	}
	c.removed = true
	m.advance()
	if m.children[name] != nil {
		return errGaveUp
	}
	return nil
}

func (m *model) state(name string) worker.State {
	switch c := m.children[name]; {
	case c.killed:
		return worker.Stopping
	case c.ready:
		return worker.Running
	case c.live:
		return worker.Starting
	case c.final != "":
		return c.final
	case c.interrupted:
		return worker.Waiting
	case m.now.Before(c.notBefore) || m.used(name):
		return worker.Restarting
	}
	return worker.Waiting
}

package worker

import "context"

// childState is where a child is in its life. A child is wanted while its
// supervisor is alive, its needs are available, and nobody has asked it to stop.
//
//	From                  When                     To
//	waiting, restarting   wanted, idle and due     starting
//	restarting            due, and not wanted      waiting
//	waiting, restarting   the supervisor stops     stopped
//	starting              ready                    running
//	starting              not wanted, or too slow  stopping
//	running               not wanted               draining
//	draining              it has no users          stopping
//	any with an attempt   the attempt ends         waiting, restarting, succeeded, stopped, failed or abandoned
//	succeeded             asked to stop            retiring
//	retiring              no longer asked to       succeeded
//	any other             Remove                   removed
//	any other             Replace                  waiting, unless abandoned or removed
//	any other             Restart                  restarting, unless waiting, abandoned or removed
//
// Apart from retiring, a child with no attempt changes state only once it is idle.
// [Supervisor.conclude] chooses the state after an attempt.
type childState uint8

const (
	childWaiting    childState = iota // to be wanted and idle
	childStarting                     // started, and not yet ready
	childRunning                      // ready, so its dependants may run
	childDraining                     // to be killed once its dependants have stopped
	childStopping                     // killed, and not yet ended
	childRestarting                   // ended, and waiting out its backoff
	childSucceeded                    // a Once child that has finished, so its dependants may run
	childRetiring                     // succeeded, and its dependants are to stop
	childStopped                      // ended cleanly, for good
	childFailed                       // ended with an error, for good
	childAbandoned                    // failed, and may have left something running
	childRemoved                      // no longer the supervisor's
)

// reportedStates has what a [Report] calls each state.
var reportedStates = [...]State{
	childWaiting:    Waiting,
	childStarting:   Starting,
	childRunning:    Running,
	childDraining:   Running,
	childStopping:   Stopping,
	childRestarting: Restarting,
	childSucceeded:  Stopped,
	childRetiring:   Stopped,
	childStopped:    Stopped,
	childFailed:     Failed,
	childAbandoned:  Failed,
	childRemoved:    Stopped,
}

// enter is the only way in which a child changes state.
func (s *Supervisor) enter(c *child, state childState) {
	if was := reportedStates[c.state]; was != reportedStates[state] {
		if was == Running && s.now.Sub(c.since) >= s.config.SteadyAfter {
			c.streak = 0
		}
		c.since = s.now
	}
	c.stopTimer()
	wasAvailable := c.available()
	c.state, c.stalled = state, false
	if c.available() != wasAvailable {
		s.recount(c)
	}
	if c.available() || state == childStopped || state == childRemoved {
		s.setAwaited(c, false)
	}
}

func (s *Supervisor) wanted(c *child) bool {
	return s.life.alive() && c.stop == nil && c.needsMet()
}

func (s *Supervisor) mayStart(c *child) bool {
	due := c.state == childWaiting || c.state == childRestarting && c.timer == nil
	return due && c.idle() && s.wanted(c)
}

// advance takes whatever steps bring c closer to what is wanted of it. It is safe
// to call at any time, and must be called when a fact that it reads has changed.
func (s *Supervisor) advance(c *child) {
	s.steps++
	switch c.state {
	case childStarting:
		if !s.wanted(c) {
			s.killAttempt(c)
		}
	case childRunning:
		if !s.wanted(c) {
			s.drain(c)
		}
	case childDraining:
		if c.users == 0 {
			s.killAttempt(c)
		}
	case childSucceeded:
		if !s.life.alive() || c.stop != nil {
			s.enter(c, childRetiring)
			s.stopDependants(c)
			s.advance(c)
		}
	case childWaiting, childRestarting, childRetiring, childStopped, childFailed, childAbandoned:
		// Otherwise the last dependant to stop advances c again.
		if c.idle() {
			s.advanceIdle(c)
		}
		if c.state == childWaiting {
			s.watch(c)
		}
	case childStopping, childRemoved:
	}
}

func (s *Supervisor) advanceIdle(c *child) {
	if c.stop != nil {
		s.answerStop(c)
	}
	switch {
	case s.mayStart(c):
		go s.beginAttempt(c).work()
	case c.removing():
		s.forget(c)
	case !s.life.alive():
		if c.state == childWaiting || c.state == childRestarting {
			s.enter(c, childStopped)
		}
	case c.state == childRestarting && c.timer == nil:
		s.enter(c, childWaiting)
	case c.state == childRetiring && c.stop == nil:
		s.enter(c, childSucceeded)
		s.startDependants(c)
	}
}

// drain has a child that is running or draining killed after its dependants.
func (s *Supervisor) drain(c *child) {
	if c.state == childRunning {
		s.enter(c, childDraining)
		s.stopDependants(c)
	}
	s.advance(c)
}

// beginAttempt returns c's next attempt, which the caller must run.
func (s *Supervisor) beginAttempt(c *child) *attempt {
	a := &attempt{child: c}
	a.Context, a.cancel = context.WithCancel(c.labels)
	a.kill = a.cancel
	c.attempt = a
	c.starts++
	s.live++
	s.enter(c, childStarting)
	s.notify(ChildStarted, c)
	if c.spec.run != nil && !c.spec.signalsReady && !c.spec.once {
		s.markReady(a)
	} else {
		s.watch(c)
	}
	return a
}

func (s *Supervisor) markReady(a *attempt) {
	if c := a.child; c.attempt == a && c.state == childStarting {
		s.enter(c, childRunning)
		s.notify(ChildReady, c)
		s.startDependants(c)
	}
}

func (s *Supervisor) killAttempt(c *child) {
	s.enter(c, childStopping)
	s.watch(c)
	s.kills = append(s.kills, c.attempt.kill)
}

// endAttempt records how c's attempt ended. It returns the next attempt if that is
// due now, and the caller must run it.
func (s *Supervisor) endAttempt(c *child, e *ending) (next *attempt) {
	c.attempt = nil
	s.live--
	wasAvailable := c.available()
	s.conclude(c, e)
	if wasAvailable {
		s.stopDependants(c)
	} else if c.available() {
		s.startDependants(c)
	}
	becameIdle := c.idle()
	if s.mayStart(c) {
		next = s.beginAttempt(c)
	} else {
		s.advance(c)
	}
	if becameIdle {
		s.releaseNeeds(c)
	}
	if s.live == 0 && s.allStopped != nil {
		close(s.allStopped)
		s.allStopped = nil
	}
	return next
}

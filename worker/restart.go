package worker

import (
	"fmt"
	"math"
	"time"
)

// conclude decides what becomes of a child whose attempt has ended.
func (s *Supervisor) conclude(c *child, e *ending) {
	alive := s.life.alive()
	if e.err != nil {
		c.lastErr = e.err
		if c.removing() {
			c.stop.err = e.err
		}
	}
	again := alive && !c.removing() && (c.spec.restart.restartsAfter(e) || c.restartRequested() && !e.abandoned)

	var escalation error
	switch {
	case e.err == nil || !alive || c.stop != nil:
	case again && !s.spendBudget():
		again = false
		escalation = fmt.Errorf("restart budget of %d in %v is spent: %w",
			s.config.Budget.Restarts, s.config.Budget.Window, e.err)
	case !again && c.spec.critical:
		escalation = e.err
	}

	var delay time.Duration
	switch {
	case again && c.restartRequested():
		s.restartAfter(c, 0)
	case again && e.killed && e.err == nil:
		s.enter(c, childWaiting)
	case again && e.asked:
		delay = max(s.pace(c), e.retryAfter)
		s.restartAfter(c, delay)
	case again:
		delay = s.backOff(c, e.retryAfter)
	case e.abandoned:
		s.enter(c, childAbandoned)
	case e.err != nil:
		s.enter(c, childFailed)
	case c.spec.once && !e.killed:
		s.enter(c, childSucceeded)
		s.notify(ChildReady, c)
	default:
		s.enter(c, childStopped)
	}
	s.notifyEnd(c, e, again, delay)

	if escalation != nil {
		s.failures.add(c.name, escalation)
		s.publish(Event{Kind: Escalated, Child: c.name, Err: escalation})
		s.Kill()
	} else if !alive && e.err != nil {
		s.failures.add(c.name, e.err)
	}
}

func (p RestartPolicy) restartsAfter(e *ending) bool {
	if p == RestartNever || e.permanent || e.abandoned {
		return false
	}
	return p == RestartAlways || e.err != nil || e.killed || e.asked
}

// backOff has c wait for its next delay, which it returns.
func (s *Supervisor) backOff(c *child, atLeast time.Duration) time.Duration {
	s.enter(c, childRestarting) // which ends the streak of a steady run
	c.streak = min(c.streak, math.MaxInt32-1) + 1
	delay := max(c.spec.backoff.Delay(int(c.streak)), atLeast)
	s.restartAfter(c, delay)
	return delay
}

// restartAfter makes c due after delay. It has no goroutine meanwhile.
func (s *Supervisor) restartAfter(c *child, delay time.Duration) {
	s.enter(c, childRestarting)
	if delay > 0 {
		s.setTimer(c, delay, (*Supervisor).advance)
	}
}

// A child may ask for hastyRestarts in a row, each within restartInterval of its
// start, before it is made to wait for the rest of that interval.
const (
	hastyRestarts   = 10
	restartInterval = time.Second
)

// pace counts a child's request that c be restarted, and returns how long that
// must wait so as not to spin. It is apart from the backoff, which may allow any
// number of restarts with no delay.
func (s *Supervisor) pace(c *child) time.Duration {
	left := restartInterval - s.now.Sub(c.since)
	switch {
	case left <= 0:
		c.hasty = 0
		return 0
	case c.hasty < hastyRestarts:
		c.hasty++
		return 0
	case c.hasty == hastyRestarts:
		c.hasty++
		s.publish(Event{Kind: ChildStalled, Child: c.name, Reason: "it keeps being restarted at once, and will now start once a second"})
	}
	return left
}

// spendBudget records a restart, if the budget allows one.
func (s *Supervisor) spendBudget() bool {
	budget := s.config.Budget
	if budget.Restarts == 0 {
		return true
	}
	for len(s.restarts) > 0 && s.now.Sub(s.restarts[0]) >= budget.Window {
		s.restarts = s.restarts[1:]
	}
	if len(s.restarts) >= budget.Restarts {
		return false
	}
	s.restarts = append(s.restarts, s.now)
	return true
}

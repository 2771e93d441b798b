package worker

import (
	"fmt"
	"strings"

	"github.com/juju/errors"
)

// watch starts the clock on a child that is waiting, starting or stopping, unless
// it is already watched. A shutdown has its own clock.
func (s *Supervisor) watch(c *child) {
	if c.timer != nil || !s.life.alive() {
		return
	}
	spent, timeout := s.now.Sub(c.since), c.spec.startTimeout
	switch {
	case c.state == childStarting && timeout > 0 && (c.stalled || timeout <= s.config.StallAfter):
		s.setTimer(c, timeout-spent, (*Supervisor).timeOut)
	case !c.stalled:
		s.setTimer(c, s.config.StallAfter-spent, (*Supervisor).stall)
	}
}

func (s *Supervisor) stall(c *child) {
	if s.life.alive() {
		c.stalled = true
		s.publish(Event{Kind: ChildStalled, Child: c.name, Reason: s.whatItWaitsFor(c)})
		s.watch(c)
	}
}

// timeOut stops a child that has outlasted its StartTimeout.
func (s *Supervisor) timeOut(c *child) {
	c.lastErr = errors.NewTimeout(nil, fmt.Sprintf("not ready within its StartTimeout of %v: %s", c.spec.startTimeout, s.whatItWaitsFor(c)))
	c.attempt.extras().timeout = c.lastErr
	s.killAttempt(c)
}

// whatItWaitsFor describes a child that is waiting, starting or stopping.
func (s *Supervisor) whatItWaitsFor(c *child) string {
	switch {
	case c.state == childStopping:
		if c.needs == nil || len(c.needs.held) == 0 {
			return "it was told to stop, and has not"
		}
		return "it was told to stop, and has not, which holds up " + listSome(c.needs.held, func(need *child) string {
			return fmt.Sprintf("%q", need.name)
		})
	case c.state == childWaiting && c.needsMet():
		return "it waits for its dependants to stop"
	case c.state == childWaiting:
		return "it needs " + listSome(s.unmetNeeds(c), s.describeNeed)
	case c.spec.once:
		return "it has not finished"
	case c.spec.signalsReady:
		return "it has not called worker.Ready"
	case c.spec.readyWithChildren && c.attempt.extras().started:
		return "its children have not all been ready"
	}
	return "it has not returned from Start"
}

func (s *Supervisor) describeNeed(name string) string {
	var why string
	switch need := s.children[name]; {
	case need == nil:
		why = "no child has that name"
	case need.state == childStopped && !need.spec.once:
		why = "finished, and not marked Once"
	case need.state == childDraining, need.state == childRetiring:
		why = "about to stop"
	default:
		why = string(reportedStates[need.state])
	}
	return fmt.Sprintf("%q (%s)", name, why)
}

// listSome describes the first few items, and counts the rest.
func listSome[T any](items []T, describe func(T) string) string {
	const most = 5
	var parts []string
	for _, item := range items[:min(len(items), most)] {
		parts = append(parts, describe(item))
	}
	text := strings.Join(parts, ", ")
	if len(items) > most {
		text += fmt.Sprintf(" and %d more", len(items)-most)
	}
	return text
}

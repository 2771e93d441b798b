package worker

import "time"

// stateTimer is the next deadline of a child's state: the end of a backoff, a
// StartTimeout or StallAfter. Any change of state stops it.
type stateTimer struct {
	timer *time.Timer
	at    time.Time
}

// setTimer calls due, under the lock, if c is still in the same state after delay.
func (s *Supervisor) setTimer(c *child, delay time.Duration, due func(*Supervisor, *child)) {
	t := &stateTimer{at: s.now.Add(delay)}
	c.timer = t
	t.timer = time.AfterFunc(delay, func() {
		s.lock()
		defer s.unlock()
		if c.timer == t {
			c.timer = nil
			due(s, c)
		}
	})
}

func (c *child) stopTimer() {
	if c.timer != nil {
		c.timer.timer.Stop()
		c.timer = nil
	}
}

package worker

import (
	"context"
	"time"
)

// stopRequest stands for the calls that have asked a child to stop. The child does
// not start while it has one, so once it is idle it stays so.
type stopRequest struct {
	idle      chan struct{} // closed once the child is idle
	replacers int           // calls of Replace in progress
	restart   bool          // Restart has been called, and the child is not yet idle
	notBefore time.Time     // the earliest time for that restart
	remove    bool          // Remove has been called, which is never undone
	err       error         // what the child failed with after that
}

func (r *stopRequest) answered() bool {
	select {
	case <-r.idle:
		return true
	default:
		return false
	}
}

// requestStop returns c's request. The caller must note itself there, and advance c.
func (c *child) requestStop() *stopRequest {
	if c.stop == nil {
		c.stop = &stopRequest{idle: make(chan struct{})}
	}
	return c.stop
}

func (c *child) removing() bool         { return c.stop != nil && c.stop.remove }
func (c *child) restartRequested() bool { return c.stop != nil && c.stop.restart }

// dropFinishedStop lets c run again if no call is left that keeps it from doing so.
func (c *child) dropFinishedStop() {
	if c.stop.replacers == 0 && !c.stop.restart && !c.stop.remove {
		c.stop = nil
	}
}

// answerStop tells those who asked c to stop that it is idle, and makes it due if
// one of them was Restart.
func (s *Supervisor) answerStop(c *child) {
	stop := c.stop
	if !stop.answered() {
		close(stop.idle)
	}
	if !stop.restart {
		return
	}
	stop.restart = false
	c.dropFinishedStop()
	if s.life.alive() && c.state != childWaiting && c.state != childAbandoned {
		s.restartAfter(c, stop.notBefore.Sub(s.now))
	}
}

// awaitIdle lets go of the lock until c and all that needs it have stopped.
func (s *Supervisor) awaitIdle(ctx context.Context, c *child, stop *stopRequest) error {
	if stop.answered() {
		return nil
	}
	s.unlock()

	var err error
	select {
	case <-stop.idle:
	case <-ctx.Done():
		err = ctx.Err()
	case <-time.After(s.config.StopTimeout):
		err = &StuckError{Paths: s.stuckBehind(c)}
	}

	s.lock()
	if stop.answered() {
		return nil
	}
	return err
}

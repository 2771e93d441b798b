package worker

import (
	"context"
	"fmt"

	"github.com/juju/errors"
)

// Restart stops the named child, after those that need it, and starts them all
// again in order. There is no backoff, and none of the Budget is spent. It also
// starts a child that has finished, has failed or is waiting out a backoff.
//
// It returns once the old run has stopped, and does not wait for the new one to be
// ready. An error from the old run stays in the report. If ctx ends or StopTimeout
// passes first, the restart still goes on, so a child may restart itself or one that
// it needs. Calls with a child's context are slowed as [ErrRestart] is.
//
// It fails with NotFound for an unknown name, NotValid for a child whose policy is
// [RestartNever], and [ErrStopped].
func (s *Supervisor) Restart(ctx context.Context, name string) error {
	fromChild := attemptOf(ctx) != nil
	s.lock()
	defer s.unlock()
	if err := s.restart(ctx, s.children[name], fromChild); err != nil {
		return fmt.Errorf("restarting child %q: %w", name, err)
	}
	return nil
}

func (s *Supervisor) restart(ctx context.Context, c *child, fromChild bool) error {
	if err := s.checkCanStart(c); err != nil {
		return err
	}
	if c.spec.restart == RestartNever {
		return errors.NewNotValid(nil, "its policy is RestartNever; use Replace")
	}
	if err := ctx.Err(); err != nil {
		return err
	}

	stop := c.requestStop()
	if fromChild && !stop.restart {
		stop.notBefore = s.now.Add(s.pace(c))
	}
	stop.restart = true
	s.advance(c)
	if err := s.awaitIdle(ctx, c, stop); err != nil {
		return err
	}
	return s.checkCanStart(c)
}

// Replace stops the child of the same name, after those that need it, and then
// puts spec in its place with a fresh backoff. It does not wait for the new
// child to be ready. An error from the old child as it stops stays in the
// report, and does not fail Replace.
//
// If Replace fails, spec is never started. If that is because ctx ended or
// StopTimeout passed, the old child is started again once it has stopped.
func (s *Supervisor) Replace(ctx context.Context, spec Child) error {
	if err := spec.Validate(); err != nil {
		return err
	}
	s.lock()
	defer s.unlock()
	if err := s.replace(ctx, spec); err != nil {
		return fmt.Errorf("replacing child %q: %w", spec.Name, err)
	}
	return nil
}

func (s *Supervisor) replace(ctx context.Context, spec Child) error {
	c := s.children[spec.Name]
	if err := s.checkReplace(c, spec); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}

	stop := c.requestStop()
	stop.replacers++
	defer func() {
		stop.replacers--
		c.dropFinishedStop()
		s.advance(c)
	}()
	s.advance(c)
	if err := s.awaitIdle(ctx, c, stop); err != nil {
		return err
	}
	// Anything may have changed during the wait.
	if err := s.checkReplace(c, spec); err != nil {
		return err
	}
	s.install(c, &spec)
	return nil
}

func (s *Supervisor) checkReplace(c *child, spec Child) error {
	if err := s.checkCanStart(c); err != nil {
		return err
	}
	return s.refuseCycle(spec.Name, spec.Needs)
}

// checkCanStart says why c, which may be nil, will never run again.
func (s *Supervisor) checkCanStart(c *child) error {
	switch {
	case !s.life.alive():
		return ErrStopped
	case c == nil || c.removing():
		return errors.NotFoundf("child")
	case c.state == childAbandoned:
		return fmt.Errorf("the old one may still be running: %w", c.failure(c.lastErr))
	}
	return nil
}

// Remove stops the named child, after those that need it, and forgets it. They
// then wait for another of that name. It fails with NotFound for an unknown
// name, and otherwise returns the error that the child gave as it stopped.
//
// If ctx ends or StopTimeout passes first, the removal still goes on, and the
// name is in use until it is done.
func (s *Supervisor) Remove(ctx context.Context, name string) error {
	s.lock()
	defer s.unlock()
	c := s.children[name]
	if c == nil {
		return errors.NotFoundf("child %q", name)
	}
	stop := c.requestStop()
	stop.remove = true
	s.advance(c)
	if err := s.awaitIdle(ctx, c, stop); err != nil {
		return fmt.Errorf("removing child %q: %w", name, err)
	}
	return c.failure(stop.err)
}

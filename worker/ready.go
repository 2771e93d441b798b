package worker

import (
	"context"

	"github.com/chandler-go/chandler/internal/invalid"
)

// Ready tells the supervisor that the child which was given ctx, or a parent of
// it, can now serve those that need it. See [Child.SignalsReady]. Anywhere else,
// and after the first call, it does nothing.
func Ready(ctx context.Context) {
	a := attemptOf(ctx)
	if a == nil {
		return
	}
	s := a.child.supervisor
	s.lock()
	defer s.unlock()
	if a.child.spec.signalsReady {
		s.markReady(a)
	}
}

// readyWithChildren makes a ready once the children of w have all been, unless ctx
// ends first.
func (a *attempt) readyWithChildren(ctx context.Context, w Worker) error {
	nested, ok := w.(interface{ whenAllReady() <-chan struct{} })
	if !ok {
		return invalid.Errorf("with ReadyWithChildren, Start must return a *worker.Supervisor, not %T", w)
	}
	ready := nested.whenAllReady()
	go func() {
		select {
		case <-ready:
			s := a.child.supervisor
			s.lock()
			defer s.unlock()
			s.markReady(a)
		case <-ctx.Done():
		}
	}()
	return nil
}

// whenAllReady returns a channel that is closed once no child is awaited.
func (s *Supervisor) whenAllReady() <-chan struct{} {
	s.mu.Lock()
	defer s.unlock()
	if s.allReady == nil {
		s.allReady = make(chan struct{})
	}
	ready := s.allReady
	s.announceReady()
	return ready
}

// setAwaited says whether c has yet to be ready, and is not Dynamic.
func (s *Supervisor) setAwaited(c *child, awaited bool) {
	if c.awaited == awaited {
		return
	}
	if c.awaited = awaited; awaited {
		s.unready++
	} else {
		s.unready--
		s.announceReady()
	}
}

func (s *Supervisor) announceReady() {
	if s.unready == 0 && s.allReady != nil && s.life.alive() {
		close(s.allReady)
		s.allReady = nil
	}
}

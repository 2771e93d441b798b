package worker

import (
	"slices"
	"time"

	"github.com/chandler-go/chandler/internal/workerpath"
)

// hookGrace is how long Wait lets the event hook and the logger catch up.
const hookGrace = time.Second

// shutDown waits for the supervisor to be killed, stops the children, and
// returns the supervisor's result.
func (s *Supervisor) shutDown() error {
	<-s.life.dying
	deadline := time.Now().Add(s.config.StopTimeout)

	// The lock is let go between batches, so that children already killed can
	// finish instead of piling up behind it.
	for batch := range slices.Chunk(s.allChildren(), 256) {
		s.lock()
		for _, c := range batch {
			s.advance(c)
		}
		s.unlock()
	}
	if !s.awaitChildren(deadline) {
		s.giveUp()
	}

	s.events.flush(min(hookGrace, s.config.StopTimeout))
	s.lock()
	defer s.unlock()
	s.failures.add("", s.events.failure())
	return s.failures.err()
}

// awaitChildren reports whether they all stopped in time.
func (s *Supervisor) awaitChildren(deadline time.Time) bool {
	for stopped := s.whenAllStopped(); ; {
		select {
		case <-stopped:
			return true
		case <-time.After(time.Until(deadline)):
		}
		var promised time.Time
		if s.obeysStopBy {
			// This calls a host's Report, which may crash.
			_ = <-spawn(func() error { promised = latestStopBy(s.Report()); return nil })
		}
		if deadline = promised.Add(s.config.StopTimeout); !deadline.After(time.Now()) {
			return false
		}
	}
}

func latestStopBy(r Report) time.Time {
	latest := r.StopBy
	for _, child := range r.Children {
		if at := latestStopBy(child); at.After(latest) {
			latest = at
		}
	}
	return latest
}

func (s *Supervisor) allChildren() []*child {
	s.mu.Lock()
	defer s.unlock()
	return slices.Clone(s.list)
}

func (s *Supervisor) whenAllStopped() <-chan struct{} {
	s.mu.Lock()
	defer s.unlock()
	stopped := make(chan struct{})
	if s.live == 0 {
		close(stopped)
	} else {
		s.allStopped = stopped
	}
	return stopped
}

// giveUp names the stuck children, and then kills those that were waiting their
// turn behind them. These are not marked Stopping, so that an owner whose own
// time runs out at the same moment does not name them too.
func (s *Supervisor) giveUp() {
	paths := s.stuckAmong(s.allChildren())

	s.lock()
	defer s.unlock()
	s.failures.stuck = append(s.failures.stuck, paths...)
	for _, c := range s.list {
		if c.attempt == nil {
			continue
		}
		if c.state == childStopping {
			s.publish(Event{Kind: ChildStuck, Child: c.name})
		}
		c.attempt.cancel()
	}
}

// stuckBehind returns the paths of what keeps c from becoming idle.
func (s *Supervisor) stuckBehind(c *child) []string {
	s.mu.Lock()
	suspects := []*child{c}
	seen := map[*child]bool{c: true}
	for i := 0; i < len(suspects); i++ {
		for dependant := range s.dependantsOf(suspects[i].name) {
			if !seen[dependant] {
				seen[dependant] = true
				suspects = append(suspects, dependant)
			}
		}
	}
	s.unlock()

	if paths := s.stuckAmong(suspects); len(paths) > 0 {
		return paths
	}
	return []string{c.name}
}

// stuckAmong returns the sorted paths of the deepest workers, at or under the
// given children, that have been killed and have not ended.
func (s *Supervisor) stuckAmong(children []*child) []string {
	s.mu.Lock()
	var views []childView
	for _, c := range children {
		if c.state == childStopping {
			views = append(views, s.view(c))
		}
	}
	s.unlock()

	var paths []string
	for _, view := range views {
		// This calls a host's Report. If that crashes, the child's own name
		// will do.
		r := view.report
		_ = <-spawn(func() error { r = view.complete(); return nil })
		paths = appendStuck(paths, "", r)
	}
	slices.Sort(paths)
	return paths
}

func appendStuck(paths []string, parent string, r Report) []string {
	path, before := workerpath.Join(parent, r.Name), len(paths)
	for _, child := range r.Children {
		paths = appendStuck(paths, path, child)
	}
	if len(paths) == before && r.State == Stopping {
		paths = append(paths, path)
	}
	return paths
}

package worker

import (
	"context"
	"fmt"
	"runtime/pprof"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/workerpath"
	"github.com/chandler-go/chandler/worker/backoff"
)

// Supervisor is a Worker that keeps its children running until it is killed.
// Its methods are safe to call from anywhere, children and the event hook
// included.
//
// No two runs under one name ever overlap. A child that has ended for good keeps its
// name, and its place in the report, until it is removed or replaced.
// [Supervisor.Restart] starts it again.
//
// Adding, restarting, removing and stopping cost work in proportion to the children
// that they affect.
type Supervisor struct {
	config SupervisorConfig
	// obeysStopBy says that the host has set no StopTimeout, so Report.StopBy counts.
	obeysStopBy bool
	life        lifetime
	events      dispatcher
	timing      childTiming // of the children that have none of their own

	node workerpath.Node
	// owningAttempt is the run of another supervisor's child that owns this one,
	// if it has said so through SetOwner.
	owningAttempt atomic.Pointer[attempt]

	// There is no control goroutine. Whoever changes a fact takes mu and calls
	// advance, which never blocks and never calls a host's code.
	mu    sync.Mutex
	now   time.Time            // when mu was taken by lock
	kills []context.CancelFunc // for unlock to call

	children map[string]*child
	// list holds the same children, mostly in the order that they were added,
	// which is that of their memory: stopping them in it saves cache misses.
	list []*child
	// dependants holds the children that need each name, present or not.
	dependants map[string][]*child
	// minRank and maxRank bound the ranks of all children.
	minRank, maxRank int
	// steps counts the children advanced and the needs followed, which lets tests
	// bound the work without a clock.
	steps int

	unready    int           // children that are awaited
	allReady   chan struct{} // if set, closed when unready reaches zero
	live       int           // attempts in progress
	allStopped chan struct{} // if set, closed when live reaches zero
	restarts   []time.Time   // those that count against the budget, oldest first
	failures   failures      // what Wait will return
}

// NewSupervisor starts a supervisor with no children.
func NewSupervisor(config SupervisorConfig) (*Supervisor, error) {
	if err := config.Validate(); err != nil {
		return nil, backoff.Permanent(fmt.Errorf("supervisor: %w", err))
	}
	s := &Supervisor{
		config:      config.withDefaults(),
		obeysStopBy: config.StopTimeout == 0,
		children:    make(map[string]*child),
		dependants:  make(map[string][]*child),
	}
	s.timing.backoff = s.config.Backoff
	s.node.Configure(s.config.Name, s.config.Logger)
	s.events.hook, s.events.logger, s.events.node = s.config.OnEvent, s.config.Logger, &s.node
	s.life.begin()
	s.life.endWith(s.shutDown)
	return s, nil
}

// Kill stops every child, each after those that need it. Unrelated children stop at
// the same time.
func (s *Supervisor) Kill() { s.life.kill() }

// Wait returns once every child has stopped, or StopTimeout after Kill. The
// error holds the failure that escalated, if one did, and those of children as
// they stopped; earlier failures are no part of it.
func (s *Supervisor) Wait() error { return s.life.tomb.Wait() }

// Add adds a child, which starts as soon as its needs are ready. Children may be added
// in any order. It fails with NotValid for a bad child or a cycle of needs,
// AlreadyExists for a name in use, and [ErrStopped].
func (s *Supervisor) Add(spec Child) error {
	if err := spec.Validate(); err != nil {
		return err
	}
	c := &child{
		supervisor: s,
		name:       spec.Name,
		labels:     pprof.WithLabels(context.Background(), pprof.Labels("worker", workerpath.Join(s.config.Name, spec.Name))),
	}

	s.lock()
	defer s.unlock()
	if !s.life.alive() {
		return fmt.Errorf("adding child %q: %w", spec.Name, ErrStopped)
	}
	if s.children[spec.Name] != nil {
		return errors.AlreadyExistsf("child %q", spec.Name)
	}
	if err := s.refuseCycle(spec.Name, spec.Needs); err != nil {
		return err
	}
	s.register(c)
	s.install(c, &spec)
	s.advance(c)
	return nil
}

// install gives an idle child its description and a fresh start.
func (s *Supervisor) install(c *child, spec *Child) {
	s.unlink(c)
	c.spec = newChildSpec(spec, &s.timing)
	s.link(c, spec.Needs)
	s.enter(c, childWaiting)
	s.setAwaited(c, !spec.Dynamic)
	c.since, c.starts, c.streak, c.hasty = s.now, 0, 0, 0
	if spec.provider != nil {
		spec.provider.addedTo.Store(s)
	}
}

func (s *Supervisor) register(c *child) {
	s.children[c.name] = c
	c.index = int32(len(s.list))
	s.list = append(s.list, c)
}

// forget frees the name of an idle child.
func (s *Supervisor) forget(c *child) {
	delete(s.children, c.name)
	last := len(s.list) - 1
	s.list[c.index] = s.list[last]
	s.list[c.index].index = c.index
	s.list = slices.Delete(s.list, last, last+1)
	s.unlink(c)
	s.enter(c, childRemoved)
	s.notify(ChildRemoved, c)
}

func (s *Supervisor) lock() {
	s.mu.Lock()
	s.now = time.Now()
}

// unlock tells children to stop only after it has let go of mu, which is the first
// thing that they will want as they end.
func (s *Supervisor) unlock() {
	kills := s.kills
	s.kills = nil
	s.mu.Unlock()
	for _, kill := range kills {
		kill()
	}
}

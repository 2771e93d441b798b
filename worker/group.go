package worker

import (
	"context"
	stderrors "errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/workerpath"
)

// Group is a Worker that owns others. They live and die together: when the
// group's function or any member ends, even cleanly, the rest are killed. Wait
// returns the first real error, once all have stopped.
//
// For workers that come and go, or are restarted, use a [Supervisor].
type Group struct {
	life   lifetime
	ctx    context.Context
	nested nestedReporters
	node   workerpath.Node

	// running counts the function and the members. It only grows under mu
	// while the group is alive.
	running sync.WaitGroup

	mu       sync.Mutex
	members  []*member
	failures failures
}

// member's state, since and err belong to the group's mutex.
type member struct {
	name   string
	worker Worker
	state  State
	since  time.Time
	err    error
}

// NewGroup starts a group that runs run, whose context ends when the group is
// killed. A function with nothing left to do after adding members must wait for
// that, since its return ends the group. A nil run does only that.
func NewGroup(run func(context.Context, *Group) error) *Group {
	g := new(Group)
	g.life.begin()
	g.ctx = g.life.context(&g.nested, &g.node)
	if run != nil {
		g.running.Add(1)
		go guard(func() error {
			err := run(g.ctx, g)
			return outcome(err, !g.life.alive())
		}, func(err error) { g.ended(new(member), err) })
	}
	g.life.endWith(g.finish)
	return g
}

// Add makes w a member. The name labels it in reports and errors.
//
// Add takes ownership of w even when it fails: it then stops w before it
// returns. It fails with [ErrStopped] once the group has begun to stop.
func (g *Group) Add(name string, w Worker) error {
	if w == nil {
		return errors.NotValidf("nil worker %q", name)
	}
	if w == Worker(g) {
		return errors.NewNotValid(nil, fmt.Sprintf("worker %q: a group cannot own itself", name))
	}
	if err := g.adopt(name, w); err != nil {
		return stderrors.Join(fmt.Errorf("adding worker %q: %w", name, err), Stop(w))
	}
	adopt(g.node.NewChild(name), w)
	return nil
}

func (g *Group) adopt(name string, w Worker) error {
	if name == "" {
		return errors.NewNotValid(nil, "name must not be empty")
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.life.alive() {
		return ErrStopped
	}
	m := &member{name: name, worker: w, state: Running, since: time.Now()}
	g.members = append(g.members, m)
	g.running.Add(1)
	go guard(func() error { return await(g.ctx, w) }, func(err error) { g.ended(m, err) })
	return nil
}

func (g *Group) ended(m *member, err error) {
	defer g.running.Done()
	g.mu.Lock()
	m.state, m.since, m.err = finalState(err), time.Now(), err
	g.failures.add(m.name, err)
	g.mu.Unlock()
	g.Kill()
}

func (g *Group) finish() error {
	<-g.life.dying
	g.mu.Lock()
	g.mu.Unlock() //nolint:staticcheck // An Add that saw the group alive has now been counted.
	g.running.Wait()

	// Later errors are usually echoes of the first, but what is left running
	// must not be hidden.
	var kept []error
	for i, err := range g.failures.errs {
		if i == 0 || abandoned(err) {
			kept = append(kept, err)
		}
	}
	g.failures.errs = kept
	return g.failures.err()
}

// Kill stops the function and every member.
func (g *Group) Kill() { g.life.kill() }

// Wait returns the first real error, once everything in the group has stopped.
func (g *Group) Wait() error { return g.life.tomb.Wait() }

// Report lists the members in the order that they were added.
func (g *Group) Report() Report {
	r := g.life.report()
	g.nested.describe(&r)

	g.mu.Lock()
	members := make([]member, len(g.members))
	for i, m := range g.members {
		members[i] = *m
	}
	g.mu.Unlock()

	r.Children = slices.Grow(r.Children, len(members))
	for _, m := range members {
		entry := Report{Name: m.name, State: m.state, Since: m.since, LastError: errorText(m.err)}
		if m.state == Running && r.State == Stopping {
			entry.State, entry.Since = Stopping, r.Since
		}
		if reporter, ok := m.worker.(Reporter); ok {
			entry.merge(reporter)
		}
		r.Children = append(r.Children, entry)
	}
	return r
}

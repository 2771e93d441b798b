package worker

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/pprof"
	"slices"
	"sync"
	"time"

	"github.com/chandler-go/chandler/internal/workerpath"
)

// EventKind says what an [Event] is about. More kinds may be added.
type EventKind string

// The kinds of event. Each run of a child gives ChildStarted, ChildReady if it
// gets that far, and then ChildStopped or ChildFailed.
const (
	ChildStarted EventKind = "started"
	ChildReady   EventKind = "ready"
	ChildStopped EventKind = "stopped"   // the run ended cleanly
	ChildFailed  EventKind = "failed"    // the run ended with Err
	ChildRemoved EventKind = "removed"   // the name is free again
	ChildStalled EventKind = "stalled"   // it makes no progress, for Reason; sent once for each wait
	ChildStuck   EventKind = "stuck"     // it outlasted StopTimeout at shutdown
	Escalated    EventKind = "escalated" // its failure, Err, stops the supervisor
)

// Event is something that happened to a child of a [Supervisor].
type Event struct {
	Kind  EventKind
	Child string
	Time  time.Time
	Err   error
	// Reason says what a child that has stalled is waiting for. A child that is slowed
	// for restarting too often, as [ErrRestart] describes, has stalled too.
	Reason string

	// Restart says that a child which stopped or failed is to run again, after
	// at least Delay.
	Restart bool
	Delay   time.Duration

	// Dropped counts the events lost just before this one, because the hook or
	// the logger was thousands of events behind.
	Dropped int
}

// The backlog may grow with the children, so that starting or stopping all of
// them at once loses nothing.
const (
	baseBacklog     = 4096
	backlogPerChild = 4
)

// notify publishes an event that only the hook would want.
func (s *Supervisor) notify(kind EventKind, c *child) {
	if s.config.OnEvent != nil {
		s.publish(Event{Kind: kind, Child: c.name})
	}
}

func (s *Supervisor) notifyEnd(c *child, e *ending, restart bool, delay time.Duration) {
	kind, logged := ChildStopped, false
	if e.err != nil {
		kind, logged = ChildFailed, e.warn || !restart
	}
	if logged || s.config.OnEvent != nil {
		s.publish(Event{Kind: kind, Child: c.name, Err: e.err, Restart: restart, Delay: delay})
	}
}

func (s *Supervisor) publish(e Event) {
	e.Time = s.now
	s.events.push(e, baseBacklog+backlogPerChild*len(s.children))
}

// dispatcher hands events to the logger and the hook, away from the supervisor's
// lock and goroutines. It has a goroutine only while it has a backlog.
type dispatcher struct {
	hook   func(Event)
	logger *slog.Logger
	node   *workerpath.Node // the supervisor's

	mu      sync.Mutex
	backlog []Event
	idle    chan struct{} // set while the goroutine runs, and closed by it
	err     error         // the first panic
}

// push never blocks. Past the limit the oldest event gives way, so that a slow
// hook still learns how things stand now.
func (d *dispatcher) push(e Event, limit int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.backlog) >= limit {
		lost := d.pop()
		d.backlog[0].Dropped += lost.Dropped + 1
	}
	d.backlog = append(d.backlog, e)
	if d.idle == nil {
		d.idle = make(chan struct{})
		go guard(d.drain, d.drained)
	}
}

func (d *dispatcher) pop() Event {
	e := d.backlog[0]
	d.backlog[0] = Event{}
	d.backlog = d.backlog[1:]
	return e
}

func (d *dispatcher) drain() error {
	// The goroutine inherits the labels of whichever child woke it.
	pprof.SetGoroutineLabels(context.Background())
	for {
		e, ok := d.next()
		if !ok {
			return nil
		}
		d.log(e)
		if d.hook != nil {
			d.hook(e)
		}
	}
}

func (d *dispatcher) next() (Event, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.backlog) > 0 {
		return d.pop(), true
	}
	close(d.idle)
	d.backlog, d.idle = nil, nil
	return Event{}, false
}

// drained carries on after a drain that crashed.
func (d *dispatcher) drained(crash error) {
	if crash == nil {
		return
	}
	d.mu.Lock()
	if d.err == nil {
		d.err = fmt.Errorf("delivering event: %w", crash)
	}
	d.mu.Unlock()
	// The logger may be what crashed, and then there is nobody left to tell.
	_ = <-spawn(func() error {
		d.logger.Error("delivering event failed", "error", crash, workerpath.LogKey, d.node.Path())
		return nil
	})
	go guard(d.drain, d.drained)
}

func (d *dispatcher) log(e Event) {
	if e.Dropped > 0 {
		d.logger.Warn("events were dropped", "count", e.Dropped, workerpath.LogKey, d.node.Path())
	}
	switch {
	case e.Kind == ChildFailed && e.Restart:
		d.logChild(e, slog.LevelWarn, "child failed and will restart", "delay", e.Delay, "error", e.Err)
	case e.Kind == ChildFailed:
		d.logChild(e, slog.LevelError, "child failed", "error", e.Err)
	case e.Kind == ChildStalled:
		d.logChild(e, slog.LevelWarn, "child has stalled", "reason", e.Reason)
	case e.Kind == ChildStuck:
		d.logChild(e, slog.LevelError, "child did not stop in time")
	case e.Kind == Escalated:
		d.logChild(e, slog.LevelError, "supervisor is giving up", "error", e.Err)
	}
}

func (d *dispatcher) logChild(e Event, level slog.Level, message string, args ...any) {
	args = slices.Concat([]any{"child", e.Child}, args, []any{workerpath.LogKey, workerpath.Join(d.node.Path(), e.Child)})
	d.logger.Log(context.Background(), level, message, args...)
}

// flush waits for the backlog to be delivered, for at most limit.
func (d *dispatcher) flush(limit time.Duration) {
	d.mu.Lock()
	idle := d.idle
	d.mu.Unlock()
	if idle == nil {
		return
	}
	select {
	case <-idle:
	case <-time.After(limit):
	}
}

func (d *dispatcher) failure() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.err
}

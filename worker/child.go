package worker

import (
	"context"
	"time"

	"github.com/chandler-go/chandler/worker/backoff"
)

// child is what a supervisor knows of one name. A supervisor may have very many,
// so it is kept small, with what few children use behind pointers. The first three
// fields never change; the rest belong to the supervisor's mutex.
type child struct {
	supervisor *Supervisor
	name       string
	labels     context.Context // for pprof

	// spec changes only while the child is idle, so an attempt may read it freely.
	spec  childSpec
	needs *needs // nil if it has none

	attempt *attempt     // set exactly while starting, running, draining or stopping
	timer   *stateTimer  // set while the state has a deadline
	stop    *stopRequest // set while Remove, Replace or Restart keeps the child from running

	since   time.Time // when the reported state last changed
	lastErr error
	starts  int

	state   childState
	stalled bool  // it has been in this state for StallAfter
	awaited bool  // it is counted in Supervisor.unready
	hasty   uint8 // requests for a restart in a row that came too soon; see pace
	streak  int32 // of endings since the last steady run

	// users counts the dependants that have yet to stop, from the moment that the
	// child is no longer available. A child is neither killed nor started while it
	// has users, which is all there is to ordering.
	users int32
	index int32 // in Supervisor.list
}

// childSpec is a [Child] without its name and needs.
type childSpec struct {
	run   func(context.Context) error
	start func(context.Context) (Worker, error)
	*childTiming
	restart           RestartPolicy
	signalsReady      bool
	readyWithChildren bool
	once              bool
	critical          bool
	dynamic           bool
}

// childTiming is shared by all the children that set none of it.
type childTiming struct {
	backoff      backoff.Policy
	startTimeout time.Duration
}

func newChildSpec(c *Child, usual *childTiming) childSpec {
	spec := childSpec{
		run:               c.Run,
		start:             c.Start,
		childTiming:       usual,
		restart:           c.Restart,
		signalsReady:      c.SignalsReady,
		readyWithChildren: c.ReadyWithChildren,
		once:              c.Once,
		critical:          c.Critical,
		dynamic:           c.Dynamic,
	}
	if c.Backoff != (backoff.Policy{}) {
		spec.childTiming = &childTiming{c.Backoff, c.StartTimeout}
	} else if c.StartTimeout > 0 {
		spec.childTiming = &childTiming{usual.backoff, c.StartTimeout}
	}
	return spec
}

// idle reports that c is not running, and waits for no dependant to stop.
func (c *child) idle() bool { return c.attempt == nil && c.users == 0 }

// available reports whether dependants may run. c may be nil.
func (c *child) available() bool {
	return c != nil && (c.state == childRunning || c.state == childSucceeded)
}

// failure returns err as c's.
func (c *child) failure(err error) error {
	var f failures
	f.add(c.name, err)
	return f.err()
}

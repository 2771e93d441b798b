package brokertest

import (
	"fmt"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/chandler-go/chandler/internal/fault"
)

// Call names a method of a broker.
type Call string

// The calls that a [Fake] counts, and that can go wrong.
const (
	WatchWorkloads Call = "WatchWorkloads"
	Workload       Call = "Workload"
	EnsureWorkload Call = "EnsureWorkload"
	DeleteWorkload Call = "DeleteWorkload"
	WatchExposures Call = "WatchExposures"
	Exposed        Call = "Exposed"
	EnsureExposure Call = "EnsureExposure"
	DeleteExposure Call = "DeleteExposure"

	WatchModelOperator  Call = "WatchModelOperator"
	AgentConfig         Call = "AgentConfig"
	StoreAgentConfig    Call = "StoreAgentConfig"
	ModelOperator       Call = "ModelOperator"
	EnsureModelOperator Call = "EnsureModelOperator"
	DeleteModelOperator Call = "DeleteModelOperator"
)

// Mode is how a call goes wrong.
type Mode int

// The ways for a call to go wrong. One that hangs or stalls goes on, and has its
// effect, when the fault is cleared.
const (
	FailBefore = Mode(fault.Before) // it fails, with no effect
	FailAfter  = Mode(fault.After)  // it has its effect, and fails
	LandLate   = Mode(fault.Late)   // it fails at once, and has its effect after Delay
	Hang       = Mode(fault.Hang)   // it blocks, and fails with no effect if its context ends
	Stall      = Mode(fault.Stall)  // it blocks, and ignores its context
	Panic      = Mode(fault.Panic)  // it panics, with no effect
)

// Fault says which calls go wrong, and how. For a watch it strikes the opening.
type Fault struct {
	Call Call
	// Application is the name of the one that is struck. Default: all. Watches,
	// and the calls for the model operator, are for no one application.
	Application string
	// Mode defaults to FailBefore.
	Mode Mode
	// Err is what the call fails or panics with. Default: one that names Call.
	Err error
	// Delay is for LandLate.
	Delay time.Duration
	// Skip is how many calls pass first. Times is how many then go wrong; by
	// default all, until the fault is cleared.
	Skip, Times int
}

// Inject makes calls go wrong. Where faults overlap, one for the application goes
// before one for all, and then the oldest goes first. It panics if the fault could
// never strike.
func (f *Fake) Inject(what Fault) (clearFault func()) {
	forApplication := slices.Contains([]Call{Workload, EnsureWorkload, DeleteWorkload, Exposed, EnsureExposure, DeleteExposure}, what.Call)
	forModel := slices.Contains([]Call{
		WatchWorkloads, WatchExposures, WatchModelOperator, AgentConfig, StoreAgentConfig, ModelOperator, EnsureModelOperator, DeleteModelOperator,
	}, what.Call)
	switch {
	case !forApplication && !forModel:
		panic(fmt.Sprintf("brokertest: a fault must name a call of the broker, and %q is none", what.Call))
	case forModel && what.Application != "":
		panic(fmt.Sprintf("brokertest: a fault in %s must not name an application", what.Call))
	}
	return f.faults.Add(fault.Rule[Call, string]{
		Call: what.Call, Key: what.Application, Mode: fault.Mode(what.Mode),
		Err: what.Err, Delay: what.Delay, Skip: what.Skip, Times: what.Times,
	})
}

// RequireFaultsFire makes t fail, at its clean-up, for each fault that is injected after
// this call and never affects a call. Without it, an unused fault is no error.
func (f *Fake) RequireFaultsFire(t testing.TB) { f.faults.RequireFaultsFire(t) }

// DropWatches ends each open watch with io.ErrUnexpectedEOF. Events that it has
// not yet passed on are lost. Inject a fault to keep it from opening again.
func (f *Fake) DropWatches() {
	f.workloadWatch.Drop(io.ErrUnexpectedEOF)
	f.exposureWatch.Drop(io.ErrUnexpectedEOF)
	f.agentWatch.Drop(io.ErrUnexpectedEOF)
}

// Calls returns how often a call was begun, also if it went wrong.
func (f *Fake) Calls(call Call) int { return f.faults.Calls(call) }

// Writes returns how many calls of the broker changed the cloud.
func (f *Fake) Writes() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.writes
}

package brokertest

import (
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// Condition is a way in which a cloud is slow, limited or shared.
type Condition string

// Conditions of workloads.
const (
	// SlowStart keeps new units, and a new operator, allocating.
	SlowStart Condition = "slow start"
	// SlowStop keeps units that should go listed as terminated. Their ordinals
	// are not filled again, and their workload is not gone.
	SlowStop Condition = "slow stop"
	// SlowJob keeps a job's unit running, and FailingJob keeps it in error. Otherwise a
	// job succeeds as soon as it has started.
	SlowJob    Condition = "slow job"
	FailingJob Condition = "failing job"
	// RollingUpdate replaces units one at a time, each once the previous one is running, and
	// halts if a new unit is in error. Without it, a spec that does not fail replaces all at once.
	RollingUpdate Condition = "rolling update"
	// NoQuota keeps units from being made, and reports that as the Problem.
	NoQuota Condition = "no quota"
	// FixedSpec refuses a change to a workload's spec as NotSupported.
	FixedSpec Condition = "fixed spec"
	// ForeignWorkload gives the workload's name to a foreign object, whenever it is free.
	ForeignWorkload Condition = "foreign workload"
)

// Conditions of exposures.
const (
	// NoAddress keeps an exposure waiting, with no endpoints.
	NoAddress Condition = "no address"
	// SlowClose keeps an exposure that was deleted open, and not gone.
	SlowClose Condition = "slow close"
	// NoSources refuses source ranges as NotSupported.
	NoSources Condition = "no sources"
	// NoHostnames refuses a hostname as NotSupported.
	NoHostnames Condition = "no hostnames"
	// OnlyTCP refuses to expose other protocols, as NotSupported.
	OnlyTCP Condition = "only TCP"
	// ForeignExposure gives the exposure's name to a foreign object, whenever it is free.
	ForeignExposure Condition = "foreign exposure"
)

// StaleReads makes Workload, Exposed and ModelOperator say what was true when it was
// imposed. When it is lifted, the watches name what has changed. AgentConfig is never
// stale.
const StaleReads Condition = "stale reads"

// imposed is a condition for one name, or for all if that is empty.
type imposed struct {
	name      string
	condition Condition
}

// Impose puts the named application in a condition, or all if the name is empty.
// The application need not exist yet. Once the condition is lifted, whatever it
// held up goes ahead.
//
// Imposed on all, SlowStart, SlowStop and StaleReads hold for the model's agent too.
func (f *Fake) Impose(application string, condition Condition) (lift func()) {
	return count(f, f.conditions, imposed{application, condition}, func() {
		if application != "" {
			f.refresh(application)
			return
		}
		f.refreshAgent()
		names := slices.AppendSeq(f.names(), maps.Keys(f.stale))
		for _, name := range names {
			f.refresh(name)
		}
	})
}

// TakePort gives a port to another program, so that no application can newly expose it.
func (f *Fake) TakePort(port state.Port) (release func()) {
	port.Protocol = port.Protocol.OrTCP()
	return count(f, f.takenPorts, port, func() {})
}

// count adds one to a count until undo is called, and calls changed each time.
func count[K comparable](f *Fake, counts map[K]int, key K, changed func()) (undo func()) {
	add := func(n int) {
		f.mu.Lock()
		defer f.mu.Unlock()
		if counts[key] += n; counts[key] == 0 {
			delete(counts, key)
		}
		changed()
	}
	add(1)
	return sync.OnceFunc(func() { add(-1) })
}

func (f *Fake) in(name string, condition Condition) bool {
	return len(f.conditions) > 0 && f.conditions[imposed{name, condition}]+f.conditions[imposed{"", condition}] > 0
}

// refresh lets the objects under a name catch up with their conditions.
func (f *Fake) refresh(name string) {
	if !f.in(name, StaleReads) {
		f.catchUp(name)
	}
	if w := f.workloads.byName[name]; w != nil {
		f.remember(name)
		if f.advance(w) {
			f.announce(w)
		}
	}
	if e := f.exposures.byName[name]; e != nil {
		withheld := f.in(name, NoAddress)
		switch {
		case e.deleted && !f.in(name, SlowClose):
			f.dropExposure(e)
		case e.withheld != withheld:
			e.withheld = withheld
			f.exposureWatch.Changed(e.owner())
		}
	}
}

// snapshot is what reads of one name say. A zero reference means not found.
type snapshot struct {
	workload, exposure state.Ref
	status             broker.WorkloadStatus
}

func (f *Fake) snapshot(name string) *snapshot {
	var s snapshot
	if w := f.workloads.byName[name]; w != nil {
		s.workload, s.status = w.owner(), w.status()
	}
	if e := f.exposures.byName[name]; e != nil {
		s.exposure = e.owner()
	}
	return &s
}

// remember must be called before anything under the name changes.
func (f *Fake) remember(name string) {
	if f.in(name, StaleReads) && f.stale[name] == nil {
		f.stale[name] = f.snapshot(name)
	}
}

// catchUp ends stale reads of a name, and names those whose reads were wrong.
func (f *Fake) catchUp(name string) {
	then := f.stale[name]
	if then == nil {
		return
	}
	delete(f.stale, name)
	now := f.snapshot(name)
	if then.workload != now.workload || !reflect.DeepEqual(then.status, now.status) {
		tell(&f.workloadWatch, then.workload, now.workload)
	}
	if then.exposure != now.exposure {
		tell(&f.exposureWatch, then.exposure, now.exposure)
	}
}

func tell(hub *reconcile.Hub[state.Ref], then, now state.Ref) {
	var none state.Ref
	if then != none && then != now {
		hub.Removed(then)
	}
	if now != none {
		hub.Changed(now)
	}
}

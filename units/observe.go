package units

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
)

// observe reports what the cloud has. The same facts give the same report, in
// whatever order the cloud lists them.
func observe(p *pass, have broker.WorkloadStatus) {
	want := p.Spec
	have.Units = tidy(have.Units)
	addresses := slices.Clone(have.Addresses)
	slices.Sort(addresses)
	halt := have.Halt
	if have.Generation == 0 || have.Generation < want.Revision {
		halt = p.Observed.Halt // The broker has not been given this revision, as after a restart.
	}
	halt.Cause = state.Status{Message: halt.Cause}.Clean().Message
	p.Observed = observed{
		Applied: have.Generation, Units: have.Units, Addresses: addresses, Operator: operatorStatus(want, have.Operator).Clean(),
		Succeeded: p.Observed.Succeeded, Halt: selectHalt(want, halt),
	}
	if isCurrentRun(want, have.Succeeded) {
		p.Observed.Succeeded = have.Succeeded
	}
	p.Status = applicationStatus(want, have, succeeded(p))
	stamp(&p.Observed, p.Report.Observed, time.Now())
	p.Cooldown(cooldown(want, have.Units))
}

// cooldown is the rest after a pass over many units, mounts, secret variables or awaited records.
// Each of them causes passes of its own, so without one the cost would be their square. In a
// rollout units change one after another, so it takes a longer rest to gather several changes.
func cooldown(want state.Workload, have []state.Unit) time.Duration {
	const each, few, rolling = 20 * time.Microsecond, 250, 10
	parts := len(want.Mounts) + max(want.Scale, len(have), len(want.Report.Units)) + len(want.StartAfter) + len(want.StopAfter)
	if want.Spec != nil {
		parts += len(want.Spec.SecretEnv)
	}
	if slices.ContainsFunc(have, func(unit state.Unit) bool { return !unit.Current }) {
		parts += rolling * len(have)
	}
	if parts < few {
		return 0
	}
	return min(time.Duration(parts)*each, time.Second)
}

func tidy(units []state.Unit) []state.Unit {
	units = state.CloneUnits(units)
	slices.SortFunc(units, state.CompareUnits)
	for i := range units {
		unit := &units[i]
		unit.Status = unit.Status.Clean()
		unit.LastExit.Cause, unit.LastExit.Time = state.Status{Message: unit.LastExit.Cause}.Clean().Message, unit.LastExit.Time.UTC()
		slices.SortFunc(unit.Filesystems, func(a, b state.UnitFilesystem) int { return cmp.Compare(a.Storage, b.Storage) })
		for j := range unit.Filesystems {
			filesystem := &unit.Filesystems[j]
			filesystem.Status = filesystem.Status.Clean()
			filesystem.Volume.Status = filesystem.Volume.Status.Clean()
		}
	}
	return units
}

func applicationStatus(want state.Workload, have broker.WorkloadStatus, succeeded bool) state.Status {
	if want.Life != state.Alive {
		cause := describeTermination(have.Units)
		if cause == "" && have.Problem.Value == state.StatusBlocked {
			cause = have.Problem.Message
		}
		return state.Waiting("removing" + parenthesize(cause))
	}
	want.Scale = cmp.Or(have.Autoscaled, want.Scale)
	var (
		present, ready, old int
		worst               = have.Problem
		holdUp              string
	)
	for _, unit := range have.Units {
		switch status := unit.Status; {
		case status.Value == state.StatusTerminated:
			continue
		case status.Value == state.StatusRunning && unit.Current:
			ready++
		case status.Value == state.StatusRunning:
			old++
		case status.Value == state.StatusError && worst.Value != state.StatusError,
			status.Value == state.StatusBlocked && worst.Value == "":
			worst = state.Status{Value: status.Value, Message: aboutUnit(unit)}
		case holdUp == "" && status.Message != "":
			holdUp = parenthesize(aboutUnit(unit))
		}
		present++
	}
	holdUp = cmp.Or(holdUp, parenthesize(describeTermination(have.Units)))
	switch {
	case worst.Value != "":
		return worst
	case have.Generation != want.Generation:
		return state.Waiting("applying changes")
	case succeeded && present == 0:
		return state.Status{Value: state.StatusActive, Message: "succeeded"}
	case runOf(want) > 0 && want.Scale > 0:
		return state.Waiting("the job has not succeeded yet" + holdUp)
	case ready < want.Scale && old > 0:
		return state.Waiting(fmt.Sprintf("%d of %d new units ready, %d old running%s", ready, want.Scale, old, holdUp))
	case ready < want.Scale:
		return state.Waiting(fmt.Sprintf("%d of %d units ready%s", ready, want.Scale, holdUp))
	case present > want.Scale:
		return state.Waiting("stopping surplus units")
	}
	return state.Status{Value: state.StatusActive, Message: cmp.Or(have.Warning, describeTermination(have.Units))}
}

// describeTermination returns the message of the first terminating unit that has one, or "".
func describeTermination(units []state.Unit) string {
	for _, unit := range units {
		if unit.Status.Value == state.StatusTerminated && unit.Status.Message != "" {
			return aboutUnit(unit)
		}
	}
	return ""
}

func parenthesize(detail string) string {
	if detail == "" {
		return ""
	}
	return " (" + detail + ")"
}

func aboutUnit(unit state.Unit) string {
	return unit.ID + ": " + cmp.Or(unit.Status.Message, string(unit.Status.Value))
}

// operatorStatus tells an operator that is yet to come from one that has gone by
// what was reported before, so the difference outlives a restart.
func operatorStatus(want state.Workload, have state.Status) state.Status {
	before := want.Report.Operator.Value
	switch {
	case have.Value != "":
		return have
	case before != "" && before != state.StatusWaiting:
		return state.Status{Value: state.StatusTerminated}
	case want.Life == state.Alive && want.Spec != nil && want.Spec.Operator != nil:
		return state.Waiting("waiting for the operator to be made")
	}
	return state.Status{}
}

//go:build linux || darwin

package local

import (
	"iter"
	"slices"
	"strconv"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
)

// identified yields the units with IDs that differ, though names may not: beside
// "web-0" there may be "web-0.new" and "web-0.old". It leaves out a preflight that has
// no message.
func (a *application) identified() iter.Seq2[string, *unit] {
	return func(yield func(string, *unit) bool) {
		taken := make(map[string]bool, len(a.slots))
		for u := range a.units() {
			if u.isPreflight && (u.retired || u.status.Message == "") {
				continue
			}
			suffix := ".new"
			if u.retired {
				suffix = ".old"
			}
			id := u.name
			if taken[id] {
				id += suffix
			}
			for n := 2; taken[id]; n++ {
				id = u.name + suffix + strconv.Itoa(n)
			}
			taken[id] = true
			if !yield(id, u) {
				return
			}
		}
	}
}

func (a *application) status() broker.WorkloadStatus {
	status := broker.WorkloadStatus{Generation: a.generation, Warning: a.lastKill.warning}
	status.Halt, status.Problem = a.describeHalt()
	status.Units = slices.Grow(status.Units, len(a.slots))
	for id, u := range a.identified() {
		described := u.describe()
		described.ID, described.Current = id, a.isCurrent(u)
		described.Filesystems = describeFilesystems(a.withSizes(u.mounts))
		if u.name == a.lastKill.unit && described.Status.Message == "" {
			described.Status.Message = a.lastKill.warning
		}
		status.Units = append(status.Units, described)
	}
	slices.SortFunc(status.Units, state.CompareUnits)
	if a.finished() {
		status.Succeeded = a.succeeded
	}
	if !a.removed && (len(a.template.spec.Ports) > 0 || a.stable != nil && len(a.stable.spec.Ports) > 0) {
		status.Addresses = []string{loopback.String()}
	}
	if a.operator != nil {
		status.Operator = a.operator.describe().Status
	}
	return status
}

func (a *application) report() worker.Report {
	report := worker.Report{Name: a.ref.Name, Dynamic: true, State: worker.Running, Since: a.since, StopBy: a.shutdown.stopBy}
	if a.removed || a.broker.isDying() {
		report.State = worker.Stopping
	}
	for id, u := range a.identified() {
		report.Children = append(report.Children, u.report(id))
	}
	if a.operator != nil {
		report.Children = append(report.Children, a.operator.report(a.operator.name))
	}
	return report
}

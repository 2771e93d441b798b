package rules

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"sync"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/db"
	"github.com/chandler-go/chandler/state/store/internal/record"
)

// This file computes what an application's units start after and stop after.

// ListDependants returns Dependants[name], sorted by name.
func (a *Applications) ListDependants(name string) []*Application {
	if len(a.Dependants[name]) == 0 {
		return nil
	}
	return slices.SortedFunc(maps.Values(a.Dependants[name]), func(x, y *Application) int {
		return cmp.Or(cmp.Compare(x.Name, y.Name), cmp.Compare(x.UID, y.UID))
	})
}

// isJob and hasEverSucceeded are false for nil.
func (app *Application) isJob() bool {
	return app != nil && app.Desired().Spec != nil && app.Desired().Spec.Job
}

func (app *Application) hasEverSucceeded() bool {
	return app.isJob() && app.LastWorkloadReport().Succeeded > 0
}

// FirstPort returns the port that dependants are given, or zero if app is nil.
func (app *Application) FirstPort() state.Port {
	if app == nil {
		return state.Port{}
	}
	return app.Current().FirstPort()
}

// FirstPort returns zero for a revision with no port.
func (r Revision) FirstPort() state.Port {
	if r.Spec == nil || len(r.Spec.Ports) == 0 {
		return state.Port{}
	}
	return r.Spec.Ports[0]
}

// hasPendingUnits reports whether the desired revision will replace the units.
func (app *Application) hasPendingUnits() bool {
	return app.Pending != nil && !app.RemovalPending && !app.Spec.SameUnits(app.Pending.Spec)
}

// isChanging reports whether app, which may be nil, has not reached its desired revision.
func (app *Application) isChanging() bool {
	return app == nil || app.Stable != nil || app.Stopping || app.hasPendingUnits()
}

// isReportedActive reports whether the current revision of app, which may be nil, is complete.
func (app *Application) isReportedActive() bool {
	if app == nil || app.Queued || app.Life != state.Alive || app.Spec == nil {
		return false
	}
	report := app.LastWorkloadReport()
	if app.isJob() {
		return app.Run > 0 && report.Succeeded == app.Run
	}
	return !app.Spec.Job && app.Scale > 0 && report.Generation == app.Generation && report.Status.Value == state.StatusActive
}

// isReportedReady reports whether app, which may be nil, is active at its desired revision.
func (app *Application) isReportedReady() bool {
	return app.isReportedActive() && !app.hasPendingUnits()
}

// isReportedServing reports whether app, which may be nil, works at any of its revisions.
func (app *Application) isReportedServing() bool {
	return app.isReportedActive() || app.hasEverSucceeded() || app != nil && app.Stable != nil &&
		slices.ContainsFunc(app.LastWorkloadReport().Units, func(unit state.Unit) bool { return unit.Status.Value == state.StatusRunning })
}

// isConfirmed is always true for a job, whose success stays valid in a stale report.
func (a *Applications) isConfirmed(need *Application) bool {
	return need.isJob() || a.Units.GetMark(need.UID) == nil
}

func (a *Applications) isReady(need *Application) bool {
	return need.isReportedReady() && a.isConfirmed(need)
}

func (a *Applications) isServing(need *Application) bool {
	return need.isReportedServing() && a.isConfirmed(need)
}

// listUnready describes those of names for which isUnready is true. The need may be nil.
func (a *Applications) listUnready(names []string, isUnready func(name string, need *Application) bool) (descriptions []string) {
	for _, name := range names {
		switch need := a.FindLatest(name); {
		case !isUnready(name, need):
		case need.isJob():
			descriptions = append(descriptions, "job "+name)
		default:
			descriptions = append(descriptions, name)
		}
	}
	return descriptions
}

func (a *Applications) resolveNeeds(app *Application) (needs []state.Need) {
	for _, name := range ListNeeds(app.Spec) {
		needs = append(needs, state.Need{Name: name, Port: a.FindLatest(name).FirstPort()})
	}
	return needs
}

// listStartAfter computes state.Workload.StartAfter. A first start and a job wait until each need
// is ready. Any other start, as after a reboot, waits only until each is serving, so that a
// need's halted rollout or failing rerun does not keep the application down.
func (a *Applications) listStartAfter(app *Application) []string {
	names, isFirstStart := ListNeeds(app.Spec), len(app.WorkloadHolds) == 0
	if isFirstStart && !app.RemovalPending && app.Paused == nil { // Otherwise the current revision starts.
		names = ListNeeds(app.Desired().Spec)
	} else if app.Stable != nil {
		names = slices.Compact(slices.Sorted(slices.Values(slices.Concat(names, app.Stable.Spec.Needs))))
	}
	descriptions := a.listUnready(names, func(name string, need *Application) bool {
		if !app.DesiresNeed(name) && !isFirstStart {
			// A need that only the stable revision has must not keep the current one from replacing it.
			return need != nil && !need.isStopping() && !a.isServing(need) && !a.isObsoleteCycleEdge(app, need) &&
				(slices.Contains(ListNeeds(app.Spec), name) || !a.dependsOnFailure(need, map[state.UID]bool{}))
		}
		return !a.isReady(need) && (isFirstStart || app.hasNeverRun() || app.Run > 0 || !a.isServing(need))
	})
	needCount := len(descriptions)
	for uid := range a.model.Resources.required[app.UID] {
		if r := a.model.Resources.Get(uid); a.model.Resources.blocksStart(r) {
			descriptions = append(descriptions, r.Kind+" "+r.Name)
		}
	}
	slices.Sort(descriptions[needCount:])
	return descriptions
}

// hasNeverRun covers a first start whose hold was recorded just after an edit of app and its needs.
func (app *Application) hasNeverRun() bool {
	return !app.IsStable && app.Stable == nil && app.LastWorkloadReport().Applied == 0
}

// isReportedDown reports whether app, which may be nil, does not work and may stay so until the host acts.
func (app *Application) isReportedDown() bool {
	if app == nil {
		return true
	}
	status := app.LastWorkloadReport().Status.Value
	return !app.isReportedServing() && (app.isStopping() || app.Paused != nil || status == state.StatusError || status == state.StatusBlocked)
}

// dependsOnFailure reports whether app, which may be nil, is down, or waits for a need that is.
func (a *Applications) dependsOnFailure(app *Application, visited map[state.UID]bool) bool {
	if app.isReportedDown() {
		return true
	}
	if visited[app.UID] || app.isReportedServing() {
		return false
	}
	visited[app.UID] = true
	return slices.ContainsFunc(app.listAllNeeds(), func(name string) bool { return a.dependsOnFailure(a.FindLatest(name), visited) })
}

// notifyOfFailure wakes the applications for which dependsOnFailure may have become true through need.
func (a *Applications) notifyOfFailure(need *Application, visited map[state.UID]bool) {
	for _, app := range a.Dependants[need.Name] {
		if app.Stable != nil && !slices.Contains(ListNeeds(app.Spec), need.Name) {
			a.NotifyProvisioner(a.Units, app)
		}
		if !visited[app.UID] && !app.isReportedServing() {
			visited[app.UID] = true
			a.notifyOfFailure(app, visited)
		}
	}
}

func (app *Application) isStopping() bool { return app.Life != state.Alive || app.Scale == 0 }

// listStopAfter computes state.Workload.StopAfter, which orders a scale to 0. It omits a user
// that will keep running, and one whose own progress may depend on this stop.
func (a *Applications) listStopAfter(app *Application) (names []string) {
	if !app.isStopping() {
		return nil
	}
	listUses := func(app *Application) []string { return app.Uses }
	for _, user := range a.Dependants[app.Name] {
		// A user of an application of format 2 that is dying may wait for its queued successor.
		isLeaving := !user.DesiresNeed(app.Name) && !app.Stopping && (app.Life == state.Alive || !a.HasQueued())
		if slices.Contains(user.Uses, app.Name) && (user.isStopping() || isLeaving) {
			names = append(names, user.Name)
		}
	}
	if len(names) > 0 && a.usesCycles.isReachable(a, app) { // Old and new specs together can form a cycle, in which none may wait.
		used := map[string]bool{}
		a.reaches(app, "", listUses, used)
		names = slices.DeleteFunc(names, func(name string) bool { return used[name] })
	}
	slices.Sort(names)
	return names
}

// usesCycleCache remembers the applications from which the Uses edges lead to no cycle, so that
// to read each application of a chain does not cost the square of its length.
type usesCycleCache struct {
	// mu orders concurrent readers. A holder of the database's write lock does not need it.
	mu     sync.Mutex
	finder *record.CycleFinder[state.UID]
}

// isReachable reports whether the committed Uses edges lead from app to a cycle.
func (c *usesCycleCache) isReachable(a *Applications, app *Application) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.finder == nil {
		c.finder = &record.CycleFinder[state.UID]{Edges: a.iterateUsed}
	}
	if c.finder.Find(app.UID) == nil {
		return false
	}
	c.finder = nil
	return true
}

// invalidate clears the cache if a change may have added an edge. Either row may be nil.
func (c *usesCycleCache) invalidate(previous, next *Application) {
	if c.finder != nil && next != nil && (previous == nil || previous.Queued != next.Queued ||
		slices.ContainsFunc(next.Uses, func(name string) bool { return !slices.Contains(previous.Uses, name) })) {
		c.finder = nil
	}
}

// iterateUsed yields the applications in Uses. A successor that waits for its name has no units.
func (a *Applications) iterateUsed(uid state.UID) iter.Seq[state.UID] {
	return func(yield func(state.UID) bool) {
		for _, name := range a.Get(uid).Uses {
			if need := a.FindFirst(name); need != nil && !yield(need.UID) {
				return
			}
		}
	}
}

// notifyOfOrder wakes the applications whose StartAfter, StopAfter or users may have changed.
func (a *Applications) notifyOfOrder(changes []db.Change[state.UID, Application]) {
	for _, c := range changes {
		previous, next := c.Previous, c.Next
		a.usesCycles.invalidate(previous, next)
		if next != nil && (len(a.Dependants[next.Name]) > 0 || a.model.Engine.NeededBy[next.UID] != nil) && previous.describeAsNeed() != next.describeAsNeed() {
			a.notifyDependants(next)
		}
		if previous == nil {
			continue
		}
		if next != nil && len(a.Dependants[next.Name]) > 0 && !next.isReportedServing() &&
			(previous.isReportedServing() || next.isReportedDown() != previous.isReportedDown() || previous.Generation != next.Generation) {
			a.notifyOfFailure(next, map[state.UID]bool{})
		}
		if next != nil && (previous.RemovalPending != next.RemovalPending || !slices.Equal(ListNeeds(previous.Desired().Spec), ListNeeds(next.Desired().Spec))) {
			a.NotifyProvisioner(a.Units, next)
		}
		if next == nil || !slices.Equal(previous.Uses, next.Uses) || previous.Generation != next.Generation || previous.Pending != next.Pending ||
			previous.Stable != next.Stable || previous.Life != next.Life {
			for _, name := range slices.Compact(slices.Sorted(slices.Values(previous.listAllNeeds()))) {
				a.notifyUsed(a.FindFirst(name), slices.Contains(previous.Uses, name))
			}
		}
	}
}

// describeAsNeed returns all that the dependants of app, which may be nil, depend on.
func (app *Application) describeAsNeed() [4]bool {
	if app == nil {
		return [4]bool{}
	}
	return [4]bool{app.isReportedReady(), app.isReportedServing(), app.isChanging(), app.isStopping()}
}

// notifyUsed is for a need, which may be nil, one of whose users has changed.
func (a *Applications) notifyUsed(need *Application, byUnits bool) {
	if need != nil && byUnits && need.isStopping() {
		a.NotifyProvisioner(a.Units, need)
		a.NotifyStatus(need)
	} else if need != nil && need.RemovalPending {
		a.NotifyStatus(need)
	}
}

func (a *Applications) notifyDependants(need *Application) {
	isServing := a.isServing(need)
	a.model.Resources.notifyWaitingUsers(need.UID, isServing)
	for _, app := range a.Dependants[need.Name] {
		a.NotifyStatus(app)
		if isServing || !app.DesiresNeed(need.Name) {
			a.NotifyProvisioner(a.Units, app)
		}
	}
}

package rules

import (
	"cmp"
	"slices"
	"strings"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/record"
)

// This file derives what a host and a provisioner see of a resource from its report, its needs,
// its children and its pause. It uses the status tracker, so no rule of a write may depend on it.

// statusSource says where the status of a resource itself comes from.
type statusSource int

const (
	fromReport statusSource = iota
	fromPredecessor
	fromPause
	fromStaleness
	fromRemoval
	fromMissingReport
)

func (t *Resources) findStatusSource(r *Resource) statusSource {
	switch report := r.LastReport(); {
	case r.Queued:
		return fromPredecessor
	case report.Generation != r.Generation && r.Life == state.Alive && t.IsPaused(r):
		return fromPause
	case t.Role.IsStale(r.UID):
		return fromStaleness
	case r.Life != state.Alive && report.Status.Value != state.StatusError:
		return fromRemoval
	case r.Life == state.Alive && (report.Generation != r.Generation || report.Status.Value == ""):
		return fromMissingReport
	}
	return fromReport
}

// getOwnValue returns the value of getOwnStatus, and allocates nothing.
func (t *Resources) getOwnValue(r *Resource) state.StatusValue {
	switch source := t.findStatusSource(r); {
	case source == fromReport:
		return r.LastReport().Status.Value
	case source == fromStaleness && t.Role.GetWriteFailure(r.UID) != nil:
		return state.StatusError
	}
	return state.StatusWaiting
}

// getOwnStatus returns the reported status of r, or what a current report waits for.
func (t *Resources) getOwnStatus(r *Resource) state.Status {
	status, source := r.LastReport().Status, t.findStatusSource(r)
	switch source {
	case fromPredecessor:
		return state.Waiting("waiting for an earlier one of this name to be removed")
	case fromPause:
		if r.Paused {
			return state.Waiting("an edit is waiting, since it is paused")
		}
		return state.Waiting("an edit is waiting, since its owner is paused")
	case fromRemoval:
		if strings.HasPrefix(status.Message, "removing: ") {
			return state.Waiting(status.Message)
		}
		return state.Waiting("removing")
	case fromStaleness:
		status = t.Role.GetStaleness(r.UID).Status(r.Kind)
	case fromMissingReport:
		status = record.WaitingFor(r.Kind)
	}
	if needs := t.listAwaitedNeeds(r); len(needs) > 0 {
		return AddCause(status, state.WaitingFor(needs))
	}
	return status
}

// GetStatus returns the worst of the statuses of r and of the resources that it owns. It shares
// the row's memory.
func (t *Resources) GetStatus(r *Resource) state.Status {
	status := t.getOwnStatus(r)
	switch {
	case r.RemovalPending && r.NeedsFinalRun():
		status = AddCause(status, state.Waiting("removing: "+record.WaitingFor(r.Kind).Message+" to apply the last spec"))
	case r.RemovalPending:
		status = AddCause(status, t.ExplainRemoval(r))
	}
	child := t.tracker.findWorstChild(r.UID)
	if child == nil {
		return status
	}
	cause := DescribeOwned(child.Kind, child.Name, t.GetStatus(child))
	switch {
	case GetSeverity(cause.Value) > GetSeverity(status.Value):
		return cause
	case r.RemovesOwned && status.Value == state.StatusWaiting:
		return state.Waiting("removing: " + cause.Message)
	case r.IsComposition && !r.RemovalPending && t.findStatusSource(r) != fromPause && status.Value == state.StatusWaiting && len(t.listAwaitedNeeds(r)) == 0:
		return cause // The composition waits for its children, whose status says more.
	}
	return status
}

// DescribeOwned returns what the status of an owned resource that is not live means for its owner.
func DescribeOwned(kind, name string, status state.Status) state.Status {
	cause := state.Waiting(kind + " " + name + ": " + cmp.Or(status.Message, string(status.Value)))
	cause.Value = SelectWorse(cause.Value, status.Value)
	return cause
}

// AddCause returns cause, unless own is worse: an error of a record's own stays visible.
func AddCause(own, cause state.Status) state.Status {
	if GetSeverity(own.Value) <= GetSeverity(cause.Value) {
		return cause
	}
	if own.Message != "" {
		own.Message += "; "
	}
	own.Message += cause.Message
	return own
}

var severities = [...]state.StatusValue{state.StatusActive, state.StatusWaiting, state.StatusBlocked, state.StatusError}

// GetSeverity ranks the four statuses of an application, and returns -1 for any other.
func GetSeverity(value state.StatusValue) int { return slices.Index(severities[:], value) }

// SelectWorse returns a, unless b is more severe.
func SelectWorse(a, b state.StatusValue) state.StatusValue {
	if GetSeverity(b) > GetSeverity(a) {
		return b
	}
	return a
}

// isConverged reports whether r itself is alive and confirmed active at its generation.
func (t *Resources) isConverged(r *Resource) bool {
	return r.Life == state.Alive && t.getOwnValue(r) == state.StatusActive
}

// IsReady reports whether the users of r can start. Of its children, only a composition's count.
func (t *Resources) IsReady(r *Resource) bool {
	return t.isConverged(r) && t.tracker.components[r.UID].unready == 0
}

// IsLive reports whether the status of r is active.
func (t *Resources) IsLive(r *Resource) bool {
	return !r.isNewAndUnlinked() && t.tracker.entries.Get(r.UID).row == nil
}

// listAwaitedNeeds describes the needs that keep r from being ensured. A converged resource
// waits for none, so that its drift is still repaired while a need fails.
func (t *Resources) listAwaitedNeeds(r *Resource) (descriptions []string) {
	if len(r.Needs) == 0 || r.Life != state.Alive || t.isConverged(r) {
		return nil
	}
	apps := &t.model.Applications
	for _, uid := range r.Needs {
		if need := t.Get(uid); need != nil && !t.IsReady(need) {
			descriptions = append(descriptions, need.Kind+" "+need.Name)
		} else if app := apps.Get(uid); app != nil && !apps.isReady(app) && (len(r.Holds) == 0 || !apps.isServing(app)) {
			descriptions = append(descriptions, state.ApplicationKind+" "+app.Name)
		}
	}
	return descriptions
}

// isHeldByPause reports whether a pause keeps r from being ensured. An unchanged spec is still
// ensured until it has converged, as after a restart, because its users may have to start again.
func (t *Resources) isHeldByPause(r *Resource) bool {
	return r.Life == state.Alive && t.IsPaused(r) && (r.LastReport().Generation != r.Generation || t.isConverged(r))
}

// IsSuspended computes state.Record.Paused.
func (t *Resources) IsSuspended(r *Resource) bool {
	switch {
	case r.Life != state.Alive || r.RemovalPending && r.NeedsFinalRun():
		return false
	case r.RemovesOwned && (r.IsComposition || len(r.Holds) == 0):
		return true
	case r.IsComposition && (t.model.Engine.RequireAlive() != nil || t.awaitsConfirmation(r)):
		return true
	}
	return t.isHeldByPause(r) || len(t.listAwaitedNeeds(r)) > 0
}

// awaitsConfirmation keeps an unchanged composition from reporting a wait after each restart.
func (t *Resources) awaitsConfirmation(r *Resource) bool {
	report := r.LastReport()
	return t.tracker.components[r.UID].unconfirmed > 0 && report.Generation == r.Generation && report.Status.Value == state.StatusActive
}

// blocksStart reports whether the owner's first unit must wait for the Required resource r. In a
// pause, the units start with what r was before an edit.
func (t *Resources) blocksStart(r *Resource) bool {
	return r.Life == state.Alive && !t.IsReady(r) && !(t.isHeldByPause(r) && r.LastReport().Status.Value == state.StatusActive)
}

// ExplainWait says why an edit of r that a write has just made would wait, or returns "".
func (t *Resources) ExplainWait(r *Resource) string {
	if t.findStatusSource(r) == fromPause || r.Queued || len(t.listAwaitedNeeds(r)) > 0 {
		return t.getOwnStatus(r).Message
	}
	return ""
}

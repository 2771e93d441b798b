package store

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/db"
	"github.com/chandler-go/chandler/state/store/internal/rules"
)

// Plan is what [Store.SetApplications] or [Store.Write] would do, in order of application. It has
// no secret, and no value of a variable, a file or a resource's spec.
type Plan []Change

// Change is one thing that would be done to an application or a resource, or refused.
type Change struct {
	// Application is empty for a resource that no application owns, directly or through others.
	Application string `json:"application"`
	Action      Action `json:"action"`
	// Storage is set for Grow, Release and Destroy, and is like "web/data/0".
	Storage string `json:"storage,omitempty"`
	// Resource is set instead for a change to a resource, and is like "databases/shop".
	Resource string `json:"resource,omitempty"`
	// Detail is for people.
	Detail string `json:"detail,omitempty"`
}

// Action is a kind of [Change].
type Action string

// The actions.
const (
	ActionAdd      Action = "add"
	ActionRemove   Action = "remove"   // once nothing uses it
	ActionKeep     Action = "keep"     // its pending removal is cancelled
	ActionStop     Action = "stop"     // its units stop until an import has completed
	ActionRestart  Action = "restart"  // its units are replaced
	ActionRun      Action = "run"      // a job runs again
	ActionUpdate   Action = "update"   // its spec changes, and no unit is replaced
	ActionScale    Action = "scale"    // units are started or stopped
	ActionExpose   Action = "expose"   // it is opened, or its exposure changes
	ActionUnexpose Action = "unexpose" // it is closed
	ActionGrow     Action = "grow"     // storage is made larger
	ActionRelease  Action = "release"  // storage or a retained resource is taken away, and its data is kept
	ActionDestroy  Action = "destroy"  // storage or a resource is deleted with its data
	ActionEnsure   Action = "ensure"   // a driver's dry run says that it would change the cloud
	ActionWait     Action = "wait"     // the rest is recorded, and not yet acted on
	ActionRefuse   Action = "refuse"   // nothing at all would be written
)

// Refused reports whether the write would fail.
func (p Plan) Refused() bool {
	return slices.ContainsFunc(p, func(c Change) bool { return c.Action == ActionRefuse })
}

// String returns a table, with a line for each change.
func (p Plan) String() string {
	if len(p) == 0 {
		return "no changes\n"
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, c := range p {
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\n", c.Action, cmp.Or(c.Storage, c.Resource, c.Application), c.Detail) // A Builder takes all.
	}
	_ = table.Flush()
	return text.String()
}

const errRollBack = errors.ConstError("a plan is rolled back")

// Plan says what [Store.SetApplications] would do now. It runs the same rules, and
// writes nothing. A broker or a provider may still refuse.
//
// What SetApplications would refuse is in the plan, beside what it would do once that
// is fixed. The error is for applications that fail [ValidateApplications].
func (s *Store) Plan(ctx context.Context, apps []Application, dryRuns ...DryRun) (Plan, error) {
	inputs, err := toInputs(apps)
	if err != nil {
		return nil, err
	}
	return computePlan(ctx, s, dryRuns, func(p *planner) error {
		return getApps(s).SetAll(inputs, func(name string, refusal error) error {
			p.add(name, ActionRefuse, strings.TrimPrefix(refusal.Error(), fmt.Sprintf("application %q: ", name)))
			return nil
		})
	})
}

// PlanWrite says what [Store.Write] would do now with the batch of build, and writes nothing. It
// follows each composition that this process has passed to [Compose], as far as the outputs
// of its children are known. If Write would be refused, the plan has only that refusal.
// With dryRuns, the plan of an empty batch shows the drift.
func (s *Store) PlanWrite(ctx context.Context, build func(*Batch) error, dryRuns ...DryRun) (Plan, error) {
	for {
		b := s.newBatch()
		if err := cmp.Or(build(b), b.err); err != nil {
			return nil, err
		}
		var refusal error
		plan, err := computePlan(ctx, s, dryRuns, func(*planner) error {
			refusal = b.apply()
			return refusal
		})
		if refusal == nil {
			return plan, err
		} else if !errors.Is(refusal, errConflict) {
			return Plan{{Action: ActionRefuse, Detail: refusal.Error()}}, nil
		}
	}
}

// computePlan runs apply in a write that it rolls back. A host's code must not run inside a write,
// so it repeats that with the children of each level of compositions, until there are no more.
func computePlan(ctx context.Context, s *Store, dryRuns []DryRun, apply func(*planner) error) (Plan, error) {
	var expansions []*expansion
	for {
		var p *planner
		var isComplete bool
		var unexpanded []plannedResource
		ensured := make([][]plannedResource, len(dryRuns))
		err := s.session.Write(ctx, func() error {
			p = &planner{store: s, apps: getApps(s), resources: getResources(s)}
			if err := apply(p); err != nil {
				return err
			}
			if p.applyExpansions(expansions) {
				p.previousApps, p.previousStorage, p.previousResources = getApps(s).GetPrevious(), getTables(s).Storage.GetPrevious(), p.resources.GetPrevious()
				unexpanded = p.listUnexpanded(expansions)
				isComplete = len(unexpanded) == 0
			}
			if isComplete {
				p.compareAll(expansions)
				for i, dryRun := range dryRuns {
					ensured[i] = p.listEnsured(dryRun.kind)
				}
			}
			return errRollBack
		})
		if !errors.Is(err, errRollBack) {
			return nil, err
		}
		for _, parent := range unexpanded {
			driver, _ := s.composers.Load(parent.row.Kind)
			expansions = append(expansions, &expansion{Composition: driver.(expander).expand(parent)})
		}
		if !isComplete {
			continue
		}
		for i, dryRun := range dryRuns {
			drift, err := dryRun.findDrift(ctx, ensured[i])
			if err != nil {
				return nil, err
			}
			p.plan = append(p.plan, drift...)
		}
		slices.SortStableFunc(p.plan, func(a, b Change) int { return cmp.Compare(a.Application, b.Application) })
		return p.plan, nil
	}
}

// planner compares the rows before a write with those in the tables. It visits only what the
// write affects.
type planner struct {
	store     *Store
	apps      *rules.Applications
	resources *rules.Resources

	previousApps      db.Previous[state.UID, rules.Application]
	previousStorage   db.Previous[state.UID, state.Storage]
	previousResources db.Previous[state.UID, rules.Resource]
	// previousNeeds has what FindLatest returned before the write, for the name of each changed
	// application. It is keyed by name, because a need may be removed and added again.
	previousNeeds map[string]*rules.Application
	plan          Plan
}

func (p *planner) compareAll(expansions []*expansion) {
	p.collectPreviousNeeds()
	p.compareApplications()
	for _, item := range p.listAffectedStorage() {
		p.compareStorage(item, p.previousApps.Get(item.Scope.Application.UID))
	}
	p.compareResources(expansions)
}

func (p *planner) collectPreviousNeeds() {
	p.previousNeeds = map[string]*rules.Application{}
	for uid, previous := range p.previousApps.IterateChanged() {
		app := cmp.Or(previous, p.apps.Get(uid))
		if app == nil {
			continue
		}
		latest := p.previousNeeds[app.Name]
		for _, row := range []*rules.Application{app, p.apps.FindFirst(app.Name), p.apps.FindLatest(app.Name)} {
			if row != nil {
				row = p.previousApps.Get(row.UID)
			}
			if row != nil && (row.Life == state.Alive || latest == nil && !row.Queued) {
				latest = row
			}
		}
		p.previousNeeds[app.Name] = latest
	}
}

// listAffectedStorage returns the previous rows of changed storage, and of that of changed applications.
func (p *planner) listAffectedStorage() []*state.Storage {
	items := maps.Collect(p.previousStorage.IterateChanged())
	for app := range p.previousApps.IterateChanged() {
		for uid := range getTables(p.store).Storage.ByOwner[app] {
			items[uid] = p.previousStorage.Get(uid)
		}
	}
	maps.DeleteFunc(items, func(_ state.UID, item *state.Storage) bool { return item == nil })
	return slices.SortedFunc(maps.Values(items), rules.CompareSlots)
}

func (p *planner) add(application string, action Action, detail string) {
	p.plan = append(p.plan, Change{Application: application, Action: action, Detail: detail})
}

func (p *planner) compareApplications() {
	for uid, previous := range p.previousApps.IterateChanged() {
		switch next := p.apps.Get(uid); {
		case previous == nil || isRemoved(previous) && isRemoved(next):
		case isRemoved(next):
			p.add(previous.Name, ActionRemove, formatUnitCount(previous.Scale))
		case isRemoved(previous):
			p.add(previous.Name, ActionKeep, "its removal is cancelled")
			p.compareApplication(previous, next)
		default:
			p.compareApplication(previous, next)
		}
	}
	for uid, previous := range p.previousApps.IterateChanged() {
		if next := p.apps.Get(uid); previous == nil && next != nil {
			p.add(next.Name, ActionAdd, formatUnitCount(next.Scale))
			p.compareExposures(next.Name, nil, next.Exposure)
		}
	}
}

func isRemoved(app *rules.Application) bool {
	return app == nil || app.Life != state.Alive || app.RemovalPending
}

func formatUnitCount(count int) string {
	if count == 1 {
		return "1 unit"
	}
	return fmt.Sprintf("%d units", count)
}

// isStillPending is true of a pending revision that is unchanged, and so is not listed again.
func isStillPending(previous, next *rules.Application) bool {
	return next.Pending != nil && next.Desired().Equal(previous.Desired())
}

func (p *planner) compareApplication(previous, next *rules.Application) {
	start, from, to := len(p.plan), previous.Current(), next.Desired()
	if isStillPending(previous, next) && !previous.RemovalPending && next.Stopping == previous.Stopping {
		to = next.Current()
	}
	fields, replaced := to.Spec.Differences(from.Spec), !from.Spec.SameUnits(to.Spec)
	for _, name := range rules.ListNeeds(previous.Spec) {
		if p.isPortChanged(name) && !to.Spec.Job {
			fields, replaced = append(fields, "the port of "+name), true
		}
	}
	if !replaced && next.Run != previous.Run && to.Spec.Job {
		fields, replaced = append(fields, "a need is new, or has new storage"), true
	}
	if next.Stopping && !previous.Stopping {
		p.add(next.Name, ActionStop, "its units use storage that must be released before it is imported")
	}
	switch detail := strings.Join(fields, ", "); {
	case replaced && to.Spec.Job && to.Scale > 0:
		p.add(next.Name, ActionRun, detail)
	case replaced && from.Spec != nil && min(from.Scale, to.Scale) > 0:
		p.add(next.Name, ActionRestart, detail)
	case detail != "":
		p.add(next.Name, ActionUpdate, detail)
	}
	if from.Scale != to.Scale {
		p.add(next.Name, ActionScale, fmt.Sprintf("from %d to %d", from.Scale, to.Scale))
	}
	p.compareExposures(next.Name, previous.DesiredExposure(), next.DesiredExposure())
	if len(p.plan) > start && (next.IsPending() || replaced && next.Paused != nil) {
		p.add(next.Name, ActionWait, p.apps.ExplainPending(next).Message)
	}
}

func (p *planner) isPortChanged(need string) bool {
	previous, isChanged := p.previousNeeds[need]
	next := p.apps.FindAlive(need)
	if !isChanged || next == nil {
		return false
	}
	port := next.Desired().FirstPort()
	return previous.FirstPort() != port && (previous == nil || previous.Desired().FirstPort() != port)
}

func (p *planner) compareExposures(name string, previous, next *state.Exposure) {
	switch {
	case previous.Equal(next):
	case next == nil:
		p.add(name, ActionUnexpose, "")
	default:
		var ports, sources []string
		for _, port := range next.Ports {
			ports = append(ports, state.Port{Number: port.Number, Protocol: port.Protocol}.String())
		}
		for _, source := range next.Sources {
			sources = append(sources, source.String())
		}
		p.add(name, ActionExpose, cmp.Or(next.Hostname+next.Path, strings.Join(ports, ", "), "all its ports")+" to "+cmp.Or(strings.Join(sources, ", "), "anyone"))
	}
}

// compareStorage takes the previous rows of a storage record and of its application, which may be nil.
func (p *planner) compareStorage(item *state.Storage, previous *rules.Application) {
	if isRemoved(previous) || item.Life != state.Alive || rules.IsUntouched(item) {
		return
	}
	change := Change{Application: previous.Name, Storage: item.Ref.Name, Action: ActionRelease, Detail: "its data is kept"}
	if item.OnRemove == state.Destroy || item.Info != nil && !item.Info.Persistent {
		change.Action, change.Detail = ActionDestroy, "its data is deleted"
	} else if item.Info != nil {
		change.Detail += fmt.Sprintf(", and can be imported as %q", item.Info.ProviderID)
	}
	if next := p.apps.Get(previous.UID); !isRemoved(next) {
		current, wasCurrent := previous.Spec.Storage[item.Slot.Storage]
		_, wasPending := previous.PendingStorage()[item.Slot.Storage]
		switch desired, stays := next.Desired().Spec.Storage[item.Slot.Storage]; {
		case isStillPending(previous, next):
			return
		case stays && item.Info != nil && desired.Size > max(current.Size, item.Request.Size):
			change.Action, change.Detail = ActionGrow, fmt.Sprintf("from %s to %s", item.Request.Size, desired.Size)
		case stays || !wasCurrent && !wasPending:
			return
		}
	}
	p.plan = append(p.plan, change)
}

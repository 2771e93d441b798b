package brokertest

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/internal/features"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// workload is what the cloud has for one application.
type workload struct {
	// want is replaced whole, and never changed in place.
	want broker.Workload
	rollout
	// deleted says that only units under SlowStop are left.
	deleted bool
	// units has an entry for each ordinal; one with no ID is empty.
	units    []unit
	operator state.Status
	// starting says that SlowStart holds the operator.
	starting bool
	starved  bool
	// succeeded is the last run of a job that has.
	succeeded state.Generation
	// readinessTimer calls refresh when the next unit has lasted MinReady.
	readinessTimer *time.Timer

	log []logLine
	// changed, unless nil, is closed at the next change.
	changed chan struct{}
}

func (w *workload) owner() state.Ref { return w.want.Application }

// service returns the ports of the workload's service, or nil if it has none.
func (w *workload) service() []state.Port {
	if w == nil || w.deleted {
		return nil
	}
	return w.want.Spec.Ports
}

func (w *workload) status() broker.WorkloadStatus {
	status := broker.WorkloadStatus{Generation: w.want.Generation, Operator: w.operator.Clone(), Succeeded: w.succeeded}
	listed := make([]state.Unit, 0, len(w.units))
	for _, u := range w.units {
		if u.ID != "" {
			listed = append(listed, u.Unit)
		}
	}
	status.Units = state.CloneUnits(listed)
	if w.service() != nil {
		status.Addresses = []string{w.owner().Name + serviceDomain}
	}
	if w.starved {
		status.Problem = state.Status{Value: state.StatusBlocked, Message: "the quota for units is used up"}
	}
	if w.isHalted() {
		status.Halt, status.Problem = w.describeHalt()
	}
	return status
}

func cloneWorkload(w broker.Workload) broker.Workload {
	w.Spec, w.Stable = *w.Spec.Clone(), w.Stable.Clone()
	w.Mounts, w.Needs, w.Suspended = slices.Clone(w.Mounts), slices.Clone(w.Needs), slices.Clone(w.Suspended)
	return w
}

// WatchWorkloads implements units.Broker.
func (f *Fake) WatchWorkloads(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return watch(ctx, f, WatchWorkloads, &f.workloadWatch, &f.workloads, sink)
}

// Workload implements units.Broker.
func (f *Fake) Workload(ctx context.Context, app state.Ref) (_ broker.WorkloadStatus, found bool, _ error) {
	type reply struct {
		status broker.WorkloadStatus
		found  bool
	}
	r, err := locked(ctx, f, Workload, app, func() (reply, error) {
		stale, w := f.stale[app.Name], f.workloads.byName[app.Name]
		switch {
		case stale != nil && stale.workload == app:
			status := stale.status
			status.Units, status.Addresses = state.CloneUnits(status.Units), slices.Clone(status.Addresses)
			status.Operator = status.Operator.Clone()
			return reply{status, true}, nil
		case stale == nil && w != nil && w.owner() == app:
			return reply{w.status(), true}, nil
		}
		return reply{}, nil
	})
	return r.status, r.found, err
}

// Supports implements broker.Supporter. It is true for each of [broker.Features].
func (f *Fake) Supports(feature broker.Feature) bool {
	return features.IsKnown(feature)
}

// EnsureWorkload implements units.Broker. A new spec replaces all units at once, each
// after the old one has gone, except under [RollingUpdate] or [Fake.FailSpecs]. The fake
// runs no command, and gives no variable.
func (f *Fake) EnsureWorkload(ctx context.Context, want broker.Workload) error {
	want = cloneWorkload(want)
	_, err := locked(ctx, f, EnsureWorkload, want.Application, func() (struct{}, error) {
		return struct{}{}, f.ensureWorkload(want)
	})
	return err
}

func (f *Fake) ensureWorkload(want broker.Workload) error {
	app := want.Application
	w := f.workloads.byName[app.Name]
	exists := w != nil && w.owner() == app && !w.deleted
	sameSpec := exists && w.want.Spec.Equal(&want.Spec)
	unchanged := sameSpec && w.want.Run == want.Run && slices.Equal(w.want.Needs, want.Needs) && w.want.Generation == want.Generation &&
		w.want.Scale == want.Scale && slices.Equal(w.want.Mounts, want.Mounts) && slices.Equal(w.want.Suspended, want.Suspended)
	if unchanged && w.want.Revision == want.Revision && w.want.Stable.Equal(want.Stable) {
		return nil
	}
	if err := cmp.Or(
		want.Validate(),
		checkName(f, &f.workloads, "workload", ForeignWorkload, app),
	); err != nil {
		return err
	}
	if exists && !sameSpec && f.in(app.Name, FixedSpec) {
		return kindf(errors.NotSupported, "workload %q: its spec cannot be changed in place", app.Name)
	}
	if !unchanged { // Revision and Stable are input to the broker, not objects in the cloud.
		f.writes++
	}
	f.putWorkload(want, false)
	return nil
}

// DeleteWorkload implements units.Broker.
func (f *Fake) DeleteWorkload(ctx context.Context, app state.Ref) (gone bool, _ error) {
	return locked(ctx, f, DeleteWorkload, app, func() (bool, error) {
		w := f.workloads.byName[app.Name]
		if w == nil || w.owner() != app {
			return true, nil
		}
		if !w.deleted {
			f.writes++
			f.putWorkload(w.want, true)
		}
		return f.workloads.byName[app.Name] == nil, nil
	})
}

// putWorkload makes, changes or deletes a workload, and tells the watches.
func (f *Fake) putWorkload(want broker.Workload, deleted bool) {
	name := want.Application.Name
	f.remember(name)
	w := f.workloads.byName[name]
	service := w.service()
	var previousRevision state.Generation
	switch {
	case w == nil:
		w = &workload{}
		f.workloads.set(name, w)
	case !w.deleted:
		previousRevision = w.want.Revision
	}
	hadOperator := w.want.Spec.Operator != nil && !w.deleted
	w.want, w.deleted = want, deleted
	w.updateTemplates(previousRevision)
	switch {
	case deleted || want.Spec.Operator == nil:
		w.operator, w.starting = state.Status{}, false
	case !hadOperator:
		w.operator, w.starting = state.Status{Value: state.StatusAllocating}, true
	}
	f.advance(w)
	f.announce(w)
	if !slices.Equal(service, w.service()) {
		for e := range f.clients.byName[name] {
			f.exposureWatch.Changed(e.owner())
		}
		if e := f.exposures.byName[name]; e != nil && e.want.Service == "" {
			f.exposureWatch.Changed(e.owner())
		}
	}
}

// announce tells the watches of a change, and forgets a workload that is gone.
func (f *Fake) announce(w *workload) {
	if w.changed != nil {
		close(w.changed)
		w.changed = nil
	}
	if w.deleted && len(w.units) == 0 {
		f.workloads.delete(w.owner().Name)
		f.workloadWatch.Removed(w.owner())
		return
	}
	f.workloadWatch.Changed(w.owner())
}

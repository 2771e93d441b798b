package programs

import (
	"cmp"
	"context"
	"slices"
	"testing"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/statetest"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// workloads is a units.State.
type workloads struct{ *table[state.Workload] }

func newWorkloads() workloads {
	return workloads{newTable(func(w *state.Workload) bool { return w.Life != state.Alive && len(w.Holds) == 0 })}
}

func (db workloads) WatchWorkloads(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return db.watch(ctx, sink)
}

func (db workloads) Workload(_ context.Context, app state.Ref) (state.Workload, bool, error) {
	w, ok, err := db.read(app)
	w.Mounts = slices.DeleteFunc(w.Mounts, func(m state.Mount) bool { return m.Ordinal >= w.Scale })
	slices.SortFunc(w.Mounts, func(a, b state.Mount) int { return cmp.Or(a.Ordinal-b.Ordinal, cmp.Compare(a.Storage, b.Storage)) })
	return w, ok, err
}

func (db workloads) HoldWorkload(_ context.Context, app state.Ref, hold state.Hold) error {
	return db.transact(app, func(r *row[state.Workload]) error { return addHold(r.record.Life, &r.record.Holds, hold) })
}

func (db workloads) LiftWorkloadHold(_ context.Context, app state.Ref, hold state.Hold) error {
	return ignoreMissing(db.write(app, func(w *state.Workload) { dropHold(&w.Holds, hold) }))
}

func (db workloads) ReportWorkload(_ context.Context, app state.Ref, report state.WorkloadReport) error {
	return db.write(app, func(w *state.Workload) { w.Report = report })
}

func (db workloads) Add(_ context.Context, name string) (state.Ref, error) {
	if err := state.ValidateApplicationName(name); err != nil {
		return state.Ref{}, err
	}
	return db.insert(newRef(name), state.Workload{Life: state.Alive, Generation: 1}), nil
}

func (db workloads) SetSpec(_ context.Context, app state.Ref, spec state.Spec) error {
	if err := spec.Validate(); err != nil {
		return err
	}
	return db.edit(app, func(w *state.Workload) { w.Spec = &spec; w.Generation++ })
}

func (db workloads) Scale(_ context.Context, app state.Ref, scale int) error {
	return db.edit(app, func(w *state.Workload) { w.Scale = scale; w.Generation++ })
}

func (db workloads) Attach(_ context.Context, app state.Ref, mount state.Mount) error {
	return db.edit(app, func(w *state.Workload) { w.Mounts = append(w.Mounts, mount) })
}

func (db workloads) Remove(_ context.Context, app state.Ref) error {
	return db.edit(app, func(w *state.Workload) { w.Life = state.Dying })
}

func TestOwnUnitsStateKeepsTheContract(t *testing.T) {
	t.Parallel()
	statetest.TestUnits(t, func(*testing.T) statetest.UnitsHarness {
		db := newWorkloads()
		return statetest.UnitsHarness{
			State: db, Add: db.Add, SetSpec: db.SetSpec, Scale: db.Scale, Remove: db.Remove, Attach: db.Attach, Patience: waitTimeout,
		}
	})
}

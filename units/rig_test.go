package units_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// rig is a model, and the State of its provisioners.
type rig struct {
	*pt.Rig
	// config is what start uses. With no resync, a missed event is never made up for.
	config units.Config
	// afterRead, if set before start, sees and may change each record that is read.
	afterRead func(state.Ref, *state.Workload)
}

func run(t *testing.T, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Rig: pt.New(t)}
		r.config = units.Config{State: r, Broker: r.Cloud, Resync: -1, Backoff: pt.Backoff, Logger: pt.Logger}
		test(t, r)
	})
}

func (r *rig) start() *units.Provisioner {
	r.T.Helper()
	p, err := units.New(r.config)
	r.Own(p, err)
	return p
}

func (r *rig) add(name string, scale int) state.Ref {
	r.T.Helper()
	return r.Record(store.Application{Name: name, Spec: pt.Spec(), Scale: scale})
}

func (r *rig) scale(app state.Ref, scale int) {
	r.T.Helper()
	r.Must(r.Store.Scale(r.T.Context(), app, scale))
}

func (r *rig) editSpec(app state.Ref, edit func(*state.Spec)) {
	r.T.Helper()
	spec := r.Status(app).Workload.Spec
	edit(spec)
	r.Must(r.Store.SetSpec(r.T.Context(), app, *spec))
}

func (r *rig) report(app state.Ref) state.WorkloadReport {
	r.T.Helper()
	return r.Status(app).Workload.Report
}

func (r *rig) shows(app state.Ref, value state.StatusValue, text string) {
	r.T.Helper()
	r.RequireStatus(r.report(app).Status, value, text)
}

// converged checks that the cloud is as the record says, and the report says so.
func (r *rig) converged(app state.Ref) {
	r.T.Helper()
	status, have := r.Status(app), r.Cloud.Inspect(app.Name)
	want := status.Workload
	r.shows(app, state.StatusActive, "")
	require.True(r.T, status.Live(store.Units))
	require.Equal(r.T, app, have.Workload.Application)
	require.Equal(r.T, *want.Spec, have.Workload.Spec)
	require.Len(r.T, have.Status.Units, want.Scale)
	require.Len(r.T, want.Report.Units, want.Scale)
	require.Equal(r.T, want.Generation, want.Report.Applied)
}

// removed checks that neither State nor the cloud has the application.
func (r *rig) removed(app state.Ref) {
	r.T.Helper()
	r.RequireGone(app)
	require.Nil(r.T, r.Cloud.Inspect(app.Name).Workload)
}

func (r *rig) WatchWorkloads(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return r.Call(ctx, pt.Watch, state.Ref{}, func() error { return r.Store.Units().WatchWorkloads(ctx, sink) })
}

func (r *rig) Workload(ctx context.Context, app state.Ref) (state.Workload, bool, error) {
	if err := r.Call(ctx, pt.Read, app, func() error { return nil }); err != nil {
		return state.Workload{}, false, err
	}
	w, found, err := r.Store.Units().Workload(ctx, app)
	if found && r.afterRead != nil {
		r.afterRead(app, &w)
	}
	return w, found, err
}

func (r *rig) HoldWorkload(ctx context.Context, app state.Ref, hold state.Hold) error {
	return r.Call(ctx, pt.Hold, app, func() error { return r.Store.Units().HoldWorkload(r.T.Context(), app, hold) })
}

func (r *rig) LiftWorkloadHold(ctx context.Context, app state.Ref, hold state.Hold) error {
	return r.Call(ctx, pt.Lift, app, func() error { return r.Store.Units().LiftWorkloadHold(r.T.Context(), app, hold) })
}

func (r *rig) ReportWorkload(ctx context.Context, app state.Ref, report state.WorkloadReport) error {
	return r.Call(ctx, pt.Report, app, func() error { return r.Store.Units().ReportWorkload(r.T.Context(), app, report) })
}

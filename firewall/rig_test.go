package firewall_test

import (
	"context"
	"net/netip"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/firewall"
	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker/reconcile"
)

var (
	office   = netip.MustParsePrefix("10.0.0.0/8")
	insider  = netip.MustParseAddr("10.1.2.3")
	outsider = netip.MustParseAddr("192.0.2.1")
)

// rig is a model, and the State of its provisioners. No units provisioner runs:
// tests put services in the cloud themselves.
type rig struct {
	*pt.Rig
	// config is what start uses. With no resync, a missed event is never made up for.
	config firewall.Config
}

// holdless is a State that simply deletes its rows.
type holdless struct{ firewall.State }

func run(t *testing.T, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Rig: pt.New(t)}
		r.config = firewall.Config{State: r, Broker: r.Cloud, Resync: -1, Backoff: pt.Backoff, Logger: pt.Logger}
		test(t, r)
	})
}

// runBoth runs a test on a State with holds, and on one without.
func runBoth(t *testing.T, test func(*testing.T, *rig)) {
	t.Helper()
	t.Run("holds", func(t *testing.T) { run(t, test) })
	t.Run("holdless", func(t *testing.T) {
		run(t, func(t *testing.T, r *rig) {
			r.config.State = holdless{r}
			test(t, r)
		})
	})
}

func (r *rig) start() *firewall.Provisioner {
	r.T.Helper()
	p, err := firewall.New(r.config)
	r.Own(p, err)
	return p
}

func onPorts(numbers ...uint16) *state.Exposure {
	var e state.Exposure
	for _, number := range numbers {
		e.Ports = append(e.Ports, state.ExposedPort{Number: number})
	}
	return &e
}

func from(e *state.Exposure, sources ...netip.Prefix) *state.Exposure {
	e.Sources = sources
	return e
}

// add records an application, and runs its service.
func (r *rig) add(name string, e *state.Exposure) state.Ref {
	r.T.Helper()
	app := r.Record(store.Application{Name: name, Exposure: e})
	r.serve(app, pt.Spec().Ports...)
	return app
}

func (r *rig) serve(app state.Ref, ports ...state.Port) {
	r.T.Helper()
	r.Must(r.Cloud.EnsureWorkload(r.T.Context(), broker.Workload{
		Application: app, Generation: 1, Scale: 1, Spec: state.Spec{Image: "web:1", Ports: ports},
	}))
}

// expose replaces an exposure; nil closes it.
func (r *rig) expose(app state.Ref, e *state.Exposure) {
	r.T.Helper()
	if e == nil {
		r.Must(r.Store.Unexpose(r.T.Context(), app))
		return
	}
	r.Must(r.Store.Expose(r.T.Context(), app, *e))
}

func (r *rig) report(app state.Ref) state.FirewallReport {
	r.T.Helper()
	return r.Status(app).Firewall.Report
}

func (r *rig) shows(app state.Ref, value state.StatusValue, text string) {
	r.T.Helper()
	r.RequireStatus(r.report(app).Status, value, text)
}

func (r *rig) reaches(client netip.Addr, app state.Ref, port uint16) bool {
	return r.Cloud.Reachable(client, state.Endpoint{Address: app.Name + ".public.invalid", Port: state.Port{Number: port}})
}

// converged checks that the cloud is as the record says, and the report says so.
func (r *rig) converged(app state.Ref) {
	r.T.Helper()
	status, have := r.Status(app), r.Cloud.Inspect(app.Name)
	want := status.Firewall
	require.True(r.T, status.Live(store.Firewall), "%+v", want)
	require.ElementsMatch(r.T, have.Endpoints, want.Report.Endpoints)
	if want.Exposure == nil {
		require.Nil(r.T, have.Exposure)
		require.Zero(r.T, want.Report.Status)
		require.Empty(r.T, want.Holds)
		return
	}
	r.shows(app, state.StatusActive, "")
	require.Equal(r.T, &broker.Exposure{Application: app, Exposure: *want.Exposure}, have.Exposure)
	require.NotEmpty(r.T, have.Endpoints)
}

// removed checks that neither State nor the cloud has the application.
func (r *rig) removed(app state.Ref) {
	r.T.Helper()
	r.RequireGone(app)
	require.Nil(r.T, r.Cloud.Inspect(app.Name).Exposure)
}

func (r *rig) WatchFirewalls(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return r.Call(ctx, pt.Watch, state.Ref{}, func() error { return r.Store.Firewall().WatchFirewalls(ctx, sink) })
}

func (r *rig) Firewall(ctx context.Context, app state.Ref) (state.Firewall, bool, error) {
	if err := r.Call(ctx, pt.Read, app, func() error { return nil }); err != nil {
		return state.Firewall{}, false, err
	}
	return r.Store.Firewall().Firewall(ctx, app)
}

func (r *rig) HoldFirewall(ctx context.Context, app state.Ref, hold state.Hold) error {
	return r.Call(ctx, pt.Hold, app, func() error { return r.Store.Firewall().HoldFirewall(r.T.Context(), app, hold) })
}

func (r *rig) LiftFirewallHold(ctx context.Context, app state.Ref, hold state.Hold) error {
	return r.Call(ctx, pt.Lift, app, func() error { return r.Store.Firewall().LiftFirewallHold(r.T.Context(), app, hold) })
}

func (r *rig) ReportFirewall(ctx context.Context, app state.Ref, report state.FirewallReport) error {
	return r.Call(ctx, pt.Report, app, func() error { return r.Store.Firewall().ReportFirewall(r.T.Context(), app, report) })
}

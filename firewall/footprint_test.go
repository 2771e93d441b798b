package firewall_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
)

const portsFootprint state.Footprint = "ports"

// planner is a broker that checks the footprint of each call.
type planner struct {
	firewall.Broker
	beforeEnsure func(state.Ref)
	t            *testing.T
}

func (planner) ExposureFootprint(_ context.Context, _ state.Ref, record state.Firewall, _ bool) state.Footprint {
	if record.Life == state.Alive && record.Exposure != nil {
		return portsFootprint
	}
	return record.Report.Footprint
}

func (p planner) EnsureExposure(ctx context.Context, want broker.Exposure) (broker.ExposureStatus, error) {
	p.beforeEnsure(want.Application)
	return p.Broker.EnsureExposure(ctx, want)
}

func (p planner) DeleteExposure(ctx context.Context, app state.Ref) (bool, error) {
	footprint, _ := broker.FootprintFrom(ctx)
	assert.Equal(p.t, portsFootprint, footprint)
	return p.Broker.DeleteExposure(ctx, app)
}

func TestFootprintIsStoredFirstAndOutlivesARestart(t *testing.T) {
	runBoth(t, func(t *testing.T, r *rig) {
		r.config.Broker = planner{r.Cloud, func(app state.Ref) { assert.Equal(t, portsFootprint, r.report(app).Footprint) }, t}
		r.config.Settle = -1
		app := r.add("web", onPorts(80))
		p := r.start()
		synctest.Wait()
		r.converged(app)
		require.NoError(t, worker.Stop(p))

		r.expose(app, nil)
		r.start()
		synctest.Wait()
		r.converged(app)
		assert.Equal(t, state.NoFootprint, r.report(app).Footprint)
	})
}

// forgetful is a State with no place for a footprint.
type forgetful struct {
	firewall.State
	reports chan<- struct{}
}

func (f forgetful) ReportFirewall(ctx context.Context, app state.Ref, report state.FirewallReport) error {
	f.reports <- struct{}{}
	report.Footprint = ""
	return f.State.ReportFirewall(ctx, app, report)
}

func TestStateThatDropsFootprintsIsNotWrittenAgain(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		reports := make(chan struct{}, 1000)
		r.config.State, r.config.Resync = forgetful{r, reports}, time.Second
		r.config.Broker = planner{r.Cloud, func(state.Ref) {}, t}
		app := r.add("web", onPorts(80))
		r.start()
		time.Sleep(time.Minute)
		r.converged(app)
		assert.Len(t, reports, 2, "the footprint, and the status")

		r.Must(r.Store.RemoveApplication(t.Context(), app))
		synctest.Wait()
		r.removed(app)
	})
}

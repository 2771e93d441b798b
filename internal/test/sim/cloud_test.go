package sim

import (
	"context"
	"sync/atomic"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/provision/provisiontest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// faultyBroker is every provisioner's Broker. Before each effect it tells the
// invariants what is about to be done.
type faultyBroker struct {
	*world
	workloads *provisiontest.Cache[broker.WorkloadStatus]
	exposures *provisiontest.Cache[struct{}]
	agent     *provisiontest.Cache[broker.ModelOperatorStatus]
}

func (w *world) newBroker() *faultyBroker {
	return &faultyBroker{
		w, provisiontest.NewCache[broker.WorkloadStatus](w.Faults), provisiontest.NewCache[struct{}](w.Faults), provisiontest.NewCache[broker.ModelOperatorStatus](w.Faults),
	}
}

func (b *faultyBroker) Unwrap() *brokertest.Fake { return b.cloud }

func (b *faultyBroker) WatchWorkloads(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return b.workloads.Watch("WatchWorkloads", b.cloud.WatchWorkloads)(ctx, sink)
}

func (b *faultyBroker) Workload(ctx context.Context, app state.Ref) (broker.WorkloadStatus, bool, error) {
	return findCached(ctx, b.world, b.workloads, "Workload", app, func(ctx context.Context) (broker.WorkloadStatus, bool, error) {
		return b.cloud.Workload(ctx, app)
	})
}

func (b *faultyBroker) EnsureWorkload(ctx context.Context, want broker.Workload) error {
	b.oracle.checkNeedsMet(want)
	var returned atomic.Bool
	defer returned.Store(true)
	return b.do(ctx, "EnsureWorkload", want.Application.Name, func(ctx context.Context) error {
		b.checkHeld("workload", want.Application, b.application(want.Application).Workload.Holds)
		defer b.oracle.observeEnsure(want, returned.Load())
		return b.cloud.EnsureWorkload(ctx, want)
	})
}

func (b *faultyBroker) DeleteWorkload(ctx context.Context, app state.Ref) (bool, error) {
	return call(ctx, b.world, "DeleteWorkload", app.Name, func(ctx context.Context) (bool, error) {
		b.checkRemoved("workload", app)
		b.oracle.checkUnneeded(app)
		defer b.oracle.observeCloud(app.Name)
		return b.cloud.DeleteWorkload(ctx, app)
	})
}

func (b *faultyBroker) WatchExposures(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return b.exposures.Watch("WatchExposures", b.cloud.WatchExposures)(ctx, sink)
}

func (b *faultyBroker) Exposed(ctx context.Context, app state.Ref) (bool, error) {
	_, exposed, err := findCached(ctx, b.world, b.exposures, "Exposed", app, func(ctx context.Context) (none struct{}, exposed bool, err error) {
		exposed, err = b.cloud.Exposed(ctx, app)
		return none, exposed, err
	})
	return exposed, err
}

func (b *faultyBroker) EnsureExposure(ctx context.Context, want broker.Exposure) (broker.ExposureStatus, error) {
	return call(ctx, b.world, "EnsureExposure", want.Application.Name, func(ctx context.Context) (broker.ExposureStatus, error) {
		// A lift that lands late can take off the hold of the next exposure, which
		// is then closed as an orphan if its record goes.
		if !b.lateLift {
			b.checkHeld("exposure", want.Application, b.application(want.Application).Firewall.Holds)
		}
		defer b.oracle.observeCloud(want.Application.Name)
		return b.cloud.EnsureExposure(ctx, want)
	})
}

func (b *faultyBroker) DeleteExposure(ctx context.Context, app state.Ref) (bool, error) {
	return call(ctx, b.world, "DeleteExposure", app.Name, func(ctx context.Context) (bool, error) {
		return b.cloud.DeleteExposure(ctx, app)
	})
}

func (b *faultyBroker) WatchModelOperator(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return b.agent.Watch("WatchModelOperator", b.cloud.WatchModelOperator)(ctx, sink)
}

func (b *faultyBroker) AgentConfig(ctx context.Context) (broker.AgentConfig, bool, error) {
	return find(ctx, b.world, "AgentConfig", "", b.cloud.AgentConfig)
}

func (b *faultyBroker) StoreAgentConfig(ctx context.Context, config broker.AgentConfig) error {
	return b.do(ctx, "StoreAgentConfig", "", func(ctx context.Context) error {
		b.checkHeld("agent configuration", state.Ref{}, b.operator().Holds)
		return b.cloud.StoreAgentConfig(ctx, config)
	})
}

func (b *faultyBroker) ModelOperator(ctx context.Context) (broker.ModelOperatorStatus, bool, error) {
	return findCached(ctx, b.world, b.agent, "ModelOperator", state.Ref{}, b.cloud.ModelOperator)
}

func (b *faultyBroker) EnsureModelOperator(ctx context.Context, want broker.ModelOperator) error {
	return b.do(ctx, "EnsureModelOperator", "", func(ctx context.Context) error {
		b.checkHeld("agent", state.Ref{}, b.operator().Holds)
		return b.cloud.EnsureModelOperator(ctx, want)
	})
}

func (b *faultyBroker) DeleteModelOperator(ctx context.Context) (bool, error) {
	return call(ctx, b.world, "DeleteModelOperator", "", func(ctx context.Context) (bool, error) {
		b.expect(b.modelRemoved, "the agent is deleted, and the model was not removed")
		return b.cloud.DeleteModelOperator(ctx)
	})
}

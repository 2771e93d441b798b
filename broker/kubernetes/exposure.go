package kubernetes

import (
	"context"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// WatchExposures implements firewall.Broker.
func (b *Broker) WatchExposures(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return b.exposures.Watch(ctx, sink)
}

// Exposed implements firewall.Broker, from the informers.
func (b *Broker) Exposed(ctx context.Context, app state.Ref) (bool, error) {
	return b.exposures.Exists(ctx, app)
}

// EnsureExposure implements firewall.Broker. Its options are "type" (ingress or
// httproute for a hostname, loadbalancer or nodeport for ports), "ingress-class",
// "gateway" ([namespace/]name) and "node-ports". Source ranges need a LoadBalancer,
// and disable its node ports unless "node-ports" is "keep".
func (b *Broker) EnsureExposure(ctx context.Context, desired broker.Exposure) (broker.ExposureStatus, error) {
	return b.exposures.Ensure(ctx, desired)
}

// DeleteExposure implements firewall.Broker. Unless ctx has a footprint that rules
// a kind out, it needs the permission to list each kind that the cluster has.
func (b *Broker) DeleteExposure(ctx context.Context, app state.Ref) (gone bool, _ error) {
	return b.exposures.Delete(ctx, app)
}

// ExposureFootprint implements firewall.Planner.
func (b *Broker) ExposureFootprint(ctx context.Context, app state.Ref, record state.Firewall, settled bool) state.Footprint {
	return b.exposures.ComputeFootprint(ctx, app, record, settled)
}

package storage

import (
	"context"

	"github.com/chandler-go/chandler/internal/provisioner"
	"github.com/chandler-go/chandler/internal/unwrap"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// records is a [State] as package provision reads it, with only the records that one
// driver serves. Storage has no generations, since a record says itself what is due.
type records struct{ d *driver }

func (r records) BatchesWrites() bool { return r.d.batchesWrites }

func (r records) TerminationContext() context.Context {
	return provisioner.GetTerminationContext(r.d.config.State)
}

func (r records) Watch(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	router, routes := unwrap.As[Router](r.d.config.State)
	if !routes {
		return r.d.config.State.WatchStorage(ctx, sink)
	}
	ours := func(pass func(state.Ref)) func(state.Ref) {
		return func(ref state.Ref) {
			if provider, known := router.StorageProvider(ref); !known || r.d.servesProvider(provider) {
				pass(ref)
			}
		}
	}
	return r.d.config.State.WatchStorage(ctx, reconcile.NewSink(reconcile.SinkFuncs[state.Ref]{
		Listed: ours(sink.Listed), Synced: sink.Synced, Changed: ours(sink.Changed), Removed: sink.Removed,
	}))
}

func (r records) Get(ctx context.Context, ref state.Ref) (state.Record[state.Storage, struct{}], bool, error) {
	item, found, err := r.d.config.State.Storage(ctx, ref)
	return state.Record[state.Storage, struct{}]{
		Ref: ref, Life: item.Life, Holds: item.Holds, Spec: item, Report: state.Report[struct{}]{Status: item.Status, Stale: item.Stale},
	}, found && r.d.serves(item), err
}

func (r records) Report(ctx context.Context, ref state.Ref, report state.Report[struct{}]) error {
	return r.d.config.State.ReportStorage(ctx, ref, report.Status)
}

func (r records) Hold(ctx context.Context, ref state.Ref, hold state.Hold) error {
	return r.d.config.State.HoldStorage(ctx, ref, hold)
}

func (r records) LiftHold(ctx context.Context, ref state.Ref, hold state.Hold) error {
	return r.d.config.State.LiftStorageHold(ctx, ref, hold)
}

func (d *driver) servesProvider(name string) bool {
	_, known := d.config.Providers[name]
	return name == d.name || !known && d.name == ""
}

func (d *driver) serves(item state.Storage) bool {
	scope := d.config.Scope
	return d.servesProvider(item.Request.Provider) && item.Scope.Machine == scope.Machine &&
		(scope.Application.UID == "" || scope.Application.UID == item.Scope.Application.UID)
}

// filter adds to the host's the records that still have clean-up due.
func (d *driver) filter(ctx context.Context, ref state.Ref) (bool, error) {
	item, found, err := d.config.State.Storage(ctx, ref)
	switch {
	case err != nil || !found:
		return false, err
	case owes(view{Storage: item, hold: d.config.Hold}):
		return true, nil
	}
	return d.manages(ctx, item)
}

// manages asks the host's filter, which has no say in a machine's storage.
func (d *driver) manages(ctx context.Context, item state.Storage) (bool, error) {
	if d.config.Filter == nil || item.Scope.Machine != "" {
		return true, nil
	}
	return d.config.Filter(ctx, item.Scope.Application)
}

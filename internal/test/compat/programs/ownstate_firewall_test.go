package programs

import (
	"context"
	"testing"

	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/statetest"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// exposures is a firewall.State with no holds: a row is simply deleted.
type exposures struct{ *table[state.Firewall] }

func newExposures() exposures {
	return exposures{newTable(func(f *state.Firewall) bool { return f.Life != state.Alive && len(f.Holds) == 0 })}
}

func (db exposures) WatchFirewalls(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return db.watch(ctx, sink)
}

func (db exposures) Firewall(_ context.Context, app state.Ref) (state.Firewall, bool, error) {
	return db.read(app)
}

func (db exposures) ReportFirewall(_ context.Context, app state.Ref, report state.FirewallReport) error {
	return db.write(app, func(f *state.Firewall) { f.Report = report })
}

func (db exposures) harness(s firewall.State) statetest.FirewallHarness {
	return statetest.FirewallHarness{
		State: s,
		Add: func(_ context.Context, name string) (state.Ref, error) {
			return db.insert(newRef(name), state.Firewall{Life: state.Alive, Generation: 1}), nil
		},
		Expose: func(_ context.Context, app state.Ref, exposure state.Exposure) error {
			if err := exposure.Validate(); err != nil {
				return err
			}
			return db.edit(app, func(f *state.Firewall) { f.Exposure = &exposure; f.Generation++ })
		},
		Unexpose: func(_ context.Context, app state.Ref) error {
			return db.edit(app, func(f *state.Firewall) { f.Exposure = nil; f.Generation++ })
		},
		Remove: func(_ context.Context, app state.Ref) error {
			return db.edit(app, func(f *state.Firewall) { f.Life = state.Dying })
		},
	}
}

// heldExposures adds the optional holds.
type heldExposures struct{ exposures }

var _ firewall.Holder = heldExposures{}

func (db heldExposures) HoldFirewall(_ context.Context, app state.Ref, hold state.Hold) error {
	return db.transact(app, func(r *row[state.Firewall]) error { return addHold(r.record.Life, &r.record.Holds, hold) })
}

func (db heldExposures) LiftFirewallHold(_ context.Context, app state.Ref, hold state.Hold) error {
	return ignoreMissing(db.write(app, func(f *state.Firewall) { dropHold(&f.Holds, hold) }))
}

func TestOwnFirewallStateKeepsTheContract(t *testing.T) {
	t.Parallel()
	t.Run("WithoutHolds", func(t *testing.T) {
		statetest.TestFirewall(t, func(*testing.T) statetest.FirewallHarness { db := newExposures(); return db.harness(db) })
	})
	t.Run("WithHolds", func(t *testing.T) {
		statetest.TestFirewall(t, func(*testing.T) statetest.FirewallHarness { db := newExposures(); return db.harness(heldExposures{db}) })
	})
}

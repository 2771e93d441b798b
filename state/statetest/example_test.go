package statetest_test

import (
	"context"
	"testing"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/statetest"
	"github.com/chandler-go/chandler/state/store"
)

// A host calls a suite from a test of its own, with its State in place of the
// bundled one.
func Example() {
	testFirewallState := func(t *testing.T) {
		statetest.TestFirewall(t, func(t *testing.T) statetest.FirewallHarness {
			st, err := store.New(store.Config{})
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = st.Close() })
			return statetest.FirewallHarness{
				State: st.Firewall(),
				Add: func(ctx context.Context, name string) (state.Ref, error) {
					return st.AddApplication(ctx, store.Application{Name: name})
				},
				Expose:   st.Expose,
				Unexpose: st.Unexpose,
				Remove:   st.RemoveApplication,
			}
		})
	}
	_ = testFirewallState // in a test file: func TestFirewallState(t *testing.T)
	// Output:
}

func ExampleTestUnits() {
	// A host would return its own database, with its own methods for the edits.
	openEmptyDatabase := func(t *testing.T) *store.Store {
		db, err := store.New(store.Config{})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = db.Close() })
		return db
	}

	// This is a Test function.
	_ = func(t *testing.T) {
		statetest.TestUnits(t, func(t *testing.T) statetest.UnitsHarness {
			db := openEmptyDatabase(t)
			return statetest.UnitsHarness{
				State: db.Units(),
				Add: func(ctx context.Context, name string) (state.Ref, error) {
					return db.AddApplication(ctx, store.Application{Name: name})
				},
				SetSpec: db.SetSpec, Scale: db.Scale, Remove: db.RemoveApplication,
			}
		})
	}
}

package statetest_test

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/statetest"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// table is a State as a host would write it over SQL: it is polled, has a unique
// name column, ignores contexts, and is no firewall.Holder. It can have a fault.
type table struct {
	fault string
	mu    sync.Mutex
	rows  map[state.Ref]*row
}

type row struct {
	version  int
	workload state.Workload
	firewall state.Firewall
}

func newTable(fault string) *table { return &table{fault: fault, rows: map[state.Ref]*row{}} }

func (db *table) with(app state.Ref, use func(*row) error) error {
	db.mu.Lock()
	defer db.mu.Unlock()
	for ref, r := range db.rows {
		if ref == app || db.fault == "finds by name" && ref.Name == app.Name {
			err := use(r)
			if r.workload.Life != state.Alive && (len(r.workload.Holds) == 0 || db.fault == "ignores holds") {
				delete(db.rows, ref)
			}
			return err
		}
	}
	return errors.NotFoundf("application %s", app)
}

func (db *table) edit(app state.Ref, change func(*row)) error {
	return db.with(app, func(r *row) error {
		r.version++
		change(r)
		return nil
	})
}

func (db *table) add(_ context.Context, name string) (state.Ref, error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	for ref := range db.rows {
		if ref.Name == name {
			return state.Ref{}, errors.AlreadyExistsf("application %q", name)
		}
	}
	ref := state.Ref{UID: state.NewUID(), Name: name}
	if db.fault == "uses the name as UID" {
		ref.UID = state.UID(name)
	}
	db.rows[ref] = &row{
		workload: state.Workload{Life: state.Alive, Generation: 1},
		firewall: state.Firewall{Life: state.Alive, Generation: 1},
	}
	return ref, nil
}

func (db *table) remove(_ context.Context, app state.Ref) error {
	return db.edit(app, func(r *row) { r.workload.Life = state.Dying })
}

func (db *table) WatchWorkloads(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return reconcile.Poll(reconcile.PollConfig[state.Ref, int]{
		Interval: time.Millisecond,
		List: func(context.Context) (map[state.Ref]int, error) {
			db.mu.Lock()
			defer db.mu.Unlock()
			versions := map[state.Ref]int{}
			for ref, r := range db.rows {
				if db.fault != "lists only the living" || r.workload.Life == state.Alive {
					versions[ref] = r.version
				}
			}
			return versions, nil
		},
	})(ctx, sink)
}

func (db *table) WatchFirewalls(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return db.WatchWorkloads(ctx, sink)
}

func (db *table) Workload(ctx context.Context, app state.Ref) (w state.Workload, found bool, _ error) {
	if db.fault == "takes failure for absence" && ctx.Err() != nil {
		return w, false, nil
	}
	err := db.with(app, func(r *row) error {
		w = r.workload
		if db.fault != "shares its spec" {
			w.Spec = w.Spec.Clone()
		}
		w.Holds, w.Report = slices.Clone(w.Holds), w.Report.Clone()
		w.Report.Status.Since = w.Report.Status.Since.In(time.FixedZone("east", 3600))
		w.Mounts = slices.DeleteFunc(slices.Clone(w.Mounts), func(m state.Mount) bool { return m.Ordinal >= w.Scale })
		slices.SortFunc(w.Mounts, func(a, b state.Mount) int {
			return cmp.Or(cmp.Compare(a.Ordinal, b.Ordinal), cmp.Compare(a.Storage, b.Storage))
		})
		return nil
	})
	return w, err == nil, nil
}

func (db *table) Firewall(_ context.Context, app state.Ref) (f state.Firewall, found bool, _ error) {
	err := db.with(app, func(r *row) error {
		f = r.firewall
		f.Exposure, f.Report = f.Exposure.Clone(), f.Report.Clone()
		return nil
	})
	return f, err == nil, nil
}

func (db *table) HoldWorkload(_ context.Context, app state.Ref, hold state.Hold) error {
	return db.with(app, func(r *row) error {
		if r.workload.Life != state.Alive && db.fault != "holds the dying" {
			return state.ErrNotAlive
		}
		if !slices.Contains(r.workload.Holds, hold) {
			r.workload.Holds = append(r.workload.Holds, hold)
		}
		return nil
	})
}

func (db *table) LiftWorkloadHold(_ context.Context, app state.Ref, hold state.Hold) error {
	_ = db.with(app, func(r *row) error {
		r.workload.Holds = slices.DeleteFunc(r.workload.Holds, func(h state.Hold) bool { return h == hold })
		return nil
	})
	return nil
}

func (db *table) ReportWorkload(_ context.Context, app state.Ref, report state.WorkloadReport) error {
	return db.with(app, func(r *row) error {
		if db.fault == "wakes on reports" {
			r.version++
		}
		wasStale := r.workload.Report.Stale
		r.workload.Report = report.Clone()
		switch db.fault {
		case "confirms a stale report":
			r.workload.Report.Stale = false
		case "never confirms":
			r.workload.Report.Stale = wasStale
		}
		return nil
	})
}

func (db *table) ReportFirewall(_ context.Context, app state.Ref, report state.FirewallReport) error {
	return db.with(app, func(r *row) error {
		r.firewall.Report = report.Clone()
		return nil
	})
}

// reopen marks what the previous process wrote as stale.
func (db *table) reopen(context.Context) (units.State, error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	for _, r := range db.rows {
		r.workload.Report.Stale = db.fault != "loses staleness"
		if db.fault != "lists stale mounts" {
			r.workload.Mounts = nil
		}
	}
	return db, nil
}

func (db *table) units(timeout time.Duration) statetest.UnitsHarness {
	return statetest.UnitsHarness{
		State: db, Add: db.add, Remove: db.remove, Reopen: db.reopen, Patience: timeout,
		SetSpec: func(_ context.Context, app state.Ref, spec state.Spec) error {
			if db.fault == "loses secrets" {
				spec.Pull.Password = state.NewSecret("[redacted]")
			}
			return db.edit(app, func(r *row) { r.workload.Spec, r.workload.Generation = &spec, r.workload.Generation+1 })
		},
		Scale: func(_ context.Context, app state.Ref, scale int) error {
			return db.edit(app, func(r *row) {
				if r.workload.Scale = scale; db.fault != "scales in one generation" {
					r.workload.Generation++
				}
			})
		},
		Attach: func(_ context.Context, app state.Ref, mount state.Mount) error {
			return db.edit(app, func(r *row) { r.workload.Mounts = append(r.workload.Mounts, mount) })
		},
	}
}

func (db *table) firewall(timeout time.Duration) statetest.FirewallHarness {
	set := func(app state.Ref, exposure *state.Exposure) error {
		return db.edit(app, func(r *row) { r.firewall.Exposure, r.firewall.Generation = exposure, r.firewall.Generation+1 })
	}
	return statetest.FirewallHarness{
		State: db, Add: db.add, Remove: db.remove, Patience: timeout,
		Expose: func(_ context.Context, app state.Ref, exposure state.Exposure) error {
			if db.fault == "loses sources" {
				exposure.Sources = nil
			}
			return set(app, &exposure)
		},
		Unexpose: func(_ context.Context, app state.Ref) error { return set(app, nil) },
	}
}

const faultVariable = "STATETEST_FAULT"

func TestPolledTableKeepsTheContracts(t *testing.T) {
	fault := os.Getenv(faultVariable)
	var timeout time.Duration
	if fault != "" {
		timeout = 500 * time.Millisecond
	}
	t.Run("units", func(t *testing.T) {
		statetest.TestUnits(t, func(*testing.T) statetest.UnitsHarness { return newTable(fault).units(timeout) })
	})
	t.Run("modeloperator", func(t *testing.T) {
		statetest.TestModelOperator(t, func(*testing.T) statetest.ModelOperatorHarness { return newModelRow(fault).harness(timeout) })
	})
	t.Run("firewall", func(t *testing.T) {
		statetest.TestFirewall(t, func(*testing.T) statetest.FirewallHarness { return newTable(fault).firewall(timeout) })
	})
}

// The suites fail the test that runs them, so each fault gets a process.
func TestSuitesFindFaults(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	for fault, check := range map[string]string{
		"finds by name":             "units/RecordIsKnownByItsUID",
		"uses the name as UID":      "firewall/SuccessorInheritsNothing",
		"ignores holds":             "units/HeldRecordGoesWithItsLastHold",
		"lists only the living":     "units/HeldRecordGoesWithItsLastHold",
		"holds the dying":           "units/HoldIsRefusedUnlessAlive",
		"takes failure for absence": "units/EndedContextNeverLooksLikeAbsenceOrSuccess",
		"shares its spec":           "units/CallersShareNoMemoryWithTheState",
		"wakes on reports":          "units/ReportIsNoChange",
		"loses secrets":             "units/SpecIsKeptWholeWithItsSecrets",
		"scales in one generation":  "units/SpecAndScaleAreChanges",
		"loses staleness":           "units/ReportIsStaleInANewProcessUntilItIsRepeated",
		"never confirms":            "units/ReportIsStaleInANewProcessUntilItIsRepeated",
		"confirms a stale report":   "units/StaleReportConfirmsNothing",
		"lists stale mounts":        "units/MountsOmitStaleAttachments",
		"loses sources":             "firewall/ExposureIsKeptWholeAndEachEditIsAChange",
		"loses the pull password":   "modeloperator/InfoIsKeptWholeAndEachEditIsAChange",
		"rotates in one generation": "modeloperator/EachRotationIsAChange",
		"replaces the password":     "modeloperator/PasswordsAreASet",
		"ignores case":              "modeloperator/OnlyTheExactPasswordIsAccepted",
		"ignores the revision":      "modeloperator/LateKeepOnlyChangesNothing",
		"counts for a revision":     "modeloperator/LateKeepOnlyChangesNothing",
		"keeps any password":        "modeloperator/KeepOnlyNeverAddsAPassword",
		"wakes on passwords":        "modeloperator/PasswordIsNoChange",
		"lets the removed log in":   "modeloperator/PasswordsLastAsLongAsTheModel",
	} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			name := "TestPolledTableKeepsTheContracts/" + check
			cmd := exec.CommandContext(t.Context(), self, "-test.run", name)
			cmd.Env = append(os.Environ(), faultVariable+"="+fault, "GORACE=atexit_sleep_ms=0")
			out, err := cmd.CombinedOutput()
			assert.Error(t, err)
			assert.Contains(t, string(out), "--- FAIL: "+name)
		})
	}
}

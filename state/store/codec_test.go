package store_test

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/state"
)

// committed returns how many bytes write gives the backend.
func (f fixture) committed(write func()) (bytes int) {
	f.disk.before = func(changes []backend.Record) error {
		for _, r := range changes {
			bytes += len(r.ID) + len(r.Value)
		}
		return nil
	}
	write()
	f.disk.before = nil
	return bytes
}

func TestOneUnitsChangeStoresNoMoreAmongMany(t *testing.T) {
	among := func(scale int) int {
		f := newFixture(t)
		large := state.Spec{Image: "v1", Env: map[string]string{"PADDING": fmt.Sprintf("%*d", scale, 0)}}
		app, units := f.addWeb(large, scale), make([]state.Unit, scale)
		for i := range units {
			units[i] = unit(i, "data", "logs")
		}
		f.applied(app, units...)
		units[7].Status.Message = "changed"
		return f.committed(func() { f.applied(app, units...) })
	}
	few := among(10)
	require.Positive(t, few)
	require.LessOrEqual(t, among(10_000), few+few/10)
}

var someUnit = rapid.Custom(func(t *rapid.T) state.Unit {
	u := unit(rapid.IntRange(0, 11).Draw(t, "ordinal"), "data")
	u.ID += rapid.SampledFrom([]string{"", "", "", "/", `"`}).Draw(t, "suffix")
	u.UID = rapid.SampledFrom([]state.UID{"", "a"}).Draw(t, "uid")
	since := func() time.Time { return time.Unix(rapid.Int64Range(1, 2).Draw(t, "since"), 0).UTC() }
	u.Status, u.Filesystems[0].Status = state.Status{Value: state.StatusRunning, Since: since()}, state.Status{Since: since()}
	return u
})

func TestAnyReportsOfUnitsAreLoadedAsTheyWereGiven(test *testing.T) {
	rapid.Check(test, func(t *rapid.T) {
		f := newFixture(test)
		app := f.add("web")
		for round := range 6 {
			units := rapid.SliceOfN(someUnit, 0, 12).Draw(t, "units")
			if rapid.IntRange(0, 3).Draw(t, "order") > 0 {
				units = inOrder(units)
			}
			require.NoError(t, f.Units().ReportWorkload(test.Context(), app, state.WorkloadReport{
				Generation: 1, Status: state.Waiting(fmt.Sprint(round)), Units: units,
			}))
			require.Equal(t, f.get(app), f.reopen().get(app))
		}
		require.NoError(t, f.RemoveApplication(test.Context(), app))
		require.Len(t, f.disk.records, 1, "only the model's record is left")
	})
}

func inOrder(units []state.Unit) []state.Unit {
	compare := func(a, b state.Unit) int {
		return cmp.Or(cmp.Compare(a.Ordinal, b.Ordinal), cmp.Compare(a.ID, b.ID), cmp.Compare(a.UID, b.UID))
	}
	slices.SortFunc(units, compare)
	return slices.CompactFunc(units, func(a, b state.Unit) bool { return compare(a, b) == 0 })
}

// JSON changes such an ID, which is also part of the record's own.
func TestUnitWhoseIDIsNotUTF8LeavesNoRecordBehind(t *testing.T) {
	f := newFixture(t)
	app, units := f.add("web"), make([]state.Unit, 6)
	for i := range units {
		units[i] = unit(i)
	}
	units[0].ID, units[1].UID = "\xff\xfe", "\xff"
	f.applied(app, units...)
	f = f.reopen()
	f.must(f.RemoveApplication(t.Context(), app))
	require.Empty(t, f.reopen().all())
}

package store_test

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/test/sample"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

const errDiskFull = errors.ConstError("disk full")

// gate makes each commit wait for its outcome.
func (f fixture) gate() chan<- error {
	outcome := make(chan error)
	f.disk.before = func([]backend.Record) error { return <-outcome }
	return outcome
}

func (f fixture) beginAdd(ctx context.Context, name string) <-chan error {
	return begin(func() error {
		_, err := f.AddApplication(ctx, store.Application{Name: name})
		return err
	})
}

func TestConcurrentWritesShareACommitAndAreUnseenUntilThen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		take, outcome := events(t, f.WatchApplications), f.gate()
		first := f.beginAdd(t.Context(), "first")
		var others []<-chan error
		for i := range 20 {
			others = append(others, f.beginAdd(t.Context(), fmt.Sprint("app", i)))
		}
		assert.Empty(t, f.all())
		assert.Empty(t, take())

		outcome <- nil
		require.NoError(t, <-first)
		assert.Equal(t, []string{"changed first"}, take())
		assert.Empty(t, others[0])

		outcome <- nil
		for _, result := range others {
			assert.NoError(t, <-result)
		}
		assert.Len(t, f.all(), 21)
	})
}

func TestHostsWriteOvertakesABacklogOfHolds(t *testing.T) {
	const holdCount = 1100
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		web, outcome := f.add("web"), f.gate()
		first := f.beginAdd(t.Context(), "first")
		results := make(chan error, holdCount)
		for range holdCount {
			go func() { results <- f.Units().HoldWorkload(t.Context(), web, state.Hold(state.NewUID())) }()
		}
		synctest.Wait()
		edit, closing := f.beginAdd(t.Context(), "second"), begin(f.Close)

		outcome <- nil
		outcome <- nil
		require.NoError(t, cmp.Or(<-first, <-edit))
		synctest.Wait()
		require.Less(t, len(results), holdCount)
		close(outcome)
		for range holdCount {
			require.NoError(t, <-results, "Close waits for the backlog")
		}
		require.NoError(t, <-closing)
	})
}

func TestRefusedWriteLeavesTheRestOfItsCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := newFixture(t), t.Context()
		web, outcome := f.add("web"), f.gate()
		f.beginAdd(ctx, "first")
		before := begin(func() error { return f.Scale(ctx, web, 7) })
		// This removes "first" and adds "new" before it fails on "web".
		refused := begin(func() error { return f.SetApplications(ctx, []store.Application{{Name: "new"}, {Name: "web"}}) })
		after, twin := f.beginAdd(ctx, "new"), f.beginAdd(ctx, "new")
		close(outcome)

		assert.NoError(t, <-before)
		assert.ErrorIs(t, <-refused, errors.NotValid)
		assert.NoError(t, <-after)
		assert.ErrorIs(t, <-twin, errors.AlreadyExists)
		assert.Equal(t, 7, f.get(web).Workload.Scale)
		assert.Len(t, f.all(), 3)
		assert.Equal(t, f.all(), f.reopen().all())
	})
}

func TestFailedCommitFailsAllItsWritesAndLeavesNothingVisible(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := newFixture(t), t.Context()
		web := f.add("web")
		before, take, outcome := f.all(), events(t, f.WatchApplications), f.gate()
		take()
		results := []<-chan error{
			f.beginAdd(ctx, "first"),
			f.beginAdd(ctx, "db"),
			begin(func() error { return f.RemoveApplication(ctx, web) }),
			// This changes nothing, but only because of the write before it.
			begin(func() error { return f.RemoveApplication(ctx, web) }),
		}
		outcome <- errDiskFull
		outcome <- errDiskFull
		for _, result := range results {
			assert.ErrorIs(t, <-result, errDiskFull)
		}
		assert.Equal(t, before, f.all())
		assert.Empty(t, take())

		close(outcome)
		assert.Equal(t, []state.Ref{f.add("db"), web}, f.reopen().refs())
	})
}

func TestBackendThatPanicsFailsOnlyThatCommit(t *testing.T) {
	f := newFixture(t)
	web := f.add("web")
	f.disk.before = func([]backend.Record) error { panic("bad sector") }
	assert.ErrorContains(t, f.Scale(t.Context(), web, 2), "bad sector")
	f.disk.before = nil
	assert.NoError(t, f.Scale(t.Context(), web, 2))
}

func TestSecondWriterOnOneBackendGetsAConflict(t *testing.T) {
	f := newFixture(t)
	web := f.add("web")
	stale := f.reopen()
	require.NoError(t, f.Scale(t.Context(), web, 2))
	assert.ErrorIs(t, stale.Scale(t.Context(), web, 3), backend.ErrConflict)
}

func TestQueuedWriteOutlastsItsContextAndClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		ctx, cancel := context.WithCancel(t.Context())
		outcome := f.gate()
		first, queued, closed := f.beginAdd(ctx, "first"), f.beginAdd(ctx, "queued"), begin(f.Close)
		cancel()
		synctest.Wait()
		assert.Empty(t, queued)
		assert.Empty(t, closed)

		close(outcome)
		assert.NoError(t, <-first)
		assert.NoError(t, <-queued)
		assert.NoError(t, <-closed)
		assert.Len(t, f.reopen().all(), 2)
	})
}

func TestReopeningKeepsEveryFieldAndWritesNothing(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	for i, exposure := range sample.Exposures() {
		app := f.add(fmt.Sprint("app", i))
		require.NoError(t, f.SetSpec(ctx, app, sample.Spec()))
		require.NoError(t, f.Expose(ctx, app, exposure))
		require.NoError(t, f.Units().HoldWorkload(ctx, app, "units"))
		require.NoError(t, f.Firewall().HoldFirewall(ctx, app, "firewall"))
		require.NoError(t, f.Units().ReportWorkload(ctx, app, sample.WorkloadReport(2)))
		require.NoError(t, f.Firewall().ReportFirewall(ctx, app, sample.FirewallReport(2)))
	}
	f.addDying("web")
	_, err := f.AddApplication(ctx, store.Application{Name: "web"})
	require.NoError(t, err)

	revision, reopened := f.disk.revision, f.reopen()
	assert.Equal(t, f.Model(), reopened.Model())
	assert.Equal(t, f.all(), reopened.all())
	assert.Equal(t, sample.Spec(), *reopened.all()[0].Workload.Spec)
	assert.Equal(t, revision, f.disk.revision)
}

func TestDiskAgreesWithMemoryAfterAnyCallsAndFailures(test *testing.T) {
	rapid.Check(test, func(t *rapid.T) {
		f, ctx := newFixture(test), test.Context()
		refs := []state.Ref{f.add("web")}
		name := func() string { return rapid.SampledFrom([]string{"web", "db"}).Draw(t, "name") }
		app := func() state.Ref { return rapid.SampledFrom(refs).Draw(t, "app") }
		calls := []func() error{
			func() error { return f.SetApplications(ctx, []store.Application{{Name: name(), Spec: spec("v2")}}) },
			func() error { return f.Scale(ctx, app(), rapid.IntRange(0, 2).Draw(t, "scale")) },
			func() error { return f.RemoveApplication(ctx, app()) },
			func() error { return f.Units().HoldWorkload(ctx, app(), "units") },
			func() error { return f.Firewall().HoldFirewall(ctx, app(), "units") },
			func() error { return f.Units().LiftWorkloadHold(ctx, app(), "units") },
			func() error { return f.ForceHoldOff(ctx, app(), "units") },
			func() error {
				_, err := f.AddApplication(ctx, store.Application{Name: name()})
				return err
			},
		}
		for range 25 {
			f.disk.before = nil
			if rapid.IntRange(0, 4).Draw(t, "luck") == 4 {
				f.disk.before = func([]backend.Record) error { return errDiskFull }
			}
			before := f.all()
			if calls[rapid.IntRange(0, len(calls)-1).Draw(t, "call")]() != nil {
				require.Equal(t, before, f.all())
			}
			reopened, err := store.OpenBackend(f.disk, store.Config{})
			require.NoError(t, err)
			stored, err := reopened.Applications(ctx)
			require.NoError(t, err)
			require.Equal(t, f.all(), stored)
			refs = append(f.refs(), refs[len(refs)-1])
		}
	})
}

func TestModelIsSetOnceAndNeverTakenForAnother(t *testing.T) {
	d, uuid := newDisk(), state.NewUID()
	s, err := store.OpenBackend(d, store.Config{Model: state.Model{Name: "shop", UUID: uuid}})
	require.NoError(t, err)
	assert.Equal(t, state.Ref{UID: uuid, Name: "shop"}, s.Model().Ref())
	assert.NoError(t, s.Model().Validate())

	for _, same := range []state.Model{{}, {Name: "shop"}, s.Model()} {
		again, err := store.OpenBackend(d, store.Config{Model: same})
		require.NoError(t, err)
		assert.Equal(t, s.Model(), again.Model())
	}
	for _, other := range []state.Model{{Name: "bank"}, {UUID: state.NewUID()}, {ControllerUUID: state.NewUID()}} {
		_, err := store.OpenBackend(d, store.Config{Model: other})
		assert.ErrorIs(t, err, errors.NotValid)
		assert.ErrorContains(t, err, `holds model "shop"`)
	}
	assert.Zero(t, d.closes)
}

func TestRecordsThatBreakTheRulesAreRefused(t *testing.T) {
	f := newFixture(t)
	old, fresh := [2]string{"application", string(f.addDying("web").UID)}, [2]string{"application", string(f.add("web").UID)}
	model := [2]string{"model", string(f.Model().UUID)}
	type records = map[[2]string][]byte
	replace := func(key [2]string, from, to string) func(records) {
		return func(r records) { r[key] = bytes.Replace(r[key], []byte(from), []byte(to), 1) }
	}
	for want, damage := range map[string]func(records){
		"unknown kind":            func(r records) { r[[2]string{"machine", "0"}] = []byte("{}") },
		"invalid JSON at byte 20": func(r records) { r[old] = r[old][:20] },
		fmt.Sprint("invalid JSON at byte ", len(f.disk.records[old])): func(r records) { r[old] = append(bytes.Clone(r[old]), '}') },
		`unknown field "/size"`: replace(old, `"scale"`, `"size"`),
		"0 model records":       func(r records) { delete(r, model) },
		"corrupt model record":  replace(model, "default", "Default"),
		"repeats another":       replace(fresh, `"queued":true,`, ""),
		"predecessor that is not there": func(r records) {
			delete(r, old)
			delete(r, [2]string{"spec", old[1]})
		},
		"its application is not there": func(r records) { delete(r, fresh) },
	} {
		d := &disk{records: maps.Clone(f.disk.records), revision: f.disk.revision}
		damage(d.records)
		_, err := store.OpenBackend(d, store.Config{})
		assert.ErrorIs(t, err, errors.NotValid, want)
		assert.ErrorContains(t, err, want)
		assert.Equal(t, f.disk.revision, d.revision)
	}
}

func TestRemovalIsSavedBesideAnAdditionThatHasNoRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := newFixture(t), t.Context()
		web, gate := f.add("web"), make(chan struct{})
		f.disk.before = func(changes []backend.Record) error {
			if <-gate; slices.ContainsFunc(changes, func(r backend.Record) bool { return r.Value != nil }) {
				return backend.ErrNoRoom
			}
			return nil
		}
		f.beginAdd(ctx, "first")
		added, removed := f.beginAdd(ctx, "second"), begin(func() error { return f.RemoveApplication(ctx, web) })
		close(gate)
		assert.ErrorIs(t, <-added, backend.ErrNoRoom)
		assert.NoError(t, <-removed)
		assert.Empty(t, f.reopen().all())
	})
}

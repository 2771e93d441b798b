package store_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/sample"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker/reconcile"
)

func TestBadInputIsRefusedWithItsRule(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	web := f.add("web")
	before := f.all()
	add := func(app store.Application) error {
		_, err := f.AddApplication(ctx, app)
		return err
	}
	_, badModel := store.New(store.Config{Model: state.Model{UUID: "7"}})
	for want, err := range map[string]error{
		`model UUID "7"`: badModel,
		`application "Db": name must be lower case`:      add(store.Application{Name: "Db"}),
		`application "db": scale -1`:                     add(store.Application{Name: "db", Scale: -1}),
		`application "db": spec: must have an image`:     add(store.Application{Name: "db", Spec: &state.Spec{}}),
		`application "db": exposure: a path`:             add(store.Application{Name: "db", Exposure: &state.Exposure{Path: "/"}}),
		`application "web": image "a b"`:                 f.SetSpec(ctx, web, *spec("a b")),
		`application "web": scale 10001`:                 f.Scale(ctx, web, state.MaxScale+1),
		`application "web": exposure: hostname "A"`:      f.Expose(ctx, web, state.Exposure{Hostname: "A"}),
		`application "web": UID ""`:                      f.RemoveApplication(ctx, state.Ref{Name: "web"}),
		`record "db": UID ""`:                            f.WaitRemoved(ctx, state.Ref{Name: "db"}),
		`provisioner "dns"`:                              f.WaitLive(ctx, web, "dns"),
		`hold "A"`:                                       f.Units().HoldWorkload(ctx, web, "A"),
		`hold "B"`:                                       f.Firewall().HoldFirewall(ctx, web, "B"),
		`hold ""`:                                        f.ForceHoldOff(ctx, web, ""),
		"Generation 2 must not be past the record's":     f.Units().ReportWorkload(ctx, web, state.WorkloadReport{Generation: 2}),
		"Generation 3 must not be past the record's":     f.Firewall().ReportFirewall(ctx, web, state.FirewallReport{Generation: 3}),
		`application "db": must be listed once`:          f.SetApplications(ctx, []store.Application{{Name: "db"}, {Name: "db"}}),
		`application "": name must not be empty`:         f.SetApplications(ctx, []store.Application{{Name: "db"}, {}}),
		`application "web": spec must not be taken away`: f.SetApplications(ctx, []store.Application{{Name: "db"}, {Name: "web"}}),
	} {
		assert.ErrorIs(t, err, errors.NotValid, want)
		assert.ErrorContains(t, err, want)
	}
	assert.ErrorIs(t, add(store.Application{Name: "web"}), errors.AlreadyExists)
	assert.Equal(t, before, f.all())
}

func edits(ctx context.Context, s *store.Store, app state.Ref) map[string]error {
	return map[string]error{
		"SetSpec":      s.SetSpec(ctx, app, *spec("v2")),
		"Scale":        s.Scale(ctx, app, 2),
		"Expose":       s.Expose(ctx, app, state.Exposure{}),
		"Unexpose":     s.Unexpose(ctx, app),
		"HoldWorkload": s.Units().HoldWorkload(ctx, app, "other"),
		"HoldFirewall": s.Firewall().HoldFirewall(ctx, app, "other"),
		"WaitLive":     s.WaitLive(ctx, app),
	}
}

func TestOnlyALivingApplicationCanBeEdited(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	web, dying := f.add("web"), f.addDying("old")
	before := f.all()
	for ref, kind := range map[state.Ref]error{
		{}: errors.NotValid, {UID: state.NewUID(), Name: "web"}: errors.NotFound, {UID: web.UID, Name: "db"}: errors.NotFound,
		dying: state.ErrNotAlive,
	} {
		for call, err := range edits(ctx, f.Store, ref) {
			assert.ErrorIs(t, err, kind, "%s of %s", call, ref)
		}
	}
	assert.ErrorIs(t, f.RemoveApplication(ctx, state.Ref{UID: web.UID, Name: "db"}), errors.NotFound)
	assert.NoError(t, f.RemoveApplication(ctx, dying))
	assert.NoError(t, f.RemoveApplication(ctx, state.Ref{UID: state.NewUID(), Name: "web"}))
	assert.Equal(t, before, f.all())
}

func everyCall(ctx context.Context, s *store.Store, app state.Ref) map[string]error {
	calls := edits(ctx, s, app)
	_, calls["AddApplication"] = s.AddApplication(ctx, store.Application{Name: "db"})
	_, _, calls["Application"] = s.Application(ctx, app)
	_, calls["Applications"] = s.Applications(ctx)
	_, _, calls["FindApplication"] = s.FindApplication(ctx, app.Name)
	_, _, calls["Workload"] = s.Units().Workload(ctx, app)
	_, _, calls["Firewall"] = s.Firewall().Firewall(ctx, app)
	calls["SetApplications"] = s.SetApplications(ctx, nil)
	calls["RemoveApplication"] = s.RemoveApplication(ctx, app)
	calls["WaitRemoved"] = s.WaitRemoved(ctx, app)
	calls["ForceHoldOff"] = s.ForceHoldOff(ctx, app, "units")
	calls["LiftWorkloadHold"] = s.Units().LiftWorkloadHold(ctx, app, "units")
	calls["LiftFirewallHold"] = s.Firewall().LiftFirewallHold(ctx, app, "units")
	calls["ReportWorkload"] = s.Units().ReportWorkload(ctx, app, sample.WorkloadReport(1))
	calls["ReportFirewall"] = s.Firewall().ReportFirewall(ctx, app, sample.FirewallReport(1))
	calls["WatchApplications"] = s.WatchApplications(ctx, reconcile.Sink[state.Ref]{})
	calls["WatchWorkloads"] = s.Units().WatchWorkloads(ctx, reconcile.Sink[state.Ref]{})
	_, calls["AddStorage"] = s.AddStorage(ctx, store.StorageParams{Name: "data", Request: sample.StorageRequest()})
	_, _, calls["StorageRecord"] = s.StorageRecord(ctx, app)
	_, calls["StorageRecords"] = s.StorageRecords(ctx)
	_, calls["ReleasedStorage"] = s.ReleasedStorage(ctx)
	calls["AttachStorage"] = s.AttachStorage(ctx, app, store.AttachmentParams{Machine: "0"})
	calls["DetachStorage"] = s.DetachStorage(ctx, app, "0")
	calls["RemoveStorage"] = s.RemoveStorage(ctx, app, state.Keep)
	calls["ForgetReleased"] = s.ForgetReleased(ctx, app)
	calls["WaitStorage"] = s.WaitStorage(ctx, app)
	calls["LiftStorageHold"] = s.Storage().LiftStorageHold(ctx, app, "storage")
	calls["LiftAttachmentHold"] = s.Storage().LiftAttachmentHold(ctx, app, app.UID, "storage")
	calls["WatchStorage"] = s.Storage().WatchStorage(ctx, reconcile.Sink[state.Ref]{})
	calls["WatchFirewalls"] = s.Firewall().WatchFirewalls(ctx, reconcile.Sink[state.Ref]{})
	return calls
}

func TestEveryCallFailsOnceItsContextHasEndedOrTheStoreIsClosed(t *testing.T) {
	f := newFixture(t)
	web := f.add("web")
	revision := f.disk.revision
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for call, err := range everyCall(ended, f.Store, web) {
		assert.ErrorIs(t, err, context.Canceled, call)
	}
	require.NoError(t, f.Close())
	require.NoError(t, f.Close())
	for call, err := range everyCall(t.Context(), f.Store, web) {
		assert.ErrorIs(t, err, store.ErrClosed, call)
	}
	assert.Equal(t, revision, f.disk.revision)
	assert.Equal(t, 1, f.disk.closes)
}

func TestEachWriteWakesOnlyThoseItConcernsAndARepeatNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := newFixture(t), t.Context()
		web := f.add("web")
		watches := map[string]func() []string{
			"host": events(t, f.WatchApplications), "units": events(t, f.Units().WatchWorkloads), "firewall": events(t, f.Firewall().WatchFirewalls),
		}
		woken := func() (who []string) {
			for name, take := range watches {
				if len(take()) > 0 {
					who = append(who, name)
				}
			}
			return who
		}
		require.Len(t, woken(), 3)
		for i, step := range []struct {
			write func() error
			wakes []string
		}{
			{func() error { return f.SetSpec(ctx, web, sample.Spec()) }, []string{"units"}},
			{func() error { return f.Scale(ctx, web, 0) }, []string{"units"}},
			{func() error { return f.Expose(ctx, web, sample.Exposures()[0]) }, []string{"firewall"}},
			{func() error { return f.Unexpose(ctx, web) }, []string{"firewall"}},
			{func() error { return f.Units().HoldWorkload(ctx, web, "units") }, nil},
			{func() error { return f.Firewall().HoldFirewall(ctx, web, "firewall") }, nil},
			{func() error { return f.Units().ReportWorkload(ctx, web, sample.WorkloadReport(3)) }, nil},
			{func() error { return f.Firewall().ReportFirewall(ctx, web, sample.FirewallReport(3)) }, nil},
			{func() error { return f.RemoveApplication(ctx, web) }, []string{"units", "firewall"}},
			{func() error { return f.Units().LiftWorkloadHold(ctx, web, "units") }, nil},
			{func() error { return f.Firewall().LiftFirewallHold(ctx, web, "firewall") }, []string{"units", "firewall"}},
		} {
			revision := f.disk.revision
			require.NoError(t, step.write())
			assert.ElementsMatch(t, append(step.wakes, "host"), woken(), "step %d", i)
			require.NoError(t, step.write())
			assert.Empty(t, woken(), "step %d again", i)
			assert.Equal(t, revision+1, f.disk.revision, "step %d", i)
		}
		assert.Empty(t, f.all())
		assert.Len(t, f.disk.records, 1, "only the model is left")
	})
}

func TestHostSharesNoMemoryWithTheStore(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	full := func(name string) store.Application {
		return store.Application{Name: name, Spec: new(sample.Spec()), Exposure: &sample.Exposures()[0]}
	}
	given := []store.Application{full("set"), full("added"), full("edited")}
	require.NoError(t, f.SetApplications(ctx, given[:1]))
	_, err := f.AddApplication(ctx, given[1])
	require.NoError(t, err)
	edited := f.add("edited")
	require.NoError(t, f.SetSpec(ctx, edited, *given[2].Spec))
	require.NoError(t, f.Expose(ctx, edited, *given[2].Exposure))

	sample.Scribble(&given)
	sample.Scribble(new(f.all()))
	sample.Scribble(new(f.get(edited)))
	require.Len(t, f.all(), 3)
	for _, app := range f.all() {
		assert.Equal(t, sample.Spec(), *app.Workload.Spec, app.Ref.Name)
		assert.Equal(t, sample.Exposures()[0], *app.Firewall.Exposure, app.Ref.Name)
	}
}

func TestSetApplicationsAddsChangesAndRemovesInOneCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := newFixture(t), t.Context()
		changed, same, _, held := f.add("changed"), f.add("same"), f.add("dropped"), f.add("held")
		require.NoError(t, f.Firewall().HoldFirewall(ctx, held, "firewall"))
		take, revision := events(t, f.WatchApplications), f.disk.revision
		take()
		for range 2 {
			require.NoError(t, f.SetApplications(ctx, []store.Application{
				{Name: "same", Spec: spec("v1"), Scale: 1}, {Name: "changed", Spec: spec("v2"), Scale: 4}, {Name: "new"},
			}))
		}
		assert.Equal(t, revision+1, f.disk.revision)
		assert.Equal(t, []string{"changed changed", "changed held", "changed new", "removed dropped"}, take())
		assert.Equal(t, state.Workload{Life: state.Alive, Generation: 2, Revision: 2, Spec: spec("v2"), Scale: 4}, f.get(changed).Workload)
		assert.Equal(t, state.Generation(1), f.get(same).Workload.Generation)
		assert.Equal(t, state.Dying, f.get(held).Life)

		require.NoError(t, f.SetApplications(ctx, nil))
		assert.Equal(t, []state.Ref{held}, f.refs())
	})
}

func TestSuccessorIsHiddenFromProvisionersUntilTheOldOneHasGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := newFixture(t), t.Context()
		old := f.addDying("web")
		_, found, err := f.FindApplication(ctx, "web")
		require.NoError(t, err)
		assert.False(t, found)

		require.NoError(t, f.RemoveApplication(ctx, f.add("web")))
		fresh := f.add("web")
		require.NoError(t, f.Scale(ctx, fresh, 5))
		f = f.reopen()

		got, _, err := f.FindApplication(ctx, "web")
		require.NoError(t, err)
		assert.Equal(t, fresh, got)
		assert.Equal(t, []state.Ref{old, fresh}, f.refs())
		assert.Contains(t, f.get(fresh).Summary.Message, "earlier application")
		_, err = f.AddApplication(ctx, store.Application{Name: "web"})
		assert.ErrorIs(t, err, errors.AlreadyExists)

		take := events(t, f.Units().WatchWorkloads)
		assert.Equal(t, []string{"listed web"}, take())
		_, found, err = f.Units().Workload(ctx, fresh)
		require.NoError(t, err)
		assert.False(t, found)
		assert.ErrorIs(t, f.Units().HoldWorkload(ctx, fresh, "units"), errors.NotFound)

		require.NoError(t, f.Units().LiftWorkloadHold(ctx, old, "units"))
		assert.Equal(t, []string{"changed web", "removed web"}, take())
		w, _, err := f.Units().Workload(ctx, fresh)
		require.NoError(t, err)
		assert.Equal(t, 5, w.Scale)
	})
}

func TestProvisionersHoldApartAndAHostCanForceAHoldOff(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	web := f.add("web")
	require.NoError(t, f.Units().HoldWorkload(ctx, web, "shard"))
	require.NoError(t, f.Firewall().HoldFirewall(ctx, web, "shard"))
	require.NoError(t, f.RemoveApplication(ctx, web))
	require.NoError(t, f.Units().LiftWorkloadHold(ctx, web, "shard"))
	assert.Equal(t, []state.Hold{"shard"}, f.get(web).Firewall.Holds)

	assert.ErrorIs(t, f.ForceHoldOff(ctx, web, "other"), errors.NotFound)
	require.NoError(t, f.ForceHoldOff(ctx, web, "shard"))
	assert.Empty(t, f.all())
}

func TestReportThatArrivesAfterANewerOneIsDropped(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	web := f.add("web")
	require.NoError(t, f.Scale(ctx, web, 2))
	require.NoError(t, f.Expose(ctx, web, state.Exposure{}))
	f.reportUnits(web, state.StatusActive, 2)
	f.reportFirewall(web, state.StatusActive)
	before := f.get(web)
	require.NoError(t, f.Units().ReportWorkload(ctx, web, sample.WorkloadReport(1)))
	require.NoError(t, f.Firewall().ReportFirewall(ctx, web, sample.FirewallReport(1)))
	assert.Equal(t, before, f.get(web))
}

func TestRefOfAFailedFindIsRefusedAsThat(t *testing.T) {
	s, err := store.New(store.Config{})
	require.NoError(t, err)
	ref, found, err := s.FindApplication(t.Context(), "web")
	require.NoError(t, err)
	require.False(t, found)
	err = s.WaitLive(t.Context(), ref)
	require.ErrorIs(t, err, errors.NotValid)
	assert.ErrorContains(t, err, "a Find that found nothing")
}

func TestNameWithoutAUIDIsNotValidInEveryCall(t *testing.T) {
	s, err := store.New(store.Config{})
	require.NoError(t, err)
	ctx, web := t.Context(), state.Ref{Name: "web"}
	_, _, readErr := s.Application(ctx, web)
	for i, err := range []error{readErr, s.Scale(ctx, web, 1), s.Unexpose(ctx, web), s.WaitLive(ctx, web), s.RemoveApplication(ctx, web), s.WaitRemoved(ctx, web)} {
		require.ErrorIs(t, err, errors.NotValid, "call %d", i)
	}
}

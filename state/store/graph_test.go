package store_test

import (
	"testing"
	"testing/synctest"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// putDatabase gives owner a Required resource of its own name.
func (h *machine) putDatabase(owner, url string) state.Ref {
	ref, err := h.databases.Put(h.t.Context(), store.Resource[string]{Name: owner, Owner: h.find(owner), Required: true, Spec: url})
	h.must(err)
	synctest.Wait()
	return ref
}

// startStuckRemoval removes "old" in an edit of "web" that waits for a failing job.
func (h *machine) startStuckRemoval() (original []store.Application, old state.Ref) {
	original = []store.Application{needing("web", "old"), withPorts(withStorage(needing("old"), "data", destroyed), 5432)}
	original[1].Exposure = &state.Exposure{}
	h.must(h.apply(original...))
	old = h.find("old")
	h.cloud.Impose("migrate", brokertest.FailingJob)
	h.must(h.apply(needing("web", "migrate"), newJob("migrate")))
	return original, old
}

func TestRevertCancelsAPendingRemoval(t *testing.T) {
	runOnMachine(t, func(t *testing.T, h *machine) {
		original, old := h.startStuckRemoval()
		storage, status := h.item("old/data/0"), h.get(old)
		assert.Equal(t, state.Dying, status.Life)
		assert.Equal(t, "removing: waiting for web to stop using it", status.Summary.Message)
		assert.Nil(t, h.cloud.Inspect("old").Exposure)
		assert.Zero(t, h.find("old"))
		assert.ErrorIs(t, h.Scale(t.Context(), old, 2), state.ErrNotAlive)

		assert.Equal(t, "remove migrate 1 unit\nkeep old its removal is cancelled\nexpose old all its ports to anyone\n", h.getPlan(original...))
		h.must(h.apply(original...))
		h.requireLive("web", "old")
		assert.Equal(t, old, h.find("old"))
		assert.Equal(t, storage, h.item("old/data/0"))
	})
}

func TestAddApplicationCancelsAPendingRemoval(t *testing.T) {
	runOnMachine(t, func(t *testing.T, h *machine) {
		_, old := h.startStuckRemoval()
		added, err := h.AddApplication(t.Context(), store.Application{Name: "old", Scale: 1})
		h.must(err)
		assert.Equal(t, old, added)
		h.requireLive("old")
	})
}

func TestApplicationWithAPendingRemovalStartsAfterAReboot(t *testing.T) {
	runOnMachine(t, func(t *testing.T, h *machine) {
		h.startStuckRemoval()
		lift := h.cloud.Impose("old", brokertest.SlowStart)
		h.restartHost(true)
		synctest.Wait()
		assert.Empty(t, h.cloud.Inspect("web").Status.Units, "web starts after the need that its units use")
		lift()
		synctest.Wait()
		assert.Len(t, h.cloud.Inspect("old").Status.Units, 1)
		assert.Len(t, h.cloud.Inspect("web").Status.Units, 1)
	})
}

func TestRenameWithImportStopsTheUsersFirstAndConverges(t *testing.T) {
	runOnMachine(t, func(t *testing.T, h *machine) {
		h.must(h.apply(withStorage(needing("db"), "data"), newJob("migrate", "db"), needing("web", "db", "migrate"), needing("proxy", "web")))
		id, proxy := h.item("db/data/0").Info.ProviderID, h.cloud.Inspect("proxy").Status.Units
		renamed := []store.Application{withStorage(needing("pg"), "data", importing(id)), newJob("migrate", "pg"), needing("web", "pg", "migrate"), needing("proxy", "web")}
		assert.Contains(t, h.getPlan(renamed...), "stop web")

		lift := h.cloud.Impose("web", brokertest.SlowStop)
		h.must(h.apply(renamed...))
		assert.Equal(t, state.StatusRunning, h.cloud.Inspect("db").Status.Units[0].Status.Value, "db outlasts the units of web")
		assert.Equal(t, state.Waiting("storage pg/data/0: waiting for db/data/0 to be released").Message, h.get(h.find("pg")).Summary.Message)
		lift()
		h.requireLive("pg", "migrate", "web", "proxy")
		assert.Len(t, h.all(), 4)
		assert.Equal(t, id, h.item("pg/data/0").Info.ProviderID)
		assert.Equal(t, proxy, h.cloud.Inspect("proxy").Status.Units)
	})
}

func TestRenameOfAStorageEntryWithImportConverges(t *testing.T) {
	runOnMachine(t, func(t *testing.T, h *machine) {
		h.must(h.apply(withStorage(needing("db"), "data")))
		id := h.item("db/data/0").Info.ProviderID
		h.must(h.apply(withStorage(needing("db"), "tables", importing(id))))
		h.requireLive("db")
		assert.Equal(t, id, h.item("db/tables/0").Info.ProviderID)
	})
}

func TestImportOfStorageThatTheSameEditDestroysIsRefused(t *testing.T) {
	runOnMachine(t, func(t *testing.T, h *machine) {
		h.must(h.apply(withStorage(needing("db"), "data", destroyed)))
		renamed := withStorage(needing("pg"), "data", importing(h.item("db/data/0").Info.ProviderID))
		assert.Contains(t, h.getPlan(renamed), "refuse pg")
		err := h.apply(renamed)
		assert.ErrorIs(t, err, errors.NotValid)
		assert.ErrorContains(t, err, "db/data/0 is removed with on-remove: destroy")
		h.requireLive("db")
	})
}

func TestRemovalOfARequiredResourceIsPendingWhileItsOwnerHasUnits(t *testing.T) {
	runOnMachine(t, func(t *testing.T, h *machine) {
		h.must(h.apply(needing("web")))
		ref := h.putDatabase("web", "url")
		units := h.cloud.Inspect("web").Status.Units
		h.must(h.databases.Remove(t.Context(), ref))
		synctest.Wait()
		assert.Equal(t, units, h.cloud.Inspect("web").Status.Units)
		assert.Equal(t, "database web: removing: waiting for the units of web to stop using it", h.get(h.find("web")).Summary.Message)

		assert.Equal(t, ref, h.putDatabase("web", "url"), "a Put cancels the removal")
		h.requireLive("web")
		h.must(h.databases.Remove(t.Context(), ref))
		h.must(h.Scale(t.Context(), h.find("web"), 0))
		h.must(h.WaitRemoved(t.Context(), ref))
	})
}

func TestNeedOutlivesTheResourcesThatItsUserOwns(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	f.must(f.SetApplications(ctx, []store.Application{needing("web", "db"), needing("db")}))
	f.activate("db")
	f.activate("web")
	web, db, roles := f.find("web"), f.find("db"), table[string, int](f, "dns")
	role := f.putHeld(roles, "role", web)
	plan, err := f.Plan(ctx, nil)
	f.must(err)
	assert.Contains(t, plan, store.Change{Application: "web", Action: store.ActionDestroy, Resource: "dns/role", Detail: "it is deleted with web"})

	f.must(f.SetApplications(ctx, nil))
	f.must(f.Units().LiftWorkloadHold(ctx, web, "units"))
	require.Equal(t, state.Alive, f.reopen().get(db).Workload.Life)
	f.must(roles.LiftHold(ctx, role, "dns"))
	require.Equal(t, state.Dying, f.get(db).Workload.Life)
}

func TestRemovedApplicationsThatUseEachOtherBothGo(t *testing.T) {
	runOnMachine(t, func(t *testing.T, h *machine) {
		h.must(h.apply(needing("a", "b"), needing("b")))
		h.cloud.Impose("migrate", brokertest.FailingJob)
		reversed := needing("b", "a")
		reversed.Scale = 0 // This makes the edit current at once.
		h.must(h.apply(needing("a", "migrate"), reversed, newJob("migrate")))
		require.Equal(t, []string{"b"}, h.given("a").Spec.Needs)
		require.Equal(t, []string{"a"}, h.given("b").Spec.Needs)
		h.must(h.apply())
		assert.Empty(t, h.all())
	})
}

func TestFailedNeedOfOnlyTheStableRevisionKeepsNoEditFromStarting(t *testing.T) {
	runOnMachine(t, func(t *testing.T, h *machine) {
		h.cloud.FailSpecs(func(spec state.Spec) bool { return spec.Image == "bad" })
		h.must(h.apply(needing("db"), needing("cache", "db"), needing("web", "cache")))
		h.must(h.apply(withImage(needing("web"), "bad")))
		h.cloud.FailSpecs(func(spec state.Spec) bool { return spec.Image != "fixed" })
		finishStart := h.cloud.Impose("db", brokertest.SlowStart)
		h.restartHost(true)
		h.must(h.apply(withImage(needing("web"), "fixed")))
		finishStart()
		h.requireLive("web")
		assert.Len(t, h.all(), 1)
	})
}

func TestPendingRemovalEndsThePauseOfItsUnits(t *testing.T) {
	runOnMachine(t, func(t *testing.T, h *machine) {
		h.must(h.apply(needing("old"), needing("web", "old")))
		h.must(h.Pause(t.Context(), h.find("old")))
		synctest.Wait()
		h.must(h.cloud.LoseWorkload("old"))
		synctest.Wait()
		require.Nil(t, h.cloud.Inspect("old").Workload)
		h.cloud.Impose("migrate", brokertest.FailingJob)
		h.must(h.apply(needing("web", "migrate"), newJob("migrate")))
		assert.Len(t, h.cloud.Inspect("old").Status.Units, 1, "the host can no longer resume it")
	})
}

func TestFirstStartInAPauseWaitsForTheNeedsOfTheCurrentRevision(t *testing.T) {
	runOnMachine(t, func(t *testing.T, h *machine) {
		finishStart := h.cloud.Impose("db", brokertest.SlowStart)
		h.must(h.apply(needing("db"), needing("web", "db")))
		h.must(h.Pause(t.Context(), h.find("web")))
		h.must(h.apply(needing("db"), needing("web")))
		assert.Empty(t, h.cloud.Inspect("web").Status.Units)
		finishStart()
		synctest.Wait()
		assert.Len(t, h.cloud.Inspect("web").Status.Units, 1)
	})
}

func TestLateFailureReportKeepsTheVariablesOfARequiredResource(t *testing.T) {
	runOnMachine(t, func(t *testing.T, h *machine) {
		h.must(h.apply(needing("web")))
		ref := h.putDatabase("web", "url")
		units := h.cloud.Inspect("web").Status.Units
		h.stop()
		record, _, err := h.databases.Get(t.Context(), ref)
		h.must(err)
		record.Report.Status, record.Report.SecretEnv = state.Status{Value: state.StatusError, Message: "timeout"}, nil
		h.must(h.databases.Report(t.Context(), ref, record.Report))
		h.start()
		h.requireLive("web")
		assert.Equal(t, units, h.cloud.Inspect("web").Status.Units)
	})
}

func TestEditToScaleZeroCompletesDuringAStopForAnImport(t *testing.T) {
	runOnMachine(t, func(t *testing.T, h *machine) {
		h.must(h.apply(withStorage(needing("db"), "data"), needing("web", "db")))
		pg := withStorage(needing("pg"), "data", importing(h.item("db/data/0").Info.ProviderID))
		finishStop := h.cloud.Impose("web", brokertest.SlowStop)
		h.must(h.apply(pg, needing("web", "pg")))
		web := withImage(needing("web", "pg"), "next")
		web.Scale = 0
		h.must(h.apply(pg, web))
		finishStop()
		h.requireLive("pg", "web")
	})
}

func TestHoldDoesNotMakeAFirstStartSkipTheRolloutOfANeed(t *testing.T) {
	runOnMachine(t, func(t *testing.T, h *machine) {
		h.must(h.apply(needing("db")))
		h.stop()
		defer h.start()
		h.must(h.apply(withImage(needing("db"), "next"), needing("web", "db")))
		h.must(h.Units().HoldWorkload(t.Context(), h.find("web"), "units"))
		assert.Equal(t, []string{"db"}, h.given("web").StartAfter)
	})
}

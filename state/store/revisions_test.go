package store_test

import (
	"bytes"
	"regexp"
	"testing"
	"testing/synctest"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// getExposure returns what the firewall provisioner is given.
func (f fixture) getExposure(name string) *state.Exposure {
	record, _, err := f.Firewall().Firewall(f.t.Context(), f.find(name))
	f.must(err)
	return record.Exposure
}

// reportHalt reports that unit 0 has failed on the current revision, and that the others run.
func (f fixture) reportHalt(name string) state.Halt {
	w := f.given(name)
	report := state.WorkloadReport{
		Generation: w.Generation, Applied: w.Generation, Status: state.Status{Value: state.StatusError, Message: "halted"},
		Halt: state.Halt{Revision: w.Revision, Cause: "exit status 1"},
	}
	for ordinal := range w.Scale {
		u := unit(ordinal)
		u.Current, u.Status.Value = ordinal == 0, state.StatusRunning
		if u.Current {
			u.Status.Value = state.StatusError
		}
		report.Units = append(report.Units, u)
	}
	f.must(f.Units().ReportWorkload(f.t.Context(), f.find(name), report))
	return report.Halt
}

func newJob(name string, needs ...string) store.Application {
	app := needing(name, needs...)
	app.Spec.Job = true
	return app
}

func withImage(app store.Application, image string) store.Application {
	app.Spec = app.Spec.Clone()
	app.Spec.Image = image
	return app
}

func withPorts(app store.Application, numbers ...uint16) store.Application {
	app.Spec = app.Spec.Clone()
	app.Spec.Ports = nil
	for _, number := range numbers {
		app.Spec.Ports = append(app.Spec.Ports, state.Port{Number: number})
	}
	return app
}

func withStorage(app store.Application, name string, edits ...func(*state.StorageSpec)) store.Application {
	entry := data(edits...).Storage["data"]
	entry.Provider = "fake"
	app.Spec = app.Spec.Clone()
	app.Spec.Storage = entries{name: entry}
	return app
}

// runOnMachine runs test with the provisioners on the fakes, in simulated time.
func runOnMachine(t *testing.T, test func(*testing.T, *machine)) {
	synctest.Test(t, func(t *testing.T) { test(t, newMachine(t)) })
}

func (h *machine) requireLive(names ...string) {
	h.t.Helper()
	synctest.Wait()
	for _, name := range names {
		status := h.get(h.find(name))
		require.True(h.t, status.Live(), "%s: %s", name, status.Summary)
	}
}

func (h *machine) getPlan(apps ...store.Application) string {
	plan, err := h.Plan(h.t.Context(), apps)
	h.must(err)
	return regexp.MustCompile(` +`).ReplaceAllString(plan.String(), " ")
}

func TestStableRevisionAndHaltOutlastARestartWithTheirSecretsAndNeeds(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	web, db := needing("web", "db"), withPorts(needing("db"), 5432)
	web.Scale, web.Spec.SecretEnv = 2, map[string]state.Secret{"KEY": state.NewSecret("old")}
	f.must(f.SetApplications(ctx, []store.Application{web, db}))
	roles := table[string, int](f, "roles")
	role, err := roles.Put(ctx, store.Resource[string]{Name: "web", Owner: f.find("web")})
	f.must(err)
	reportPassword := func(password string) {
		f.must(roles.Report(ctx, role, state.Report[int]{Generation: 1, SecretEnv: map[string]state.Secret{"PASSWORD": state.NewSecret(password)}}))
	}
	reportPassword("first")
	f.activate("db")
	f.activate("web")
	stable := f.given("web")
	require.Nil(t, stable.Stable)

	reportPassword("second")
	web.Spec.SecretEnv["KEY"] = state.NewSecret("new")
	f.must(f.SetSpec(ctx, f.find("web"), *web.Spec))
	f.must(f.SetSpec(ctx, f.find("db"), *withPorts(db, 5433).Spec))
	halt := f.reportHalt("web")

	f = f.restart()
	w := f.given("web")
	assert.Equal(t, &state.Revision{Spec: *stable.Spec, Needs: stable.Needs}, w.Stable)
	assert.Equal(t, "first", w.Stable.Spec.SecretEnv["PASSWORD"].Reveal())
	assert.Equal(t, "second", w.Spec.SecretEnv["PASSWORD"].Reveal())
	assert.Equal(t, halt, w.Report.Halt)

	f.activate("web")
	assert.Nil(t, f.given("web").Stable)
	assert.NotContains(t, f.disk.records, [2]string{"stable", string(f.find("web").UID)})
}

func TestEditAtScaleZeroNeverStartsTheOldRevision(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	web := f.add("web")
	f.activate("web")
	f.must(f.Scale(ctx, web, 0))
	f.must(f.SetSpec(ctx, web, *spec("v2")))
	f.must(f.Scale(ctx, web, 3))
	assert.Nil(t, f.given("web").Stable)
}

func TestStorageOfTheStableRevisionEndsAsTheHostLastSaid(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	web := f.runWeb(data(destroyed), 1)
	kept := data()
	kept.Image = "v2"
	f.must(f.SetSpec(ctx, web, kept))
	f.must(f.SetSpec(ctx, web, *spec("v3")))
	require.Len(t, f.given("web").Stable.Mounts, 1)
	require.Empty(t, f.given("web").Mounts)

	f.applied(web, unit(0))
	f.provision()
	assert.Len(t, f.released(), 1)
}

func TestFailedEditGrowsOnlyTheFailedUnitsStorageAndCanBeReverted(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	web, bad := f.runWeb(data(), 3), data(doubled)
	bad.Image = "misspelled"
	f.must(f.SetSpec(ctx, web, bad))
	assert.Zero(t, f.item("web/data/0").GrowTo)
	f.reportHalt("web")
	for name, expected := range map[string]state.Size{"web/data/0": 2 * state.MiB, "web/data/1": 0, "web/data/2": 0} {
		assert.Equal(t, expected, f.item(name).GrowTo, name)
	}

	grown := f.item("web/data/0")
	grown.Info.Size = 2 * state.MiB
	f.must(f.Storage().RecordStorage(ctx, grown.Ref, *grown.Info))
	f.must(f.SetSpec(ctx, web, data()))
	f.applied(web, unit(0, "data"), unit(1, "data"), unit(2, "data"))
	f.must(f.Scale(ctx, web, 4))
	assert.Equal(t, 2*state.MiB, f.item("web/data/0").Request.Size)
}

func TestExposureOfAWaitingEditNeverLeadsToAPrivatePort(t *testing.T) {
	runOnMachine(t, func(t *testing.T, h *machine) {
		h.must(h.apply(withPorts(needing("web"), 9000)))
		web, lift := withPorts(needing("web", "migrate"), 80, 9000), h.cloud.Impose("migrate", brokertest.SlowJob)
		web.Exposure = &state.Exposure{Ports: []state.ExposedPort{{Number: 18080}}}
		h.must(h.apply(web, newJob("migrate")))
		assert.Nil(t, h.cloud.Inspect("web").Exposure)

		lift()
		h.requireLive("web")
		assert.Equal(t, web.Exposure, h.getExposure("web"))
	})
}

func TestExposureThatFollowsAMovedPortStaysOpenWhileTheEditWaits(t *testing.T) {
	f := newFixture(t)
	exposeOn := func(web store.Application, target uint16) store.Application {
		web.Exposure = &state.Exposure{Ports: []state.ExposedPort{{Number: 18080, Target: target}}}
		return web
	}
	original := exposeOn(withPorts(needing("web"), 8080), 8080)
	f.must(f.SetApplications(t.Context(), []store.Application{original}))
	f.activate("web")
	f.must(f.SetApplications(t.Context(), []store.Application{exposeOn(withPorts(needing("web", "db"), 9090), 9090), needing("db")}))
	assert.Equal(t, original.Exposure, f.getExposure("web"))

	f.must(f.SetApplications(t.Context(), []store.Application{exposeOn(withPorts(needing("web", "db"), 8080, 9090), 9090), needing("db")}))
	assert.Nil(t, f.getExposure("web"), "this edit makes 8080 private")
}

func TestNewPortsWaitUntilTheOldExposureIsClosed(t *testing.T) {
	runOnMachine(t, func(t *testing.T, h *machine) {
		web := withPorts(needing("web"), 80)
		web.Exposure = &state.Exposure{Ports: []state.ExposedPort{{Number: 18080}}}
		h.must(h.apply(web))
		lift := h.cloud.Impose("web", brokertest.SlowClose)
		h.must(h.apply(withPorts(needing("web"), 9000, 80)))
		assert.Equal(t, web.Spec.Ports, h.given("web").Spec.Ports)
		assert.Contains(t, h.get(h.find("web")).Summary.Message, "to close the previous exposure")

		lift()
		h.requireLive("web")
	})
}

func TestJobWaitsForTheDesiredRevisionOfItsNeed(t *testing.T) {
	runOnMachine(t, func(t *testing.T, h *machine) {
		migrate, api, seed := newJob("migrate"), needing("api", "migrate"), newJob("seed", "api")
		h.must(h.apply(migrate, api, seed))
		lift := h.cloud.Impose("migrate", brokertest.SlowJob)
		h.must(h.apply(withImage(migrate, "v2"), withImage(api, "v2"), withImage(seed, "v2"), newJob("index", "api")))
		assert.Equal(t, "v1", h.given("seed").Spec.Image)
		assert.Nil(t, h.cloud.Inspect("index").Workload, "a new job waits too")

		lift()
		h.requireLive("migrate", "api", "seed", "index")
	})
}

func TestHaltedNeedKeepsNoDependantFromStartingAgain(t *testing.T) {
	f := newFixture(t)
	db := needing("db")
	db.Scale = 2
	f.must(f.SetApplications(t.Context(), []store.Application{needing("web", "db"), db}))
	f.activate("db")
	f.activate("web")
	f.must(f.SetSpec(t.Context(), f.find("db"), *spec("bad")))
	f = f.restart()
	assert.Equal(t, []string{"db"}, f.given("web").StartAfter)
	f.reportHalt("db")
	assert.Empty(t, f.given("web").StartAfter)
}

func TestJobRunsAgainWhenAllStorageOfItsNeedIsReplaced(t *testing.T) {
	runOnMachine(t, func(t *testing.T, h *machine) {
		db, migrate := withStorage(needing("db"), "data"), newJob("migrate", "db")
		h.must(h.apply(db, migrate))
		first := h.given("migrate").Run
		db.Spec.Storage["logs"] = db.Spec.Storage["data"]
		h.must(h.apply(db, migrate))
		require.Equal(t, first, h.given("migrate").Run, "some of the storage stays")

		db = withStorage(db, "empty")
		assert.Contains(t, h.getPlan(db, migrate), "run migrate")
		lift := h.cloud.Impose("db", brokertest.SlowStart)
		h.must(h.apply(db, migrate))
		assert.Equal(t, first, h.given("migrate").Report.Succeeded, "the run waits for the new units")
		lift()
		h.requireLive("db", "migrate")
		assert.Greater(t, h.given("migrate").Report.Succeeded, first)
	})
}

func TestPauseCoversOwnedResources(t *testing.T) {
	runOnMachine(t, func(t *testing.T, h *machine) {
		h.must(h.apply(needing("web")))
		getURL := func() string { return h.cloud.Inspect("web").Workload.Spec.SecretEnv["DATABASE_URL"].Reveal() }
		role := h.putDatabase("web", "first")
		h.must(h.Pause(t.Context(), h.find("web")))
		h.putDatabase("web", "second")
		stored, _, err := h.databases.Get(t.Context(), role)
		h.must(err)
		assert.Equal(t, "first", stored.Report.SecretEnv["DATABASE_URL"].Reveal(), "the driver has not applied it")

		h.restartHost(true)
		synctest.Wait()
		assert.Equal(t, "first", getURL())
		h.must(h.Resume(t.Context(), h.find("web")))
		h.requireLive("web")
		assert.Equal(t, "second", getURL())
	})
}

func TestReferenceToAnApplicationThatIsNoNeedIsRefusedInANewEditOnly(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	web, db := needing("web"), withPorts(needing("db"), 5432)
	web.Spec.SecretEnv = map[string]state.Secret{"URL": state.NewSecret("postgres://hunter2@$(DB_HOST)")}
	const remedy = `application "web": uses $(DB_HOST), which is set only for a need; add "db" to its needs`
	require.EqualError(t, f.SetApplications(ctx, []store.Application{web, db}), remedy)

	f.must(f.SetApplications(ctx, []store.Application{web}))
	f.must(f.SetApplications(ctx, []store.Application{web, db}))
	err := f.SetSpec(ctx, f.find("web"), *withImage(web, "v2").Spec)
	assert.ErrorIs(t, err, errors.NotValid)
	assert.EqualError(t, err, remedy)

	web.Spec.Needs, web.Spec.Command = []string{"db"}, []string{"$(DB_PORT_5433)"}
	assert.ErrorContains(t, f.SetSpec(ctx, f.find("web"), *web.Spec), `"db" has no port 5433`)

	web.Spec.Command = nil
	f.must(f.SetSpec(ctx, f.find("web"), *web.Spec))
	f.activate("web")
	web.Spec.Needs = []string{"pg"}
	assert.ErrorContains(t, f.SetApplications(ctx, []store.Application{web, needing("pg")}), `uses $(DB_HOST), but "db" is being removed`)
}

// removeRevisions rewrites the application records as format 2 had them.
func (f fixture) removeRevisions(replacements ...string) fixture {
	for key, value := range f.disk.records {
		switch key[0] {
		case "stable":
			delete(f.disk.records, key)
		case "application":
			value = regexp.MustCompile(`"(revision":\d+|isStable":true|stable":\{\}),`).ReplaceAll(value, nil)
			if len(replacements) > 0 {
				value = bytes.Replace(value, []byte(replacements[0]), []byte(replacements[1]), 1)
			}
			f.disk.records[key] = value
		}
	}
	return f.restart()
}

func TestFormat2SpecIsStableUnlessItsRolloutIsUnderWay(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	finished, rolling := f.add("finished"), f.add("rolling")
	f.must(f.Scale(ctx, rolling, 2))
	f.applied(finished, unit(0))
	f.activate("rolling")
	f.must(f.SetSpec(ctx, rolling, *spec("bad")))
	f.must(f.Units().ReportWorkload(ctx, rolling, state.WorkloadReport{Generation: 3, Applied: 3, Units: []state.Unit{unit(0), {ID: "old", Ordinal: 1}}}))

	f = f.removeRevisions()
	f.must(f.SetSpec(ctx, finished, *spec("v3")))
	f.must(f.SetSpec(ctx, rolling, *spec("v3")))
	assert.Equal(t, "v1", f.given("finished").Stable.Spec.Image)
	assert.Nil(t, f.given("rolling").Stable)
}

func TestFormat2ExposureOfAWaitingEditIsClosed(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	f.must(f.SetApplications(ctx, []store.Application{withPorts(needing("web"), 9000)}))
	f.activate("web")
	f.must(f.SetApplications(ctx, []store.Application{withPorts(needing("web", "db"), 80, 9000), needing("db")}))

	f = f.removeRevisions(`"exposureGeneration":1,`, `"exposureGeneration":2,"exposure":{"ports":[{"number":18080}]},`)
	require.NotNil(t, f.get(f.find("web")).Firewall.Exposure)
	assert.Nil(t, f.getExposure("web"))
	f.activate("db")
	f.applied(f.find("web"))
	assert.Equal(t, &state.Exposure{Ports: []state.ExposedPort{{Number: 18080}}}, f.getExposure("web"))
}

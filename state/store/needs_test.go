package store_test

import (
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/sample"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func needing(name string, needs ...string) store.Application {
	return store.Application{Name: name, Spec: &state.Spec{Image: "v1", Needs: needs}, Scale: 1}
}

func (f fixture) find(name string) state.Ref {
	f.t.Helper()
	ref, _, err := f.FindApplication(f.t.Context(), name)
	require.NoError(f.t, err)
	return ref
}

// given returns what the units provisioner reads.
func (f fixture) given(name string) state.Workload {
	f.t.Helper()
	w, _, err := f.Units().Workload(f.t.Context(), f.find(name))
	require.NoError(f.t, err)
	return w
}

// activate holds an application, and reports that it runs or has succeeded.
func (f fixture) activate(name string) {
	f.t.Helper()
	ref, w := f.find(name), f.given(name)
	require.NoError(f.t, f.Units().HoldWorkload(f.t.Context(), ref, "units"))
	require.NoError(f.t, f.Units().ReportWorkload(f.t.Context(), ref, state.WorkloadReport{
		Generation: w.Generation, Status: state.Status{Value: state.StatusActive}, Succeeded: w.Run,
	}))
}

func TestNeedsThatCannotBeMetAreRefusedWithNothingWritten(t *testing.T) {
	ctx, f := t.Context(), newFixture(t)
	migrate := store.Application{Name: "migrate", Spec: &state.Spec{Image: "v1", Job: true, Needs: []string{"db"}}}
	require.NoError(t, f.SetApplications(ctx, []store.Application{needing("web", "migrate"), migrate, needing("db")}))
	revision := f.disk.revision
	_, addErr := f.AddApplication(ctx, needing("api", "db", "cache"))
	for cause, err := range map[string]error{
		`"api": needs "cache", which is unknown`:       addErr,
		`"web": needs "db2", which is unknown`:         f.SetSpec(ctx, f.find("web"), *needing("web", "db2").Spec),
		"cycle: migrate -> db -> web -> migrate":       f.SetSpec(ctx, f.find("db"), *needing("db", "web").Spec),
		"cycle: db -> db":                              f.SetSpec(ctx, f.find("db"), *needing("db", "db").Spec),
		`cannot be removed while "migrate" needs it`:   f.RemoveApplication(ctx, f.find("db")),
		`"migrate": needs "db", which is unknown`:      f.SetApplications(ctx, []store.Application{migrate}),
		`"migrate": a job cannot be exposed`:           f.Expose(ctx, f.find("migrate"), state.Exposure{}),
		`"migrate": scale 2: must be 0 or 1 for a job`: f.Scale(ctx, f.find("migrate"), 2),
	} {
		assert.ErrorIs(t, err, errors.NotValid, cause)
		assert.ErrorContains(t, err, cause)
	}
	assert.Equal(t, revision, f.disk.revision)
}

func TestPendingSpecAndJobsSuccessOutliveARestart(t *testing.T) {
	ctx, f := t.Context(), newFixture(t)
	migrate := func(image string) store.Application {
		return store.Application{Name: "db", Spec: &state.Spec{Image: image, Job: true}, Scale: 1}
	}
	require.NoError(t, f.SetApplications(ctx, []store.Application{needing("web", "db"), migrate("v1")}))
	f.activate("db")
	f.activate("web")
	f = f.restart()
	assert.Empty(t, f.given("web").StartAfter, "a success needs no confirming")

	require.NoError(t, f.SetApplications(ctx, []store.Application{{Name: "web", Spec: new(sample.StackSpec()), Scale: 2}, migrate("v2")}))
	f = f.restart()
	assert.Equal(t, "v1", f.given("web").Spec.Image)
	assert.Equal(t, sample.StackSpec(), *f.get(f.find("web")).Workload.Spec)

	f.activate("db")
	f = f.restart()
	assert.Equal(t, sample.StackSpec(), *f.given("web").Spec)
	assert.False(t, f.get(f.find("web")).Pending)
	for key := range f.disk.records {
		assert.NotEqual(t, "pending", key[0])
	}
}

func TestEarlierRunsReportDoesNotMakeANeedReady(t *testing.T) {
	ctx, f := t.Context(), newFixture(t)
	require.NoError(t, f.SetApplications(ctx, []store.Application{needing("web", "db"), needing("api"), needing("db")}))
	f.activate("db")
	f.activate("api")
	f = f.restart()
	require.NoError(t, f.SetSpec(ctx, f.find("api"), *needing("api", "db").Spec))
	assert.Equal(t, []string{"db"}, f.given("web").StartAfter)
	assert.Empty(t, f.given("api").Needs)

	f.activate("db") // The report is the same, and only confirms.
	assert.Empty(t, f.given("web").StartAfter)
	assert.Len(t, f.given("api").Needs, 1)
}

func TestPendingSpecLeavesStorageAsItIs(t *testing.T) {
	ctx, f := t.Context(), newFixture(t)
	web := needing("web")
	web.Spec.Storage = map[string]state.StorageSpec{"data": {Provider: "rootfs", Size: state.MiB, OnRemove: state.Destroy}}
	require.NoError(t, f.SetApplications(ctx, []store.Application{web, needing("db")}))
	f.activate("web")
	before := f.get(f.find("web")).Storage
	require.NoError(t, f.SetSpec(ctx, f.find("web"), *needing("web", "db").Spec))
	assert.Equal(t, before, f.get(f.find("web")).Storage)
	f.activate("db")
	assert.Equal(t, before, f.get(f.find("web")).Storage, "the stable revision has it")
	f.activate("web")
	assert.Empty(t, f.get(f.find("web")).Storage)
}

func TestOldAndNewNeedsThatMakeACycleHoldUpNoRemoval(t *testing.T) {
	ctx, f := t.Context(), newFixture(t)
	require.NoError(t, f.SetApplications(ctx, []store.Application{needing("a", "b"), needing("b")}))
	f.activate("b")
	f.activate("a")
	// No report says that the old unit of a has gone.
	require.NoError(t, f.SetApplications(ctx, []store.Application{needing("a"), needing("b", "a")}))
	f.activate("a")
	require.Len(t, f.given("b").Needs, 1)
	a, b := f.find("a"), f.find("b")
	require.NoError(t, f.SetApplications(ctx, nil))
	assert.Empty(t, f.get(a).Workload.StopAfter)
	assert.Empty(t, f.get(b).Workload.StopAfter)
}

func TestNeedsThatBecomeACycleAfterAReadDelayNoStop(t *testing.T) {
	f := newFixture(t)
	apply := func(scale int, apps ...store.Application) {
		for i := range apps {
			apps[i].Scale = scale
		}
		f.must(f.SetApplications(t.Context(), apps))
	}
	apply(1, needing("a", "b"), needing("b"))
	f.activate("b")
	f.activate("a")
	apply(0, needing("a", "b"), needing("b"))
	assert.Equal(t, []string{"a"}, f.given("b").StopAfter)
	// No report says that the old unit of a has gone.
	apply(0, needing("a"), needing("b", "a"))
	assert.Empty(t, f.given("a").StopAfter)
	assert.Empty(t, f.given("b").StopAfter)
}

func TestJobWaitsForANeedThatTheSameEditReplaces(t *testing.T) {
	f := newFixture(t)
	apps := []store.Application{needing("migrate", "db"), needing("db", "dns"), needing("dns")}
	apps[0].Spec.Job = true
	f.must(f.SetApplications(t.Context(), apps))
	for _, app := range apps {
		f.activate(app.Name)
	}
	apps[0].Spec.Image, apps[1].Spec.Image = "v2", "v2"
	f.must(f.SetApplications(t.Context(), apps))
	assert.Equal(t, "v1", f.given("migrate").Spec.Image)
	f.activate("db")
	assert.Equal(t, "v2", f.given("migrate").Spec.Image)
}

func TestExposureOfAPendingSpecOpensNoPortOfTheOldOne(t *testing.T) {
	f := newFixture(t)
	web := needing("web")
	web.Spec.Ports = []state.Port{{Number: 80}, {Number: 9090}}
	f.must(f.SetApplications(t.Context(), []store.Application{web}))
	f.activate("web")
	web.Spec.Ports, web.Spec.Needs, web.Exposure = web.Spec.Ports[:1], []string{"db"}, &state.Exposure{}
	f.must(f.SetApplications(t.Context(), []store.Application{web, needing("db")}))
	f = f.reopen()
	before, _, err := f.Firewall().Firewall(t.Context(), f.find("web"))
	f.must(err)
	assert.Nil(t, before.Exposure)

	f.activate("db")
	assert.Nil(t, f.getExposure("web"), "the broker still has the old ports")
	f.applied(f.find("web"))
	after := f.get(f.find("web")).Firewall
	assert.Equal(t, web.Exposure, after.Exposure)
	assert.Greater(t, after.Generation, before.Generation)
}

// The provisioner reads a record, and then holds it. An edit can land in between.
func TestEditJustBeforeTheFirstHoldStillWaitsForItsJob(t *testing.T) {
	for name, needs := range map[string][]string{"old need": {"migrate"}, "new need": nil} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			web, migrate := needing("web", needs...), needing("migrate")
			migrate.Spec.Job = true
			f.must(f.SetApplications(t.Context(), []store.Application{web, migrate}))
			f.activate("migrate")
			require.Empty(t, f.given("web").StartAfter)

			web.Spec.Image, web.Spec.Needs, migrate.Spec.Image = "v2", []string{"migrate"}, "v2"
			f.must(f.SetApplications(t.Context(), []store.Application{web, migrate}))
			assert.Equal(t, []string{"job migrate"}, f.given("web").StartAfter, "with no hold, not even the old spec starts")
			f.must(f.Units().HoldWorkload(t.Context(), f.find("web"), "units"))
			assert.Equal(t, "v1", f.given("web").Spec.Image)

			f.activate("migrate")
			assert.Equal(t, "v2", f.given("web").Spec.Image)
			assert.Empty(t, f.given("web").StartAfter)
		})
	}
}

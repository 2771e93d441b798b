package units_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker/workertest"
)

func needing(name, image string, needs ...string) store.Application {
	spec := pt.Spec()
	spec.Image, spec.Needs = image, needs
	return store.Application{Name: name, Spec: spec, Scale: 1}
}

func job(name, image string, needs ...string) store.Application {
	return store.Application{Name: name, Spec: &state.Spec{Image: image, Job: true, Needs: needs}, Scale: 1}
}

func stack(version string) []store.Application {
	return []store.Application{needing("web", version, "db", "migrate"), job("migrate", version, "db"), needing("db", "db")}
}

func (r *rig) set(apps ...store.Application) {
	r.T.Helper()
	r.Must(r.Store.SetApplications(r.T.Context(), apps))
}

func (r *rig) find(name string) state.Ref {
	r.T.Helper()
	app, found, err := r.Store.FindApplication(r.T.Context(), name)
	require.NoError(r.T, err)
	require.True(r.T, found, name)
	return app
}

// runs returns the image that the cloud has for a name, or nothing.
func (r *rig) runs(name string) string {
	if w := r.Cloud.Inspect(name).Workload; w != nil {
		return w.Spec.Image
	}
	return ""
}

func (r *rig) unitsOf(name string) []state.Unit { return r.Cloud.Inspect(name).Status.Units }

func TestStackStartsInOrderAndSaysWhatItWaitsFor(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		startDB, endJob := r.Cloud.Impose("db", brokertest.SlowStart), r.Cloud.Impose("migrate", brokertest.SlowJob)
		r.start()
		r.set(stack("v1")...)
		web, migrate := r.find("web"), r.find("migrate")
		r.shows(web, state.StatusWaiting, "waiting for db and job migrate")
		r.shows(migrate, state.StatusWaiting, "waiting for db")
		assert.Equal(t, []string{"db"}, r.Cloud.Applications())

		r.Do(startDB)
		r.shows(web, state.StatusWaiting, "waiting for job migrate")
		r.shows(migrate, state.StatusWaiting, "has not succeeded yet")
		assert.Empty(t, r.runs("web"))

		r.Do(endJob)
		r.shows(migrate, state.StatusActive, "succeeded")
		assert.True(t, r.Status(migrate).Live())
		r.converged(web)
		assert.Equal(t, []state.Need{{Name: "db", Port: state.Port{Number: 8080}}, {Name: "migrate"}}, r.Cloud.Inspect("web").Workload.Needs)
	})
}

func TestNeedThatFailsLaterRestartsAndHoldsBackNothing(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		r.set(stack("v1")...)
		web, before := r.find("web"), r.unitsOf("web")
		r.Must(r.Cloud.SetUnitStatus("db", 0, state.Status{Value: state.StatusError, Message: "crashed"}))
		r.scale(web, 2)
		r.converged(web)
		assert.Equal(t, before[0].UID, r.unitsOf("web")[0].UID)
		r.editSpec(web, func(s *state.Spec) { s.Image = "mended" })
		r.converged(web)
	})
}

func TestJobRunsOnceForEachSpec(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		p := r.start()
		r.set(job("migrate", "v1"))
		migrate := r.find("migrate")
		r.Must(r.Cloud.LoseWorkload("migrate"))
		r.scale(migrate, 0)
		r.scale(migrate, 1)
		workertest.CleanStop(t, p)
		r.Must(r.Cloud.LoseWorkload("migrate"))
		r.afterRead = func(_ state.Ref, w *state.Workload) { w.Report.Stale = true }
		r.start()
		r.Pass(time.Hour)
		assert.Equal(t, 1, r.Cloud.Inspect("migrate").Successes)
		r.shows(migrate, state.StatusActive, "succeeded")

		r.set(job("migrate", "v2"))
		assert.Equal(t, 2, r.Cloud.Inspect("migrate").Successes)
	})
}

func TestDependantKeepsItsSpecWhileItsJobFails(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		r.set(stack("v1")...)
		web, mend := r.find("web"), r.Cloud.Impose("migrate", brokertest.FailingJob)
		r.set(stack("v2")...)
		r.shows(r.find("migrate"), state.StatusError, "exit status 1")
		status := r.Status(web)
		r.RequireStatus(status.Summary, state.StatusWaiting, "an edit is waiting for job migrate")
		assert.False(t, status.Live(store.Units))
		assert.Equal(t, "v2", status.Workload.Spec.Image, "a host reads what it has asked for")
		assert.Equal(t, "v1", r.runs("web"))

		r.scale(web, 3)
		r.Must(r.Cloud.LoseWorkload("web"))
		assert.Equal(t, "v1", r.runs("web"), "the old spec starts again, as after a reboot")
		assert.Len(t, r.unitsOf("web"), 3)

		r.Do(mend)
		r.converged(web)
		assert.Equal(t, "v2", r.runs("web"))
	})
}

func TestGoingBackWhileAJobFailsRestartsNoDependant(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		r.set(stack("v1")...)
		before := r.unitsOf("web")
		r.Cloud.Impose("migrate", brokertest.FailingJob)
		r.set(stack("v2")...)
		r.set(stack("v1")...)
		r.converged(r.find("web"))
		assert.Equal(t, before, r.unitsOf("web"))
	})
}

func TestOldSpecDoesNotStartFromScaleZeroWhileAJobRuns(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		r.set(stack("v1")...)
		r.scale(r.find("web"), 0)
		end := r.Cloud.Impose("migrate", brokertest.SlowJob)
		r.set(stack("v2")...)
		assert.Empty(t, r.unitsOf("web"))
		r.Do(end)
		r.converged(r.find("web"))
	})
}

func TestNewRunOfAJobAndANewNeedWaitForNeeds(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		r.set(job("migrate", "v1", "db"), needing("db", "db"), needing("web", "v1"))
		start := r.Cloud.Impose("db", brokertest.SlowStart)
		r.set(job("migrate", "v2", "db"), needing("db", "db2"), needing("web", "v2", "db"))
		assert.Equal(t, []string{"v1", "v1"}, []string{r.runs("migrate"), r.runs("web")})
		r.Do(start)
		assert.Equal(t, []string{"v2", "v2"}, []string{r.runs("migrate"), r.runs("web")})
	})
}

func TestNeedStopsAfterItsDependants(t *testing.T) {
	atZero := stack("v1")
	for i := range atZero {
		atZero[i].Scale = 0
	}
	for name, apps := range map[string][]store.Application{"Removed": nil, "ScaledToZero": atZero, "NoLongerNeeded": {needing("web", "v2")}} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				r.start()
				r.set(stack("v1")...)
				db, before, stop := r.find("db"), r.unitsOf("db"), r.Cloud.Impose("web", brokertest.SlowStop)
				r.set(apps...)
				r.Pass(time.Minute)
				assert.Equal(t, before, r.unitsOf("db"))
				r.RequireStatus(r.Status(db).Summary, state.StatusWaiting, "web to stop")
				r.Do(stop)
				assert.Empty(t, r.unitsOf("db"))
			})
		})
	}
}

func TestNeedCanBeScaledToZeroUnderADependantThatGoesOn(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		r.set(stack("v1")...)
		r.scale(r.find("db"), 0)
		assert.Empty(t, r.unitsOf("db"))
		r.converged(r.find("web"))
	})
}

func TestNeedsAreRefusedByAStateThatDoesNotResolveThem(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.afterRead = func(_ state.Ref, w *state.Workload) { w.Needs, w.StartAfter = nil, nil }
		r.start()
		r.set(needing("db", "db"), needing("web", "v1", "db"))
		r.shows(r.find("web"), state.StatusError, "the State must resolve")
	})
}

func TestUnitCountsOnlyAfterMinReady(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.start()
		app := needing("web", "v1")
		app.Spec.MinReady = time.Minute
		web := r.Record(app)
		r.Pass(time.Minute - time.Second)
		r.shows(web, state.StatusWaiting, "0 of 1")
		r.Pass(time.Second)
		r.converged(web)
	})
}

// database gives its owner the URL that is its spec, and takes a minute to make.
type database struct{}

func (database) Ensure(_ context.Context, p *provision.Pass[string, time.Time]) error {
	if p.Observed.IsZero() {
		p.Observed = time.Now().Add(time.Minute)
	}
	if left := time.Until(p.Observed); left > 0 {
		p.Status = state.Waiting("creating")
		p.RequeueAfter(left)
		return nil
	}
	p.SecretEnv = map[string]state.Secret{"DATABASE_URL": state.NewSecret(p.Spec)}
	return nil
}

func (database) Delete(context.Context, *provision.Pass[string, time.Time]) (bool, error) {
	return true, nil
}

func TestRequiredResourceComesFirstGivesVariablesAndGoesLast(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		databases, err := store.Resources[string, time.Time](r.Store, "database")
		r.Must(err)
		r.Own(provision.New(provision.Config[string, time.Time]{Name: "database", State: databases, Driver: database{}, Settle: -1, Resync: -1, Logger: pt.Logger}))
		web := r.Record(store.Application{Name: "web"})
		put := func(url string) {
			_, err := databases.Put(t.Context(), store.Resource[string]{Name: "shop", Owner: web, Required: true, Spec: url})
			r.Must(err)
		}
		url := func() string { return r.Cloud.Inspect("web").Workload.Spec.SecretEnv["DATABASE_URL"].Reveal() }

		put("first")
		r.set(needing("web", "v1"))
		r.shows(web, state.StatusWaiting, "waiting for database shop")
		r.Pass(time.Minute)
		assert.Equal(t, "first", url())
		assert.Equal(t, state.UID("unit-1"), r.unitsOf("web")[0].UID, "no unit may start without the variable")

		r.set(needing("web", "v2"))
		assert.Equal(t, "first", url(), "SetApplications must not erase it")
		assert.Empty(t, r.Status(web).Workload.Spec.SecretEnv)
		put("second")
		assert.Equal(t, "second", url())
		assert.True(t, r.Status(web).Live())

		stop := r.Cloud.Impose("web", brokertest.SlowStop)
		r.Remove(web)
		assert.Equal(t, "removing: waiting for the units of web to stop using it", r.Status(web).Resources[0].Status.Message)
		r.Do(stop)
		r.removed(web)
	})
}

func TestVariableThatCollidesShowsAsTheResourcesError(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		databases, err := store.Resources[string, time.Time](r.Store, "database")
		r.Must(err)
		r.Own(provision.New(provision.Config[string, time.Time]{Name: "database", State: databases, Driver: database{}, Backoff: pt.Backoff, Logger: pt.Logger}))
		colliding := needing("web", "v1")
		colliding.Spec.Env = map[string]string{"DATABASE_URL": "mine"}
		web := r.Record(colliding)
		_, err = databases.Put(t.Context(), store.Resource[string]{Name: "shop", Owner: web, Spec: "s3cret"})
		r.Must(err)
		r.Pass(time.Minute)
		r.RequireStatus(r.Status(web).Summary, state.StatusError, `env "DATABASE_URL": is set by database "shop", and also`)

		r.set(needing("web", "v1"))
		r.Pass(pt.Retry)
		assert.True(t, r.Status(web).Live())
		assert.ErrorContains(t, r.Store.SetSpec(t.Context(), web, *colliding.Spec), `is set by database "shop"`)
	})
}

func TestOldSpecStartsAgainWithoutANeedThatItsEditDrops(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		r.set(stack("v1")...)
		r.scale(r.find("db"), 0)
		r.Must(r.Cloud.LoseWorkload("web"))
		r.Cloud.Impose("migrate", brokertest.SlowJob)
		r.set(needing("web", "v2", "migrate"), job("migrate", "v2"))
		assert.Equal(t, "v1", r.runs("web"))
	})
}

func TestRemovalDoesNotWaitForADependantThatWaitsForItsSuccessor(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		r.set(needing("web", "v1", "db"), needing("db", "v1"))
		end := r.Cloud.Impose("migrate", brokertest.SlowJob)
		r.set(needing("web", "v2", "migrate"), job("migrate", "v1"))
		r.set(needing("web", "v2", "migrate"), job("migrate", "v2", "db"), needing("db", "v2"))
		r.Do(end)
		r.converged(r.find("db"))
		r.converged(r.find("web"))
	})
}

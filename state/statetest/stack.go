package statetest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/sample"
	"github.com/chandler-go/chandler/state"
)

// TestStacks checks that a State can hold specs with needs, jobs and files: that it
// keeps secret files, and fills in Needs, StartAfter, StopAfter and Run of each
// [state.Workload]. It also checks that a report keeps its restarts, exits and
// refusal. A State that fails it can still serve other specs.
func TestStacks(t *testing.T, newHarness func(*testing.T) UnitsHarness) {
	runChecks(t, []check[unitsSubject]{
		{"SpecIsKeptWholeWithItsSecretFiles", checkStackSpec},
		{"NeedsAreResolvedAndFollowTheirPorts", checkNeedsResolved},
		{"FirstStartWaitsForNeeds", checkStartAfter},
		{"NeedOutlastsItsDependant", checkStopAfter},
		{"JobHasOneRunForEachSpec", checkRuns},
		{"ReportKeepsRestartsExitsAndARefusal", checkFailureReport},
	}, func(t *testing.T) unitsSubject { return newHarness(t).subject(t) })
}

// deploy adds an application of one unit.
func (s unitsSubject) deploy(name string, spec state.Spec) state.Ref {
	s.t.Helper()
	app := s.create(name)
	require.NoError(s.t, s.SetSpec(s.t.Context(), app, spec))
	require.NoError(s.t, s.Scale(s.t.Context(), app, 1))
	return app
}

// activate does what the provisioner would for an application that runs, or has succeeded.
func (s unitsSubject) activate(app state.Ref) {
	s.t.Helper()
	w := s.workload(app)
	report := state.WorkloadReport{Generation: w.Generation, Applied: w.Generation, Status: state.Status{Value: state.StatusActive}, Succeeded: w.Run}
	if !w.Spec.Job {
		report.Units = []state.Unit{{ID: app.Name, Current: true, Status: state.Status{Value: state.StatusRunning}}}
	}
	require.NoError(s.t, s.State.HoldWorkload(s.t.Context(), app, "units"))
	require.NoError(s.t, s.State.ReportWorkload(s.t.Context(), app, report))
}

func serving(port uint16) state.Spec {
	return state.Spec{Image: "server", Ports: []state.Port{{Number: port}, {Number: 1}}}
}

func needing(names ...string) state.Spec { return state.Spec{Image: "client", Needs: names} }

func checkStackSpec(t *testing.T, s unitsSubject) {
	s.deploy("db", serving(5432))
	assert.Equal(t, sample.StackSpec(), *s.workload(s.deploy("web", sample.StackSpec())).Spec, "store the result of Reveal for secret files too")
}

func checkNeedsResolved(t *testing.T, s unitsSubject) {
	db := s.deploy("db", serving(5432))
	s.deploy("quiet", state.Spec{Image: "quiet"})
	web, w := s.deploy("web", needing("quiet", "db")), s.openWatch()
	assert.Equal(t, []state.Need{{Name: "quiet"}, {Name: "db", Port: state.Port{Number: 5432}}}, s.workload(web).Needs)
	w.expectChange(web, "a change to a need's port", func() error { return s.SetSpec(t.Context(), db, serving(5433)) })
	assert.Equal(t, uint16(5433), s.workload(web).Needs[1].Port.Number)
}

func checkStartAfter(t *testing.T, s unitsSubject) {
	needs := []state.Ref{s.deploy("db", serving(5432)), s.deploy("migrate", state.Spec{Image: "migrate", Job: true})}
	web, w := s.deploy("web", needing("db", "migrate")), s.openWatch()
	for i, need := range needs {
		assert.Len(t, s.workload(web).StartAfter, len(needs)-i)
		w.reset()
		s.activate(need)
		w.awaitNamed(web, "after a need became ready")
	}
	assert.Empty(t, s.workload(web).StartAfter)
}

func checkStopAfter(t *testing.T, s unitsSubject) {
	ctx, db := t.Context(), s.deploy("db", serving(5432))
	web, w := s.deploy("web", needing("db")), s.openWatch()
	s.activate(db)
	s.activate(web)
	assert.Empty(t, s.workload(db).StopAfter)
	require.Error(t, s.Remove(ctx, db), "an application that another needs must not be removed")

	require.NoError(t, s.Remove(ctx, web))
	require.NoError(t, s.Remove(ctx, db))
	if need := s.workload(db); need.Life != state.Alive { // A State may instead keep the need alive.
		assert.Equal(t, []string{"web"}, need.StopAfter)
	}
	w.reset()
	require.NoError(t, s.State.LiftWorkloadHold(ctx, web, "units"))
	w.awaitNamed(db, "after its dependant went")
	assert.NotEqual(t, state.Alive, s.workload(db).Life)
	assert.Empty(t, s.workload(db).StopAfter)
}

func checkRuns(t *testing.T, s unitsSubject) {
	ctx, job := t.Context(), s.deploy("migrate", state.Spec{Image: "v1", Job: true})
	web := s.deploy("web", needing("migrate"))
	s.activate(job)
	s.activate(web)
	first := s.workload(job).Run
	require.Positive(t, first)
	assert.Equal(t, first, s.workload(job).Report.Succeeded)
	require.NoError(t, s.Scale(ctx, job, 0))
	require.NoError(t, s.Scale(ctx, job, 1))
	assert.Equal(t, first, s.workload(job).Run, "a change of scale must not be a new run")

	require.NoError(t, s.SetSpec(ctx, job, state.Spec{Image: "v2", Job: true}))
	assert.Greater(t, s.workload(job).Run, first)
	require.NoError(t, s.SetSpec(ctx, web, state.Spec{Image: "v2", Needs: []string{"migrate"}}))
	assert.Equal(t, "client", s.workload(web).Spec.Image, "a dependant must keep its spec until the job has succeeded")
	s.openWatch().expectChange(web, "the job's success", func() error {
		s.activate(job)
		return nil
	})
	assert.Equal(t, "v2", s.workload(web).Spec.Image)
}

func checkFailureReport(t *testing.T, s unitsSubject) {
	web := s.deploy("web", serving(80))
	want := sample.WorkloadReport(s.workload(web).Generation)
	want.Refused = true
	want.Units[1].Restarts = 7
	want.Units[1].LastExit = state.Exit{Status: 137, Cause: "OOMKilled", Time: time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)}
	require.NoError(t, s.State.ReportWorkload(t.Context(), web, want.Clone()))
	assert.Equal(t, want, s.workload(web).Report)
}

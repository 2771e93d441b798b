package brokertest

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
)

// stackCases are about features. Each is skipped for a broker that does not declare its own.
var stackCases = []contractCase[*unitsSuite]{
	{"JobSucceedsOnceForEachRun", (*unitsSuite).jobSucceedsOnce},
	{"JobThatHasSucceededIsNotStarted", (*unitsSuite).succeededJobIsNotStarted},
	{"FailingJobShowsErrorUntilItsSpecIsMended", (*unitsSuite).failingJobShowsError},
	{"InitCommandsRunInOrderOnTheUnitsStorage", (*unitsSuite).initRunsInOrder},
	{"FailingInitKeepsTheUnitFromStarting", (*unitsSuite).failingInitShowsError},
	{"ArgsFollowTheCommandWithTheirVariables", (*unitsSuite).checkArgsFollowCommand},
	{"NewArgsReplaceEachUnit", (*unitsSuite).checkNewArgsReplaceUnits},
	{"FilesArriveWithTheirVariables", (*unitsSuite).filesArrive},
	{"NewFileReplacesEachUnit", (*unitsSuite).newFileReplacesEachUnit},
	{"UserRunsTheUnitAndOwnsItsStorage", (*unitsSuite).userRunsTheUnit},
	{"NeedWithAPortHasAnAddress", (*unitsSuite).needHasAnAddress},
	{"NumberedPortOfANeedIsSetOnlyIfReferenced", (*unitsSuite).checkNumberedNeedPort},
	{"RolloutOfANeedRestartsNoDependant", (*unitsSuite).rolloutOfANeedRestartsNothing},
	{"StopFirstNeverHasMoreUnitsThanTheScale", (*unitsSuite).stopFirstNeverOverlaps},
	{"UnitRunsOnlyAfterMinReady", (*unitsSuite).unitRunsOnlyAfterMinReady},
	{"UpdateAndMinReadyAloneRestartNothing", (*unitsSuite).rolloutSettingsRestartNothing},
}

func (s *unitsSuite) needFeatures(features ...broker.Feature) {
	s.t.Helper()
	for _, feature := range features {
		if b, ok := broker.As[broker.Supporter](s.h.Broker); !ok || !b.Supports(feature) {
			s.t.Skipf("the broker does not declare the feature %q", feature)
		}
	}
}

func (s *unitsSuite) job(spec state.Spec) broker.Workload {
	s.needFeatures(broker.FeatureJob)
	w := broker.Workload{Application: s.application("migrate"), Generation: 1, Spec: *spec.Clone(), Scale: 1, Run: 1}
	w.Spec.Job, w.Spec.Readiness = true, nil
	return w
}

func (s *unitsSuite) goodJob() broker.Workload {
	s.need(s.h.Succeeding != nil, "Succeeding")
	return s.job(*s.h.Succeeding)
}

// script returns a job whose success proves what a shell script tests.
func (s *unitsSuite) script(text string, features ...broker.Feature) broker.Workload {
	s.need(s.h.Shell != nil, "Shell")
	s.needFeatures(features...)
	spec := *s.h.Shell.Clone()
	spec.Command = s.shell(text)
	return s.job(spec)
}

func (s *unitsSuite) shell(text string) []string {
	return append(slices.Clone(s.h.Shell.Command), "set -eu; "+text)
}

func (s *unitsSuite) giveStorage(w *broker.Workload) {
	s.need(s.h.Mount != nil, "Mount")
	w.Spec.Storage = map[string]state.StorageSpec{"data": s.h.Storage}
	s.mount(w, 0, "data")
}

func (s *unitsSuite) succeed(w broker.Workload) {
	s.t.Helper()
	s.until(w, "the job to succeed", func(status broker.WorkloadStatus) string {
		require.NotContains(s.t, fmt.Sprintf("%+v", status), secretText)
		return lacks(status.Generation == w.Generation && status.Succeeded == w.Run && len(status.Units) == 0, "want run %d to have succeeded, and no unit", w.Run)
	})
}

// staysIdle checks that ensuring w starts no unit.
func (s *unitsSuite) staysIdle(w broker.Workload) {
	s.t.Helper()
	s.until(w, "the generation", func(status broker.WorkloadStatus) string {
		require.Empty(s.t, status.Units, "a job that has succeeded must not run again")
		return lacks(status.Generation == w.Generation, "want generation %d", w.Generation)
	})
	s.steadily("a job that has succeeded must not run again", func(ctx context.Context) error {
		if err := s.h.Broker.EnsureWorkload(ctx, w); err != nil {
			return err
		}
		status, _, err := s.h.Broker.Workload(ctx, w.Application)
		require.Empty(s.t, status.Units)
		return err
	})
}

func (s *unitsSuite) jobSucceedsOnce() {
	w := s.goodJob()
	s.succeed(w)
	s.staysIdle(w)
	s.staysIdle(next(w))

	w = withNewSpec(next(w))
	w.Run = w.Generation
	s.succeed(w)
	s.purgeWithProof(w.Application)
}

func (s *unitsSuite) succeededJobIsNotStarted() {
	w := s.goodJob()
	w.Succeeded, w.Spec = true, s.h.Spec // This would run on, and so be seen.
	w.Spec.Job, w.Spec.Readiness = true, nil
	s.staysIdle(w)
}

func (s *unitsSuite) awaitError(w broker.Workload) {
	s.t.Helper()
	s.until(w, "a unit in error", func(status broker.WorkloadStatus) string {
		require.Zero(s.t, status.Succeeded)
		return lacks(slices.ContainsFunc(status.Units, func(u state.Unit) bool {
			return u.Status.Value == state.StatusError && u.Status.Message != ""
		}), "want an error with its cause")
	})
}

func (s *unitsSuite) failingJobShowsError() {
	s.need(s.h.Crashing != nil, "Crashing")
	good := s.goodJob()
	bad := s.job(*s.h.Crashing)
	bad.Application = good.Application
	s.awaitError(bad)
	good.Generation, good.Run = 2, 2
	s.succeed(good)
}

func (s *unitsSuite) initRunsInOrder() {
	w := s.script(`test "$(cat "$STORAGE_DATA/steps")" = "one two"`, broker.FeatureInit)
	s.giveStorage(&w)
	w.Spec.SecretEnv = map[string]state.Secret{"SECOND": state.NewSecret("two")}
	w.Spec.Init = [][]string{s.shell(`printf one >'$(STORAGE_DATA)/steps'`), s.shell(`printf ' %s' "$SECOND" >>"$STORAGE_DATA/steps"`)}
	s.succeed(w)
}

func (s *unitsSuite) failingInitShowsError() {
	w := s.script("true", broker.FeatureInit)
	w.Spec.Init = [][]string{s.shell("true"), s.shell("exit 3")}
	s.awaitError(w)
}

func (s *unitsSuite) checkArgsFollowCommand() {
	w := s.script(`test "$0,$#,$1,$2,$3" = "first,3,,a b,$PORT \$HOME"`, broker.FeatureArgs)
	w.Spec.Ports, w.Spec.Args = []state.Port{{Number: 8080}}, []string{"first", "", "a b", "$(PORT) $HOME"}
	s.succeed(w)
}

func (s *unitsSuite) checkNewArgsReplaceUnits() {
	s.need(s.h.Shell != nil, "Shell")
	s.needFeatures(broker.FeatureArgs)
	w := s.workload(s.application("web"), 1)
	w.Spec = *s.h.Shell.Clone()
	w.Spec.Command, w.Spec.Args = s.shell("trap exit TERM; while :; do sleep 1; done"), []string{"first"}
	before := s.run(w).Units
	w = next(w)
	w.Spec.Args = []string{"second"}
	require.Len(s.t, missing(s.run(w).Units, before), 1, "a change to Args must replace the unit")
	s.purgeWithProof(w.Application)
}

func (s *unitsSuite) filesArrive() {
	w := s.script(`test "$(cat "$FILES/conf.d/a b")" = "in $FILES, \$(""FILES) and \$HOME"; test ! -s "$FILES/empty"
		test "$(cat '$(FILES)/token')" = "$TOKEN"`, broker.FeatureFiles)
	w.Spec.Files = map[string]string{"conf.d/a b": "in $(FILES), $$(FILES) and $HOME", "empty": ""}
	w.Spec.SecretFiles = map[string]state.Secret{"token": state.NewSecret(secretText)}
	w.Spec.SecretEnv = map[string]state.Secret{"TOKEN": state.NewSecret(secretText)}
	s.succeed(w)
}

func (s *unitsSuite) newFileReplacesEachUnit() {
	s.needFeatures(broker.FeatureFiles)
	first := s.workload(s.application("web"), 1)
	first.Spec.Files, first.Spec.SecretFiles = map[string]string{"a": "1"}, map[string]state.Secret{"b": state.NewSecret(secretText)}
	second := next(first)
	second.Spec.SecretFiles["b"] = state.NewSecret(secretText + "-2")
	s.checkReplaced(first, second)
	s.purgeWithProof(first.Application)
}

func (s *unitsSuite) userRunsTheUnit() {
	s.need(s.h.User != nil, "User")
	check := fmt.Sprintf(`test "$(id -u):$(id -g)" = %s; touch "$STORAGE_DATA/mine"; test -s "$FILES/token"`, s.h.User)
	w := s.script(check, broker.FeatureUser, broker.FeatureInit, broker.FeatureFiles)
	s.giveStorage(&w)
	w.Spec.User, w.Spec.Init = s.h.User, [][]string{s.shell(check)}
	w.Spec.SecretFiles = map[string]state.Secret{"token": state.NewSecret(secretText)}
	s.succeed(w)
}

func needing(w, need broker.Workload) broker.Workload {
	resolved := state.Need{Name: need.Application.Name}
	if len(need.Spec.Ports) > 0 {
		resolved.Port = need.Spec.Ports[0]
	}
	w.Spec.Needs, w.Needs = append(w.Spec.Needs, resolved.Name), append(w.Needs, resolved)
	return w
}

func (s *unitsSuite) needHasAnAddress() {
	w := s.script(`test -n "$MY_DB_HOST"; test "$MY_DB_PORT" -gt 0; test '$(MY_DB_HOST):$(MY_DB_PORT)' = "$MY_DB_HOST:$MY_DB_PORT"
		test -z "${QUIET_HOST:-}${QUIET_PORT:-}"`, broker.FeatureNeeds)
	db := s.workload(s.application("my-db"), 1)
	s.run(db)
	s.succeed(needing(needing(w, db), broker.Workload{Application: state.Ref{Name: "quiet"}}))
}

func (s *unitsSuite) checkNumberedNeedPort() {
	w := s.script(`test '$(QUEUE_PORT_15672)' = "$QUEUE_PORT_15672"; test "$QUEUE_PORT_15672" -ne "$QUEUE_PORT"
		test -z "${QUEUE_PORT_15673:-}"`, broker.FeatureNeeds, broker.FeatureNeedPorts)
	queue := s.workload(s.application("queue"), 1)
	queue.Spec.Ports = append(queue.Spec.Ports, state.Port{Number: 15672}, state.Port{Number: 15673})
	s.run(queue)
	s.succeed(needing(w, queue))
}

func (s *unitsSuite) rolloutOfANeedRestartsNothing() {
	s.needFeatures(broker.FeatureNeeds)
	db := s.workload(s.application("db"), 1)
	s.run(db)
	web := needing(s.workload(s.application("web"), 1), db)
	units := s.run(web).Units
	s.run(withNewSpec(db))
	s.steadily("the dependant's units must stay", s.keeps(web, units))
}

func (s *unitsSuite) stopFirstNeverOverlaps() {
	s.needFeatures(broker.FeatureUpdate)
	w := s.workload(s.application("web"), 1)
	w.Spec.Update = state.StopFirst
	before := s.run(w).Units
	w = withNewSpec(w)
	after := s.until(w, "a new unit to run", func(status broker.WorkloadStatus) string {
		require.LessOrEqual(s.t, len(status.Units), 1, "%+v", status)
		return notRunning(w, status)
	}).Units
	require.Len(s.t, missing(after, before), 1)
}

func (s *unitsSuite) unitRunsOnlyAfterMinReady() {
	s.needFeatures(broker.FeatureMinReady)
	w := s.workload(s.application("web"), 1)
	w.Spec.MinReady = 3 * time.Second
	start := time.Now()
	s.run(w)
	// A cloud may keep its times in whole seconds.
	require.Greater(s.t, time.Since(start), w.Spec.MinReady-time.Second)
}

func (s *unitsSuite) rolloutSettingsRestartNothing() {
	s.needFeatures(broker.FeatureUpdate, broker.FeatureMinReady)
	w := s.workload(s.application("web"), 1)
	before := s.run(w).Units
	w = next(w)
	w.Spec.Update, w.Spec.MinReady = state.StopFirst, time.Millisecond
	time.Sleep(w.Spec.MinReady) // A younger unit may rightly stop counting as running for a while.
	s.run(w)
	s.steadily("the units must stay", s.keeps(w, before))
}

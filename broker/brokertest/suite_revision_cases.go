package brokertest

import (
	"context"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
)

// revisionCases are about Workload.Stable and Workload.Halt. They need UnitsHarness.UsesStable.
var revisionCases = []contractCase[*unitsSuite]{
	{"GoodRevisionReplacesEachStableUnit", (*unitsSuite).checkGoodRevision},
	{"BadRevisionHaltsAtOneUnit", (*unitsSuite).checkBadRevision},
	{"BadRevisionHaltsAtScaleOne", (*unitsSuite).checkHaltAtScaleOne},
	{"UnitThatIsAddedDuringAHaltIsStable", (*unitsSuite).checkScalingDuringHalt},
	{"UnitThatIsLostDuringAHaltIsStable", (*unitsSuite).checkLossDuringHalt},
	{"UnitThatResumesDuringAHaltIsStable", (*unitsSuite).checkSuspensionDuringHalt},
	{"HaltSurvivesARestart", (*unitsSuite).checkRestartDuringHalt},
	{"HaltIsAdoptedWithANewWorkload", (*unitsSuite).checkAdoptedHalt},
	{"MissingUnitsStartOnTheStableRevision", (*unitsSuite).checkMissingUnits},
	{"StableUnitsHaveTheirOwnStorage", (*unitsSuite).checkStableStorage},
	{"RevertKeepsTheStableUnits", (*unitsSuite).checkRevert},
	{"SecondBadRevisionTakesNoOtherUnit", (*unitsSuite).checkSecondBadRevision},
}

// newStableWorkload returns revision 1 of the harness's spec.
func (s *unitsSuite) newStableWorkload(scale int) broker.Workload {
	s.need(s.h.UsesStable, "UsesStable")
	w := s.workload(s.application("web"), scale)
	w.Revision = w.Generation
	return w
}

// newStopFirstWorkload is newStableWorkload for a rollout in which each new unit costs an old one.
func (s *unitsSuite) newStopFirstWorkload(scale int) broker.Workload {
	w := s.newStableWorkload(scale)
	s.needFeatures(broker.FeatureUpdate)
	w.Spec.Update = state.StopFirst
	return w
}

// withRevision returns the next revision of w, as a State gives it until the rollout completes.
func withRevision(w broker.Workload, spec state.Spec) broker.Workload {
	if w.Stable == nil {
		w.Stable = &state.Revision{Spec: w.Spec, Needs: w.Needs}
	}
	w.Spec, w.Halt = spec, state.Halt{}
	w = withNewSpec(w)
	w.Revision = w.Generation
	return w
}

// withBadRevision keeps the storage and the update strategy of w.
func (s *unitsSuite) withBadRevision(w broker.Workload) broker.Workload {
	s.need(s.h.Crashing != nil, "Crashing")
	spec := *s.h.Crashing
	spec.Update, spec.Storage = w.Spec.Update, w.Spec.Storage
	return withRevision(w, spec)
}

// listStableUnits returns the running units that are not of the current revision.
func listStableUnits(status broker.WorkloadStatus) []state.Unit {
	return slices.DeleteFunc(running(status.Units), func(u state.Unit) bool { return u.Current })
}

func countCurrentUnits(status broker.WorkloadStatus) (count int) {
	for _, u := range status.Units {
		if u.Current && u.Status.Value != state.StatusTerminated {
			count++
		}
	}
	return count
}

// waitForHalt waits until w is halted with at least minStableCount stable units running, and
// requires that no read shows a second unit of the current revision.
func (s *unitsSuite) waitForHalt(w broker.Workload, minStableCount int) broker.WorkloadStatus {
	s.t.Helper()
	status := s.until(w, "a halt", func(status broker.WorkloadStatus) string {
		if status.Generation != w.Generation {
			return "the generation is not applied"
		}
		require.LessOrEqual(s.t, countCurrentUnits(status), 1, "units of a revision that has never run, in %+v", status)
		isHalted := status.Halt.Revision == w.Revision && status.Problem.Value == state.StatusError
		return lacks(isHalted && len(listStableUnits(status)) >= minStableCount,
			"expected a Halt of revision %d, an error as Problem, and %d stable units", w.Revision, minStableCount)
	})
	require.NotEmpty(s.t, status.Halt.Cause)
	require.Less(s.t, status.Halt.Ordinal, w.Scale)
	s.awaitOpen(endpointsOf(listStableUnits(status)...)...)
	return status
}

// requireUnitsStay requires that ensuring w stops none of units.
func (s *unitsSuite) requireUnitsStay(w broker.Workload, units []state.Unit) {
	s.t.Helper()
	s.steadily("the stable units must stay", func(ctx context.Context) error {
		if err := s.h.Broker.EnsureWorkload(ctx, w); err != nil {
			return err
		}
		status, _, err := s.h.Broker.Workload(ctx, w.Application)
		if err != nil {
			return err
		}
		return expect(len(missing(units, running(status.Units))) == 0, "expected %+v, got %+v", units, status.Units)
	})
}

func (s *unitsSuite) checkGoodRevision() {
	w := s.newStableWorkload(3)
	before := s.run(w).Units
	w = withRevision(w, w.Spec)
	status := s.run(w)
	require.Zero(s.t, status.Halt)
	require.Len(s.t, missing(status.Units, before), 3)

	w.Stable = nil
	s.steadily("the end of the rollout must restart nothing", s.keeps(w, status.Units))
}

func (s *unitsSuite) checkBadRevision() {
	w := s.newStopFirstWorkload(3)
	before := s.run(w).Units
	bad := s.withBadRevision(w)
	stable := listStableUnits(s.waitForHalt(bad, 2))
	require.Empty(s.t, missing(stable, before), "stable units that the bad revision restarted")
	s.requireUnitsStay(bad, stable)

	status := s.run(withRevision(bad, w.Spec))
	require.Zero(s.t, status.Halt, "a new revision ends the halt")
	require.Zero(s.t, status.Problem)
}

func (s *unitsSuite) checkHaltAtScaleOne() {
	w := s.newStopFirstWorkload(1)
	s.run(w)
	s.waitForHalt(s.withBadRevision(w), 0)
}

func (s *unitsSuite) checkScalingDuringHalt() {
	w := s.newStopFirstWorkload(1)
	s.run(w)
	w = s.withBadRevision(w)
	w.Halt = s.waitForHalt(w, 0).Halt
	s.waitForHalt(withScale(w, 3), 2)
}

func (s *unitsSuite) checkLossDuringHalt() {
	s.need(s.h.Kill != nil, "Kill")
	w := s.newStopFirstWorkload(3)
	s.run(w)
	w = s.withBadRevision(w)
	status := s.waitForHalt(w, 2)
	stable := listStableUnits(status)
	lost := stable[len(stable)-1]
	s.h.Kill(w.Application, lost)
	s.until(w, "the loss to be reported", func(status broker.WorkloadStatus) string {
		return lacks(!slices.ContainsFunc(running(status.Units), func(u state.Unit) bool {
			return identityOf(u) == identityOf(lost) && u.Restarts == lost.Restarts
		}), "%s is unchanged", lost.ID)
	})
	require.Equal(s.t, status.Halt.Ordinal, s.waitForHalt(w, 2).Halt.Ordinal)
}

// addStorage gives each unit of w a filesystem.
func (s *unitsSuite) addStorage(w *broker.Workload) {
	s.giveStorage(w)
	for ordinal := 1; ordinal < w.Scale; ordinal++ {
		s.mount(w, ordinal, "data")
	}
}

func (s *unitsSuite) checkSuspensionDuringHalt() {
	s.need(s.h.Suspends, "Suspends")
	w := s.newStableWorkload(3)
	s.addStorage(&w)
	s.run(w)
	w = s.withBadRevision(w)
	ordinal := (s.waitForHalt(w, 2).Halt.Ordinal + 1) % w.Scale

	suspended := next(w)
	suspended.Suspended, suspended.Mounts = []int{ordinal}, slices.Delete(slices.Clone(w.Mounts), ordinal, ordinal+1)
	s.until(suspended, "the suspension", func(status broker.WorkloadStatus) string {
		isRunningAtOrdinal := slices.ContainsFunc(running(status.Units), func(u state.Unit) bool { return u.Ordinal == ordinal })
		return lacks(status.Generation == suspended.Generation && !isRunningAtOrdinal, "ordinal %d is running", ordinal)
	})
	w.Generation = suspended.Generation + 1
	s.waitForHalt(w, 2)
}

func (s *unitsSuite) checkRestartDuringHalt() {
	w := s.newStopFirstWorkload(3)
	s.run(w)
	w = s.withBadRevision(w)
	w.Halt = s.waitForHalt(w, 2).Halt
	s.restarted()
	require.Equal(s.t, w.Halt.Ordinal, s.waitForHalt(w, 2).Halt.Ordinal)
}

func (s *unitsSuite) checkAdoptedHalt() {
	w := s.newStableWorkload(3)
	s.addStorage(&w)
	w = s.withBadRevision(w)
	w.Halt = state.Halt{Revision: w.Revision, Ordinal: 1, Cause: "exit status 3", MinUptime: time.Hour}
	status := s.waitForHalt(w, 2)
	require.Equal(s.t, 1, status.Halt.Ordinal)
	require.Equal(s.t, time.Hour, status.Halt.MinUptime)
	for _, u := range status.Units {
		require.True(s.t, !u.Current || u.Ordinal == 1, "%s runs the current revision, but ordinal 1 failed", u.ID)
	}
	s.requireUnitsStay(w, listStableUnits(status))
}

func (s *unitsSuite) checkMissingUnits() {
	s.waitForHalt(s.withBadRevision(s.newStopFirstWorkload(3)), 2)
}

func (s *unitsSuite) checkStableStorage() {
	s.need(!s.h.HasFixedStorage, "revisions with different storage")
	w := s.newStopFirstWorkload(2)
	s.addStorage(&w)
	w = s.withBadRevision(w)
	w.Spec.Storage, w.Stable.Mounts, w.Mounts = nil, w.Mounts, nil
	for _, u := range listStableUnits(s.waitForHalt(w, 1)) {
		require.Len(s.t, u.Filesystems, 1)
		require.Equal(s.t, w.Stable.Mounts[u.Ordinal].Filesystem.ProviderID, u.Filesystems[0].ProviderID)
	}
}

func (s *unitsSuite) checkRevert() {
	w := s.newStopFirstWorkload(3)
	s.run(w)
	bad := s.withBadRevision(w)
	stable := listStableUnits(s.waitForHalt(bad, 2))

	w.Generation, w.Revision, w.Stable = bad.Generation+1, bad.Generation+1, bad.Stable
	status := s.run(w)
	require.Zero(s.t, status.Halt)
	require.Empty(s.t, missing(stable, status.Units), "stable units that the revert replaced")
}

func (s *unitsSuite) checkSecondBadRevision() {
	w := s.newStopFirstWorkload(3)
	before := s.run(w).Units
	w = s.withBadRevision(w)
	s.waitForHalt(w, 2)
	w = s.withBadRevision(w)
	stable := listStableUnits(s.waitForHalt(w, 2))
	require.Empty(s.t, missing(stable, before), "stable units that the second revision restarted")
	s.requireUnitsStay(w, stable)
}

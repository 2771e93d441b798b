package brokertest

import (
	"context"
	"fmt"
	"slices"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
)

var unitsCases = []contractCase[*unitsSuite]{
	{"EachUnitServesItsOwnPort", (*unitsSuite).eachUnitServes},
	{"ScalingUpKeepsUnits", (*unitsSuite).scalingUpKeepsUnits},
	{"UnitIsListedUntilItIsGone", (*unitsSuite).unitIsListedUntilGone},
	{"ScaleZeroKeepsTheService", (*unitsSuite).scaleZeroKeepsTheService},
	{"NewGenerationAloneRestartsNothing", (*unitsSuite).newGenerationRestartsNothing},
	{"NewSpecReplacesEachUnit", (*unitsSuite).newSpecReplacesEachUnit},
	{"NewSecretReplacesEachUnit", (*unitsSuite).newSecretReplacesEachUnit},
	{"GoneMeansThatNoUnitRuns", (*unitsSuite).goneMeansThatNoUnitRuns},
	{"StatusBelongsToTheCaller", (*unitsSuite).statusBelongsToTheCaller},
	{"BadWorkloadIsNotValid", (*unitsSuite).badWorkloadIsNotValid},
	{"UnchangeableWorkloadIsLeftRunning", (*unitsSuite).unchangeableWorkloadIsLeftRunning},
	{"CrashingUnitShowsErrorUntilItsSpecIsMended", (*unitsSuite).crashingUnitShowsError},
	{"KilledUnitComesBack", (*unitsSuite).killedUnitComesBack},
	{"WantOfUnitsIsAProblem", (*unitsSuite).wantOfUnitsIsAProblem},
	{"OperatorRunsAtAnyScaleUntilItIsDropped", (*unitsSuite).operatorRunsAtAnyScale},
	{"OperatorHasItsOwnSecrets", (*unitsSuite).operatorHasItsOwnSecrets},
	{"UnitStartsOnlyWithAllItsMounts", (*unitsSuite).unitStartsOnlyWithItsMounts},
	{"RunningUnitOutlastsItsMounts", (*unitsSuite).runningUnitOutlastsItsMounts},
	{"OrdinalGetsItsFilesystemBack", (*unitsSuite).ordinalGetsItsFilesystemBack},
	{"DeleteKeepsStorage", (*unitsSuite).deleteKeepsStorage},
}

// secretText is put in specs, and must never come back.
const secretText = "contract-s3cret"

func withSecret(w broker.Workload, text string) broker.Workload {
	w = next(w)
	w.Spec.SecretEnv = map[string]state.Secret{"CONTRACT_TOKEN": state.NewSecret(text)}
	return w
}

func (s *unitsSuite) eachUnitServes() {
	status := s.run(s.workload(s.application("web"), 3))
	endpoints := map[state.Endpoint]bool{}
	for _, u := range status.Units {
		require.Len(s.t, u.Ports, 1)
		require.Equal(s.t, state.TCP, u.Ports[0].Protocol.OrTCP())
		require.Empty(s.t, u.Filesystems)
		endpoints[endpointsOf(u)[0]] = true
	}
	require.Len(s.t, endpoints, 3, "units must not share an address and port")
	require.Empty(s.t, status.Operator.Value)
	require.Empty(s.t, status.Problem.Value)
	s.awaitOpen(endpointsOf(status.Units...)...)
}

func (s *unitsSuite) scalingUpKeepsUnits() {
	w := s.workload(s.application("web"), 1)
	before := s.run(w).Units
	require.Empty(s.t, missing(before, s.run(withScale(w, 3)).Units), "units that scaling replaced")
}

func (s *unitsSuite) unitIsListedUntilGone() {
	w := s.workload(s.application("web"), 3)
	before := s.run(w).Units
	w = withScale(w, 1)
	after := s.until(w, "two units to go", func(status broker.WorkloadStatus) string {
		if status.Generation == w.Generation {
			unlisted := endpointsOf(missing(before, status.Units)...)
			require.NoError(s.t, s.attempt(s.answers(false, unlisted...)), "a unit that is not listed must not run")
		}
		return notRunning(w, status)
	}).Units
	require.Empty(s.t, missing(after, before), "units that scaling replaced")
}

func (s *unitsSuite) scaleZeroKeepsTheService() {
	w := s.workload(s.application("web"), 1)
	s.run(w)
	s.awaitQuiescence(w.Application)
	before := s.run(w)

	w = withScale(w, 0)
	require.Equal(s.t, before.Addresses, s.run(w).Addresses)
	s.awaitClosed(endpointsOf(before.Units...)...)
	require.Equal(s.t, []state.Ref{w.Application}, s.record(s.watch).listed())
	s.awaitOpen(endpointsOf(s.run(withScale(w, 1)).Units...)...)
}

func (s *unitsSuite) newGenerationRestartsNothing() {
	w := withSecret(s.workload(s.application("web"), 2), secretText)
	before := s.run(w).Units
	w = next(w)
	s.run(w)
	s.steadily("the units must stay", s.keeps(w, before))
}

func (s *unitsSuite) newSpecReplacesEachUnit() {
	w := s.workload(s.application("web"), 2)
	s.checkReplaced(w, withNewSpec(w))
}

func (s *unitsSuite) newSecretReplacesEachUnit() {
	w := withSecret(s.workload(s.application("web"), 1), secretText)
	s.checkReplaced(w, withSecret(w, secretText+"-2"))
}

func (s *unitsSuite) checkReplaced(from, to broker.Workload) {
	s.t.Helper()
	before := s.run(from).Units
	after := s.until(to, "new units to run", func(status broker.WorkloadStatus) string {
		require.NotContains(s.t, fmt.Sprintf("%+v", status), secretText)
		for _, u := range status.Units {
			old := len(missing([]state.Unit{u}, before)) == 0
			require.False(s.t, old && u.Current && status.Generation == to.Generation,
				"unit %s has the ID and UID that it had under the old spec, and is called current", u.ID)
		}
		return notRunning(to, status)
	}).Units
	s.awaitOpen(endpointsOf(after...)...)
}

func (s *unitsSuite) goneMeansThatNoUnitRuns() {
	s.need(s.Reach != nil, "Reach")
	app := s.application("web")
	endpoints := endpointsOf(s.run(s.workload(app, 2)).Units...)
	s.awaitOpen(endpoints...)
	s.purge(app)
	require.NoError(s.t, s.attempt(s.answers(false, endpoints...)), "Delete said gone")
}

func (s *unitsSuite) statusBelongsToTheCaller() {
	w := s.workload(s.application("web"), 1)
	status := s.run(w)
	before := state.CloneUnits(status.Units)
	status.Units[0].ID = "scribble"
	status.Units[0].Ports[0].Number++
	after := s.run(w).Units
	require.Equal(s.t, before[0].ID, after[0].ID)
	require.Equal(s.t, before[0].Ports, after[0].Ports)
}

func (s *unitsSuite) badWorkloadIsNotValid() {
	good := s.workload(s.application("web"), 1)
	empty := next(good)
	empty.Spec = state.Spec{}
	refuse := func() {
		for _, bad := range []broker.Workload{
			empty, withScale(good, -1), withScale(good, state.MaxScale+1), withSecret(good, secretText+"\x00"),
		} {
			err := s.attempt(func(ctx context.Context) error { return s.h.Broker.EnsureWorkload(ctx, bad) })
			require.ErrorIs(s.t, err, errors.NotValid, "%+v", bad)
			require.NotContains(s.t, fmt.Sprintf("%+v", err), secretText)
		}
	}
	s.writesNothing("a refused Ensure", refuse)
	s.steadily("a refused workload must not be made", s.isFound(good.Application, false))

	units := s.run(good).Units
	s.writesNothing("a refused Ensure", refuse)
	s.steadily("the running workload must stay", func(ctx context.Context) error {
		return s.stillRun(ctx, good.Application, units)
	})
}

func (s *unitsSuite) unchangeableWorkloadIsLeftRunning() {
	s.need(s.h.Unchangeable != nil, "Unchangeable")
	w := s.workload(s.application("web"), 1)
	units := s.run(w).Units
	bad := withScale(w, 2)
	bad.Spec = s.h.Unchangeable(w.Application)
	s.writesNothing("a refused Ensure", func() {
		s.fails(errors.NotSupported, func(ctx context.Context) error { return s.h.Broker.EnsureWorkload(ctx, bad) })
	})
	s.steadily("the running workload must stay", func(ctx context.Context) error {
		return s.stillRun(ctx, w.Application, units)
	})

	w.Generation = bad.Generation + 1
	require.Empty(s.t, missing(units, s.run(w).Units), "units that going back replaced")
}

func (s *unitsSuite) crashingUnitShowsError() {
	s.need(s.h.Crashing != nil, "Crashing")
	w := s.workload(s.application("crashing"), 1)
	w.Spec = *s.h.Crashing
	w = withSecret(w, secretText)
	s.until(w, "a unit in error", func(status broker.WorkloadStatus) string {
		require.NotContains(s.t, fmt.Sprintf("%+v", status), secretText)
		return lacks(slices.ContainsFunc(status.Units, func(u state.Unit) bool {
			return u.Status.Value == state.StatusError && u.Status.Message != ""
		}), "want an error with its cause")
	})
	s.established("web")

	w = next(w)
	w.Spec = s.h.Spec
	s.run(w)
}

func (s *unitsSuite) killedUnitComesBack() {
	s.need(s.h.Kill != nil, "Kill")
	w := s.workload(s.application("web"), 2)
	before := s.run(w).Units
	s.named(w.Application, "a unit was killed", func() { s.h.Kill(w.Application, before[0]) })
	s.awaitQuiescence(w.Application)
	after := s.run(w).Units
	s.awaitOpen(endpointsOf(after...)...)
	require.Empty(s.t, missing(before[1:], after), "the other unit must stay")
}

func (s *unitsSuite) wantOfUnitsIsAProblem() {
	s.need(s.h.Starve != nil, "Starve")
	w := s.workload(s.application("web"), 1)
	relent := s.h.Starve(w.Application)
	s.until(w, "a problem", func(status broker.WorkloadStatus) string {
		return lacks(status.Problem.Value != "" && status.Problem.Message != "", "want a Problem with its cause")
	})
	relent()
	s.until(w, "the problem to clear", func(status broker.WorkloadStatus) string {
		return lacks(status.Problem.Value == "" && notRunning(w, status) == "", "want a unit and no Problem")
	})
}

func (s *unitsSuite) operatorRunsAtAnyScale() {
	s.need(s.h.Operator != nil, "Operator")
	w := s.workload(s.application("web"), 1)
	await := func(want state.StatusValue) {
		s.t.Helper()
		s.until(w, "the operator", func(status broker.WorkloadStatus) string {
			return lacks(status.Operator.Value == want && notRunning(w, status) == "",
				"want %d units and the operator's status %q", w.Scale, want)
		})
	}
	w.Spec.Operator = s.h.Operator
	await(state.StatusRunning)
	w = withScale(w, 0)
	await(state.StatusRunning)
	w = next(w)
	w.Spec.Operator = nil
	await("")

	w = next(w)
	w.Spec.Operator = s.h.Operator
	await(state.StatusRunning)
	s.purgeWithProof(w.Application)
}

func (s *unitsSuite) operatorHasItsOwnSecrets() {
	s.need(s.h.Operator != nil, "Operator")
	s.needFeatures(broker.FeatureOperatorSecretEnv)
	w := withSecret(s.workload(s.application("web"), 1), secretText+"-units")
	for _, token := range []string{secretText, secretText + "-2", ""} {
		w = next(w)
		w.Spec.Operator = new(*s.h.Operator)
		if token != "" {
			w.Spec.Operator.SecretEnv = map[string]state.Secret{"CONTRACT_TOKEN": state.NewSecret(token)}
		}
		s.until(w, "the operator to run with its secret", func(status broker.WorkloadStatus) string {
			require.NotContains(s.t, fmt.Sprintf("%+v", status), secretText)
			hasToken := s.h.OperatorToken == nil || s.h.OperatorToken(w.Application) == token
			return lacks(status.Operator.Value == state.StatusRunning && hasToken, "want a running operator whose $CONTRACT_TOKEN is %q", token)
		})
	}
	s.purgeWithProof(w.Application)
}

// withStorage returns a workload whose units need the named filesystems.
func (s *unitsSuite) withStorage(scale int, names ...string) broker.Workload {
	s.need(s.h.Mount != nil, "Mount")
	w := s.workload(s.application("db"), scale)
	w.Spec.Storage = map[string]state.StorageSpec{}
	for _, name := range names {
		storage := s.h.Storage
		storage.Path = ""
		w.Spec.Storage[name] = storage
	}
	require.NoError(s.t, w.Spec.Validate(), "the harness's Storage")
	return w
}

// mount adds a filesystem to w. Callers keep to the order of Workload.Mounts.
func (s *unitsSuite) mount(w *broker.Workload, ordinal int, storage string) {
	w.Mounts = append(slices.Clone(w.Mounts), s.h.Mount(w.Application, ordinal, storage))
}

// runMounted also checks that each unit has the filesystems of its ordinal.
func (s *unitsSuite) runMounted(w broker.Workload) []state.Unit {
	s.t.Helper()
	type filesystem struct {
		ordinal int
		storage string
		id      state.ProviderID
	}
	var want []filesystem
	for _, m := range w.Mounts {
		want = append(want, filesystem{m.Ordinal, m.Storage, m.Filesystem.ProviderID})
	}
	return s.until(w, "the units to run on their filesystems", func(status broker.WorkloadStatus) string {
		var have []filesystem
		for _, u := range slices.SortedFunc(slices.Values(status.Units), func(a, b state.Unit) int { return a.Ordinal - b.Ordinal }) {
			require.NotEqual(s.t, state.NoOrdinal, u.Ordinal, "unit %s has storage, so it must have an ordinal", u.ID)
			for _, f := range u.Filesystems {
				if f.Path != "" && f.Status.Value == state.StatusAttached {
					have = append(have, filesystem{u.Ordinal, f.Storage, f.ProviderID})
				}
			}
		}
		return lacks(slices.Equal(want, have) && notRunning(w, status) == "", "want %+v attached, each with a path", want)
	}).Units
}

func (s *unitsSuite) unitStartsOnlyWithItsMounts() {
	w := s.withStorage(2, "data", "logs")
	s.eventually("Ensure to succeed", func(ctx context.Context) error { return s.h.Broker.EnsureWorkload(ctx, w) })
	s.steadily("no unit may start without mounts", s.keeps(w, nil))

	s.mount(&w, 0, "data")
	s.mount(&w, 0, "logs")
	s.mount(&w, 1, "data")
	first := running(s.until(w, "the first unit to run", func(status broker.WorkloadStatus) string {
		return lacks(len(running(status.Units)) > 0, "none runs")
	}).Units)
	require.Len(s.t, first, 1)
	require.Equal(s.t, 0, first[0].Ordinal)
	s.steadily("no unit may start with only some of its mounts", s.keeps(w, first))

	s.mount(&w, 1, "logs")
	require.Empty(s.t, missing(first, s.runMounted(w)), "units that another's mount replaced")
}

func (s *unitsSuite) runningUnitOutlastsItsMounts() {
	w := s.withStorage(1, "data")
	s.mount(&w, 0, "data")
	units := s.runMounted(w)
	w.Mounts = nil
	s.steadily("a running unit must not be stopped for want of mounts", s.keeps(w, units))
}

func (s *unitsSuite) ordinalGetsItsFilesystemBack() {
	w := s.withStorage(2, "data")
	s.mount(&w, 0, "data")
	s.mount(&w, 1, "data")
	s.runMounted(w)

	down := withScale(w, 1)
	down.Mounts = w.Mounts[:1]
	s.runMounted(down)

	w.Generation = down.Generation
	s.runMounted(withNewSpec(w))
}

func (s *unitsSuite) deleteKeepsStorage() {
	s.need(s.h.Kept != nil, "Kept")
	w := s.withStorage(1, "data")
	s.mount(&w, 0, "data")
	s.runMounted(w)
	s.purge(w.Application)
	s.steadily("Delete must keep storage", func(context.Context) error {
		return expect(s.h.Kept(w.Mounts[0]), "%+v is gone", w.Mounts[0])
	})
}

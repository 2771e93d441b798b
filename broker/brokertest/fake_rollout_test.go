package brokertest_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/state"
)

// rolloutFixture has "web" at scale 3 on the image "v1". Units of the image "bad" fail.
type rolloutFixture struct {
	*brokertest.Fake
	t       *testing.T
	request broker.Workload
	repair  func()
}

func newRolloutFixture(t *testing.T) *rolloutFixture {
	f := &rolloutFixture{Fake: brokertest.NewFake(), t: t, request: workload(web, 3)}
	f.repair = f.FailSpecs(func(spec state.Spec) bool { return spec.Image == "bad" })
	f.request.Spec.Image, f.request.Revision = "v1", 1
	f.ensureWorkload()
	return f
}

func (f *rolloutFixture) ensureWorkload() {
	f.request.Generation++
	require.NoError(f.t, f.EnsureWorkload(f.t.Context(), f.request))
}

func (f *rolloutFixture) recordStable() { f.request.Stable = &state.Revision{Spec: f.request.Spec} }

func (f *rolloutFixture) deployImage(image string) {
	f.request.Spec.Image = image
	f.request.Revision++
	f.ensureWorkload()
}

// requireUnits compares each unit as "ordinal image status".
func (f *rolloutFixture) requireUnits(expected ...string) {
	f.t.Helper()
	var actual []string
	objects := f.Inspect("web")
	for i, u := range objects.Status.Units {
		actual = append(actual, fmt.Sprint(u.Ordinal, " ", objects.UnitSpecs[i].Image, " ", u.Status.Value))
	}
	require.Equal(f.t, expected, actual)
}

func TestBadSpecTakesOneUnitAndEveryOtherRunsTheStableRevision(t *testing.T) {
	f := newRolloutFixture(t)
	f.recordStable()
	f.deployImage("bad")
	f.requireUnits("0 bad error", "1 v1 running", "2 v1 running")
	status := f.Inspect("web").Status
	require.Equal(t, state.Halt{Revision: 2, Cause: "exit status 1"}, status.Halt)
	require.Equal(t, state.StatusError, status.Problem.Value)

	require.NoError(t, f.ReplaceUnit("web", 1))
	f.request.Scale, f.request.Suspended = 4, []int{2}
	f.ensureWorkload()
	f.requireUnits("0 bad error", "1 v1 running", "3 v1 running")
	f.request.Suspended = nil
	f.ensureWorkload()
	f.requireUnits("0 bad error", "1 v1 running", "2 v1 running", "3 v1 running")

	f.repair()
	f.requireUnits("0 bad running", "1 bad running", "2 bad running", "3 bad running")
	require.Zero(t, f.Inspect("web").Status.Halt)
}

func TestHaltIsAdoptedOnlyWithoutAWorkloadOfItsRevision(t *testing.T) {
	f := newRolloutFixture(t)
	f.recordStable()
	f.deployImage("bad")
	f.request.Halt = state.Halt{Revision: 2, Ordinal: 2, Cause: "exit status 3"}
	f.ensureWorkload()
	f.requireUnits("0 bad error", "1 v1 running", "2 v1 running")

	require.NoError(t, f.LoseWorkload("web"))
	f.ensureWorkload()
	f.requireUnits("0 v1 running", "1 v1 running", "2 bad error")
	require.Equal(t, f.request.Halt, f.Inspect("web").Status.Halt)
}

func TestRevertReplacesOnlyTheFailedUnit(t *testing.T) {
	f := newRolloutFixture(t)
	before := f.Inspect("web").Status.Units
	f.deployImage("bad")
	f.deployImage("v1")
	after := f.Inspect("web").Status
	require.Equal(t, before[1:], after.Units[1:])
	require.Zero(t, after.Halt)
	f.requireUnits("0 v1 running", "1 v1 running", "2 v1 running")
}

func TestHaltWithoutAStableRevisionLastsOnlyAsLongAsTheOldUnits(t *testing.T) {
	f := newRolloutFixture(t)
	f.deployImage("bad")
	require.NoError(t, f.ReplaceUnit("web", 1))
	f.requireUnits("0 bad error", "1 bad error", "2 v1 running")
	require.NotZero(t, f.Inspect("web").Status.Halt)

	require.NoError(t, f.LoseWorkload("web"))
	f.ensureWorkload()
	f.requireUnits("0 bad error", "1 bad error", "2 bad error")
	require.Zero(t, f.Inspect("web").Status.Halt)
}

func TestStableUnitMountsStorageThatTheCurrentRevisionLacks(t *testing.T) {
	f := newRolloutFixture(t)
	f.recordStable()
	f.request.Stable.Spec.Storage = map[string]state.StorageSpec{"data": {Provider: "any", Size: state.MiB}}
	f.request.Stable.Mounts = []state.Mount{{Ordinal: 1, Storage: "data", Filesystem: state.StorageInfo{ProviderID: "disk-1"}}}
	require.NoError(t, f.LoseWorkload("web"))
	f.deployImage("bad")
	f.requireUnits("0 bad error", "1 v1 running")
	require.EqualValues(t, "disk-1", f.Inspect("web").Status.Units[1].Filesystems[0].ProviderID)
}

func TestRollingUpdateReplacesOneUnitAtATime(t *testing.T) {
	f := newRolloutFixture(t)
	f.Impose("web", brokertest.RollingUpdate)
	finishStart := f.Impose("web", brokertest.SlowStart)
	f.recordStable()
	f.deployImage("v2")
	f.requireUnits("0 v2 allocating", "1 v1 running", "2 v1 running")
	require.NoError(t, f.SetUnitStatus("web", 0, state.Status{Value: state.StatusRunning}))
	f.requireUnits("0 v2 running", "1 v2 allocating", "2 v1 running")
	require.NoError(t, f.SetUnitStatus("web", 1, state.Status{Value: state.StatusError, Message: "out of memory"}))
	finishStart()
	f.requireUnits("0 v1 running", "1 v2 error", "2 v1 running")
	require.NoError(t, f.ReplaceUnit("web", 1))
	f.requireUnits("0 v2 running", "1 v2 running", "2 v2 running")
}

package kubernetes_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// rollouts has a spec for each way in which units are replaced.
var rollouts = map[string]state.Spec{
	"start-first": {},
	"stop-first":  {Update: state.StopFirst},
	"StatefulSet": {Storage: workloadStorage(kubernetes.EmptyDirProvider)},
}

// rolloutRig runs one application on a fakeKubelet.
type rolloutRig struct {
	*rig
	*fakeKubelet
	app  state.Ref
	spec state.Spec
}

func newRolloutRig(t *testing.T, spec state.Spec, scale int) *rolloutRig {
	t.Parallel()
	r := &rolloutRig{rig: newRig(t, slowToStop), spec: spec}
	r.fakeKubelet, r.spec.Image = r.runKubelet(), "good:1"
	r.run(noResync)
	r.app = r.add(store.Application{Name: "web", Scale: scale, Spec: r.spec.Clone()})
	r.waitUntilStable(scale)
	return r
}

// waitUntilStable waits until all units run r.spec, and the State has that as the stable
// revision. Until the report is stored, the next rollout would return to the previous one.
func (r *rolloutRig) waitUntilStable(scale int) {
	r.t.Helper()
	r.settlesOn(map[string]int{r.spec.Image: scale})
	r.reports(r.app, state.StatusActive, "")
}

func (r *rolloutRig) update(image string) {
	r.spec.Image = image
	require.NoError(r.t, r.store.SetSpec(r.t.Context(), r.app, r.spec))
}

func (r *rolloutRig) scale(scale int) {
	require.NoError(r.t, r.store.Scale(r.t.Context(), r.app, scale))
}

// setStatuses writes the status of each pod of an image.
func (r *rolloutRig) setStatuses(image, status string) {
	for _, pod := range r.list() {
		if pod.Spec.Containers[0].Image == image {
			r.setStatus(r.t.Context(), pod, status)
		}
	}
}

// waitForController waits until the cluster has acted on the last write to the units' controller.
func (r *rolloutRig) waitForController() {
	r.Eventually(func(c *assert.CollectT) {
		status, _, err := r.broker.Workload(r.t.Context(), r.app)
		require.NoError(c, err)
		assert.Equal(c, r.status(r.app).Workload.Generation, status.Generation)
	})
	r.Eventually(func(c *assert.CollectT) {
		sets, err := r.Admin.AppsV1().ReplicaSets(r.Namespace).List(r.t.Context(), metav1.ListOptions{})
		require.NoError(c, err)
		for _, set := range sets.Items {
			assert.Equal(c, set.Generation, set.Status.ObservedGeneration)
		}
	})
}

// kept is how many old units are left beside the first new one.
func (r *rolloutRig) kept(scale int) int {
	if r.spec.StopsFirst() {
		return scale - 1
	}
	return scale
}

func TestFailedUnitHaltsARolloutUntilTheSpecChanges(t *testing.T) {
	t.Parallel()
	for name, spec := range rollouts {
		t.Run(name, func(t *testing.T) {
			spec.MinReady = time.Minute
			r := newRolloutRig(t, spec, 3)
			for _, bad := range []string{"bad:1", "bad:2"} {
				r.update(bad)
				r.settlesOn(map[string]int{"good:1": r.kept(3), bad: 1})
				r.reports(r.app, state.StatusError, "the rollout is halted: web-")
				r.reports(r.app, state.StatusError, "ended with exit status 3 after 1h0m0s")
			}
			r.update("good:1")
			r.waitUntilStable(3)

			r.update("bad:3")
			r.settlesOn(map[string]int{"good:1": r.kept(3), "bad:3": 1})
			r.update("good:2")
			r.settlesOn(map[string]int{"good:2": 3})
			if spec.StopsFirst() {
				assert.Equal(t, 3, r.mostPods())
			}
		})
	}
}

func TestHaltOutlastsTheHostAndEndsOnceTheUnitHasRunTwiceAsLong(t *testing.T) {
	t.Parallel()
	for name, spec := range rollouts {
		t.Run(name, func(t *testing.T) {
			scale := 1
			if spec.StopsFirst() {
				scale = 2 // so that an old unit is left
			}
			r := newRolloutRig(t, spec, scale)
			r.update("flaky")
			halted := map[string]int{"good:1": r.kept(scale), "flaky": 1}
			r.settlesOn(halted)
			report := func(status string) { r.setStatuses("flaky", status) }

			report(`{"containerStatuses": [{"name": "main", "state": {"terminated": {"exitCode": 3, "finishedAt": "2020-01-01T00:00:00Z"}}}]}`)
			r.reports(r.app, state.StatusError, "the rollout is halted")

			report(readyStatus(time.Now(), time.Hour))
			r.reports(r.app, state.StatusError, "after 1h0m0s")
			r.waitForController()
			report(readyStatus(time.Now().Add(-90*time.Minute), time.Hour))
			r.restart()
			r.run(noResync)
			r.settlesOn(halted)

			// Nothing but the time tells the broker.
			report(readyStatus(time.Now().Add(-2*time.Hour), time.Hour))
			r.Eventually(func(c *assert.CollectT) {
				var old int
				for _, pod := range r.list() {
					if pod.Spec.Containers[0].Image == "good:1" {
						old++
					}
				}
				assert.Less(c, old, r.kept(scale))
			})
		})
	}
}

func TestHaltedRolloutCanBeScaled(t *testing.T) {
	t.Parallel()
	for name, spec := range rollouts {
		t.Run(name, func(t *testing.T) {
			spec.MinReady = time.Minute
			r := newRolloutRig(t, spec, 3)
			r.update("bad")
			r.settlesOn(map[string]int{"good:1": r.kept(3), "bad": 1})
			r.reports(r.app, state.StatusError, "the rollout is halted")
			for _, scale := range []int{8, 2, 0, 3} {
				r.scale(scale)
				expected := map[string]int{"good:1": r.kept(scale), "bad": 1}
				if scale == 0 {
					clear(expected)
				}
				r.settlesOn(expected)
				r.reports(r.app, state.StatusError, "the rollout is halted")
			}
			r.update("good:2")
			r.settlesOn(map[string]int{"good:2": 3})
		})
	}
}

func TestRolloutWaitsForMinReady(t *testing.T) {
	t.Parallel()
	for name, spec := range rollouts {
		t.Run(name, func(t *testing.T) {
			spec.MinReady = time.Hour
			r := newRolloutRig(t, spec, 2)
			r.update("new")
			waiting := map[string]int{"good:1": r.kept(2), "new": 1}
			r.settlesOn(waiting)
			readyFor := func(age time.Duration) { r.setStatuses("new", readyStatus(time.Now().Add(-age), 0)) }
			readyFor(time.Minute)
			r.settlesOn(waiting)
			readyFor(time.Hour - 2*time.Second)
			next := map[string]int{"good:1": r.kept(2) - 1, "new": 2}
			maps.DeleteFunc(next, func(_ string, count int) bool { return count == 0 })
			r.settlesOn(next)
		})
	}
}

func TestUpdateAndMinReadyRestartNothingInEitherDirection(t *testing.T) {
	t.Parallel()
	for name, scale := range map[string]int{"one": 1, "two": 2} {
		t.Run(name, func(t *testing.T) {
			r := newRolloutRig(t, state.Spec{}, scale)
			before, fresh := slices.Collect(maps.Keys(r.list())), r.workloadDeployment("web").Spec
			for _, next := range []state.Spec{{Update: state.StopFirst}, {MinReady: time.Hour}, {Update: state.StopFirst, MinReady: time.Second}, {Update: state.StartFirst}, {}} {
				r.spec = next
				r.update("good:1")
				r.Eventually(func(c *assert.CollectT) {
					workload := r.status(r.app).Workload
					assert.Equal(c, workload.Generation, workload.Report.Applied)
				})
			}
			assert.Equal(t, fresh, r.workloadDeployment("web").Spec)
			assert.ElementsMatch(t, before, slices.Collect(maps.Keys(r.list())))
			assert.Equal(t, scale, r.mostPods())
		})
	}
}

func TestStopFirstHoldsThroughAChangeOfScaleAndSpecAtOnce(t *testing.T) {
	r := newRolloutRig(t, rollouts["stop-first"], 1)
	before := 1
	for i, scale := range []int{1, 3, 2, 1} {
		image := "good:" + string(rune('2'+i))
		r.restart()
		r.scale(scale)
		r.update(image)
		r.run(noResync)
		r.waitUntilStable(scale)
		assert.Equal(t, max(before, scale), r.mostPods())
		before = scale
	}
}

func TestHaltTakesNoFieldOfSomeoneElses(t *testing.T) {
	r := newRolloutRig(t, state.Spec{MinReady: time.Minute}, 2)
	r.applyAsOther("deployments", "web", `"spec": {"progressDeadlineSeconds": 120}`)
	r.update("bad")
	r.Eventually(func(c *assert.CollectT) {
		d, err := r.Admin.AppsV1().Deployments(r.Namespace).Get(t.Context(), "web", metav1.GetOptions{})
		require.NoError(c, err)
		assert.True(c, d.Spec.Paused)
	})
	r.update("good:2")
	r.settlesOn(map[string]int{"good:2": 2})
	assert.EqualValues(t, 120, *r.workloadDeployment("web").Spec.ProgressDeadlineSeconds)
}

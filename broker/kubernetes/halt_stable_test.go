package kubernetes_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// runForEachController runs test for a Deployment and for a StatefulSet.
func runForEachController(t *testing.T, test func(t *testing.T, spec state.Spec)) {
	t.Parallel()
	for _, name := range []string{"start-first", "StatefulSet"} {
		t.Run(name, func(t *testing.T) { test(t, rollouts[name]) })
	}
}

// haltUpdate rolls out the image "bad", and returns the expected pod count of each image.
func (r *rolloutRig) haltUpdate(scale int) map[string]int {
	r.t.Helper()
	r.update("bad")
	r.reports(r.app, state.StatusError, "the rollout is halted")
	expected := map[string]int{"good:1": r.kept(scale), "bad": 1}
	maps.DeleteFunc(expected, func(_ string, count int) bool { return count == 0 })
	r.settlesOn(expected)
	r.waitForController()
	return expected
}

// deleteAllPods returns once the pods have gone.
func (r *rolloutRig) deleteAllPods() {
	previous := r.list()
	for _, pod := range previous {
		if err := r.Admin.CoreV1().Pods(r.Namespace).Delete(r.t.Context(), pod.Name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
			require.NoError(r.t, err)
		}
	}
	r.Eventually(func(c *assert.CollectT) {
		for uid := range previous {
			assert.NotContains(c, r.list(), uid)
		}
	})
}

func TestHaltSurvivesTheLossOfAllUnitsWithNoHost(t *testing.T) {
	runForEachController(t, func(t *testing.T, spec state.Spec) {
		spec.SecretEnv = map[string]state.Secret{"TOKEN": state.NewSecret("good:1")}
		r := newRolloutRig(t, spec, 3)
		r.spec.SecretEnv = map[string]state.Secret{"TOKEN": state.NewSecret("bad")}
		expected := r.haltUpdate(3)
		r.restart()
		r.deleteAllPods()
		r.settlesOn(expected)
		for _, pod := range r.list() {
			assert.Equal(t, pod.Spec.Containers[0].Image, string(r.getEnvSecret(pod.Spec).Data["TOKEN"]))
		}

		r.run(noResync)
		r.spec.SecretEnv = map[string]state.Secret{"TOKEN": state.NewSecret("good:2")}
		r.update("good:2")
		r.settlesOn(map[string]int{"good:2": 3})
		r.Eventually(func(c *assert.CollectT) {
			assert.Len(c, r.workloadObjects(r.app, workloadSecrets), 2, "the salt and one revision")
		})
	})
}

func TestHaltIsRestoredFromStateWhenItsControllerIsDeleted(t *testing.T) {
	runForEachController(t, func(t *testing.T, spec state.Spec) {
		r := newRolloutRig(t, spec, 3)
		expected := r.haltUpdate(3)
		r.restart()
		plural := map[bool]string{false: "deployments", true: "statefulsets"}[spec.StopsFirst()]
		require.NoError(t, r.wireKind(plural).Delete(t.Context(), "web", metav1.DeleteOptions{}))
		r.settlesOn(map[string]int{})
		r.run(noResync)
		r.settlesOn(expected)
		r.reports(r.app, state.StatusError, "the rollout is halted")
	})
}

func TestFailureAfterTheCanaryRollsBackTheReplacedUnits(t *testing.T) {
	runForEachController(t, func(t *testing.T, spec state.Spec) {
		r := newRolloutRig(t, spec, 3)
		r.update("late")
		r.settlesOn(map[string]int{"good:1": r.kept(3), "late": 1})
		r.setStatuses("late", readyStatus(time.Now().Add(-time.Minute), 0))
		r.settlesOn(map[string]int{"good:1": r.kept(3) - 1, "late": 2})
		for _, pod := range r.list() {
			if pod.Status.Phase == corev1.PodPending {
				r.setStatus(t.Context(), pod, `{"containerStatuses": [{"name": "main", "state": {"waiting": {"reason": "ErrImagePull"}}}]}`)
			}
		}
		r.reports(r.app, state.StatusError, "ErrImagePull")
		r.settlesOn(map[string]int{"good:1": r.kept(3), "late": 1})
		r.waitForController()

		r.restart()
		r.deleteAllPods()
		r.Eventually(func(c *assert.CollectT) { assert.GreaterOrEqual(c, r.countImage("good:1"), r.kept(3)) })
		r.run(noResync)
		r.settlesOn(map[string]int{"good:1": r.kept(3), "late": 1})
		r.Eventually(func(c *assert.CollectT) {
			r.markReady("late")
			assert.Equal(c, state.StatusActive, r.status(r.app).Workload.Report.Status.Value)
		})
		r.settlesOn(map[string]int{"late": 3})
	})
}

func (r *rolloutRig) countImage(image string) (count int) {
	for _, pod := range r.list() {
		if pod.Spec.Containers[0].Image == image && pod.DeletionTimestamp == nil {
			count++
		}
	}
	return count
}

// The cluster considers such a rollout complete, since its only pod has been ready.
func TestHaltAtScaleOneKeepsTheStableRevisionForAddedUnits(t *testing.T) {
	r := newRolloutRig(t, rollouts["StatefulSet"], 1)
	r.haltUpdate(1)
	r.scale(3)
	r.settlesOn(map[string]int{"good:1": 2, "bad": 1})
	r.update("good:1")
	r.settlesOn(map[string]int{"good:1": 3})
	r.Eventually(func(c *assert.CollectT) {
		assert.Equal(c, appsv1.RollingUpdateStatefulSetStrategyType, r.workloadStatefulSet("web").Spec.UpdateStrategy.Type)
	})
}

func TestHaltBetweenTwoControllersKeepsTheStableRevisionForAddedUnits(t *testing.T) {
	t.Parallel()
	for from, to := range map[string]string{"start-first": "stop-first", "stop-first": "start-first"} {
		t.Run(from, func(t *testing.T) {
			r := newRolloutRig(t, rollouts[from], 2)
			r.spec.Update = rollouts[to].Update
			r.haltUpdate(2)
			r.scale(4)
			r.settlesOn(map[string]int{"good:1": r.kept(4), "bad": 1})
			r.update("good:2")
			r.settlesOn(map[string]int{"good:2": 4})
		})
	}
}

func TestHaltReplacesNoUnitWithAStableTemplateThatHasNeverRun(t *testing.T) {
	runForEachController(t, func(t *testing.T, spec state.Spec) {
		r := newRolloutRig(t, spec, 3)
		workloadHook(func(_ state.Ref, pod *corev1.PodTemplateSpec) {
			if main := &pod.Spec.Containers[0]; main.Image == "good:1" {
				main.Image = "untested"
			}
		})(&r.config)
		r.restart()
		r.update("bad")
		r.run(noResync)
		r.haltUpdate(3)
	})
}

func TestEvictionByTheKubeletHaltsARollout(t *testing.T) {
	runForEachController(t, func(t *testing.T, spec state.Spec) {
		r := newRolloutRig(t, spec, 2)
		r.update("greedy")
		for range 3 {
			var pod *corev1.Pod
			r.Eventually(func(c *assert.CollectT) {
				pods := slices.Collect(maps.Values(r.list()))
				i := slices.IndexFunc(pods, func(pod *corev1.Pod) bool {
					return pod.Status.Phase == corev1.PodPending && pod.Spec.Containers[0].Image == "greedy"
				})
				require.GreaterOrEqual(c, i, 0)
				pod = pods[i]
			})
			r.setStatus(t.Context(), pod, `{"phase": "Failed", "reason": "Evicted", "message": "ephemeral local storage"}`)
			r.Eventually(func(c *assert.CollectT) { assert.NotSame(c, pod, r.list()[pod.UID]) })
			r.reports(r.app, state.StatusError, "Evicted: ephemeral local storage; it resumes")
		}
		// A Deployment also keeps the last evicted pod.
		r.settlesOn(map[string]int{"good:1": r.kept(2), "greedy": 1 + r.kept(1)})
	})
}

func TestUnitThatMissesTheProgressDeadlineHaltsARollout(t *testing.T) {
	runForEachController(t, func(t *testing.T, spec state.Spec) {
		r := newRolloutRig(t, spec, 2)
		r.config.ProgressDeadline = 2 * time.Second
		r.restart()
		r.run(noResync)
		r.update("slow")
		r.reports(r.app, state.StatusError, "did not become ready within 2s")
		r.Eventually(func(c *assert.CollectT) { assert.NotZero(c, r.status(r.app).Workload.Report.Halt) })

		r.config.ProgressDeadline = 0
		r.restart()
		r.run(noResync)
		r.rollsOutTo("slow", 2)
		r.reports(r.app, state.StatusActive, "")
	})
}

func TestFirstUnitThatMissesTheProgressDeadlineIsAnError(t *testing.T) {
	t.Parallel()
	r := &rolloutRig{rig: newRig(t), spec: state.Spec{Image: "slow"}}
	r.fakeKubelet, r.config.ProgressDeadline = r.runKubelet(), 2*time.Second
	r.restart()
	r.run(noResync)
	r.app = r.add(store.Application{Name: "web", Scale: 1, Spec: r.spec.Clone()})
	r.reports(r.app, state.StatusError, "did not become ready within 2s")

	r.setStatuses("slow", readyStatus(time.Now(), 0))
	r.reports(r.app, state.StatusActive, "")
}

// kubectl rollout undo replaces only the template, and the annotations.
func TestManualRollbackOfAHaltEnds(t *testing.T) {
	r := newRolloutRig(t, state.Spec{}, 2)
	stable := r.workloadDeployment("web")
	r.update("flaky")
	r.settlesOn(map[string]int{"good:1": 2, "flaky": 1})
	assert.Greater(t, r.workloadDeployment("web").Spec.MinReadySeconds, int32(10), "the cluster must also wait for a canary that has no probe")
	r.setStatuses("flaky", `{"containerStatuses": [{"name": "main", "state": {"waiting": {"reason": "ErrImagePull"}}}]}`)
	r.reports(r.app, state.StatusError, "the rollout is halted")
	r.restart()
	r.Eventually(func(c *assert.CollectT) {
		halted := r.workloadDeployment("web")
		halted.Spec.Template, halted.Annotations = stable.Spec.Template, stable.Annotations
		_, err := r.Admin.AppsV1().Deployments(r.Namespace).Update(t.Context(), halted, metav1.UpdateOptions{})
		assert.NoError(c, err)
	})
	r.settlesOn(map[string]int{"good:1": 2})
	r.Eventually(func(c *assert.CollectT) {
		assert.EqualValues(c, 2, r.workloadDeployment("web").Status.AvailableReplicas)
	})
}

func TestHaltOfTheSecondReleaseLosesItsTenYearsAndNoUnit(t *testing.T) {
	t.Parallel()
	r, w := newRig(t), workloadNamed("web")
	kubelet := r.runKubelet()
	w.Scale, w.Spec.Image = 2, "good:1"
	r.workloadEnsure(w)
	kubelet.settlesOn(map[string]int{"good:1": 2})
	w.Generation, w.Spec.Image = 2, "bad"
	require.NoError(t, r.broker.EnsureWorkload(t.Context(), w))
	kubelet.settlesOn(map[string]int{"good:1": 2, "bad": 1})
	before := slices.Collect(maps.Keys(kubelet.list()))

	r.Eventually(func(c *assert.CollectT) {
		halted := r.workloadDeployment("web")
		delete(halted.Annotations, "chandler-rollout")
		halted.Annotations["chandler-halted"] = "2020-01-01T00:00:00Z"
		halted.Spec.MinReadySeconds, halted.Spec.ProgressDeadlineSeconds = 10*365*24*60*60, new(int32(1<<31-1))
		_, err := r.Admin.AppsV1().Deployments(r.Namespace).Update(t.Context(), halted, metav1.UpdateOptions{FieldManager: "chandler"})
		assert.NoError(c, err)
	})
	r.restart()
	r.Eventually(func(c *assert.CollectT) {
		require.NoError(c, r.broker.EnsureWorkload(t.Context(), w))
		status, _, err := r.broker.Workload(t.Context(), w.Application)
		require.NoError(c, err)
		assert.Contains(c, status.Problem.Message, "the rollout is halted")
		sets, err := r.Admin.AppsV1().ReplicaSets(r.Namespace).List(t.Context(), metav1.ListOptions{})
		require.NoError(c, err)
		for _, set := range sets.Items {
			assert.Less(c, set.Spec.MinReadySeconds, int32(3*60*60), "twice the failed run, and a margin")
		}
	})
	assert.NotContains(t, r.workloadDeployment("web").Annotations, "chandler-halted")
	assert.ElementsMatch(t, before, slices.Collect(maps.Keys(kubelet.list())))
}

// describePorts returns the port and target of each port of a Service.
func (r *rig) describePorts(c *assert.CollectT, name string) (ports []string) {
	service, err := r.Admin.CoreV1().Services(r.Namespace).Get(r.t.Context(), name, metav1.GetOptions{})
	require.NoError(c, err)
	for _, port := range service.Spec.Ports {
		ports = append(ports, fmt.Sprint(port.Port, ">", port.TargetPort.String()))
	}
	return ports
}

func TestOldPortStaysUntilItsUnitsGo(t *testing.T) {
	t.Parallel()
	for name, wasExposed := range map[string]bool{"exposed before": true, "private before": false} {
		t.Run(name, func(t *testing.T) {
			r := newRolloutRig(t, state.Spec{Ports: []state.Port{{Number: 8080}}}, 2)
			requirePorts := func(service string, expected ...string) {
				t.Helper()
				r.Eventually(func(c *assert.CollectT) { assert.Equal(c, expected, r.describePorts(c, service)) })
			}
			expose := func() { require.NoError(t, r.store.Expose(t.Context(), r.app, state.Exposure{})) }
			if wasExposed {
				expose()
				requirePorts("web--exposed", "8080>8080")
			}
			r.spec.Ports = []state.Port{{Number: 9090}}
			r.haltUpdate(2)
			requirePorts("web", "8080>tcp-8080", "9090>tcp-9090")
			if wasExposed {
				requirePorts("web--exposed", "8080>tcp-8080", "9090>tcp-9090")
			} else {
				expose()
				requirePorts("web--exposed", "9090>tcp-9090")
			}

			r.update("good:2")
			requirePorts("web", "9090>9090")
			requirePorts("web--exposed", "9090>9090")
		})
	}
}

func TestStableUnitsKeepTheirPullCredentials(t *testing.T) {
	r := newRolloutRig(t, state.Spec{Pull: state.Credentials{Username: "a", Password: state.NewSecret("good")}}, 1)
	r.spec.Pull.Password = state.NewSecret("typo")
	r.haltUpdate(1)
	assert.JSONEq(t, `{"auths": {"docker.io": {"auth": "YTp0eXBv"}, "https://docker.io": {"auth": "YTpnb29k"}}}`,
		string(r.workloadSecret("web--pull").Data[corev1.DockerConfigJsonKey]))
}

func TestUnitsOfAnEarlierReleaseKeepTheirSecretThroughAnEdit(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	statePath, pods := r.restoreFixture("format2")
	r.runOnFile(statePath, state.Model{})
	r.acted()
	require.ElementsMatch(t, pods, r.applicationPods())
	data := r.workloadSecret("web--env").Data
	require.Equal(t, "env-s3cret", string(data["KEPT_KEY"]))

	app, _, err := r.store.FindApplication(t.Context(), "web")
	require.NoError(t, err)
	spec := r.status(app).Workload.Spec
	spec.SecretEnv["KEPT_KEY"] = state.NewSecret("mistyped")
	require.NoError(t, r.store.SetSpec(t.Context(), app, *spec))
	var canaries []corev1.Pod
	r.Eventually(func(c *assert.CollectT) {
		canaries = slices.DeleteFunc(r.listPods(c), func(pod corev1.Pod) bool {
			return pod.Labels[broker.TagApplication] != string(app.UID) || slices.Contains(pods, pod.UID)
		})
		assert.NotEmpty(c, canaries)
	})
	require.Len(t, canaries, 1)
	assert.Equal(t, "mistyped", string(r.getEnvSecret(canaries[0].Spec).Data["KEPT_KEY"]))
	assert.Subset(t, r.applicationPods(), pods)
	assert.Equal(t, data, r.workloadSecret("web--env").Data)
}

func TestDeletedSecretRestartsNoUnit(t *testing.T) {
	t.Parallel()
	r, w := newRig(t), workloadNamed("web")
	w.Scale, w.Spec.Storage = 0, workloadStorage(kubernetes.EmptyDirProvider)
	w.Spec.Files, w.Spec.SecretEnv = map[string]string{"conf": "text"}, map[string]state.Secret{"TOKEN": state.NewSecret("s3cret")}
	r.workloadEnsure(w)
	template, names := r.workloadStatefulSet("web").Spec.Template, slices.Sorted(maps.Keys(r.workloadObjects(w.Application, workloadSecrets)))
	require.Len(t, names, 4)
	// Each revision Secret sorts after its salt, and is deleted first.
	for _, name := range slices.Backward(names) {
		require.NoError(t, r.Admin.CoreV1().Secrets(r.Namespace).Delete(t.Context(), name[len("Secret/"):], metav1.DeleteOptions{}))
		r.restart()
		r.workloadEnsure(w)
		assert.Equal(t, template, r.workloadStatefulSet("web").Spec.Template, name)
		assert.Equal(t, names, slices.Sorted(maps.Keys(r.workloadObjects(w.Application, workloadSecrets))), name)
	}
}

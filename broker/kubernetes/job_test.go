package kubernetes_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
)

const succeededStatus = `{"phase": "Succeeded"}`

func jobWorkload() broker.Workload {
	w := workloadNamed("migrate")
	w.Spec.Job, w.Run = true, 1
	return w
}

func (r *rig) listPods(t require.TestingT) []corev1.Pod {
	pods, err := r.Admin.CoreV1().Pods(r.Namespace).List(r.t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	return pods.Items
}

// newPod ensures a workload until its only pod is another than the one before.
func (r *rig) newPod(w broker.Workload, before types.UID) (pod *corev1.Pod) {
	r.t.Helper()
	r.Eventually(func(c *assert.CollectT) {
		require.NoError(c, r.broker.EnsureWorkload(r.t.Context(), w))
		pods := r.listPods(c)
		require.Len(c, pods, 1)
		pod = &pods[0]
		assert.NotEqual(c, before, pod.UID)
	})
	return pod
}

// idles ensures a job until it is applied with no unit, and returns the run that has succeeded.
func (r *rig) idles(w broker.Workload) (succeeded state.Generation) {
	r.t.Helper()
	r.Eventually(func(c *assert.CollectT) {
		require.NoError(c, r.broker.EnsureWorkload(r.t.Context(), w))
		status, _, err := r.broker.Workload(r.t.Context(), w.Application)
		require.NoError(c, err)
		assert.Equal(c, w.Generation, status.Generation)
		assert.Empty(c, status.Units)
		succeeded = status.Succeeded
	})
	return succeeded
}

func (r *rig) succeeds(w broker.Workload, pod *corev1.Pod) {
	r.t.Helper()
	r.setStatus(r.t.Context(), pod, succeededStatus)
	r.Eventually(func(c *assert.CollectT) { assert.Equal(c, w.Run, r.idles(w)) })
	r.workloadEnsure(w)
}

func TestSuccessOutlastsThePodTheJobAndTheBroker(t *testing.T) {
	t.Parallel()
	r, w := newRig(t), jobWorkload()
	pod := r.newPod(w, "")
	r.succeeds(w, pod)

	r.config.ClusterDomain, r.config.Tags = "cluster.example", map[string]string{"team": "blue"}
	r.restart()
	assert.Equal(t, w.Run, r.idles(w))
	assert.Equal(t, pod.UID, r.listPods(t)[0].UID, "a finished pod is left for its logs, whatever it would be made from now")

	require.NoError(t, r.Admin.BatchV1().Jobs(r.Namespace).Delete(t.Context(), "migrate", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}))
	r.Eventually(func(c *assert.CollectT) { assert.Empty(c, r.listPods(c)) })
	r.restart()
	assert.Equal(t, w.Run, r.idles(w))
	assert.Empty(t, r.workloadObjects(w.Application, workloadJobs))
}

func TestRunNumberThatComesAgainWithAnotherSpecRunsAgain(t *testing.T) {
	t.Parallel()
	r, w := newRig(t), jobWorkload()
	w.Spec.SecretEnv = map[string]state.Secret{"KEY": state.NewSecret("before the restore")}
	pod := r.newPod(w, "")
	r.succeeds(w, pod)

	r.restart()
	w.Spec.SecretEnv["KEY"] = state.NewSecret("after")
	notSucceeded := func() {
		status, _, err := r.broker.Workload(t.Context(), w.Application)
		require.NoError(t, err)
		assert.Zero(t, status.Succeeded)
	}
	notSucceeded()
	pod = r.newPod(w, pod.UID)
	notSucceeded()
	r.succeeds(w, pod)
}

func TestJobOverlapsNothingAndAStoppedRunIsNoSuccess(t *testing.T) {
	t.Parallel()
	r, w := newRig(t, slowToStop), jobWorkload()
	w.Spec.Needs, w.Needs = []string{"db"}, []state.Need{{Name: "db", Port: state.Port{Number: 5432}}}
	pod := r.newPod(w, "")
	// stops lets the pod exit with status 0 once it has been asked to.
	stops := func() {
		t.Helper()
		r.Eventually(func(c *assert.CollectT) {
			require.ErrorIs(c, r.broker.EnsureWorkload(t.Context(), w), errors.NotYetAvailable)
			assert.NotNil(c, r.listPods(c)[0].DeletionTimestamp)
		})
		r.setStatus(t.Context(), pod, `{"phase": "Succeeded", "containerStatuses": [{"name": "main", "state": {"terminated": {"exitCode": 0, "finishedAt": "2100-01-01T00:00:00Z"}}}]}`)
		require.ErrorIs(t, r.broker.EnsureWorkload(t.Context(), w), errors.NotYetAvailable)
		require.Len(t, r.listPods(t), 1)
		r.letGo(t.Context(), pod)
	}
	for _, change := range []func(){
		func() {
			require.NoError(t, r.Admin.CoreV1().Pods(r.Namespace).Delete(t.Context(), pod.Name, metav1.DeleteOptions{}))
		},
		func() { w.Needs[0].Port.Number++ },
		func() { w.Run = w.Generation },
		func() { w.Spec.Job, w.Run = false, 0 },
		func() { w.Spec.Job, w.Run = true, w.Generation },
	} {
		w.Generation++
		change()
		stops()
		pod = r.newPod(w, pod.UID)
	}
	w.Generation, w.Scale = w.Generation+1, 0
	stops()
	assert.Zero(t, r.idles(w))
	w.Generation, w.Scale = w.Generation+1, 1
	r.succeeds(w, r.newPod(w, pod.UID))
}

func TestFinishedPodDoesNotKeepItsClaim(t *testing.T) {
	t.Parallel()
	r, w := newRig(t), jobWorkload()
	w.Spec.Storage = workloadStorage(kubernetes.ClaimProvider)
	assert.Zero(t, r.idles(w), "it waits for its mount")
	assert.Empty(t, r.workloadObjects(w.Application, workloadJobs))

	item := storage.Item{
		Ref: state.Ref{UID: state.NewUID(), Name: "data"}, Scope: state.Scope{Application: w.Application},
		Slot: state.Slot{Storage: "data"}, Request: w.Spec.Storage["data"].Request(0),
	}
	info, err := claimSourceOf(r.broker).Create(t.Context(), item)
	require.NoError(t, err)
	w.Mounts = []state.Mount{{Storage: "data", Filesystem: info}}
	pod := r.newPod(w, "")
	assert.Equal(t, claimNameOf(info.ProviderID), pod.Spec.Volumes[0].PersistentVolumeClaim.ClaimName)
	r.succeeds(w, pod)

	// A claim is protected only from a pod that is scheduled, as none is here.
	r.workloadPatch(corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims"), claimNameOf(info.ProviderID), `{"metadata": {"finalizers": ["example.test/in-use"]}}`)
	_, err = claimSourceOf(r.broker).Destroy(t.Context(), item)
	require.NoError(t, err)
	r.Eventually(func(c *assert.CollectT) {
		assert.Equal(c, w.Run, r.idles(w))
		assert.Empty(c, r.listPods(c))
	})
}

func TestEvictedUnitOfAJobShowsAndIsCleanedUp(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.run(noResync)
	app := r.add(store.Application{Name: "migrate", Scale: 1, Spec: &state.Spec{Image: workloadImage, Job: true}})
	r.Eventually(func(c *assert.CollectT) { assert.Len(c, r.listPods(c), 1) })
	first := r.listPods(t)[0]
	r.setStatus(t.Context(), &first, `{"phase": "Failed", "reason": "Evicted", "message": "low on disk"}`)
	r.reports(app, state.StatusError, "Evicted: low on disk")
	r.Eventually(func(c *assert.CollectT) {
		pods := r.listPods(c)
		require.Len(c, pods, 1)
		assert.NotEqual(c, first.UID, pods[0].UID)
	})
}

func TestRefusedJobIsBlockedUntilItHasAUser(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.enforceRestricted()
	r.run(noResync)
	spec := state.Spec{Image: workloadImage, Job: true, Ports: []state.Port{{Number: 80}}, Stop: state.Stop{Signal: "INT"}, Init: [][]string{{"true"}}}
	app := r.add(store.Application{Name: "migrate", Scale: 1, Spec: spec.Clone()})
	r.reports(app, state.StatusBlocked, "cannot make pods: forbidden: violates PodSecurity")

	spec.User, spec.Operator = &state.User{UID: 101, GID: 103}, &state.OperatorSpec{Command: []string{"operate"}}
	require.NoError(t, r.store.SetSpec(t.Context(), app, spec))
	r.reports(app, state.StatusWaiting, "the job has not succeeded yet")
	r.Eventually(func(c *assert.CollectT) { assert.Len(c, r.listPods(c), 2) })
}

func TestPermissionToJobsIsNeededOnlyForAJob(t *testing.T) {
	t.Parallel()
	verbs := []string{"list", "get", "watch", "create", "patch", "delete"}
	r := newRig(t)
	r.run(noResync)
	add := func(name string, job bool) state.Ref {
		return r.add(store.Application{Name: name, Spec: &state.Spec{Image: workloadImage, Job: job}})
	}
	earlier := add("earlier", true)
	r.live(earlier)
	exposureRig{r}.revoke(workloadJobs)
	r.restart()
	r.run(noResync)

	web, job := add("web", false), add("migrate", true)
	r.live(web)
	r.shows(job, state.StatusError, "needs the right to list jobs.batch")
	r.remove(web)
	r.remove(job)

	require.NoError(t, r.store.RemoveApplication(t.Context(), earlier))
	r.reports(earlier, state.StatusError, "its Job may still exist: this needs the right to list jobs.batch")
	r.Grant(rbacv1.PolicyRule{APIGroups: []string{"batch"}, Resources: []string{"jobs"}, Verbs: verbs})
	require.NoError(t, r.store.WaitRemoved(r.patient(), earlier))
	assert.False(t, r.workloadExists(earlier))
}

func TestJobWithAStorageLimitSucceedsOnlyIfItsEventsShowNoEviction(t *testing.T) {
	t.Parallel()
	r, w := newRig(t), jobWorkload()
	w.Spec.Storage = workloadStorage(kubernetes.EmptyDirProvider)
	w.Mounts = []state.Mount{{Storage: "data", Filesystem: state.StorageInfo{Size: w.Spec.Storage["data"].Size}}}
	exitWithZero := func(pod *corev1.Pod, age time.Duration) {
		r.setStatus(t.Context(), pod, `{"phase": "Succeeded", "containerStatuses": [{"name": "main",
			"state": {"terminated": {"exitCode": 0, "finishedAt": "`+time.Now().Add(-age).UTC().Format(time.RFC3339)+`"}}}]}`)
	}
	pod := r.newPod(w, "")
	_, err := r.Admin.CoreV1().Events(r.Namespace).Create(t.Context(), &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: "eviction"}, Reason: "Evicted", Message: "exceeds the limit",
		InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: r.Namespace, Name: pod.Name, UID: pod.UID},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	exitWithZero(pod, time.Minute)
	pod = r.newPod(w, pod.UID)
	status, _, err := r.broker.Workload(t.Context(), w.Application)
	require.NoError(t, err)
	assert.Equal(t, state.StatusError, status.Problem.Value)
	assert.Contains(t, status.Problem.Message, "Evicted: exceeds the limit")

	exitWithZero(pod, time.Hour) // An event of that age has expired.
	pod = r.newPod(w, pod.UID)

	exitWithZero(pod, time.Minute)
	r.Eventually(func(c *assert.CollectT) { assert.Equal(c, w.Run, r.idles(w)) })
}

func TestJobThatItsLivenessProbeStopsRunsAgain(t *testing.T) {
	t.Parallel()
	r, w := newRig(t), jobWorkload()
	w.Spec.Liveness = &state.Probe{Command: []string{"check"}}
	startedAt := time.Now().Add(-5 * time.Minute)
	// The kubelet records such a stop only as an event, and the program exits with status 0.
	exitAfterKill := func(pod *corev1.Pod, killedAt time.Time) {
		_, err := r.Admin.CoreV1().Events(r.Namespace).Create(t.Context(), &corev1.Event{
			ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Reason: "Killing", Message: "Container main failed liveness probe", LastTimestamp: metav1.NewTime(killedAt),
			InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: r.Namespace, Name: pod.Name, UID: pod.UID, FieldPath: "spec.containers{main}"},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
		r.setStatus(t.Context(), pod, fmt.Sprintf(`{"phase": "Succeeded", "containerStatuses": [{"name": "main",
			"state": {"terminated": {"exitCode": 0, "startedAt": %q, "finishedAt": %q}}}]}`,
			startedAt.UTC().Format(time.RFC3339), startedAt.Add(2*time.Minute).UTC().Format(time.RFC3339)))
	}
	pod := r.newPod(w, "")
	exitAfterKill(pod, startedAt.Add(time.Minute))
	pod = r.newPod(w, pod.UID)
	status, _, err := r.broker.Workload(t.Context(), w.Application)
	require.NoError(t, err)
	assert.Zero(t, status.Succeeded)
	assert.Contains(t, status.Problem.Message, "the job runs again: Killing: Container main failed liveness probe")

	// This event is about an earlier attempt in the same pod.
	exitAfterKill(pod, startedAt.Add(-time.Minute))
	r.Eventually(func(c *assert.CollectT) { assert.Equal(c, w.Run, r.idles(w)) })
}

package kubernetes_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// exitZeroOnTerm serves HTTP once it has its handler.
const exitZeroOnTerm = `trap "exit 0" TERM; httpd -p 8080 -h /bin; sleep 3600 & wait`

// waitForJobSuccessCount waits until the cluster has counted a success for the Job "migrate".
func (r *rig) waitForJobSuccessCount() {
	r.t.Helper()
	r.Eventually(func(c *assert.CollectT) {
		job, err := r.Admin.BatchV1().Jobs(r.Namespace).Get(r.t.Context(), "migrate", metav1.GetOptions{})
		require.NoError(c, err)
		assert.EqualValues(c, 1, job.Status.Succeeded)
	})
}

func TestPodsOfAJobEvictedForTheirStorageRunAgain(t *testing.T) {
	t.Parallel()
	r, w := newRig(t), jobWorkload()
	w.Spec.Image, w.Spec.Storage = r.Image(), map[string]state.StorageSpec{"data": {Provider: kubernetes.EmptyDirProvider, Size: state.MiB}}
	w.Spec.Command = []string{"sh", "-c", `trap "exit 0" TERM; { head -c 4000000 /dev/zero >"$STORAGE_DATA/big"; sleep 3600; } & wait`}
	w.Mounts = []state.Mount{{Storage: "data", Filesystem: state.StorageInfo{Size: state.MiB}}}
	evicted := r.newPod(w, "")
	r.stop()
	// A race in the kubelet decides whether the pod ends as Succeeded or as Failed.
	r.Eventually(func(c *assert.CollectT) {
		pod, err := r.Admin.CoreV1().Pods(r.Namespace).Get(t.Context(), evicted.Name, metav1.GetOptions{})
		require.NoError(c, err)
		assert.Contains(c, []corev1.PodPhase{corev1.PodSucceeded, corev1.PodFailed}, pod.Status.Phase)
	})
	// The kubelet sends its events asynchronously.
	r.Eventually(func(c *assert.CollectT) {
		events, err := r.Admin.CoreV1().Events(r.Namespace).List(t.Context(), metav1.ListOptions{FieldSelector: "reason=Evicted,involvedObject.uid=" + string(evicted.UID)})
		require.NoError(c, err)
		assert.NotEmpty(c, events.Items)
	})

	r.restart()
	r.Eventually(func(c *assert.CollectT) {
		require.NoError(c, r.broker.EnsureWorkload(t.Context(), w))
		assert.True(c, slices.ContainsFunc(r.listPods(c), func(pod corev1.Pod) bool { return pod.UID != evicted.UID }))
	})
	status, _, err := r.broker.Workload(t.Context(), w.Application)
	require.NoError(t, err)
	assert.Zero(t, status.Succeeded)
}

func TestPodsOfAJobEvictedWhileNoHostRunsRunAgain(t *testing.T) {
	t.Parallel()
	r, w := newRig(t), jobWorkload()
	w.Spec.Image, w.Spec.Command, w.Spec.Stop.Grace = r.Image(), []string{"sh", "-c", exitZeroOnTerm}, state.MaxGrace
	evicted := r.newPod(w, "")
	r.stop()
	r.Eventually(func(c *assert.CollectT) {
		evicted = &r.listPods(c)[0]
		assert.NotEmpty(c, evicted.Status.PodIP)
	})
	r.workloadPage(evicted.Status.PodIP, "/true")
	require.NoError(t, r.evictPod(evicted.Name))
	r.waitForJobSuccessCount()
	r.Eventually(func(c *assert.CollectT) { assert.Empty(c, r.listPods(c)) })

	r.restart()
	r.newPod(w, evicted.UID)
}

func TestPodsOfAJobSucceedBesideASidecarAndWithArgsAlone(t *testing.T) {
	t.Parallel()
	r := newWorkloadRig(t, workloadHook(func(app state.Ref, pod *corev1.PodTemplateSpec) {
		if app.Name == "meshed" {
			pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "proxy", Image: pod.Spec.Containers[0].Image})
		}
	}))
	// The image's default arguments would sleep for ever.
	spec := state.Spec{Image: r.Image(), Job: true, Args: []string{"true"}, Storage: workloadStorage(kubernetes.EmptyDirProvider)}
	meshed, plain := r.add(store.Application{Name: "meshed", Scale: 1, Spec: spec.Clone()}), r.add(store.Application{Name: "plain", Scale: 1, Spec: spec.Clone()})
	assert.Equal(t, "succeeded", r.live(meshed).Summary.Message)
	assert.Equal(t, "succeeded", r.live(plain).Summary.Message)
	r.Eventually(func(c *assert.CollectT) {
		pods := r.listPods(c)
		require.Len(c, pods, 1, "the sidecar must stop, and the other pod must stay for its logs")
		assert.Equal(c, "plain", pods[0].Labels["app.kubernetes.io/name"])
	})
}

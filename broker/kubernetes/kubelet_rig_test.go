package kubernetes_test

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/chandler-go/chandler/state"
)

// slowToStop is an option of newRig. A deleted pod stays until the test lets it go.
var slowToStop = workloadHook(func(_ state.Ref, pod *corev1.PodTemplateSpec) { pod.Finalizers = []string{"example.test/stopping"} })

// letGo ends a pod that is slowToStop.
func (r *rig) letGo(ctx context.Context, pod *corev1.Pod) {
	patch := `{"metadata": {"uid": "` + string(pod.UID) + `", "$deleteFromPrimitiveList/finalizers": ["example.test/stopping"]}}`
	_, _ = r.Admin.CoreV1().Pods(r.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}) // It may have gone.
}

// setStatus writes a pod's status, as JSON.
func (r *rig) setStatus(ctx context.Context, pod *corev1.Pod, status string) {
	patch := `{"metadata": {"uid": "` + string(pod.UID) + `"}, "status": ` + status + `}`
	_, _ = r.Admin.CoreV1().Pods(r.Namespace).Patch(ctx, pod.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, "status") // It may have gone.
}

// readyStatus is that of a pod whose program started at a time, after a run that lasted so long, if any.
func readyStatus(since time.Time, lastRun time.Duration) string {
	stamp, last := since.UTC().Format(time.RFC3339), "{}"
	if lastRun > 0 {
		last = fmt.Sprintf(`{"terminated": {"exitCode": 3, "startedAt": %q, "finishedAt": %q}}`, since.Add(-lastRun).UTC().Format(time.RFC3339), stamp)
	}
	return fmt.Sprintf(`{"phase": "Running", "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": %q}],
		"containerStatuses": [{"name": "main", "ready": true, "state": {"running": {"startedAt": %[1]q}}, "lastState": %s}]}`, stamp, last)
}

// fakeKubelet makes each pod ready, and takes a moment to stop it. A pod whose image
// starts with "bad" has just been restarted, after a run of an hour, and one whose image
// starts with "good" has been ready for a day. Any other is left to the test.
type fakeKubelet struct {
	r    *rig
	mu   sync.Mutex
	pods map[types.UID]*corev1.Pod // but for those that can never be scheduled
	most int
}

func (r *rig) runKubelet() *fakeKubelet {
	k := &fakeKubelet{r: r, pods: map[types.UID]*corev1.Pod{}}
	ctx := r.t.Context()
	events, err := r.Admin.CoreV1().Pods(r.Namespace).Watch(ctx, metav1.ListOptions{ResourceVersion: "0"})
	require.NoError(r.t, err)
	var running sync.WaitGroup
	r.t.Cleanup(running.Wait)
	running.Go(func() {
		for event := range events.ResultChan() {
			pod, ok := event.Object.(*corev1.Pod)
			if !ok {
				continue
			}
			k.count(event.Type, pod)
			switch image := pod.Spec.Containers[0].Image; {
			case event.Type == watch.Deleted:
			case pod.DeletionTimestamp != nil:
				running.Go(func() {
					time.Sleep(200 * time.Millisecond)
					r.letGo(ctx, pod)
				})
			case event.Type != watch.Added || len(pod.Spec.SchedulingGates) > 0:
			case strings.HasPrefix(image, "bad"):
				r.setStatus(ctx, pod, readyStatus(time.Now(), time.Hour))
			case strings.HasPrefix(image, "good"):
				r.setStatus(ctx, pod, readyStatus(time.Now().Add(-24*time.Hour), 0))
			}
		}
	})
	return k
}

func (k *fakeKubelet) count(event watch.EventType, pod *corev1.Pod) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.pods[pod.UID] = pod; event == watch.Deleted || len(pod.Spec.SchedulingGates) > 0 {
		delete(k.pods, pod.UID)
	}
	k.most = max(k.most, len(k.pods))
}

// mostPods is the most that there have been at once, since the last call.
func (k *fakeKubelet) mostPods() (most int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	most, k.most = k.most, len(k.pods)
	return most
}

func (k *fakeKubelet) list() map[types.UID]*corev1.Pod {
	k.mu.Lock()
	defer k.mu.Unlock()
	return maps.Clone(k.pods)
}

// settlesOn waits until there are so many pods of each image, and stay so for a moment.
func (k *fakeKubelet) settlesOn(want map[string]int) {
	k.r.t.Helper()
	images := func() map[string]int {
		images := map[string]int{}
		for _, pod := range k.list() {
			if image := pod.Spec.Containers[0].Image; pod.DeletionTimestamp == nil {
				images[image]++
			} else {
				images[image+", stopping"]++
			}
		}
		return images
	}
	k.r.Eventually(func(c *assert.CollectT) {
		require.Equal(c, want, images())
		time.Sleep(300 * time.Millisecond)
		assert.Equal(c, want, images())
	})
}

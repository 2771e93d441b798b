package kubernetes_test

import (
	"context"
	"flag"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

var requestLoad = flag.Bool("request-load", false, "send requests through restarts; the result depends on how promptly kube-proxy runs")

// evictPod sends the request that a drain does, once.
func (r *rig) evictPod(name string) error {
	return r.Admin.CoreV1().RESTClient().Post().Namespace(r.Namespace).Resource("pods").Name(name).SubResource("eviction").MaxRetries(0).
		Body(&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: name}}).Do(r.t.Context()).Error()
}

func setDrainDelay(delay time.Duration) func(*kubernetes.Config) {
	return func(config *kubernetes.Config) { config.DrainDelay = delay }
}

// newPromptServer returns a spec whose program exits as soon as it gets TERM or INT.
func newPromptServer(image string, stop state.Stop) *state.Spec {
	return &state.Spec{
		Image: image, Ports: []state.Port{{Number: 8080}}, Stop: stop,
		Command: []string{"sh", "-c", `echo up >/tmp/index.html; trap "exit 0" TERM INT; httpd -p "$PORT" -h /tmp; sleep 3600 & wait`},
	}
}

var stopsByName = map[string]state.Stop{"default": {}, "signal": {Signal: state.SignalInt}}

func TestPodsServeUntilTheirDrainDelayEnds(t *testing.T) {
	t.Parallel()
	const delay = 4 * time.Second
	r := newWorkloadRig(t, setDrainDelay(delay), workloadHook(func(_ state.Ref, pod *corev1.PodTemplateSpec) {
		pod.Finalizers = []string{"example.test/stopping"}
	}))
	apps := map[string]state.Ref{}
	for name, stop := range stopsByName {
		stop.Grace = time.Hour
		apps[name] = r.add(store.Application{Name: name, Scale: 1, Spec: newPromptServer(r.Image(), stop)})
	}
	for _, app := range apps {
		r.live(app)
	}
	deletedAt := time.Now().Truncate(time.Second)
	for _, app := range apps {
		require.NoError(t, r.store.RemoveApplication(t.Context(), app))
	}
	for _, app := range apps {
		r.shows(app, state.StatusWaiting, "waiting for the removal of finalizer example.test/stopping")
	}
	pods := r.listPods(t)
	require.Len(t, pods, len(apps))
	for _, pod := range pods {
		exit := pod.Status.ContainerStatuses[0].State.Terminated
		assert.Zero(t, exit.ExitCode, pod.Name)
		assert.GreaterOrEqual(t, exit.FinishedAt.Sub(deletedAt), delay, pod.Name)
		r.letGo(t.Context(), &pod)
	}
	for _, app := range apps {
		require.NoError(t, r.store.WaitRemoved(r.patient(), app))
	}
}

func TestPodsLoseNoRequestInARestart(t *testing.T) {
	if !*requestLoad {
		t.Skip("needs -request-load")
	}
	for name, stop := range stopsByName {
		t.Run(name, func(t *testing.T) {
			r := newWorkloadRig(t, setDrainDelay(0))
			app := r.add(store.Application{Name: "web", Scale: 3, Spec: newPromptServer(r.Image(), stop)})
			address := r.live(app).Workload.Report.Addresses[0]
			r.workloadPage(address, "/")
			ctx, cancel := context.WithCancel(t.Context())
			var (
				client       sync.WaitGroup
				requestCount int
				failures     []error
			)
			client.Go(func() {
				for ; ctx.Err() == nil; requestCount++ {
					if _, err := workloadGet(t.Context(), address, 8080, "/"); err != nil {
						failures = append(failures, err)
					}
					time.Sleep(20 * time.Millisecond)
				}
			})
			for range 2 {
				assert.NoError(t, r.store.Restart(t.Context(), app))
				assert.NoError(t, r.store.WaitLive(r.patient(), app))
			}
			cancel()
			client.Wait()
			t.Logf("%d of %d requests failed", len(failures), requestCount)
			assert.Empty(t, failures)
		})
	}
}

func TestPodsAreEvictedOneAtATimeUntilTheDisruptionTimeout(t *testing.T) {
	t.Parallel()
	r := newWorkloadRig(t)
	app := r.add(store.Application{Name: "web", Scale: 3, Spec: newPromptServer(r.Image(), state.Stop{})})
	units := r.workloadUnits(app, 3)
	budgets := r.Admin.PolicyV1().PodDisruptionBudgets(r.Namespace)
	waitForMinAvailable := func(expected int) {
		t.Helper()
		r.Eventually(func(c *assert.CollectT) {
			budget, err := budgets.Get(t.Context(), "web--units", metav1.GetOptions{})
			require.NoError(c, err)
			assert.Equal(c, expected, budget.Spec.MinAvailable.IntValue())
		})
	}
	waitForMinAvailable(2)

	// No replacement can start, as on the last node of a cluster.
	liftQuota := r.enforceQuota(map[corev1.ResourceName]string{corev1.ResourcePods: "0"})
	r.Eventually(func(c *assert.CollectT) { assert.NoError(c, r.evictPod(units[0].ID)) })
	err := r.evictPod(units[1].ID)
	require.True(t, apierrors.IsTooManyRequests(err), "expected status %d, got %v", http.StatusTooManyRequests, err)

	r.config.DisruptionTimeout = time.Second
	r.restart()
	r.run(noResync)
	for _, unit := range units[1:] {
		r.Eventually(func(c *assert.CollectT) { assert.NoError(c, r.evictPod(unit.ID)) })
	}
	liftQuota()
	require.NoError(t, r.store.Scale(t.Context(), app, 2)) // This also ends the controller's backoff.
	r.workloadUnits(app, 2)
	waitForMinAvailable(1)

	// The server refuses to evict a pod that has two budgets.
	_, err = budgets.Create(t.Context(), &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: "foreign"}, Spec: policyv1.PodDisruptionBudgetSpec{
		MaxUnavailable: new(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app.kubernetes.io/name": "web"}},
	}}, metav1.CreateOptions{})
	require.NoError(t, err)
	r.Eventually(func(c *assert.CollectT) {
		_, err := budgets.Get(t.Context(), "web--units", metav1.GetOptions{})
		assert.True(c, apierrors.IsNotFound(err))
	})
	require.NoError(t, budgets.Delete(t.Context(), "foreign", metav1.DeleteOptions{}))
	waitForMinAvailable(1)
	r.remove(app)
	remaining, err := budgets.List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	assert.Empty(t, remaining.Items)
}

func TestPodsThatStopFirstNeverOverlapInAnEvictionAndTheirKillIsRecorded(t *testing.T) {
	t.Parallel()
	r := newWorkloadRig(t)
	// As process 1, sleep ignores TERM.
	app := r.add(store.Application{Name: "cron", Scale: 1, Spec: &state.Spec{Image: r.Image(), Update: state.StopFirst, Stop: state.Stop{Grace: 3 * time.Second}}})
	evicted := r.workloadUnits(app, 1)[0]
	assert.Equal(t, state.NoOrdinal, evicted.Ordinal)
	require.NoError(t, r.evictPod(evicted.ID))
	var maxPodCount int
	r.Eventually(func(c *assert.CollectT) {
		pods := r.listPods(c)
		maxPodCount = max(maxPodCount, len(pods))
		require.Len(c, pods, 1)
		assert.NotEqual(c, string(evicted.UID), string(pods[0].UID))
	})
	assert.Equal(t, 1, maxPodCount)
	r.shows(app, state.StatusActive, evicted.ID+" was killed, as it had not stopped 3s after its deletion; stop.grace lengthens that time")
}

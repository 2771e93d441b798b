package kubernetes_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

var (
	// The default seed draws every kind of step.
	disruptionFirstSeed = flag.Uint64("disruption-first-seed", 7, "the first seed of the random test with real pods")
	disruptionSeedCount = flag.Uint64("disruption-seeds", 1, "how many seeds the random test with real pods runs")
	disruptionStepCount = flag.Int("disruption-steps", 8, "how many random steps each of those seeds has")
)

const disruptionScale = 3

// isServing reports whether pod is ready and not terminating.
func isServing(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// getRevisionName returns the greeting of a server's pod, which starts with "good" or "bad".
func getRevisionName(pod *corev1.Pod) string {
	env := pod.Spec.Containers[0].Env
	return env[slices.IndexFunc(env, func(v corev1.EnvVar) bool { return v.Name == "GREETING" })].Value
}

// unitMonitor checks the invariants at each pod event of one application.
type unitMonitor struct {
	mu   sync.Mutex
	pods map[types.UID]*corev1.Pod
	// minServing is how many good units must serve when nothing disrupts them.
	minServing int
	// evicted has the pods that the test has disrupted. explainedCount is how many of them
	// were serving, and have not been replaced yet.
	evicted        map[types.UID]bool
	explainedCount int
	// log has the steps and the events, for a failure's message.
	log        []string
	violations int
}

func (m *unitMonitor) locked(action func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	action()
}

func isGoodAndServing(pod *corev1.Pod) bool {
	return pod != nil && isServing(pod) && strings.HasPrefix(getRevisionName(pod), "good")
}

// countServing needs mu.
func (m *unitMonitor) countServing() (count int) {
	for _, pod := range m.pods {
		if isGoodAndServing(pod) {
			count++
		}
	}
	return count
}

// observe needs mu.
func (m *unitMonitor) observe(eventType watch.EventType, pod *corev1.Pod) {
	wasServing, revision := isGoodAndServing(m.pods[pod.UID]), getRevisionName(pod)
	if m.pods[pod.UID] = pod; eventType == watch.Deleted {
		delete(m.pods, pod.UID)
	}
	isNowServing := isGoodAndServing(m.pods[pod.UID])
	switch {
	case wasServing && !isNowServing && m.evicted[pod.UID]:
		m.explainedCount++
	case !wasServing && isNowServing:
		m.explainedCount = max(0, m.explainedCount-1)
	}
	if eventType == watch.Added || wasServing != isNowServing {
		m.log = append(m.log, fmt.Sprintf("  %s %s (%s): %d serving", eventType, pod.Name, revision, m.countServing()))
	}

	badCount := 0
	for _, other := range m.pods {
		if other.DeletionTimestamp == nil && getRevisionName(other) == revision && strings.HasPrefix(revision, "bad") {
			badCount++
		}
	}
	if badCount > 1 || wasServing && m.countServing()+m.explainedCount < m.minServing {
		m.violations++
		m.log = append(m.log, fmt.Sprintf("VIOLATION: %d pods of %s, %d serving, %d explained by evictions", badCount, revision, m.countServing(), m.explainedCount))
	}
}

// disruptionHistory is one random history of an application with real pods.
type disruptionHistory struct {
	*rig
	monitor *unitMonitor
	random  *rand.Rand
	app     state.Ref
	// desired is the last edit, and lastGood the last good one.
	desired, lastGood *state.Spec
	// isSettled says that lastGood has been reported active, and so is the stable revision.
	isSettled, isHostRunning bool
	editCount                int
}

func TestPodsOfTheStableRevisionSurviveRandomDisruptions(t *testing.T) {
	runForEachController(t, func(t *testing.T, base state.Spec) {
		t.Parallel()
		for seed := *disruptionFirstSeed; seed < *disruptionFirstSeed+*disruptionSeedCount; seed++ {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
				t.Parallel()
				h := newDisruptionHistory(t, base, seed)
				for _, step := range []string{"bad edit", "settle", "kill or start the host", "lose the node"} {
					h.runStep(step)
				}
				for range *disruptionStepCount {
					h.runStep(pick(h.random, "good edit", "bad edit", "bad edit", "revert", "settle", "settle", "evict", "drain", "lose the node", "kill or start the host", "kill or start the host"))
				}
				h.runStep("revert")
				h.runStep("settle")
				h.Eventually(func(c *assert.CollectT) {
					assert.Len(c, h.workloadObjects(h.app, workloadSecrets), 2, "the salt and one revision")
				})
			})
		}
	})
}

func newDisruptionHistory(t *testing.T, base state.Spec, seed uint64) *disruptionHistory {
	h := &disruptionHistory{rig: newRig(t), random: rand.New(rand.NewPCG(seed, 0))}
	h.monitor = &unitMonitor{pods: map[types.UID]*corev1.Pod{}, evicted: map[types.UID]bool{}}
	h.desired = newTokenServer(h.Image(), "good 0", "valid")
	h.desired.Storage, h.lastGood = base.Storage, h.desired

	events, err := h.Admin.CoreV1().Pods(h.Namespace).Watch(t.Context(), metav1.ListOptions{ResourceVersion: "0"})
	require.NoError(t, err)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for event := range events.ResultChan() {
			if pod, isPod := event.Object.(*corev1.Pod); isPod {
				h.monitor.locked(func() { h.monitor.observe(event.Type, pod) })
			}
		}
	})
	t.Cleanup(func() {
		watcher.Wait()
		assert.Zero(t, h.monitor.violations)
		t.Log(strings.Join(h.monitor.log, "\n"))
	})
	h.app = h.add(store.Application{Name: "web", Scale: disruptionScale, Spec: h.desired.Clone()})
	h.runStep("settle")
	return h
}

// getMinServing allows for the one unit that a stop-first rollout replaces.
func (h *disruptionHistory) getMinServing() int {
	if h.desired.StopsFirst() {
		return disruptionScale - 1
	}
	return disruptionScale
}

// runStep ends once enough units serve again, whether or not the host runs.
func (h *disruptionHistory) runStep(step string) {
	h.monitor.locked(func() {
		h.monitor.log = append(h.monitor.log, fmt.Sprintf("%s, with the host running: %t", step, h.isHostRunning))
	})
	switch step {
	case "good edit":
		h.editCount++
		h.lastGood, h.isSettled = newTokenServer(h.Image(), fmt.Sprint("good ", h.editCount), "valid"), false
		h.edit(h.lastGood)
	case "bad edit":
		h.editBadly()
	case "revert":
		h.edit(h.lastGood)
	case "settle":
		h.settle()
	case "evict":
		// The index is drawn from a fixed range, so that a seed always gives the same steps.
		if pods, index := h.listLivePods(), h.random.IntN(disruptionScale); index < len(pods) {
			h.evict(pods[index])
		}
	case "drain":
		for _, pod := range h.listLivePods() {
			h.evict(pod)
			h.waitUntilServing()
		}
	case "lose the node":
		for _, pod := range h.listLivePods() {
			h.monitor.locked(func() { h.monitor.evicted[pod.UID] = true })
			err := h.Admin.CoreV1().Pods(h.Namespace).Delete(h.t.Context(), pod.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod.UID}})
			require.True(h.t, err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err), err)
		}
	default:
		h.setHostRunning(!h.isHostRunning)
	}
	// The pause varies where in a rollout the next step falls. No check depends on it.
	time.Sleep(time.Duration(h.random.IntN(1500)) * time.Millisecond)
	h.waitUntilServing()
}

func (h *disruptionHistory) setHostRunning(isRunning bool) {
	if h.isHostRunning == isRunning {
		return
	}
	if h.restart(); isRunning {
		h.run(noResync)
	}
	h.isHostRunning = isRunning
}

func (h *disruptionHistory) edit(spec *state.Spec) {
	spec.Storage, h.desired = h.desired.Storage, spec
	require.NoError(h.t, h.store.SetSpec(h.t.Context(), h.app, *spec))
}

func (h *disruptionHistory) editBadly() {
	h.editCount++
	spec := newTokenServer(h.Image(), fmt.Sprint("bad ", h.editCount), "mistyped")
	switch h.random.IntN(3) {
	case 0:
		spec.Ports = []state.Port{{Number: 9090}}
	case 1:
		spec.Command, spec.MinReady = []string{"sh", "-c", `httpd -p "$PORT" -h /bin; sleep 3; exit 3`}, time.Minute
	}
	if !h.isSettled && h.desired.StopsFirst() {
		// While the canary is down, the units of an incomplete rollout return to the stable revision.
		h.monitor.locked(func() { h.monitor.minServing = h.getMinServing() - 1 })
	}
	h.edit(spec)
}

// settle waits until the desired revision is halted or active.
func (h *disruptionHistory) settle() {
	h.setHostRunning(true)
	// Each unit of a good rollout gets a timeout of its own.
	for minCount := 1; minCount <= disruptionScale && h.desired == h.lastGood; minCount++ {
		h.Eventually(func(c *assert.CollectT) {
			pods := slices.DeleteFunc(h.listLivePods(), func(pod corev1.Pod) bool {
				return !isServing(&pod) || getRevisionName(&pod) != h.desired.Env["GREETING"]
			})
			assert.GreaterOrEqual(c, len(pods), minCount)
		})
	}
	h.Eventually(func(c *assert.CollectT) {
		workload := h.status(h.app).Workload
		if h.desired != h.lastGood {
			assert.Equal(c, workload.Revision, workload.Report.Halt.Revision, workload.Report.Status)
			return
		}
		assert.Equal(c, workload.Generation, workload.Report.Generation)
		assert.Equal(c, state.StatusActive, workload.Report.Status.Value, workload.Report.Status)
		assert.Nil(c, workload.Stable)
	})
	if h.desired == h.lastGood {
		h.isSettled = true
		h.waitUntilServing()
		h.monitor.locked(func() { h.monitor.minServing = h.getMinServing() })
	}
}

func (h *disruptionHistory) listLivePods() (pods []corev1.Pod) {
	h.monitor.locked(func() {
		for _, pod := range h.monitor.pods {
			if pod.DeletionTimestamp == nil {
				pods = append(pods, *pod)
			}
		}
	})
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	return pods
}

// evict does what a drain does to a pod. The disruption budget may refuse it.
func (h *disruptionHistory) evict(pod corev1.Pod) {
	h.monitor.locked(func() { h.monitor.evicted[pod.UID] = true })
	err := h.Admin.CoreV1().RESTClient().Post().Namespace(h.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").MaxRetries(0).Body(&policyv1.Eviction{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, DeleteOptions: &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod.UID}},
	}).Do(h.t.Context()).Error()
	if err != nil {
		require.True(h.t, apierrors.IsTooManyRequests(err) || apierrors.IsNotFound(err) || apierrors.IsConflict(err), err)
		h.monitor.locked(func() { delete(h.monitor.evicted, pod.UID) })
	}
}

func (h *disruptionHistory) waitUntilServing() {
	h.Eventually(func(c *assert.CollectT) {
		h.monitor.locked(func() {
			for uid := range h.monitor.evicted {
				assert.False(c, isGoodAndServing(h.monitor.pods[uid]), "an eviction has yet to be observed")
			}
			assert.GreaterOrEqual(c, h.monitor.countServing(), h.getMinServing(), "serving units")
		})
	})
}

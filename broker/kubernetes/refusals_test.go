package kubernetes_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// noResync leaves a provisioner with only its watches.
const noResync = -1

func (r *rig) addStateful(name string, scale int) state.Ref {
	spec := server(workloadImage, "")
	spec.Storage = workloadStorage(kubernetes.EmptyDirProvider)
	return r.add(store.Application{Name: name, Spec: spec, Scale: scale})
}

// reports waits for the status of an application's workload. A report about an earlier
// generation does not count.
func (r *rig) reports(app state.Ref, value state.StatusValue, message string) {
	r.t.Helper()
	r.Eventually(func(c *assert.CollectT) {
		workload := r.status(app).Workload
		status := workload.Report.Status
		assert.Equal(c, workload.Generation, workload.Report.Generation, status.Message)
		assert.Equal(c, value, status.Value, status.Message)
		assert.Contains(c, status.Message, message)
	})
}

func onePod(r *rig) (relent func()) {
	return r.enforceQuota(map[corev1.ResourceName]string{corev1.ResourcePods: "1"})
}

func TestRefusedStatefulSetIsBlockedUntilTheCauseHasGone(t *testing.T) {
	t.Parallel()
	for cause, enforce := range map[string]func(*rig) (relent func()){
		"exceeded quota":       onePod,
		"violates PodSecurity": (*rig).enforceRestricted,
		"not on Fridays":       func(r *rig) func() { return r.enforcePodPolicy("not on Fridays") },
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			relent := enforce(r)
			r.run(noResync)
			app, began := r.addStateful("db", 2), time.Now()
			r.reports(app, state.StatusBlocked, cause)
			t.Logf("after %s: %s", time.Since(began), r.status(app).Summary.Message)
			assert.Equal(t, state.StatusBlocked, r.status(app).Summary.Value)

			relent()
			r.reports(app, state.StatusWaiting, "0 of 2 units ready")
			r.Eventually(func(c *assert.CollectT) { assert.Len(c, r.status(app).Workload.Report.Units, 2) })
		})
	}
}

func TestRefusedReplacementShowsTheLatestCauseAlsoAfterARestart(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.run(noResync)
	app := r.addStateful("db", 1)
	r.Eventually(func(c *assert.CollectT) { assert.Len(c, r.status(app).Workload.Report.Units, 1) })
	relent := r.enforceRestricted()
	r.enforceQuota(map[corev1.ResourceName]string{corev1.ResourcePods: "0"})
	require.NoError(t, r.Admin.CoreV1().Pods(r.Namespace).Delete(t.Context(), "db-0", metav1.DeleteOptions{}))
	r.reports(app, state.StatusBlocked, "violates PodSecurity")
	relent()
	r.reports(app, state.StatusBlocked, "exceeded quota")

	r.restart()
	r.Eventually(func(c *assert.CollectT) {
		status, _, err := r.broker.Workload(t.Context(), app)
		require.NoError(c, err)
		assert.Contains(c, status.Problem.Message, "exceeded quota")
	})
	r.run(noResync)
	require.NoError(t, r.store.Scale(t.Context(), app, 0))
	r.reports(app, state.StatusActive, "")
}

func TestRefusedStatefulSetIsBlockedWithoutTheRightToEvents(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.revoke("events", "list")
	relent := onePod(r)
	r.run(noResync)
	app := r.addStateful("db", 2)
	r.reports(app, state.StatusBlocked, "needs the right to list events")
	t.Log(r.status(app).Summary.Message)
	relent()
	r.reports(app, state.StatusWaiting, "0 of 2 units ready")
	r.remove(app)
}

// eventCounter counts the requests for events.
type eventCounter struct {
	next  http.RoundTripper
	count *atomic.Int32
}

func (e eventCounter) RoundTrip(request *http.Request) (*http.Response, error) {
	if strings.HasSuffix(request.URL.Path, "/events") {
		e.count.Add(1)
	}
	return e.next.RoundTrip(request)
}

func TestRefusedApplicationsShareTheirRequestsAndOthersMakeNone(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	r := newRig(t, func(config *kubernetes.Config) {
		config.Rest.Wrap(func(next http.RoundTripper) http.RoundTripper { return eventCounter{next, &requests} })
	})
	r.run(noResync)
	healthy := r.addStateful("healthy", 1)
	r.Eventually(func(c *assert.CollectT) { assert.Len(c, r.status(healthy).Workload.Report.Units, 1) })
	onePod(r)
	assert.Zero(t, requests.Load())

	var apps []state.Ref
	began := time.Now()
	for _, letter := range "abcdefghijkl" {
		apps = append(apps, r.addStateful("db-"+string(letter), 1))
	}
	for _, app := range apps {
		r.reports(app, state.StatusBlocked, "exceeded quota")
	}
	t.Logf("%d requests in %s", requests.Load(), time.Since(began))
	assert.LessOrEqual(t, float64(requests.Load()), time.Since(began).Seconds())
	assert.Equal(t, state.StatusWaiting, r.status(healthy).Workload.Report.Status.Value)
}

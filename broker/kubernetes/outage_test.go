package kubernetes_test

import (
	"net"
	"net/http"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

func TestPodsConvergeAfterAnOutageWithNoWorkerRestarted(t *testing.T) {
	var w wire
	r := newRig(t, w.install)
	r.run(0)
	add := func(name string) state.Ref {
		return r.add(store.Application{Name: name, Scale: 1, Spec: server(r.Image(), name)})
	}
	web, grown, old := add("web"), add("grown"), add("old")
	r.live(grown)
	r.live(old)
	lost := r.live(web).Workload.Report.Units[0]

	start := r.StopAPIServer()
	r.shows(web, state.StatusError, "connection refused")
	require.NoError(t, r.store.Scale(t.Context(), grown, 2))
	require.NoError(t, r.store.RemoveApplication(t.Context(), old))
	late := add("late")
	r.shows(late, state.StatusError, "connection refused")
	assert.Len(t, r.status(web).Workload.Report.Units, 1, "an outage is no proof that a unit has gone")

	// The broker sees the server again only once the pod has gone, so no event tells it.
	w.set(func(*http.Request) (*http.Response, error) {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	})
	start()
	require.NoError(t, r.wireKind("pods").Delete(t.Context(), lost.ID, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}))
	require.NoError(t, r.wireKind("services").Delete(t.Context(), "web", metav1.DeleteOptions{}))
	w.set(nil)

	r.Eventually(func(c *assert.CollectT) {
		status := r.status(web)
		require.Len(c, status.Workload.Report.Units, 1)
		assert.NotEqual(c, lost.ID, status.Workload.Report.Units[0].ID)
		assert.True(c, status.Live(), status.Summary.Message)
	})
	r.wireGet("services", "web")
	assert.Len(t, r.live(grown).Workload.Report.Units, 2)
	r.live(late)
	require.NoError(t, r.store.WaitRemoved(r.patient(), old))
	r.wireSteady()
	r.Eventually(func(c *assert.CollectT) {
		for _, informer := range r.broker.Report().Children {
			assert.Equal(c, worker.Running, informer.State, informer.Name)
		}
	})
}

func TestEditedAndDeletedRouteToPodsIsPutBack(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.Router()
	r.run(0)
	exposure := state.Exposure{Hostname: r.Namespace + ".example", Options: map[string]string{"gateway": "default/web"}}
	web := r.add(store.Application{Name: "web", Spec: server(r.Image(), "hello"), Exposure: &exposure})
	const name = "web--exposed"
	before := r.wireGet("httproutes", name)
	putBack := func() {
		r.Eventually(func(c *assert.CollectT) {
			assert.Equal(c, before.Object["spec"], r.wireGet("httproutes", name).Object["spec"])
		})
	}
	for _, edit := range []string{`"/spec/hostnames/-", "value": "other.example"`, `"/spec/rules/0/timeouts", "value": {"request": "1s"}`} {
		r.wireEdit("httproutes", name, `[{"op": "add", "path": `+edit+`}]`)
		putBack()
	}
	require.NoError(t, r.wireKind("httproutes").Delete(t.Context(), name, metav1.DeleteOptions{}))
	putBack()

	writes := r.Requests.Writes()
	_, err := r.restart().EnsureExposure(r.patient(), broker.Exposure{Application: web, Exposure: exposure})
	require.NoError(t, err)
	assert.Equal(t, writes, r.Requests.Writes())
}

package kubernetes_test

import (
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

func TestPodsThatCrashBeforeMinReadyReplaceNoMore(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.run(noResync)
	apps := map[state.Ref]state.Spec{}
	for name, spec := range map[string]state.Spec{"plain": {}, "single": {Update: state.StopFirst}, "stored": {Storage: workloadStorage(kubernetes.EmptyDirProvider)}} {
		spec.Image = r.Image()
		apps[r.add(store.Application{Name: name, Scale: 2, Spec: spec.Clone()})] = spec
	}
	for app, spec := range apps {
		r.live(app)
		spec.Command, spec.MinReady = []string{"sh", "-c", "sleep 2; exit 3"}, time.Minute
		require.NoError(t, r.store.SetSpec(t.Context(), app, spec))
	}
	for app, spec := range apps {
		r.reports(app, state.StatusError, "the rollout is halted")
		r.reports(app, state.StatusError, "exit status 3")
		old := 0
		for _, unit := range r.status(app).Workload.Report.Units {
			if !unit.Current && unit.Status.Value != state.StatusTerminated {
				old++
			}
		}
		assert.Equal(t, map[bool]int{false: 2, true: 1}[spec.StopsFirst()], old, app.Name)
	}
}

func TestPodsOfAJobThatExitWellWhenDeletedHaveNotSucceeded(t *testing.T) {
	t.Parallel()
	r, w := newRig(t), jobWorkload()
	w.Spec.Image, w.Spec.Command = r.Image(), []string{"sh", "-c", `trap "exit 0" TERM; httpd -p "$PORT" -h /bin; sleep 3600 & wait`}
	pod := r.newPod(w, "")
	r.Eventually(func(c *assert.CollectT) {
		pod = &r.listPods(c)[0]
		require.Equal(c, corev1.PodRunning, pod.Status.Phase)
	})
	r.workloadPage(pod.Status.PodIP, "/true") // The trap is set.
	require.NoError(t, r.Admin.CoreV1().Pods(r.Namespace).Delete(t.Context(), pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(30))}))
	r.Eventually(func(c *assert.CollectT) {
		job, err := r.Admin.BatchV1().Jobs(r.Namespace).Get(t.Context(), "migrate", metav1.GetOptions{})
		require.NoError(c, err)
		assert.EqualValues(c, 1, job.Status.Succeeded, "the cluster is misled")
	})
	r.newPod(w, pod.UID)
}

package kubernetes_test

import (
	"flag"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// newTokenServer returns a server that exits at once unless token is "valid".
func newTokenServer(image, greeting, token string) *state.Spec {
	spec := server(image, greeting)
	spec.SecretEnv = map[string]state.Secret{"TOKEN": state.NewSecret(token)}
	spec.Command[2] = `[ "$TOKEN" = valid ] || exit 3; ` + spec.Command[2]
	return spec
}

func TestPodsOfAHaltReturnWithTheirOwnSecretAndPortWithNoHost(t *testing.T) {
	runForEachController(t, func(t *testing.T, base state.Spec) {
		t.Parallel()
		r := newRig(t)
		spec := newTokenServer(r.Image(), "stable", "valid")
		spec.Storage = base.Storage
		r.run(noResync)
		app := r.add(store.Application{Name: "web", Scale: 2, Spec: spec})
		address := r.live(app).Workload.Report.Addresses[0]

		bad := newTokenServer(r.Image(), "bad", "mistyped")
		bad.Storage, bad.Ports = base.Storage, []state.Port{{Number: 9090}}
		require.NoError(t, r.store.SetSpec(t.Context(), app, *bad))
		r.reports(app, state.StatusError, "the rollout is halted")

		r.stop()
		pods := r.Admin.CoreV1().Pods(r.Namespace)
		require.NoError(t, pods.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
		r.Eventually(func(c *assert.CollectT) {
			list, err := pods.List(t.Context(), metav1.ListOptions{})
			require.NoError(c, err)
			servingCount := 0
			for _, pod := range list.Items {
				require.Nil(c, pod.DeletionTimestamp)
				if isServing(&pod) {
					servingCount++
				}
			}
			assert.Equal(c, map[bool]int{false: 2, true: 1}[spec.StopsFirst()], servingCount)
		})
		assert.Equal(t, "stable", r.workloadPage(address, "/"))
	})
}

var promptKubelet = flag.Bool("prompt-kubelet", false, "run the test that needs the kubelet to report an exit within 8 seconds")

func TestPodsWithoutPortsOutlastAnUpdateThatSoonExits(t *testing.T) {
	if !*promptKubelet {
		t.Skip("needs -prompt-kubelet")
	}
	t.Parallel()
	r := newRig(t)
	spec := state.Spec{Image: r.Image()}
	r.run(noResync)
	app := r.add(store.Application{Name: "worker", Scale: 1, Spec: spec.Clone()})
	stable := r.live(app).Workload.Report.Units[0]

	spec.Command = []string{"sh", "-c", "sleep 1.3; exit 3"}
	require.NoError(t, r.store.SetSpec(t.Context(), app, spec))
	r.reports(app, state.StatusError, "the rollout is halted")
	pod, err := r.Admin.CoreV1().Pods(r.Namespace).Get(t.Context(), stable.ID, metav1.GetOptions{})
	require.NoError(t, err)
	assert.True(t, isServing(pod))
}

func TestPodsThatExceedTheirEphemeralStorageHaltARollout(t *testing.T) {
	t.Parallel()
	r := newRig(t, workloadHook(func(_ state.Ref, pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{corev1.ResourceEphemeralStorage: resource.MustParse("4Mi")}
	}))
	r.run(noResync)
	specs := map[state.Ref]state.Spec{}
	for name, spec := range map[string]state.Spec{"plain": {}, "stored": {Storage: workloadStorage(kubernetes.EmptyDirProvider)}} {
		spec.Image = r.Image()
		specs[r.add(store.Application{Name: name, Scale: 1, Spec: spec.Clone()})] = spec
	}
	for app, spec := range specs {
		r.live(app)
		// With exit status 0 the evicted pod may have no reason.
		spec.Command = []string{"sh", "-c", `trap "exit 0" TERM; head -c 8000000 /dev/zero >/tmp/big; sleep 3600 & wait`}
		spec.MinReady = time.Hour
		require.NoError(t, r.store.SetSpec(t.Context(), app, spec))
	}
	for app := range specs {
		r.reports(app, state.StatusError, "the rollout is halted")
		t.Log(r.status(app).Workload.Report.Status.Message)
	}
}

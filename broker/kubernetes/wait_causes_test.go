package kubernetes_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func TestRemovalNamesANodeThatDoesNotRespond(t *testing.T) {
	t.Parallel()
	r := newRig(t, workloadHook(func(_ state.Ref, pod *corev1.PodTemplateSpec) { pod.Spec.NodeName = "no-kubelet" }))
	// The cluster would delete the pod of a node that does not exist.
	nodes := r.Admin.CoreV1().Nodes()
	node, err := nodes.Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "no-kubelet"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, nodes.Delete(context.WithoutCancel(t.Context()), node.Name, metav1.DeleteOptions{}))
	})
	r.run(noResync)
	app := r.add(store.Application{Name: "web", Scale: 1, Spec: &state.Spec{Image: workloadImage}})
	unit := r.awaitUnits(app, 1)[0]

	require.NoError(t, r.store.RemoveApplication(t.Context(), app))
	r.shows(app, state.StatusWaiting, fmt.Sprintf("its grace has ended, and node %q has not reported that it stopped", node.Name))
	require.NoError(t, r.Admin.CoreV1().Pods(r.Namespace).Delete(t.Context(), unit.ID, *metav1.NewDeleteOptions(0)))
	require.NoError(t, r.store.WaitRemoved(r.patient(), app))
}

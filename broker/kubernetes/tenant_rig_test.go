package kubernetes_test

import (
	"context"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// applyAsOther is another controller's server-side apply of some JSON fields.
func (r *rig) applyAsOther(plural, name, fields string) {
	r.t.Helper()
	object := r.wireGet(plural, name)
	patch := `{"apiVersion": "` + object.GetAPIVersion() + `", "kind": "` + object.GetKind() + `", ` + fields + `}`
	_, err := r.wireKind(plural).Patch(r.t.Context(), name, types.ApplyPatchType, []byte(patch), metav1.PatchOptions{FieldManager: "other", Force: new(true)})
	require.NoError(r.t, err)
}

// allowOnly has a policy refuse the updates of the namespace's Deployments for which
// a CEL expression is false. It returns once the policy refuses the merge patch.
func (r *rig) allowOnly(expression, name, refusedPatch string) {
	ctx, api, meta := context.WithoutCancel(r.t.Context()), r.Admin.AdmissionregistrationV1(), metav1.ObjectMeta{Name: r.Namespace}
	_, err := api.ValidatingAdmissionPolicies().Create(ctx, &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: meta, Spec: admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: r.Namespace}},
			ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: admissionv1.RuleWithOperations{
				Operations: []admissionv1.OperationType{admissionv1.Update},
				Rule:       admissionv1.Rule{APIGroups: []string{"apps"}, APIVersions: []string{"v1"}, Resources: []string{"deployments"}},
			}}},
		},
		Validations: []admissionv1.Validation{{Expression: expression, Message: "against our policy"}},
	}}, metav1.CreateOptions{})
	require.NoError(r.t, err)
	_, err = api.ValidatingAdmissionPolicyBindings().Create(ctx, &admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: meta, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
		PolicyName: meta.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
	}}, metav1.CreateOptions{})
	require.NoError(r.t, err)
	r.t.Cleanup(func() {
		assert.NoError(r.t, api.ValidatingAdmissionPolicyBindings().Delete(ctx, meta.Name, metav1.DeleteOptions{}))
		assert.NoError(r.t, api.ValidatingAdmissionPolicies().Delete(ctx, meta.Name, metav1.DeleteOptions{}))
	})
	r.Eventually(func(c *assert.CollectT) {
		_, err := r.wireKind("deployments").Patch(ctx, name, types.StrategicMergePatchType, []byte(refusedPatch), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
		assert.ErrorContains(c, err, "against our policy")
	})
}

// podImages returns the image of each pod, by its name.
func (r *rig) podImages() map[string]string {
	images := map[string]string{}
	pods, err := r.Admin.CoreV1().Pods(r.Namespace).List(r.t.Context(), metav1.ListOptions{})
	if assert.NoError(r.t, err) {
		for _, pod := range pods.Items {
			images[pod.Name] = pod.Spec.Containers[0].Image
		}
	}
	return images
}

// markReady stands in for a kubelet that can run only one image.
func (r *rig) markReady(image string) {
	const ready = `{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}]}}`
	pods := r.Admin.CoreV1().Pods(r.Namespace)
	list, err := pods.List(r.t.Context(), metav1.ListOptions{})
	require.NoError(r.t, err)
	for _, pod := range list.Items {
		if pod.Spec.Containers[0].Image == image {
			patch := `{"metadata": {"uid": "` + string(pod.UID) + `"}, ` + ready[1:]
			_, _ = pods.Patch(r.t.Context(), pod.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, "status") // It may have gone.
		}
	}
}

// rollsOutTo waits until there are just so many pods, all ready with the image.
func (r *rig) rollsOutTo(image string, count int) {
	r.t.Helper()
	r.Eventually(func(c *assert.CollectT) {
		images := r.podImages()
		r.markReady(image)
		assert.Len(c, images, count)
		for name, actual := range images {
			assert.Equal(c, image, actual, name)
		}
	})
}

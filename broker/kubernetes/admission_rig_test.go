package kubernetes_test

import (
	"context"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// awaitRefusal returns once the server refuses a plain pod for a cause.
func (r *rig) awaitRefusal(cause string) {
	r.t.Helper()
	r.Eventually(func(c *assert.CollectT) {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "plain"}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: workloadImage}}}}
		_, err := r.Admin.CoreV1().Pods(r.Namespace).Create(r.t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		assert.ErrorContains(c, err, cause)
	})
}

// enforceRestricted makes the namespace enforce the restricted Pod Security Standard.
func (r *rig) enforceRestricted() (relent func()) {
	enforce := func(level string) {
		patch := `{"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "` + level + `"}}}`
		_, err := r.Admin.CoreV1().Namespaces().Patch(r.t.Context(), r.Namespace, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
		require.NoError(r.t, err)
	}
	enforce("restricted")
	r.awaitRefusal("violates PodSecurity")
	return func() { enforce("privileged") }
}

// enforceQuota returns once the cluster has counted what the namespace uses.
func (r *rig) enforceQuota(limits map[corev1.ResourceName]string) (relent func()) {
	ctx, quotas, hard := r.t.Context(), r.Admin.CoreV1().ResourceQuotas(r.Namespace), corev1.ResourceList{}
	for name, limit := range limits {
		hard[name] = resource.MustParse(limit)
	}
	_, err := quotas.Create(ctx, &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "share"}, Spec: corev1.ResourceQuotaSpec{Hard: hard}}, metav1.CreateOptions{})
	require.NoError(r.t, err)
	r.Eventually(func(c *assert.CollectT) {
		quota, err := quotas.Get(ctx, "share", metav1.GetOptions{})
		require.NoError(c, err)
		assert.Len(c, quota.Status.Used, len(hard))
	})
	return func() { require.NoError(r.t, quotas.Delete(ctx, "share", metav1.DeleteOptions{})) }
}

// enforcePodPolicy makes an admission policy refuse the namespace's pods with a message.
func (r *rig) enforcePodPolicy(message string) (relent func()) {
	ctx, client, meta := context.WithoutCancel(r.t.Context()), r.Admin.AdmissionregistrationV1(), metav1.ObjectMeta{Name: r.Namespace + "-pods"}
	_, err := client.ValidatingAdmissionPolicies().Create(ctx, &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: meta, Spec: admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: r.Namespace}},
			ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: admissionv1.RuleWithOperations{
				Operations: []admissionv1.OperationType{admissionv1.Create},
				Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
			}}},
		},
		Validations: []admissionv1.Validation{{Expression: "false", Message: message}},
	}}, metav1.CreateOptions{})
	require.NoError(r.t, err)
	r.t.Cleanup(func() {
		assert.NoError(r.t, client.ValidatingAdmissionPolicies().Delete(ctx, meta.Name, metav1.DeleteOptions{}))
	})
	_, err = client.ValidatingAdmissionPolicyBindings().Create(ctx, &admissionv1.ValidatingAdmissionPolicyBinding{
		ObjectMeta: meta, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{PolicyName: meta.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny}},
	}, metav1.CreateOptions{})
	require.NoError(r.t, err)
	r.awaitRefusal(message)
	return func() {
		require.NoError(r.t, client.ValidatingAdmissionPolicyBindings().Delete(ctx, meta.Name, metav1.DeleteOptions{}))
	}
}

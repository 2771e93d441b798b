package kubernetes_test

import (
	"fmt"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
)

// enforceTenancy gives the namespace what a shared cluster's commonly has.
func (r *rig) enforceTenancy() {
	r.enforceQuota(map[corev1.ResourceName]string{"requests.cpu": "1", "requests.memory": "1Gi", "limits.cpu": "1", "limits.memory": "1Gi"})
	r.awaitRefusal("must specify limits.cpu")
	r.enforceRestricted()
}

func TestAgentIsAdmittedUnderRestrictedSecurityAndAQuota(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.enforceTenancy()
	r.deployAgent(agentOf(workloadImage))
	r.Eventually(func(c *assert.CollectT) {
		status, _, err := r.broker.ModelOperator(t.Context())
		require.NoError(c, err)
		assert.Equal(c, "first", status.ConfigHash, status.Status.Message)
	})
}

// The test image's user is root.
func TestAgentPodsReadTheirFileAndWriteLogsUnderRestrictedSecurityAndAQuota(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		port uint16
		hook func(*corev1.PodTemplateSpec) error
		user int
	}{
		"by default":    {port: 17071, user: 65532},
		"on a low port": {port: 443, user: 65532},
		"as the host's user": {port: 17071, user: 1000, hook: func(pod *corev1.PodTemplateSpec) error {
			pod.Spec.SecurityContext.RunAsUser, pod.Spec.SecurityContext.RunAsGroup = new(int64(1000)), new(int64(1000))
			return nil
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, func(config *kubernetes.Config) { config.AgentPodTemplate = c.hook })
			r.NodeIP()
			r.enforceTenancy()
			want := agentOf(r.Image())
			want.Port, want.Command[2] = c.port, "id -u >"+want.LogDir+"/user; "+want.Command[2]
			r.deployAgent(want)
			r.Eventually(func(collect *assert.CollectT) {
				status, _, err := r.broker.ModelOperator(t.Context())
				require.NoError(collect, err)
				require.Equal(collect, state.StatusRunning, status.Status.Value, status.Status.Message)
				for file, text := range map[string]string{"config": "hunter2", "user": fmt.Sprintln(c.user)} {
					served, err := servedFile(t.Context(), status.Address, file)
					require.NoError(collect, err)
					assert.Equal(collect, text, served)
				}
			})
		})
	}
}

func TestOnlyItsOwnHookAdjustsTheAgent(t *testing.T) {
	t.Parallel()
	r := newRig(t, workloadHook(func(_ state.Ref, pod *corev1.PodTemplateSpec) { pod.Spec.Hostname = "unit" }))
	want := agentOf(workloadImage)
	r.deployAgent(want)
	before := r.agentDeployment().Spec.Template
	assert.Empty(t, before.Spec.Hostname)

	r.config.AgentPodTemplate = func(pod *corev1.PodTemplateSpec) error {
		pod.ObjectMeta = metav1.ObjectMeta{Labels: map[string]string{"team": "shop", broker.TagModel: "another"}}
		pod.Spec.NodeSelector, pod.Spec.SecurityContext, pod.Spec.Containers[0].Resources = map[string]string{"pool": "system"}, nil, corev1.ResourceRequirements{}
		return nil
	}
	r.restart()
	r.deployAgent(want)
	after := r.agentDeployment().Spec.Template
	assert.Equal(t, map[string]string{"pool": "system"}, after.Spec.NodeSelector)
	assert.Nil(t, after.Spec.SecurityContext.RunAsUser)
	assert.Empty(t, after.Spec.Containers[0].Resources.Limits)
	assert.Equal(t, "shop", after.Labels["team"])
	assert.Subset(t, after.Labels, before.Labels)
	assert.Equal(t, "first", after.Annotations["chandler-config"])
	assert.NotEqual(t, before.Annotations["chandler-spec"], after.Annotations["chandler-spec"], "the old pod must not pass for the new")

	writes := r.Requests.Writes()
	require.NoError(t, r.broker.EnsureModelOperator(t.Context(), want))
	assert.Equal(t, writes, r.Requests.Writes())

	r.workloadEnsure(workloadNamed("web"))
	assert.Empty(t, r.workloadDeployment("web").Spec.Template.Spec.NodeSelector)
}

func TestAgentHookThatFailsWritesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for kind, hook := range map[errors.ConstError]func(*corev1.PodTemplateSpec) error{
		errors.NotFound: func(*corev1.PodTemplateSpec) error { return errors.NotFoundf("node pool") },
		errors.NotValid: func(pod *corev1.PodTemplateSpec) error { pod.Spec.Containers = nil; return nil },
	} {
		r.config.AgentPodTemplate = hook
		assert.ErrorIs(t, r.restart().EnsureModelOperator(t.Context(), agentOf(workloadImage)), kind)
	}
	assert.Empty(t, r.Requests.Writes())
}

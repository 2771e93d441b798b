package kubernetes

import (
	"fmt"
	"maps"
	"path"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/state"
)

// This file builds the pod of the model's agent, and makes no request.

// agentID is the agent's user and group. Its volumes belong to that group, so it
// can read its file even if the host gives it another user.
const agentID = 65532

// A quota on CPU or memory refuses any pod that does not say how much it takes.
var (
	agentRequests = state.Resources{MilliCPU: 50, Memory: 64 * state.MiB}
	agentLimits   = state.Resources{MilliCPU: 500, Memory: 256 * state.MiB}
)

// agentPod mounts the Secret itself. The old pod has gone before a new one is made,
// so the kubelet reads the Secret afresh for it.
func (b *Broker) agentPod(want broker.ModelOperator, spec state.Spec) (_ corev1.PodTemplateSpec, err error) {
	spec.Requests, spec.Limits = agentRequests, agentLimits
	pod, dir := podOf(agentName, variablesOf(spec).Expand(spec)), path.Join(want.DataDir, "agents", b.config.Model.Tag().String())
	pod.Labels, pod.Annotations[annotationConfig] = b.cluster.Label(agentOwner, nil), want.ConfigHash
	pod.Spec.ServiceAccountName, pod.Spec.AutomountServiceAccountToken = agentName, new(len(b.config.OperatorRules) > 0)
	pod.Spec.Volumes = []corev1.Volume{
		{Name: "config", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: agentName, DefaultMode: new(int32(0o600))}}},
		{Name: "logs", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}},
	}
	container := &pod.Spec.Containers[0]
	container.VolumeMounts = []corev1.VolumeMount{{Name: "config", MountPath: dir, ReadOnly: true}, {Name: "logs", MountPath: want.LogDir}}
	setEnv(container, broker.AgentConfVariable, path.Join(dir, agentFile))
	restrictAgent(&pod.Spec)
	if err := b.adjustAgent(&pod); err != nil {
		return pod, err
	}
	pod.Annotations[annotationSpec], err = kube.Hash(&pod)
	return pod, err
}

// restrictAgent meets the restricted Pod Security Standard. It names a user, since
// the kubelet would otherwise refuse an image whose user is root, or is not a number.
func restrictAgent(pod *corev1.PodSpec) {
	pod.SecurityContext = &corev1.PodSecurityContext{RunAsUser: new(int64(agentID)), RunAsGroup: new(int64(agentID)), FSGroup: new(int64(agentID))}
	restrict(pod)
}

// adjustAgent lets the host change the pod, but not the labels that find it nor the
// annotation that says which configuration it has.
func (b *Broker) adjustAgent(pod *corev1.PodTemplateSpec) error {
	if b.config.AgentPodTemplate == nil {
		return nil
	}
	ours := maps.Clone(pod.Annotations)
	if err := b.config.AgentPodTemplate(pod); err != nil {
		return fmt.Errorf("pod template hook: %w", err)
	}
	pod.Labels, pod.Annotations = b.cluster.Label(agentOwner, pod.Labels), labels.Merge(pod.Annotations, ours)
	return validatePod(pod)
}

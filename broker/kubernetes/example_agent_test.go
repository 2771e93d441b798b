package kubernetes_test

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/chandler-go/chandler/broker/kubernetes"
)

// The model's agent can be given more memory.
func ExampleConfig_agentLimits() {
	var config kubernetes.Config
	config.AgentPodTemplate = func(pod *corev1.PodTemplateSpec) error {
		pod.Spec.Containers[0].Resources.Limits[corev1.ResourceMemory] = resource.MustParse("1Gi")
		return nil
	}
	_ = config // Set Rest and Model too, and give it to New.
}

// The model's agent can run as its image's user, with no limits.
func ExampleConfig_unrestrictedAgent() {
	var config kubernetes.Config
	config.AgentPodTemplate = func(pod *corev1.PodTemplateSpec) error {
		pod.Spec.SecurityContext = &corev1.PodSecurityContext{FSGroup: pod.Spec.SecurityContext.FSGroup}
		pod.Spec.Containers[0].SecurityContext = nil
		pod.Spec.Containers[0].Resources = corev1.ResourceRequirements{}
		return nil
	}
	_ = config // Set Rest and Model too, and give it to New.
}

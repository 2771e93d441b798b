package kubernetes

import (
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
)

// This file runs a spec's init commands, each as an init container.

// addInit comes last, so that each command has all that the program has, also from
// the host's hook.
func addInit(pod *corev1.PodTemplateSpec, commands [][]string) error {
	for i, command := range commands {
		main := mainContainer(&pod.Spec).DeepCopy()
		pod.Spec.InitContainers = append(pod.Spec.InitContainers, corev1.Container{
			Name: podinfo.InitContainerPrefix + strconv.Itoa(i+1), Command: commandOf(command),
			Image: main.Image, ImagePullPolicy: main.ImagePullPolicy, WorkingDir: main.WorkingDir, Env: main.Env, EnvFrom: main.EnvFrom,
			VolumeMounts: main.VolumeMounts, VolumeDevices: main.VolumeDevices, Resources: main.Resources, SecurityContext: main.SecurityContext,
		})
	}
	if len(commands) > 0 && state.Size(pod.Size()) > maxPod {
		return invalid.Errorf("init: commands and env must be at most %s in all, and on Kubernetes each command has a copy of env", maxPod)
	}
	return nil
}

// runningInit is empty unless an init command runs.
func runningInit(pod *corev1.Pod) string {
	for _, c := range pod.Status.InitContainerStatuses {
		if step := podinfo.DescribeInitStep(pod, c.Name); step != "" && c.State.Running != nil {
			return "running " + step
		}
	}
	return ""
}

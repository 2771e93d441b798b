// Package podinfo reads from a pod what it is for, and how its containers have run.
// It makes no request.
package podinfo

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/chandler-go/chandler/state"
)

// These are stored in users' clusters, so they never change.
const (
	// MainContainer is the name of the container that runs the spec's command.
	MainContainer = "main"
	// InitContainerPrefix is followed by the number of the spec's init command, from 1.
	InitContainerPrefix = "chandler-init-"
	// AnnotationRun identifies the run of a job that a pod is for.
	AnnotationRun = "chandler-run"
	// AnnotationVolumes maps storage names to volume names, as in "storage=volume,...".
	AnnotationVolumes = "chandler-volumes"
	// PlaceholderGate is a scheduling gate that is never removed, so its pod never runs.
	PlaceholderGate = "chandler-placeholder"
)

// IsJob reports whether pod runs a job.
func IsJob(pod *corev1.Pod) bool { return pod.Annotations[AnnotationRun] != "" }

// IsPlaceholder reports whether spec has the [PlaceholderGate].
func IsPlaceholder(spec corev1.PodSpec) bool {
	return slices.Contains(spec.SchedulingGates, corev1.PodSchedulingGate{Name: PlaceholderGate})
}

// HasEnded reports whether no container of pod runs, or ever will again.
func HasEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
}

// IsAbandoned reports whether pod has ended, as after an eviction, and no controller will
// delete it. A StatefulSet does delete its ended pods.
func IsAbandoned(pod *corev1.Pod) bool {
	return HasEnded(pod) && pod.DeletionTimestamp == nil && pod.Labels[appsv1.StatefulSetPodNameLabel] == ""
}

// GetOrdinal returns the ordinal of the unit that pod runs, or state.NoOrdinal.
func GetOrdinal(pod *corev1.Pod) int {
	if IsJob(pod) && pod.Annotations[AnnotationVolumes] != "" {
		return 0
	}
	_, suffix, _ := strings.CutLast(pod.Labels[appsv1.StatefulSetPodNameLabel], "-")
	if ordinal, err := strconv.Atoi(suffix); err == nil {
		return ordinal
	}
	return state.NoOrdinal
}

// ListClaimNames returns the names of the PersistentVolumeClaims that pod mounts.
func ListClaimNames(pod *corev1.Pod) (names []string) {
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			names = append(names, volume.PersistentVolumeClaim.ClaimName)
		}
	}
	return names
}

// DescribeInitStep returns a label such as "init 2 (initdb)" if container runs one of the
// spec's init commands, and otherwise "".
func DescribeInitStep(pod *corev1.Pod, container string) string {
	number, hasPrefix := strings.CutPrefix(container, InitContainerPrefix)
	i := slices.IndexFunc(pod.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == container && len(c.Command) > 0 })
	if !hasPrefix || i < 0 {
		return ""
	}
	return fmt.Sprintf("init %s (%.80s)", number, strings.ReplaceAll(pod.Spec.InitContainers[i].Command[0], "$$", "$"))
}

// ListSpecContainers returns the statuses of the spec's init commands and then of its
// command. It omits the containers that the host has added.
func ListSpecContainers(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.DeleteFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), func(c corev1.ContainerStatus) bool {
		return c.Name != MainContainer && DescribeInitStep(pod, c.Name) == ""
	})
}

package kubernetes

import (
	"cmp"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
	"github.com/chandler-go/chandler/state"
)

// This file reads the status of one pod.

// conditionOf is zero if the pod lacks the condition.
func conditionOf(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	if i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return pod.Status.Conditions[i]
	}
	return corev1.PodCondition{}
}

// mainStatus is zero until the kubelet has reported on the program's container.
func mainStatus(pod *corev1.Pod) corev1.ContainerStatus {
	if i := slices.IndexFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.Name == podinfo.MainContainer }); i >= 0 {
		return pod.Status.ContainerStatuses[i]
	}
	return corev1.ContainerStatus{}
}

// podStatus is the first of these that holds.
func podStatus(pod *corev1.Pod) state.Status {
	scheduled, fault, note := conditionOf(pod, corev1.PodScheduled), podFault(pod), graceNote(pod)
	switch {
	case pod.DeletionTimestamp != nil:
		return state.Status{Value: state.StatusTerminated, Message: describeFinalizers(pod)}
	case scheduled.Status == corev1.ConditionFalse && scheduled.Reason == corev1.PodReasonUnschedulable:
		return state.Status{Value: state.StatusBlocked, Message: kube.AppendDetail(scheduled.Reason, scheduled.Message)}
	case fault != "":
		return state.Status{Value: state.StatusError, Message: kube.AppendDetail(fault, note)}
	case pod.Spec.NodeName == "" && !isReady(pod):
		return state.Status{Value: state.StatusAllocating, Message: describeSchedulingGates(pod)}
	case !isReady(pod):
		return state.Status{Value: state.StatusMaintenance, Message: cmp.Or(runningInit(pod), kube.AppendDetail("not ready", cmp.Or(note, describeUnreadiness(pod))))}
	}
	return state.Status{Value: state.StatusRunning, Message: note}
}

// describeSchedulingGates returns "" if pod has none.
func describeSchedulingGates(pod *corev1.Pod) string {
	if len(pod.Spec.SchedulingGates) == 0 {
		return ""
	}
	return "waiting for the removal of scheduling gate " + pod.Spec.SchedulingGates[0].Name
}

// describeUnreadiness names what keeps pod from being ready, or returns "" if that is the program itself.
func describeUnreadiness(pod *corev1.Pod) string {
	main := mainStatus(pod)
	for _, container := range pod.Status.InitContainerStatuses {
		if container.State.Running != nil && !container.Ready && container.Name != stopCheckName && (main.State.Running == nil || main.Ready) {
			return "waiting for init container " + container.Name
		}
	}
	if !main.Ready {
		return ""
	}
	for _, container := range pod.Status.ContainerStatuses {
		if !container.Ready {
			return "waiting for container " + container.Name
		}
	}
	for _, gate := range pod.Spec.ReadinessGates {
		if condition := conditionOf(pod, gate.ConditionType); condition.Status != corev1.ConditionTrue {
			return kube.AppendDetail("waiting for readiness gate "+string(gate.ConditionType), condition.Message)
		}
	}
	return ""
}

func podFault(pod *corev1.Pod) string {
	if pod.Status.Phase == corev1.PodFailed && pod.Status.Reason != "" {
		return kube.AppendDetail(pod.Status.Reason, pod.Status.Message)
	}
	for i, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		step, isJob := podinfo.DescribeInitStep(pod, container.Name), container.Name == podinfo.MainContainer && podinfo.IsJob(pod)
		fault := containerFault(container, isJob || i < len(pod.Status.InitContainerStatuses))
		if ended := container.State.Terminated; fault == "" && (isJob || step != "") && ended != nil && ended.ExitCode != 0 {
			fault = "ended with exit status " + strconv.Itoa(int(ended.ExitCode))
		}
		switch {
		case fault == "":
		case step != "":
			return step + ": " + fault
		case container.Name == podinfo.MainContainer:
			return fault
		case container.Name == stopCheckName:
			return stopCheckFault(container, fault)
		default:
			return "container " + container.Name + ": " + fault
		}
	}
	return ""
}

// containerFault says the same during a crash as in the pause after it. It leaves
// out a container's last words, which may hold a secret. Only an init container,
// or a job's, is meant to end.
func containerFault(c corev1.ContainerStatus, meantToEnd bool) string {
	ended := podinfo.GetLastTermination(c)
	waiting := cmp.Or(c.State.Waiting, &corev1.ContainerStateWaiting{})
	switch waiting.Reason {
	case "", "ContainerCreating", "PodInitializing", "CrashLoopBackOff":
	default:
		return kube.AppendDetail(waiting.Reason, waiting.Message)
	}
	looping := waiting.Reason == "CrashLoopBackOff" || c.State.Terminated != nil && c.RestartCount > 0 && (ended.ExitCode != 0 || !meantToEnd)
	switch {
	case c.State.Terminated == nil && !looping:
		return ""
	case ended.Reason == "OOMKilled":
		return podinfo.OutOfMemoryMessage
	case podinfo.IsStartFailure(ended):
		return kube.AppendDetail(ended.Reason, ended.Message)
	case looping:
		return "CrashLoopBackOff: keeps ending with exit status " + strconv.Itoa(int(ended.ExitCode))
	}
	return ""
}

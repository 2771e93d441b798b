package podinfo

import (
	"cmp"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/chandler-go/chandler/state"
)

// OutOfMemoryMessage describes a container that was killed for exceeding its memory limit.
const OutOfMemoryMessage = "OOMKilled: out of memory"

// exitStatusCannotStart is the exit status of a shell for a program that it cannot run.
const exitStatusCannotStart = 127

// exitStatusKilled is the exit status of a container that got SIGKILL.
const exitStatusKilled = 128 + 9

// GetLastTermination returns the container's latest termination, or a zero one if it has none.
func GetLastTermination(container corev1.ContainerStatus) *corev1.ContainerStateTerminated {
	return cmp.Or(container.State.Terminated, container.LastTerminationState.Terminated, &corev1.ContainerStateTerminated{})
}

// IsStartFailure reports whether the container runtime could not start the program.
func IsStartFailure(termination *corev1.ContainerStateTerminated) bool {
	return termination.Reason == "StartError" || termination.Reason == "ContainerCannotRun"
}

// IsKill reports whether the program got SIGKILL for a reason other than its memory limit.
func IsKill(termination *corev1.ContainerStateTerminated) bool {
	return termination.ExitCode == exitStatusKilled && termination.Reason == "Error"
}

// isCrash is false for a nil termination, and for the success of an init command or a job.
func isCrash(pod *corev1.Pod, container string, termination *corev1.ContainerStateTerminated) bool {
	return termination != nil && (termination.ExitCode != 0 || container == MainContainer && !IsJob(pod))
}

// hasJustCrashed reports whether the container's current run has crashed and will be restarted.
func hasJustCrashed(pod *corev1.Pod, container corev1.ContainerStatus) bool {
	return isCrash(pod, container.Name, container.State.Terminated) && pod.DeletionTimestamp == nil && !HasEnded(pod)
}

// isStartDelayed reports whether the container waits for a reason other than its own
// creation, such as CrashLoopBackOff.
func isStartDelayed(container corev1.ContainerStatus) bool {
	waiting := container.State.Waiting
	return waiting != nil && !slices.Contains([]string{"", "ContainerCreating", "PodInitializing"}, waiting.Reason)
}

// CountRestarts includes a pending restart, which the kubelet counts only once it has made it.
func CountRestarts(pod *corev1.Pod) (restartCount int) {
	for _, c := range ListSpecContainers(pod) {
		restartCount += int(c.RestartCount)
		if hasJustCrashed(pod, c) || isStartDelayed(c) && isCrash(pod, c.Name, c.LastTerminationState.Terminated) {
			restartCount++
		}
	}
	return restartCount
}

// Crash is a termination after which the container was to be restarted.
type Crash struct {
	Container   string
	Termination *corev1.ContainerStateTerminated
	// IsPreviousRun is true if the kubelet no longer has it as the container's current run.
	IsPreviousRun bool
}

// FindLastCrash returns the latest crash among the spec's containers.
func FindLastCrash(pod *corev1.Pod) (last Crash, found bool) {
	for _, c := range ListSpecContainers(pod) {
		candidate := Crash{Container: c.Name, Termination: c.LastTerminationState.Terminated, IsPreviousRun: true}
		if hasJustCrashed(pod, c) {
			candidate = Crash{Container: c.Name, Termination: c.State.Terminated}
		}
		if isCrash(pod, c.Name, candidate.Termination) && (!found || !candidate.Termination.FinishedAt.Before(&last.Termination.FinishedAt)) {
			last, found = candidate, true
		}
	}
	return last, found
}

// GetLastExit describes the last crash. It omits the termination message, in which the
// program may have written a secret.
func GetLastExit(pod *corev1.Pod) state.Exit {
	crash, found := FindLastCrash(pod)
	if !found {
		return state.Exit{}
	}
	exit := state.Exit{Status: int(crash.Termination.ExitCode), Time: crash.Termination.FinishedAt.UTC()}
	switch {
	case crash.Termination.Reason == "OOMKilled":
		exit.Cause = OutOfMemoryMessage
	case IsStartFailure(crash.Termination):
		exit.Status, exit.Cause = exitStatusCannotStart, "could not start"
	default:
		exit.Cause = "exit status " + strconv.Itoa(exit.Status)
	}
	if step := DescribeInitStep(pod, crash.Container); step != "" {
		exit.Cause = step + ": " + exit.Cause
	}
	return exit
}

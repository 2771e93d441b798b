package kubernetes

import (
	"cmp"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
	"github.com/chandler-go/chandler/state"
)

// This file decides whether a pod of a rollout has failed, or has run for long enough.

const (
	defaultProgressDeadline = 10 * time.Minute
	// restartTimeout limits how long a rollout waits for an old unit that is restarting.
	restartTimeout = time.Minute
)

// failure is the failure of a new pod. It is stored as part of a [rollout].
type failure struct {
	Pod     string `json:"pod,omitempty"`
	Ordinal int    `json:"ordinal"`
	Cause   string `json:"cause"`
	// IsFault says that Cause is more specific than an exit status.
	IsFault bool `json:"fault,omitzero"`
	// MinUptimeSeconds is twice as long as the pod ran.
	MinUptimeSeconds int32 `json:"minUptimeSeconds,omitzero"`
}

// getMinUptime returns how long a new pod must be ready to end the halt.
func (f *failure) getMinUptime() time.Duration {
	return max(time.Duration(f.MinUptimeSeconds)*time.Second, minCanaryUptime)
}

// merge adds a later failure to f, which may be nil. The result stays the same through a
// crash loop, so that neither the controller nor the State is written for each restart.
func (f *failure) merge(later *failure) *failure {
	if f == nil {
		return later
	}
	if later.MinUptimeSeconds <= f.MinUptimeSeconds && (f.IsFault || !later.IsFault) {
		return f
	}
	later.Ordinal, later.MinUptimeSeconds = f.Ordinal, max(later.MinUptimeSeconds, f.MinUptimeSeconds)
	return later
}

// healthCheck evaluates pods at one instant.
type healthCheck struct {
	now                        time.Time
	minReady, progressDeadline time.Duration
	// nextChange is the earliest future time that a result has depended on, or zero.
	nextChange time.Time
}

func (h *healthCheck) hasReached(at time.Time) bool {
	if !at.After(h.now) {
		return true
	}
	if h.nextChange.IsZero() || at.Before(h.nextChange) {
		h.nextChange = at
	}
	return false
}

func (h *healthCheck) isReadyFor(pod *corev1.Pod, duration time.Duration) bool {
	return isReady(pod) && (duration == 0 || h.hasReached(readySince(pod).Add(duration)))
}

// isRestarting reports whether pod is stopping or starting, as in a drain, and has not failed.
func (h *healthCheck) isRestarting(pod *corev1.Pod) bool {
	if pod.DeletionTimestamp != nil {
		return !h.hasReached(pod.DeletionTimestamp.Add(restartTimeout))
	}
	hasFailed := podinfo.CountRestarts(pod) > 0 || podFault(pod) != ""
	return !isReady(pod) && !hasFailed && !h.hasReached(getUnreadyTime(pod).Add(restartTimeout))
}

// findFailure returns nil for a pod that has not failed, or that has since been ready for
// twice as long as it ran. It ignores an eviction before evictedSince.
func (h *healthCheck) findFailure(pod *corev1.Pod, evictedSince time.Time) *failure {
	termination := podinfo.GetLastTermination(mainStatus(pod))
	var uptime, minUptime time.Duration
	if !termination.FinishedAt.IsZero() {
		if !podinfo.IsStartFailure(termination) && !termination.StartedAt.IsZero() {
			uptime = termination.FinishedAt.Sub(termination.StartedAt.Time)
		}
		// Timestamps are truncated to seconds, so the run may have been nearly one longer.
		minUptime = 2 * (uptime + time.Second)
	}

	found := &failure{Pod: pod.Name, Ordinal: podinfo.GetOrdinal(pod), MinUptimeSeconds: toSeconds(minUptime)}
	switch fault := podFault(pod); {
	case isEvictedByKubelet(pod) && !cmp.Or(termination.FinishedAt, pod.CreationTimestamp).Time.Before(evictedSince):
		found.Cause, found.IsFault = pod.Name+": "+cmp.Or(fault, "the kubelet ended the pod"), true
	case !isLive(pod):
		return nil
	case fault != "":
		found.Cause, found.IsFault = pod.Name+": "+fault, true
	case minUptime > 0 && !h.isReadyFor(pod, minUptime):
		found.Cause = fmt.Sprintf("%s ended with exit status %d after %v", pod.Name, termination.ExitCode, uptime)
	case isReady(pod):
		return nil
	case describeInitFailure(pod) != "":
		found.Cause = pod.Name + ": " + describeInitFailure(pod)
	case h.hasReached(getUnreadyTime(pod).Add(h.progressDeadline)):
		found.Cause = kube.AppendDetail(fmt.Sprintf("%s did not become ready within %v", pod.Name, h.progressDeadline), podStatus(pod).Message)
	default:
		return nil
	}
	found.Cause = state.Status{Message: found.Cause}.Clean().Message
	return found
}

// applyDeadline returns an error in place of status if the program of pod has been unready for
// progressDeadline. The readiness probe's delay and the init commands do not count.
func (h *healthCheck) applyDeadline(pod *corev1.Pod, status state.Status) state.Status {
	isStarting := status.Value == state.StatusMaintenance || status.Value == state.StatusAllocating
	if !isStarting || isReady(pod) || podinfo.IsJob(pod) || runningInit(pod) != "" {
		return status
	}
	since := clampToProgramStart(pod, getUnreadyTime(pod))
	if probe := mainContainer(&pod.Spec).ReadinessProbe; probe != nil {
		since = since.Add(time.Duration(probe.InitialDelaySeconds) * time.Second)
	}
	if !h.hasReached(since.Add(h.progressDeadline)) {
		return status
	}
	return state.Status{Value: state.StatusError, Message: kube.AppendDetail(fmt.Sprint("did not become ready within ", h.progressDeadline), status.Message)}
}

// describeInitFailure is empty unless the last run of an init command has failed.
func describeInitFailure(pod *corev1.Pod) string {
	for _, container := range pod.Status.InitContainerStatuses {
		step, exitStatus := podinfo.DescribeInitStep(pod, container.Name), podinfo.GetLastTermination(container).ExitCode
		if step != "" && exitStatus != 0 {
			return fmt.Sprintf("%s: ended with exit status %d", step, exitStatus)
		}
	}
	return ""
}

func isReady(pod *corev1.Pod) bool {
	return conditionOf(pod, corev1.PodReady).Status == corev1.ConditionTrue
}

// readySince allows for a restart so quick that the pod never showed as unready.
func readySince(pod *corev1.Pod) time.Time {
	return clampToProgramStart(pod, conditionOf(pod, corev1.PodReady).LastTransitionTime.Time)
}

// clampToProgramStart returns the later of since and the start of the program that pod is running.
func clampToProgramStart(pod *corev1.Pod, since time.Time) time.Time {
	if running := mainStatus(pod).State.Running; running != nil && running.StartedAt.After(since) {
		return running.StartedAt.Time
	}
	return since
}

// getUnreadyTime returns since when a pod that is not ready has been so.
func getUnreadyTime(pod *corev1.Pod) time.Time {
	return cmp.Or(conditionOf(pod, corev1.PodReady).LastTransitionTime, pod.CreationTimestamp).Time
}

package kubernetes

import (
	"cmp"
	"encoding/json/v2"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
	"github.com/chandler-go/chandler/state"
)

// This file tracks the state of a rollout. That state is an annotation on the units'
// controller, so it depends on neither the host's memory nor the existence of a pod.
//
// A rollout starts with one unit, the canary. The other units follow once a unit of the new
// revision has been ready for long enough. A failure returns the rollout to the canary phase.

// These are how long a revision's first unit must be ready if Spec.MinReady is less. Pods have
// timestamps in whole seconds, and the kubelet reports an exit about a second late.
const (
	minCanaryUptime = 5 * time.Second
	// A pod without a readiness probe is ready as soon as its program starts.
	minUnprobedCanaryUptime = 10 * time.Second
)

// rollout is the JSON in annotationRollout.
type rollout struct {
	// Digest and StableDigest are values of annotationSpec. StableDigest is empty without
	// a stable revision, and equals Digest if the application has returned to that revision.
	Digest       string           `json:"digest"`
	StableDigest string           `json:"stableDigest,omitempty"`
	Revision     state.Generation `json:"revision,omitzero"`

	// StartedAt is set only without a stable revision, to when the oldest outdated pod was
	// created. A current pod that is older belongs to a spec that the application has returned
	// to, so its failure must not halt the replacement of the outdated pods.
	StartedAt time.Time `json:"startedAt,omitzero"`
	// ResumedAt is when the rollout started, or its last halt ended. Earlier evictions are ignored.
	ResumedAt time.Time `json:"resumedAt"`

	IsProven bool     `json:"proven,omitzero"`
	Halt     *failure `json:"halt,omitempty"`

	// BaseRevision is a StatefulSet's status.currentRevision, if that is the stable revision.
	BaseRevision string `json:"baseRevision,omitempty"`
}

// readRollout returns a zero rollout if the controller has none.
func readRollout(annotations map[string]string) (r rollout) {
	if json.Unmarshal([]byte(annotations[annotationRollout]), &r) != nil {
		return rollout{}
	}
	return r
}

func (r *rollout) isActive() bool { return r.Digest != "" }

func (r *rollout) isRevert() bool { return r.isActive() && r.Digest == r.StableDigest }

// isCanaryPhase is also true during a halt.
func (r *rollout) isCanaryPhase() bool { return r.isActive() && !r.IsProven }

// isNew reports whether the rollout has created pod.
func (r *rollout) isNew(pod *corev1.Pod) bool {
	return getDigest(pod) == r.Digest && !pod.CreationTimestamp.Time.Before(r.StartedAt)
}

func getDigest(pod *corev1.Pod) string { return pod.Annotations[annotationSpec] }

// listLivePods returns the live pods of a Deployment or a StatefulSet.
func listLivePods(pods []*corev1.Pod) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
		return !isLive(pod) || podinfo.IsPlaceholder(pod.Spec) || podinfo.IsJob(pod)
	})
}

// resumeRollout returns the rollout of p that have has recorded, or else starts one. It is zero
// if no unit needs to be replaced. mayCreateOldPods says that the controller could still
// create a pod of an earlier template.
func resumeRollout(p *plan, have controller, pods []*corev1.Pod, mayCreateOldPods bool, now time.Time) rollout {
	previous := readRollout(have.Annotations)
	outdated := slices.DeleteFunc(listLivePods(pods), func(pod *corev1.Pod) bool { return getDigest(pod) == p.digest() })
	var stableDigest string
	if p.stable != nil {
		stableDigest = p.stable.digest()
	}
	isResumed := previous.Digest == p.digest()
	mayHaveOldUnits := len(outdated) > 0 || mayCreateOldPods && (isResumed || have.spec != p.digest())
	if (!mayHaveOldUnits || p.Scale == 0 && !p.migrating) && (p.stable == nil || stableDigest == p.digest()) {
		return rollout{}
	}

	r := previous
	if !isResumed {
		r = rollout{Digest: p.digest(), ResumedAt: now.UTC().Truncate(time.Second), BaseRevision: previous.BaseRevision}
		if p.Revision != 0 && p.Halt.Revision == p.Revision {
			r.Halt = &failure{Ordinal: p.Halt.Ordinal, Cause: p.Halt.Cause, IsFault: true, MinUptimeSeconds: toSeconds(p.Halt.MinUptime)}
		}
		if p.stable == nil {
			r.StartedAt = findStartTime(have, outdated, p.digest())
		}
	}
	if previous.StableDigest != stableDigest {
		r.BaseRevision = ""
	}
	if r.Revision, r.StableDigest = p.Revision, stableDigest; r.isRevert() {
		r.IsProven, r.Halt = true, nil
	}
	return r
}

// isStableTemplateTested is false if the units run something other than p.stable. That happens
// after a change that is no revision, to Spec.Stop or Config.PodTemplate, whose rollout is
// incomplete. A rollback would then replace working units with untested ones.
func (b *Broker) isStableTemplateTested(p *plan) bool {
	deployment, _ := b.findController(p, false)
	set, _ := b.findController(p, true)
	previous, digest := readRollout(selectIncoming(deployment, set).Annotations), p.stable.digest()
	switch {
	case previous.StableDigest == digest:
		return true
	case previous.isActive() && previous.StableDigest == "":
		return previous.Digest == digest && previous.IsProven
	}
	pods := listLivePods(b.unitPods(p.owner))
	return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return getDigest(pod) == digest }) ||
		!slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return getDigest(pod) != p.digest() })
}

// findStartTime returns rollout.StartedAt.
func findStartTime(have controller, outdated []*corev1.Pod, digest string) (start time.Time) {
	if recorded, err := time.Parse(time.RFC3339, have.Annotations[annotationHalted]); err == nil && have.spec == digest {
		return recorded
	}
	for _, pod := range outdated {
		if created := pod.CreationTimestamp.UTC(); start.IsZero() || created.Before(start) {
			start = created
		}
	}
	return start
}

// relocateHalt keeps the failed ordinal of a StatefulSet below scale, or the halt could never end.
func (r *rollout) relocateHalt(scale int) {
	switch {
	case r.Halt == nil || scale == 0 || r.Halt.Ordinal >= 0 && r.Halt.Ordinal < scale:
	case r.StableDigest == "":
		r.Halt = nil
	default:
		r.Halt.Ordinal = scale - 1
	}
}

// update starts or ends a halt, and the canary phase. pods includes evicted ones.
// isRollingBack says that a Deployment is removing the pods of the current revision.
func (r *rollout) update(health *healthCheck, pods []*corev1.Pod, isRollingBack bool) {
	if !r.isActive() || r.isRevert() {
		return
	}
	if r.Halt != nil && r.StableDigest != "" && r.Halt.Ordinal != state.NoOrdinal {
		// The units at other ordinals return to the stable revision.
		pods = slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
			return !slices.Contains([]int{r.Halt.Ordinal, state.NoOrdinal}, podinfo.GetOrdinal(pod))
		})
	}
	isFailing := false
	for _, pod := range pods {
		if !r.isNew(pod) {
			continue
		}
		if found := health.findFailure(pod, r.ResumedAt); found != nil {
			r.Halt, r.IsProven = r.Halt.merge(found), false
			isFailing = isFailing || isLive(pod)
		}
	}

	current := slices.DeleteFunc(listLivePods(pods), func(pod *corev1.Pod) bool { return getDigest(pod) != r.Digest })
	if r.Halt != nil {
		// The pods that a rollback has yet to remove say nothing about the failure.
		isRetried := slices.ContainsFunc(current, func(pod *corev1.Pod) bool { return r.isNew(pod) && (!isRollingBack || pod.Name == r.Halt.Pod) })
		isRecovering := func(pod *corev1.Pod) bool { return r.isNew(pod) && !health.isReadyFor(pod, r.Halt.getMinUptime()) }
		if isFailing || !isRetried || slices.ContainsFunc(current, isRecovering) {
			return
		}
		r.Halt, r.ResumedAt = nil, health.now.UTC().Truncate(time.Second)
	}
	r.IsProven = r.IsProven || slices.ContainsFunc(current, func(pod *corev1.Pod) bool {
		return health.isReadyFor(pod, r.getRequiredUptime(&pod.Spec, health.minReady))
	})
}

// getRequiredUptime returns how long a current pod must be ready to count as running.
func (r *rollout) getRequiredUptime(pod *corev1.PodSpec, minReady time.Duration) time.Duration {
	switch {
	case !r.isCanaryPhase():
		return minReady
	case mainContainer(pod).ReadinessProbe == nil:
		return max(minReady, minUnprobedCanaryUptime)
	}
	return max(minReady, minCanaryUptime)
}

// describeHalt returns WorkloadStatus.Halt and Problem. r must be halted.
func (r *rollout) describeHalt() (halt state.Halt, problem state.Status) {
	if r.Revision != 0 {
		halt = state.Halt{Revision: r.Revision, Ordinal: r.Halt.Ordinal, Cause: r.Halt.Cause, MinUptime: time.Duration(r.Halt.MinUptimeSeconds) * time.Second}
	}
	return halt, state.Status{
		Value:   state.StatusError,
		Message: fmt.Sprintf("the rollout is halted: %s; it resumes when a new unit has been ready for %v, or the spec changes", r.Halt.Cause, r.Halt.getMinUptime()),
	}
}

// applyMinUptime keeps a unit from running until it has been ready for minUptime.
func applyMinUptime(health *healthCheck, pod *corev1.Pod, status state.Status, minUptime time.Duration) state.Status {
	if status.Value != state.StatusRunning || health.isReadyFor(pod, minUptime) {
		return status
	}
	return state.Status{Value: state.StatusMaintenance, Message: kube.AppendDetail(fmt.Sprintf("ready, but not yet for %v", minUptime), status.Message)}
}

// toSeconds rounds up.
func toSeconds(duration time.Duration) int32 {
	return int32(min(math.Ceil(duration.Seconds()), math.MaxInt32))
}

func (b *Broker) getProgressDeadline() time.Duration {
	return cmp.Or(b.config.ProgressDeadline, defaultProgressDeadline)
}

// newHealthCheck starts the evaluation of the pods of p.
func (b *Broker) newHealthCheck(p *plan) *healthCheck {
	deadline := b.getProgressDeadline()
	if p.Spec.Readiness != nil {
		deadline += p.Spec.Readiness.Delay
	}
	return &healthCheck{now: time.Now(), minReady: time.Duration(toSeconds(p.Spec.MinReady)) * time.Second, progressDeadline: deadline}
}

// buildControllerMeta returns the metadata of the units' Deployment or StatefulSet.
func (p *plan) buildControllerMeta(r rollout) (metav1.ObjectMeta, error) {
	meta := metav1.ObjectMeta{Name: p.Application.Name, Annotations: map[string]string{annotationGeneration: p.generation()}}
	if p.Spec.MinReady > 0 {
		meta.Annotations[annotationMinReady] = strconv.Itoa(int(toSeconds(p.Spec.MinReady)))
	}
	if !r.isActive() {
		return meta, nil
	}
	data, err := json.Marshal(r)
	meta.Annotations[annotationRollout] = string(data)
	return meta, err
}

func readMinReady(annotations map[string]string) time.Duration {
	seconds, _ := strconv.Atoi(annotations[annotationMinReady])
	return time.Duration(seconds) * time.Second
}

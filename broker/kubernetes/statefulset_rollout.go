package kubernetes

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
)

// This file computes the steps of a StatefulSet's rollout, and makes no request.
//
// The cluster creates a pod below the partition from status.currentRevision, the base revision.
// If that is the stable revision and the canary has the highest ordinal, a partition says all that
// the cluster needs. Otherwise the strategy is OnDelete, and the template is the stable one
// except while the canary is being created.
//
// The partition never exposes more than one outdated pod, because the cluster's own pacing differs
// between versions: from 1.37 it deletes all unready ones at once, and in 1.35 it may delete none.

// statefulSetStep is the next configuration of a StatefulSet.
type statefulSetStep struct {
	replicas, partition            int
	isOnDelete, usesStableTemplate bool
	// deletions are due once the cluster has observed the other fields.
	deletions []*corev1.Pod
}

// statefulSetRollout is the input of a step.
type statefulSetRollout struct {
	rollout
	health *healthCheck
	// pods has the live pods by ordinal. Its length is the desired replica count.
	pods []*corev1.Pod
	// stopping has the pods that have ended or are terminating, by ordinal.
	stopping map[int]*corev1.Pod

	previousReplicas int
	// previousPartition is the lowest ordinal that the cluster already replaces with the current revision.
	previousPartition int
	// isRefused says that the cluster fails to create a pod.
	isRefused bool
}

func (s *statefulSetRollout) indexPods(pods []*corev1.Pod, replicas int) {
	s.pods, s.stopping = make([]*corev1.Pod, replicas), map[int]*corev1.Pod{}
	for _, pod := range pods {
		switch ordinal := podinfo.GetOrdinal(pod); {
		case ordinal < 0 || ordinal >= replicas:
		case isLive(pod):
			s.pods[ordinal] = pod
		default:
			s.stopping[ordinal] = pod
		}
	}
}

func (s *statefulSetRollout) computeStep() statefulSetStep {
	switch {
	case !s.isActive() || len(s.pods) == 0:
		return statefulSetStep{replicas: len(s.pods)}
	case s.isRevert():
		return statefulSetStep{replicas: len(s.pods), isOnDelete: true, deletions: s.listRollbacks(-1)}
	case s.StableDigest != "" && s.isCanaryPhase():
		return s.computeCanaryStep()
	}
	return s.computeRollingStep()
}

func (s *statefulSetRollout) isCurrent(pod *corev1.Pod) bool {
	return pod != nil && getDigest(pod) == s.Digest
}

// selectCanary may return an ordinal that still lacks its storage, and so has no replica.
func (s *statefulSetRollout) selectCanary() int {
	if s.Halt != nil {
		return s.Halt.Ordinal
	}
	for ordinal, pod := range slices.Backward(s.pods) {
		if s.isCurrent(pod) {
			return ordinal
		}
	}
	return len(s.pods) - 1
}

// computeCanaryStep runs one ordinal on the current revision, and the others on the stable one.
func (s *statefulSetRollout) computeCanaryStep() statefulSetStep {
	canary := s.selectCanary()
	step := statefulSetStep{replicas: len(s.pods), deletions: s.listRollbacks(canary)}
	if canary >= len(s.pods) {
		step.isOnDelete, step.usesStableTemplate = true, true
		return step
	}
	pod := s.pods[canary]
	isDue := !s.isCurrent(pod) && s.mayReplace(canary)

	if canary == len(s.pods)-1 && (canary == 0 || s.BaseRevision != "") {
		if step.partition = canary; !isDue && !s.isCurrent(pod) {
			step.partition++
		}
	} else {
		// One template serves every pod that is missing, so the canary is created alone.
		if pod == nil && !s.isRefused {
			step.replicas = min(step.replicas, max(s.previousReplicas, canary+1))
		}
		for ordinal, other := range s.pods[:step.replicas] {
			isDue = isDue && (other != nil || ordinal == canary)
		}
		isDue = isDue && len(step.deletions) == 0
		if !isDue && !s.isRefused && canary >= s.previousReplicas {
			step.replicas = canary
		}
		step.isOnDelete, step.usesStableTemplate = true, !isDue
		if isDue && canary == len(s.pods)-1 && s.previousReplicas > 0 {
			// If the host stops now, evicted units get a revision that has at least been ready.
			step.isOnDelete, step.partition = false, canary
		}
	}
	if isDue && pod != nil {
		step.deletions = []*corev1.Pod{pod}
	}
	return step
}

// listRollbacks returns the pods to replace with stable ones now: all that are not ready, or
// else one, if the others are ready. Before a halt the ready ones stay.
func (s *statefulSetRollout) listRollbacks(canary int) (unready []*corev1.Pod) {
	var ready []*corev1.Pod
	areAllReady := true
	for ordinal, pod := range slices.Backward(s.pods) {
		switch {
		case ordinal == canary:
		case pod == nil || getDigest(pod) == s.StableDigest:
			areAllReady = areAllReady && pod != nil && isReady(pod)
		case isReady(pod):
			ready = append(ready, pod)
		default:
			unready = append(unready, pod)
		}
	}
	if len(unready) == 0 && len(ready) > 0 && areAllReady && (s.Halt != nil || s.isRevert()) {
		return ready[:1]
	}
	return unready
}

// computeRollingStep replaces the outdated pods one at a time, from the highest ordinal.
func (s *statefulSetRollout) computeRollingStep() statefulSetStep {
	step := statefulSetStep{replicas: len(s.pods)}
	isWaiting := s.Halt != nil || slices.ContainsFunc(s.pods, func(pod *corev1.Pod) bool {
		return pod != nil && s.isNew(pod) && (!s.IsProven || !s.health.isReadyFor(pod, s.health.minReady))
	})
	for ordinal, pod := range slices.Backward(s.pods) {
		if s.isCurrent(pod) || pod == nil && ordinal >= s.previousPartition {
			isWaiting = isWaiting || pod == nil
			continue
		}
		if step.partition = ordinal; isWaiting || !s.mayReplace(ordinal) {
			step.partition++
		} else if pod != nil {
			step.deletions = []*corev1.Pod{pod}
		}
		if s.StableDigest != "" && s.BaseRevision == "" {
			// The base revision may be one that has failed.
			step.partition, step.isOnDelete = 0, true
		}
		break
	}
	return step
}

// mayReplace is false for a ready pod while another unit restarts, as during a drain.
func (s *statefulSetRollout) mayReplace(ordinal int) bool {
	if pod := s.pods[ordinal]; pod == nil || !isReady(pod) || ordinal >= s.previousPartition && s.isRefused {
		return true
	}
	for other, pod := range s.pods {
		if pod = cmp.Or(pod, s.stopping[other]); pod == nil && !s.isRefused || pod != nil && s.health.isRestarting(pod) {
			return false
		}
	}
	return true
}

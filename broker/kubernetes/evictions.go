package kubernetes

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
	"github.com/chandler-go/chandler/state"
)

// This file handles the units that the kubelet evicts. A Deployment leaves such a pod for
// ever, and a StatefulSet deletes it at once, usually before a pass can read it.

// isEvictedByKubelet reports whether the pod of a Deployment or a StatefulSet has ended for a
// reason other than a drain, a preemption or a node's shutdown. If its program exits with
// status 0 on the stop signal, the phase is Succeeded and there may be no reason.
func isEvictedByKubelet(pod *corev1.Pod) bool {
	isDisrupted := conditionOf(pod, corev1.DisruptionTarget).Status == corev1.ConditionTrue
	return podinfo.HasEnded(pod) && pod.DeletionTimestamp == nil && !podinfo.IsJob(pod) && (pod.Status.Reason == "Evicted" || !isDisrupted)
}

// recordEviction listens to the pods' informer.
func (b *Broker) recordEviction(pod *corev1.Pod) {
	if !isEvictedByKubelet(pod) || podinfo.IsAbandoned(pod) {
		return
	}
	owner, isOwned := b.cluster.OwnerOf(pod)
	if _, exists := b.pods.Cached(pod.Name); isOwned && exists {
		b.lastEvicted.upsert(owner.Application, func(last **corev1.Pod) { *last = pod })
	}
}

// appendLastEvicted returns pods with the last evicted pod of app, if there is one.
func (b *Broker) appendLastEvicted(pods []*corev1.Pod, app state.Ref) []*corev1.Pod {
	if pod := b.lastEvicted.get(app); pod != nil {
		return append(slices.Clip(pods), pod)
	}
	return pods
}

// pruneEvictedPods keeps a halted Deployment from accumulating a pod for each retry. It
// leaves the latest, for its status.
func (b *Broker) pruneEvictedPods(ctx context.Context, owner kube.Owner, digest string) error {
	evicted := slices.DeleteFunc(b.unitPods(owner), func(pod *corev1.Pod) bool { return !podinfo.IsAbandoned(pod) || getDigest(pod) != digest })
	slices.SortFunc(evicted, func(a, b *corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	return b.deletePods(ctx, evicted[:max(0, len(evicted)-1)])
}

func (b *Broker) deletePods(ctx context.Context, pods []*corev1.Pod) error {
	for _, pod := range pods {
		if _, err := b.pods.Delete(ctx, pod); err != nil {
			return err
		}
	}
	return nil
}

package kubernetes

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
)

// stuckPods returns the unready pods of superseded revisions that should be deleted.
// With the feature gate MaxUnavailableStatefulSet, the cluster replaces no pod while
// one is unready, not even that one. This covers a template that someone else has edited
// or paces, and the last step of a rollout.
//
// Pods of a revision that was given up halfway all go. Those of the last revision
// to be rolled out in full may be unready only for a moment, and the new one may be
// bad. So they go one at a time, and only while no new pod is failing.
func stuckPods(set *appsv1.StatefulSet, pods []*corev1.Pod) (stuck []*corev1.Pod) {
	strategy := set.Spec.UpdateStrategy
	if set.Status.ObservedGeneration < set.Generation || strategy.Type == appsv1.OnDeleteStatefulSetStrategyType {
		return nil
	}
	partition := partitionOf(set)
	pods = slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
		return !metav1.IsControlledBy(pod, set) || podinfo.GetOrdinal(pod) >= int(*set.Spec.Replicas)
	})

	var established []*corev1.Pod
	replacing := len(pods) < int(*set.Spec.Replicas)
	for _, pod := range pods {
		switch revision := pod.Labels[appsv1.StatefulSetRevisionLabel]; {
		case pod.DeletionTimestamp != nil:
			replacing = true
		case isReady(pod) || podinfo.GetOrdinal(pod) < partition:
		case revision == set.Status.UpdateRevision:
			replacing = true
		case revision == set.Status.CurrentRevision:
			established = append(established, pod)
		default:
			stuck = append(stuck, pod)
		}
	}
	if len(stuck) > 0 || replacing || len(established) == 0 {
		return stuck
	}
	return []*corev1.Pod{slices.MaxFunc(established, func(a, b *corev1.Pod) int { return podinfo.GetOrdinal(a) - podinfo.GetOrdinal(b) })}
}

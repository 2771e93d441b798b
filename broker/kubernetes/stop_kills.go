package kubernetes

import (
	"cmp"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
)

// This file records a program that was killed because it outlasted its grace. The pod is
// deleted right afterwards, so only the watch sees that.

// recordKill listens to the pods' informer. It logs each kill once.
func (b *Broker) recordKill(pod *corev1.Pod) {
	exit := mainStatus(pod).State.Terminated
	if pod.DeletionTimestamp == nil || exit == nil || !podinfo.IsKill(exit) {
		return
	}
	owner, ours := b.cluster.OwnerOf(pod)
	if cached, exists := b.pods.Cached(pod.Name); !ours || !exists || cached.UID != pod.UID {
		b.killedPods.Delete(pod.UID)
		return
	}
	// A pod that had ended before its deletion has no grace.
	grace := time.Duration(*cmp.Or(pod.DeletionGracePeriodSeconds, new(int64))) * time.Second
	if grace == 0 || exit.FinishedAt.Time.Before(pod.DeletionTimestamp.Add(-grace)) {
		return
	}
	if _, isRecorded := b.killedPods.LoadOrStore(pod.UID, struct{}{}); isRecorded {
		return
	}
	warning := fmt.Sprintf("%s was killed, as it had not stopped %v after its deletion", pod.Name, grace)
	if pod.Labels[kube.LabelComponent] == kube.ComponentUnit {
		warning += "; stop.grace lengthens that time"
	}
	b.cluster.Logger.Error(warning, "unit", pod.Name)
	b.conditions.update(owner.Application, func(c *appConditions) { c.killWarning = warning })
	b.refreshOwner(pod)
}

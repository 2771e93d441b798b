package kubernetes

import (
	"context"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/claims"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
)

// This file maintains the StatefulSet of an application with storage or stop-first.

func (b *Broker) ensureStatefulSet(ctx context.Context, p *plan) error {
	name := p.Application.Name
	have, found := b.statefulSets.Cached(name)
	r, step := b.planStatefulSetStep(p, have)
	meta, err := p.buildControllerMeta(r)
	if err != nil {
		return err
	}
	desired := &appsv1.StatefulSet{ObjectMeta: meta, Spec: appsv1.StatefulSetSpec{
		Replicas: new(int32(step.replicas)), Selector: &metav1.LabelSelector{MatchLabels: b.cluster.ComponentSelector(p.owner, kube.ComponentUnit)},
		Template: p.units, VolumeClaimTemplates: p.claims, ServiceName: name + suffixUnits,
		// Under OrderedReady a bad pod outlives its corrected template.
		PodManagementPolicy: appsv1.ParallelPodManagement,
	}}
	if found {
		keepClaimSizes(desired, have)
	}
	if step.usesStableTemplate {
		desired.Spec.Template = p.stable.units
	}
	switch {
	case step.isOnDelete:
		desired.Annotations[annotationOnDelete] = "true"
		desired.Spec.UpdateStrategy.Type = appsv1.OnDeleteStatefulSetStrategyType
	case step.partition > 0:
		desired.Annotations[annotationPartition] = strconv.Itoa(step.partition)
		desired.Spec.UpdateStrategy = appsv1.StatefulSetUpdateStrategy{
			Type: appsv1.RollingUpdateStatefulSetStrategyType, RollingUpdate: &appsv1.RollingUpdateStatefulSetStrategy{Partition: new(int32(step.partition))},
		}
	}
	set, err := b.statefulSets.Ensure(ctx, kube.Desired[*appsv1.StatefulSet]{Owner: p.owner, Defaults: kube.PodDefaults(desired.Spec.Template.Spec), Object: desired})
	if err != nil || set.Status.ObservedGeneration < set.Generation {
		return err
	}
	if len(step.deletions) == 0 {
		step.deletions = stuckPods(set, b.pods.Owned(p.owner))
	}
	return b.deletePods(ctx, step.deletions)
}

// planStatefulSetStep updates the rollout of p. have is nil if the StatefulSet does not exist.
func (b *Broker) planStatefulSetStep(p *plan, have *appsv1.StatefulSet) (rollout, statefulSetStep) {
	pods, current := b.unitPods(p.owner), statefulSetController(have)
	s := statefulSetRollout{health: b.newHealthCheck(p), previousReplicas: b.startedOrdinals(p.owner)}
	s.indexPods(pods, readyOrdinals(p.Workload, s.previousReplicas))
	if s.previousPartition = s.previousReplicas; current.spec == p.digest() {
		s.previousPartition = partitionOf(have)
	}
	s.rollout = resumeRollout(p, current, pods, min(s.previousPartition, len(s.pods)) > 0, s.health.now)
	s.relocateHalt(p.Scale)
	s.update(s.health, b.appendLastEvicted(pods, p.Application), false)
	if have != nil && s.isActive() {
		s.updateBaseRevision(have, pods)
		_, isShort := shortfallOf(have, pods)
		s.isRefused = b.missingPodProblem(p.Application, isShort).Value != ""
	}

	step := statefulSetStep{replicas: len(s.pods)}
	if !p.migrating && (have == nil || !hasForeignStrategy(have)) {
		step = s.computeStep()
	}
	b.setAlarm(p.Application, s.health.nextChange)
	return s.rollout, step
}

// updateBaseRevision sets r.BaseRevision. The cluster changes the base revision as soon as
// all pods are current and ready, which a pod that then fails can be.
func (r *rollout) updateBaseRevision(set *appsv1.StatefulSet, pods []*corev1.Pod) {
	base := set.Status.CurrentRevision
	isTemplate := set.Status.ObservedGeneration >= set.Generation && base == set.Status.UpdateRevision
	isStable := base == r.BaseRevision || isTemplate && set.Spec.Template.Annotations[annotationSpec] == r.StableDigest ||
		slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
			return pod.Labels[appsv1.StatefulSetRevisionLabel] == base && getDigest(pod) == r.StableDigest
		})
	if r.BaseRevision = ""; isStable {
		r.BaseRevision = base
	}
}

// hasForeignStrategy reports whether someone else paces the updates of set.
func hasForeignStrategy(set *appsv1.StatefulSet) bool {
	if set.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType {
		return set.Annotations[annotationOnDelete] == ""
	}
	return partitionOf(set) > 0 && set.Annotations[annotationPartition] == ""
}

// keepClaimSizes leaves the sizes in the templates, which the server lets nobody change. They
// matter only for a claim that the cluster makes, since we make each one before its replica.
func keepClaimSizes(want, have *appsv1.StatefulSet) {
	for i, template := range want.Spec.VolumeClaimTemplates {
		if j := slices.IndexFunc(have.Spec.VolumeClaimTemplates, func(c claims.Claim) bool { return c.Name == template.Name }); j >= 0 {
			want.Spec.VolumeClaimTemplates[i].Spec.Resources = have.Spec.VolumeClaimTemplates[j].Spec.Resources
		}
	}
}

func partitionOf(set *appsv1.StatefulSet) int {
	if update := set.Spec.UpdateStrategy.RollingUpdate; update != nil && update.Partition != nil {
		return int(*update.Partition)
	}
	return 0
}

func (b *Broker) startedOrdinals(owner kube.Owner) int {
	for _, set := range b.statefulSets.Owned(owner) {
		return int(*set.Spec.Replicas)
	}
	return 0
}

// readyOrdinals is how many units may run. One more, and the cluster would make
// an empty claim of its own. Those that have started are never stopped for this.
func readyOrdinals(w broker.Workload, started int) int {
	ready := map[int]int{}
	for _, mount := range w.Mounts {
		if _, wanted := w.Spec.Storage[mount.Storage]; wanted {
			ready[mount.Ordinal]++
		}
	}
	count := min(started, w.Scale)
	for count < w.Scale && ready[count] == len(w.Spec.Storage) {
		count++
	}
	return count
}

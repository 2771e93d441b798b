package kubernetes

import (
	"context"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
	"github.com/chandler-go/chandler/state"
)

// This file selects the controller of an application without storage, and migrates units
// from one controller to the other.
//
// A Deployment replaces a pod as soon as that pod starts to terminate, so after an eviction
// both run. A StatefulSet waits until the pod has gone, so stop-first units are a
// StatefulSet's. A change to Spec.Update alone restarts no unit: the controller changes in
// the application's next rollout.

// selectController sets p.usesStatefulSet. p must have its digest.
func (b *Broker) selectController(p *plan) {
	if !p.stateless() {
		p.usesStatefulSet = p.stateful()
		return
	}
	preferred := p.Spec.Update == state.StopFirst
	p.usesStatefulSet = preferred
	other, otherPods := b.findController(p, !preferred)
	own, _ := b.findController(p, preferred)
	isOutdated := func(pod *corev1.Pod) bool { return isLive(pod) && pod.Annotations[annotationSpec] != p.digest() }
	if p.Scale > 0 && other.replicas > 0 && other.spec == p.digest() && own.spec != p.digest() && !slices.ContainsFunc(otherPods, isOutdated) {
		p.usesStatefulSet = !preferred
	}
}

// findController returns the application's StatefulSet or Deployment, with the desired
// replica count in replicas, and its pods. The controller is zero if it does not exist.
func (b *Broker) findController(p *plan, isStatefulSet bool) (found controller, pods []*corev1.Pod) {
	if set, exists := b.statefulSets.Cached(p.Application.Name); exists && isStatefulSet {
		found = statefulSetController(set)
		found.replicas = *set.Spec.Replicas
	}
	if deployment, exists := b.deployments.Cached(p.Application.Name); exists && !isStatefulSet {
		found = deploymentController(deployment)
		found.replicas = *deployment.Spec.Replicas
	}
	if found.UID == "" {
		return found, nil
	}
	return found, slices.DeleteFunc(b.unitPods(p.owner), func(pod *corev1.Pod) bool {
		return podinfo.IsAbandoned(pod) || isStatefulSet != (pod.Labels[appsv1.StatefulSetPodNameLabel] != "")
	})
}

// isMigrating reports whether the application has the controller that p does not use.
func (b *Broker) isMigrating(p *plan) bool {
	outgoing, _ := b.findController(p, !p.usesStatefulSet)
	return p.stateless() && outgoing.UID != ""
}

// migrateUnits makes one step of a migration, if there is one. It scales the outgoing controller
// down, whose template stays as it is, and lowers p.Scale to what the incoming one may have.
func (b *Broker) migrateUnits(ctx context.Context, p *plan) error {
	if !b.isMigrating(p) {
		return nil
	}
	outgoing, outgoingPods := b.findController(p, !p.usesStatefulSet)
	incoming, incomingPods := b.findController(p, p.usesStatefulSet)
	step := migration{
		scale: p.Scale, stopFirst: p.Spec.Update == state.StopFirst, available: b.countAvailablePods(p, incomingPods),
		incoming: int(incoming.replicas), outgoing: int(outgoing.replicas), outgoingPods: len(outgoingPods),
		outgoingObserved: outgoing.observed >= outgoing.Generation,
	}
	if r := readRollout(incoming.Annotations); r.Digest == p.digest() && r.isCanaryPhase() {
		step.available, step.keepsStable = 0, r.StableDigest == outgoing.spec
	}
	incomingReplicas, outgoingReplicas := step.computeReplicas()
	p.Scale, p.migrating = incomingReplicas, true

	// The status describes the incoming controller, so that must exist before the outgoing one goes.
	isDrained := step.outgoing == 0 && step.outgoingObserved && len(outgoingPods) == 0 && incoming.UID != ""
	switch {
	case !isDrained && outgoingReplicas == step.outgoing:
		return nil
	case p.usesStatefulSet:
		return shrinkController(ctx, b.deployments, p.Application.Name, outgoingReplicas, isDrained)
	}
	return shrinkController(ctx, b.statefulSets, p.Application.Name, outgoingReplicas, isDrained)
}

// shrinkController sets the replica count of a controller, or deletes it if isDrained.
func shrinkController[T kube.Object](ctx context.Context, kind *kube.Kind[T], name string, replicas int, isDrained bool) (err error) {
	switch object, found := kind.Cached(name); {
	case found && isDrained:
		_, err = kind.Delete(ctx, object)
	case found:
		_, err = kind.Edit(ctx, object, kube.Edit{Path: "/spec/replicas", Value: replicas})
	}
	return err
}

// countAvailablePods counts the pods that run p and have been ready for its MinReady.
func (b *Broker) countAvailablePods(p *plan, pods []*corev1.Pod) (count int) {
	health := b.newHealthCheck(p)
	for _, pod := range listLivePods(pods) {
		if getDigest(pod) == p.digest() && health.isReadyFor(pod, health.minReady) && health.findFailure(pod, health.now) == nil {
			count++
		}
	}
	b.setAlarm(p.Application, health.nextChange)
	return count
}

// migration is the state of a move between controllers.
type migration struct {
	scale     int
	stopFirst bool
	// incoming and outgoing are the controllers' replica counts.
	incoming, outgoing int
	// available counts the incoming controller's available pods.
	available int
	// outgoingPods includes terminating pods. It is an upper bound only if outgoingObserved.
	outgoingPods     int
	outgoingObserved bool
	// keepsStable says that the rollout is in its canary phase, and the outgoing controller has
	// the stable revision. That controller then gets any unit that is added.
	keepsStable bool
}

// computeReplicas returns the replica counts of the next step, which replaces one unit.
func (m migration) computeReplicas() (incoming, outgoing int) {
	incoming = min(m.incoming, m.scale)
	switch {
	case m.keepsStable && incoming > 0 && m.stopFirst:
		return incoming, m.scale - incoming
	case m.keepsStable && incoming > 0:
		return incoming, m.scale - incoming + 1
	case !m.stopFirst:
		return max(incoming, min(m.scale, m.available+1)), min(m.outgoing, max(0, m.scale-m.available))
	}
	if m.outgoingObserved {
		incoming = max(incoming, m.scale-max(m.outgoing, m.outgoingPods))
	}
	return incoming, min(m.outgoing, max(0, m.scale-m.available-1))
}

// setStopFirstStrategy is for a Deployment that keeps stop-first units until their next rollout.
func setStopFirstStrategy(deployment *appsv1.Deployment) {
	deployment.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{MaxSurge: new(intstr.FromInt32(0)), MaxUnavailable: new(intstr.FromInt32(1))}
	if *deployment.Spec.Replicas == 1 {
		deployment.Spec.Strategy = appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}
	}
}

// selectIncoming returns the controller that was ensured last. During a migration that is the incoming one.
func selectIncoming(a, b controller) controller {
	getGeneration := func(c controller) int64 {
		generation, _ := strconv.ParseInt(c.Annotations[annotationGeneration], 10, 64)
		return generation
	}
	if getGeneration(a) > getGeneration(b) {
		return a
	}
	return b
}

// hasStorage reports whether the annotations of a pod or a template list any storage.
func hasStorage(annotations map[string]string) bool {
	return annotations[podinfo.AnnotationVolumes] != ""
}

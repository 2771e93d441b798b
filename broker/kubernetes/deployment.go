package kubernetes

import (
	"context"
	"math"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/structured-merge-diff/v7/fieldpath"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/state"
)

// This file maintains the Deployment of an application without storage.
//
// In the canary phase the stable ReplicaSet has all replicas, so it replaces evicted units
// without the host. The surge is one pod, and minReadySeconds is the uptime that the canary
// needs. If the stable ReplicaSet lacks replicas, the Deployment gets the stable template until
// it has them again, since no other field can scale an earlier ReplicaSet up.

const (
	// canaryMargin is added to minReadySeconds in the canary phase, so that a running host
	// decides before the cluster does, even if the kubelet reports a failure late.
	canaryMargin = 30 * time.Second

	// A Deployment's progress deadline must be above its minReadySeconds.
	defaultDeadlineSeconds = 600
	noDeadlineSeconds      = math.MaxInt32
)

func (b *Broker) ensureUnitsDeployment(ctx context.Context, p *plan) error {
	have, found := b.deployments.Cached(p.Application.Name)
	pods, health := b.unitPods(p.owner), b.newHealthCheck(p)
	current := deploymentController(have)
	if found && have.Spec.ProgressDeadlineSeconds != nil {
		if seconds := *have.Spec.ProgressDeadlineSeconds; seconds != defaultDeadlineSeconds && seconds != noDeadlineSeconds {
			health.progressDeadline = time.Duration(seconds) * time.Second
		}
	}
	mayCreateOldPods := found && p.Scale > 0 && (mayMakeOldPods(have) || current.spec != p.digest() && *have.Spec.Replicas > 0)
	r := resumeRollout(p, current, pods, mayCreateOldPods, health.now)
	r.update(health, pods, current.spec != p.digest())
	defer func() { b.setAlarm(p.Application, health.nextChange) }()

	meta, err := p.buildControllerMeta(r)
	if err != nil {
		return err
	}
	desired := &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(p.Scale)), Selector: &metav1.LabelSelector{MatchLabels: b.cluster.ComponentSelector(p.owner, kube.ComponentUnit)}, Template: p.units,
		// No old unit stops until a new one is ready.
		Strategy: appsv1.DeploymentStrategy{
			Type: appsv1.RollingUpdateDeploymentStrategyType, RollingUpdate: &appsv1.RollingUpdateDeployment{MaxUnavailable: new(intstr.FromInt32(0))},
		},
		MinReadySeconds: toSeconds(p.Spec.MinReady),
	}}
	switch {
	case p.Spec.Update == state.StopFirst:
		setStopFirstStrategy(desired)
	case r.isCanaryPhase() && !p.migrating && p.Scale > 0:
		foreign, err := b.deployments.GetForeignFields(ctx, p.Application.Name)
		if err != nil {
			return err
		}
		newCanaryDeployment(r, health, have, pods, foreign).limitRollout(desired, p)
	}
	if desired.Spec.MinReadySeconds >= defaultDeadlineSeconds {
		desired.Spec.ProgressDeadlineSeconds = new(int32(noDeadlineSeconds))
	}
	if err := b.ensureDeployment(ctx, p.owner, desired); err != nil || r.Halt == nil {
		return err
	}
	return b.pruneEvictedPods(ctx, p.owner, r.Digest)
}

// canaryDeployment is the state of a Deployment in the canary phase.
type canaryDeployment struct {
	rollout rollout
	// have is nil if the Deployment does not exist.
	have *appsv1.Deployment
	// foreign has the fields that other managers have set, which a rollout leaves as they are.
	foreign *fieldpath.Set

	// These count live pods. other is of neither the stable nor the current revision.
	stable, current, other podCounts
	isStableRestarting     bool
}

type podCounts struct{ total, ready int }

func newCanaryDeployment(r rollout, health *healthCheck, have *appsv1.Deployment, pods []*corev1.Pod, foreign *fieldpath.Set) canaryDeployment {
	d := canaryDeployment{rollout: r, have: have, foreign: foreign}
	d.isStableRestarting = slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return getDigest(pod) == r.StableDigest && health.isRestarting(pod) })
	for _, pod := range listLivePods(pods) {
		counts := &d.other
		switch getDigest(pod) {
		case r.Digest:
			counts = &d.current
		case r.StableDigest:
			counts = &d.stable
		}
		if counts.total++; isReady(pod) {
			counts.ready++
		}
	}
	return d
}

// limitRollout changes desired so that the cluster runs only the canary on the current revision.
func (d canaryDeployment) limitRollout(desired *appsv1.Deployment, p *plan) {
	if p.stable != nil && d.needsRollback(p.Scale) {
		d.rollBack(desired, p.stable.units)
		return
	}
	if !d.hasForeignSurge() {
		desired.Spec.Strategy.RollingUpdate.MaxSurge = new(intstr.FromInt32(1))
	}
	uptime := d.rollout.getRequiredUptime(&p.units.Spec, p.Spec.MinReady)
	if d.rollout.Halt != nil {
		uptime = max(uptime, d.rollout.Halt.getMinUptime())
	}
	seconds := toSeconds(uptime + canaryMargin)
	isDeadlineTooShort := d.isForeign("progressDeadlineSeconds") && (seconds >= *d.have.Spec.ProgressDeadlineSeconds || seconds >= defaultDeadlineSeconds)
	if isDeadlineTooShort || d.isForeign("minReadySeconds") {
		// A pause is less safe: at scale 1 the cluster still stops the old pod for an available one.
		desired.Spec.Paused = d.rollout.Halt != nil && d.current.total > 0
		return
	}
	desired.Spec.MinReadySeconds = seconds
}

// isForeign takes a path below spec.
func (d canaryDeployment) isForeign(path ...any) bool {
	return d.have != nil && d.foreign.Has(fieldpath.MakePathOrDie(append([]any{"spec"}, path...)...))
}

func (d canaryDeployment) hasForeignSurge() bool {
	return d.isForeign("strategy", "rollingUpdate", "maxSurge") && d.have.Spec.Strategy.RollingUpdate != nil
}

func (d canaryDeployment) hasTemplate(digest string) bool {
	return d.have.Spec.Template.Annotations[annotationSpec] == digest
}

// isRollbackPending reports whether the cluster has yet to act on the stable template.
func (d canaryDeployment) isRollbackPending() bool {
	return d.hasTemplate(d.rollout.StableDigest) && d.have.Status.ObservedGeneration < d.have.Generation
}

// isServedByStable reports whether removing every pod of another revision costs no capacity.
func (d canaryDeployment) isServedByStable() bool {
	return d.current.ready+d.other.ready == 0 || d.stable.ready >= int(*d.have.Spec.Replicas)
}

// needsRollback reports whether the stable ReplicaSet may lack replicas. It counts the other
// pods, because the count of stable pods also drops while they are evicted.
func (d canaryDeployment) needsRollback(scale int) bool {
	if d.have == nil || int(*d.have.Spec.Replicas) != scale || d.isRollbackPending() {
		return true
	}
	isHalted, canaryCount := d.rollout.Halt != nil, 0
	if d.hasTemplate(d.rollout.Digest) {
		if isHalted && d.stable.total == 0 && !mayMakeOldPods(d.have) {
			return true
		}
		if canaryCount = 1; d.hasForeignSurge() {
			// The server has validated the value.
			canaryCount, _ = intstr.GetScaledValueFromIntOrPercent(d.have.Spec.Strategy.RollingUpdate.MaxSurge, scale, true)
		}
	}
	// Unless it is halted, a rollout does not wait for stable pods that fail: it may be the fix for them.
	return (d.other.total > 0 || d.current.total > canaryCount) && (isHalted || d.isServedByStable() || d.isStableRestarting)
}

// rollBack gives desired the stable template.
func (d canaryDeployment) rollBack(desired *appsv1.Deployment, stable corev1.PodTemplateSpec) {
	desired.Spec.Template, desired.Spec.MinReadySeconds = stable, 0
	if d.have == nil || *d.have.Spec.Replicas == 0 {
		return
	}
	hasUnstablePods := d.current.total+d.other.total > 0
	if hasUnstablePods && d.current.ready+d.other.ready == 0 {
		// The cluster would keep even unready pods until the stable ones are available.
		desired.Spec.Strategy.RollingUpdate.MaxUnavailable = new(intstr.FromInt32(int32(d.stable.total - d.stable.ready)))
	}
	// The cluster divides a change of replicas among all ReplicaSets that have any.
	if !d.hasTemplate(d.rollout.StableDigest) || d.isRollbackPending() || hasUnstablePods && d.isServedByStable() {
		desired.Spec.Replicas = d.have.Spec.Replicas
	}
}

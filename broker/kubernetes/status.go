package kubernetes

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/claims"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
	"github.com/chandler-go/chandler/state"
)

// controller is what a Deployment, a StatefulSet and a job have in common.
type controller struct {
	metav1.ObjectMeta
	spec     string
	observed int64
	replicas int32
}

// deploymentController is zero for nil.
func deploymentController(d *appsv1.Deployment) controller {
	if d == nil {
		return controller{}
	}
	return controller{d.ObjectMeta, d.Spec.Template.Annotations[annotationSpec], d.Status.ObservedGeneration, d.Status.Replicas}
}

// statefulSetController is zero for nil.
func statefulSetController(s *appsv1.StatefulSet) controller {
	if s == nil {
		return controller{}
	}
	return controller{s.ObjectMeta, s.Spec.Template.Annotations[annotationSpec], s.Status.ObservedGeneration, s.Status.Replicas}
}

// applied returns the record's generation, once the cluster has acted on it and
// the informer has at least as many pods as the controller has counted.
func (c controller) applied(pods int) state.Generation {
	if c.observed < c.Generation || c.DeletionTimestamp != nil || pods < int(c.replicas) {
		return 0
	}
	generation, _ := strconv.ParseInt(c.Annotations[annotationGeneration], 10, 64)
	return state.Generation(generation)
}

// Workload implements units.Broker, from the informers.
func (b *Broker) Workload(ctx context.Context, app state.Ref) (status broker.WorkloadStatus, found bool, _ error) {
	if err := b.workloads.Ready(ctx); err != nil || !b.workloads.Has(app) {
		return status, false, err
	}
	var (
		owner           = kube.NewWorkloadOwner(app)
		units           controller
		operator        *appsv1.Deployment
		pods, operators []*corev1.Pod
	)
	for _, pod := range b.pods.Owned(owner) {
		switch {
		case pod.Labels[kube.LabelComponent] != kube.ComponentOperator:
			pods = append(pods, pod)
		case !podinfo.IsAbandoned(pod):
			operators = append(operators, pod)
		}
	}
	counted := len(slices.DeleteFunc(slices.Clone(pods), podinfo.IsAbandoned))
	if record, isJob := b.jobRecord(owner); isJob {
		if err := b.jobs.Ready(ctx); err != nil {
			return status, false, err
		}
		job := b.viewJob(owner, record, pods)
		units, pods, status.Succeeded, status.Problem = job.controller, job.pods, job.succeeded, job.problem
	} else {
		pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return podinfo.IsAbandoned(pod) || podinfo.IsPlaceholder(pod.Spec) })
	}
	for _, d := range b.deployments.Owned(owner) {
		if d.Name != app.Name {
			operator = d
			continue
		}
		units = deploymentController(d)
		status.Problem = problemOf(d)
		if d.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType {
			pods = slices.DeleteFunc(pods, podinfo.HasEnded) // The cluster takes such a pod for gone.
		}
	}
	for _, s := range b.statefulSets.Owned(owner) {
		units = selectIncoming(units, statefulSetController(s))
		_, short := shortfallOf(s, pods)
		status.Problem = b.missingPodProblem(app, short)
	}
	if slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		return len(podinfo.ListClaimNames(pod)) > 0 && podinfo.GetOrdinal(pod) != state.NoOrdinal
	}) {
		if err := b.claims.Ready(ctx); err != nil {
			return status, false, err
		}
	}

	r, health := readRollout(units.Annotations), &healthCheck{now: time.Now(), minReady: readMinReady(units.Annotations), progressDeadline: b.getProgressDeadline()}
	for _, pod := range pods {
		unit, minUptime := b.unitOf(pod), health.minReady
		// During a rollback the controller has the stable template.
		if unit.Current = getDigest(pod) == cmp.Or(r.Digest, units.spec); unit.Current {
			minUptime = r.getRequiredUptime(&pod.Spec, health.minReady)
		}
		unit.Status = applyMinUptime(health, pod, unit.Status, minUptime)
		if !r.isActive() { // Otherwise the halt reports the deadline.
			unit.Status = health.applyDeadline(pod, unit.Status)
		}
		status.Units = append(status.Units, unit)
	}
	b.setAlarm(app, health.nextChange)
	if r.Halt != nil {
		status.Halt, status.Problem = r.describeHalt()
	}
	status.Generation, status.Operator = units.applied(counted), singletonStatus(operator, operators)
	for _, service := range b.services.Owned(owner) {
		if service.Name == app.Name {
			status.Addresses = slices.Clone(service.Spec.ClusterIPs)
		}
	}
	b.addConditions(ctx, app, &status)
	return status, true, nil
}

// unitPods leaves out the operator's.
func (b *Broker) unitPods(owner kube.Owner) []*corev1.Pod {
	return slices.DeleteFunc(b.pods.Owned(owner), func(pod *corev1.Pod) bool { return pod.Labels[kube.LabelComponent] == kube.ComponentOperator })
}

// singletonStatus is zero if there is neither a Deployment nor a pod.
func singletonStatus(d *appsv1.Deployment, pods []*corev1.Pod) state.Status {
	if i := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil }); i >= 0 {
		return podStatus(pods[i])
	}
	switch {
	case d != nil && d.DeletionTimestamp == nil && problemOf(d).Value != "":
		return problemOf(d)
	case d != nil && d.DeletionTimestamp == nil:
		return state.Status{Value: state.StatusAllocating}
	case d != nil || len(pods) > 0:
		return state.Status{Value: state.StatusTerminated}
	}
	return state.Status{}
}

func (b *Broker) unitOf(pod *corev1.Pod) state.Unit {
	unit := state.Unit{ID: pod.Name, UID: state.UID(pod.UID), Ordinal: podinfo.GetOrdinal(pod), Address: pod.Status.PodIP, Status: podStatus(pod)}
	if !hasStorage(pod.Annotations) {
		unit.Ordinal = state.NoOrdinal
	}
	unit.Restarts, unit.LastExit = podinfo.CountRestarts(pod), podinfo.GetLastExit(pod)
	main := mainContainer(&pod.Spec)
	for _, port := range main.Ports {
		unit.Ports = append(unit.Ports, kube.ToStatePort(port.ContainerPort, port.Protocol))
	}
	for entry := range strings.SplitSeq(pod.Annotations[podinfo.AnnotationVolumes], ",") {
		storage, name, _ := strings.Cut(entry, "=")
		volume := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == name })
		mount := slices.IndexFunc(main.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == name })
		if volume >= 0 && mount >= 0 {
			filesystem := b.filesystemOf(pod.Spec.Volumes[volume])
			filesystem.Storage, filesystem.Path, filesystem.ReadOnly = storage, main.VolumeMounts[mount].MountPath, main.VolumeMounts[mount].ReadOnly
			unit.Filesystems = append(unit.Filesystems, filesystem)
		}
	}
	return unit
}

func (b *Broker) filesystemOf(volume corev1.Volume) (f state.UnitFilesystem) {
	if volume.PersistentVolumeClaim == nil {
		if f.Status.Value = state.StatusAttached; volume.EmptyDir != nil && volume.EmptyDir.SizeLimit != nil {
			f.Size = state.Size(volume.EmptyDir.SizeLimit.Value())
		}
		return f
	}
	claim, found := b.claims.Cached(volume.PersistentVolumeClaim.ClaimName)
	if !found {
		return state.UnitFilesystem{Status: state.Status{Value: state.StatusPending}}
	}
	info := claims.ToStorageInfo(claim)
	f.ProviderID, f.Size, f.Status = info.ProviderID, info.Size, claimStatus(claim)
	if claim.Spec.VolumeName != "" {
		f.Volume = state.UnitVolume{
			ProviderID: state.ProviderID(claim.Spec.VolumeName), Size: claims.GetCapacity(claim), Persistent: true, Status: f.Status,
		}
	}
	return f
}

func claimStatus(claim *corev1.PersistentVolumeClaim) state.Status {
	switch claim.Status.Phase {
	case corev1.ClaimBound:
		return state.Status{Value: state.StatusAttached}
	case corev1.ClaimLost:
		return state.Status{Value: state.StatusError, Message: "the claim has lost its volume " + claim.Spec.VolumeName}
	}
	return state.Status{Value: state.StatusPending}
}

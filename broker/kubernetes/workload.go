package kubernetes

import (
	"cmp"
	"context"
	stderrors "errors"
	"maps"
	"slices"

	"github.com/juju/errors"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/claims"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

func (b *Broker) initWorkloads() {
	b.pods.Listen(b.recordEviction)
	b.workloads = kube.NewFeed(b.cluster, kube.Workload)
	b.workloads.AddKind(b.deployments)
	b.workloads.AddKind(b.statefulSets)
	b.workloads.AddKind(b.pods)
	b.workloads.AddKind(b.services)
	b.workloads.AddKind(b.secrets)
	b.claims.Listen(b.refreshClaimUser)
	b.alarms.byApp = map[state.Ref]*alarm{}
}

// refreshClaimUser notifies the watchers of the workload that claim is for. A claim that a
// StatefulSet created has no application name, so the name comes from that StatefulSet:
// a watcher would treat a UID without a name as an orphan.
func (b *Broker) refreshClaimUser(claim *claims.Claim) {
	owner, _ := b.cluster.OwnerOf(claim)
	if owner.Application.Name != "" {
		b.workloads.Refresh(owner.Application)
		return
	}
	for _, set := range b.statefulSets.Owned(kube.NewWorkloadOwner(owner.Application)) {
		b.workloads.Refresh(state.Ref{UID: owner.Application.UID, Name: set.Name})
	}
}

// WatchWorkloads implements units.Broker.
func (b *Broker) WatchWorkloads(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return b.workloads.Watch(ctx, sink)
}

// EnsureWorkload implements units.Broker. A job is a Job, any other application with
// storage or stop-first a StatefulSet, and the rest Deployments. Adding the first storage,
// removing the last, or changing which claims a StatefulSet's unit has or the size of an emptyDir, is NotSupported except
// at scale 0.
func (b *Broker) EnsureWorkload(ctx context.Context, w broker.Workload) error {
	// An invalid workload is refused during an outage too.
	readyErr := b.workloads.Ready(ctx)
	p, err := b.selectPlan(w)
	if err := cmp.Or(err, readyErr); err != nil {
		return err
	}
	if err := b.makeWay(ctx, p); err != nil {
		return err
	}

	p = b.selectTransfer(p)
	p.stable = b.planStable(p)
	if err := b.ensureUnitSecrets(ctx, p); err != nil {
		return err
	}
	if service := b.buildUnitsService(p); service != nil {
		p.services = append(p.services, service)
	}
	for _, service := range p.services {
		if _, err := b.services.Ensure(ctx, kube.Desired[*corev1.Service]{Owner: p.owner, Object: service}); err != nil {
			return err
		}
	}
	if err := b.coordinateUnits(ctx, p); err != nil {
		return err
	}
	keep := namesOf(p.listRevisionSecrets())
	switch {
	case p.Spec.Job:
		keep, err = append(keep, p.Application.Name+suffixJob), b.ensureJob(ctx, p)
	case p.usesStatefulSet:
		err = b.ensureStatefulSet(ctx, p)
	default:
		err = b.ensureUnitsDeployment(ctx, p)
	}
	if err != nil {
		return err
	}

	deployments := []string{p.Application.Name}
	if p.operator != nil {
		deployments = append(deployments, p.operator.Name)
		if err := b.ensureDeployment(ctx, p.owner, p.operator); err != nil {
			return err
		}
	}
	_, deploymentsErr := b.deployments.Prune(ctx, p.owner, deployments...)
	_, servicesErr := b.services.Prune(ctx, p.owner, namesOf(p.services)...)
	return stderrors.Join(deploymentsErr, servicesErr, b.pruneSecrets(ctx, p.owner, p.secrets, keep...))
}

func namesOf[T metav1.Object](objects []T) (names []string) {
	for _, object := range objects {
		names = append(names, object.GetName())
	}
	return names
}

// makeWay returns nil if the units' controller can be made, or changed in place.
// One that cannot is deleted if it has no units to lose, or if a job takes its place.
func (b *Broker) makeWay(ctx context.Context, p *plan) error {
	if err := b.makeWayForJob(ctx, p); err != nil {
		return err
	}
	name := p.Application.Name
	if have, found := b.deployments.Cached(name); found {
		if err := makeWay(ctx, b.deployments, p, have, *have.Spec.Replicas, p.stateless()); err != nil {
			return err
		}
	}
	if have, found := b.statefulSets.Cached(name); found {
		running := *have.Spec.Replicas > 0 && p.Scale > 0
		// Templates cannot change, so they get a new size only when there is no unit to lose.
		fits := !p.Spec.Job && hasStorage(have.Spec.Template.Annotations) == p.stateful() && slices.EqualFunc(have.Spec.VolumeClaimTemplates, p.claims, func(a, b claims.Claim) bool {
			return sameButForSize(a, b) && (running || claims.GetRequestedSize(&a) == claims.GetRequestedSize(&b))
		})
		if err := makeWay(ctx, b.statefulSets, p, have, *have.Spec.Replicas, fits); err != nil || !fits || !running {
			return err
		}
		return p.checkEmptyDirs(have.Spec.Template.Spec)
	}
	return nil
}

func makeWay[T kube.Object](ctx context.Context, kind *kube.Kind[T], p *plan, have T, replicas int32, fits bool) error {
	if err := kind.Claim(p.owner, have); err != nil || fits {
		return err
	}
	if replicas > 0 && p.Scale > 0 && !p.Spec.Job {
		return kube.NotSupportedf("storage cannot be added, removed or changed while units run on Kubernetes; scale to 0 first")
	}
	if gone, err := kind.Delete(ctx, have); err != nil || gone {
		return err
	}
	return kind.Going(have)
}

func sameButForSize(a, b claims.Claim) bool {
	return a.Name == b.Name && slices.Equal(a.Spec.AccessModes, b.Spec.AccessModes) && equality.Semantic.DeepEqual(a.Spec.StorageClassName, b.Spec.StorageClassName)
}

// checkEmptyDirs refuses a new size for an emptyDir that units have, since only a new pod
// could have it, and that would lose the data.
func (p *plan) checkEmptyDirs(have corev1.PodSpec) error {
	for _, name := range slices.Sorted(maps.Keys(p.Spec.Storage)) {
		volume, entry := claims.FormatVolumeName(name, p.Application.UID), p.Spec.Storage[name]
		from, to := emptyDirOf(have, volume), emptyDirOf(p.units.Spec, volume)
		if from == nil || to == nil || equality.Semantic.DeepEqual(from.SizeLimit, to.SizeLimit) {
			continue
		}
		// If the storage has that size already, the difference is someone's edit, and is put back.
		if !slices.ContainsFunc(p.Mounts, func(m state.Mount) bool {
			return m.Storage == name && m.Ordinal == 0 && m.Filesystem.Size == entry.Size
		}) {
			return kube.NotSupportedf("storage %q: %s storage cannot change its size while units run, since it lives and dies with its pod; scale to 0 first", name, entry.Provider)
		}
	}
	return nil
}

func emptyDirOf(pod corev1.PodSpec, volume string) *corev1.EmptyDirVolumeSource {
	if i := slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == volume }); i >= 0 {
		return pod.Volumes[i].EmptyDir
	}
	return nil
}

// DeleteWorkload implements units.Broker.
func (b *Broker) DeleteWorkload(ctx context.Context, app state.Ref) (gone bool, _ error) {
	if app.UID.Validate() != nil {
		return false, errors.NotValidf("the UID of %q", app.Name)
	}
	owner := kube.NewWorkloadOwner(app)
	if gone, err := kube.DeleteAll(ctx, owner, b.deployments, b.statefulSets, jobDeleter{b}, coordinationDeleter{b}); err != nil || !gone {
		return false, err
	}
	b.runs.delete(app)
	b.alarms.cancel(app)
	b.lastEvicted.delete(app)
	return b.deleteAfterPods(ctx, owner, b.services, b.secrets)
}

// deleteAfterPods also takes pods that someone has cut loose from their controller.
func (b *Broker) deleteAfterPods(ctx context.Context, owner kube.Owner, kinds ...kube.Deleter) (gone bool, _ error) {
	if gone, err := b.pods.DeleteAll(ctx, owner); err != nil || !gone {
		return false, err
	}
	return kube.DeleteAll(ctx, owner, kinds...)
}

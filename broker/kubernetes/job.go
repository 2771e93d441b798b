package kubernetes

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/juju/errors"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/claims"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
	"github.com/chandler-go/chandler/state"
)

// This file runs a job. Its Job always has the application's name and is never changed,
// only replaced, so the server itself refuses a second one.
//
// There is no Job at scale 0, and none is made for a run that has succeeded. So a job
// also has a record: an empty Secret, NAME--job, which is made before any Job and removed
// after it. It holds the generation and the success, its UID salts the runID, and it tells
// a host that may not list Jobs whether there can be one.

// initJobs keeps Jobs out of the feed, so that their informer starts only for a job.
func (b *Broker) initJobs() {
	b.pods.Listen(b.notePod)
	b.jobs.Listen(func(job *batchv1.Job) { b.refreshOwner(job) })
}

// addJob makes the units' pod a job's.
func (p *plan) addJob() {
	pod := &p.units
	// The kubelet retries with backoff in the one pod, so failed pods do not pile up.
	pod.Spec.RestartPolicy, mainContainer(&pod.Spec).ReadinessProbe = corev1.RestartPolicyOnFailure, nil
	if len(p.Spec.Storage) > 0 {
		pod.Labels = map[string]string{appsv1.PodIndexLabel: "0"}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Spec.Storage)) {
		volume := claims.FormatVolumeName(name, p.Application.UID)
		if slices.ContainsFunc(p.claims, func(c claims.Claim) bool { return c.Name == volume }) {
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: volume, VolumeSource: corev1.VolumeSource{
				PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claims.FormatClaimName(p.Application, state.Slot{Storage: name})},
			}})
		}
	}
}

func (b *Broker) jobRecord(owner kube.Owner) (_ *corev1.Secret, found bool) {
	record, found := b.secrets.Cached(owner.Application.Name + suffixJob)
	return record, found && b.secrets.Claim(owner, record) == nil
}

// mayHaveJob needs no permission to Jobs.
func (b *Broker) mayHaveJob(owner kube.Owner) bool {
	_, recorded := b.jobRecord(owner)
	return recorded || b.jobs.Has(owner) || slices.ContainsFunc(b.pods.Owned(owner), func(pod *corev1.Pod) bool { return podinfo.IsJob(pod) })
}

// makeWayForJob returns nil once a job can be seen, or an earlier one has wholly gone.
func (b *Broker) makeWayForJob(ctx context.Context, p *plan) error {
	if p.Spec.Job {
		if err := b.jobs.Ready(ctx); err != nil {
			return err
		}
		if job, found := b.jobs.Cached(p.Application.Name); found && p.Scale > 0 {
			return p.checkEmptyDirs(job.Spec.Template.Spec)
		}
		return nil
	}
	if !b.mayHaveJob(p.owner) {
		return nil
	}
	if err := b.jobs.Ready(ctx); err != nil {
		return err
	}
	if err := b.clearUnits(ctx, p.owner, func(pod *corev1.Pod) bool { return podinfo.IsJob(pod) }); err != nil {
		return err
	}
	b.runs.delete(p.Application)
	if record, found := b.jobRecord(p.owner); found {
		_, err := b.secrets.Delete(ctx, record)
		return err
	}
	return nil
}

// clearUnits deletes the Job and some of the units' pods, and returns nil on proof that
// they have gone.
func (b *Broker) clearUnits(ctx context.Context, owner kube.Owner, which func(*corev1.Pod) bool) error {
	gone, err := b.jobs.DeleteAll(ctx, owner)
	if err != nil {
		return err
	}
	pods, err := b.pods.List(ctx, b.cluster.ComponentSelector(owner, kube.ComponentUnit))
	if err != nil {
		return err
	}
	for _, pod := range pods {
		if which(pod) {
			podGone, err := b.pods.Delete(ctx, pod)
			if err != nil {
				return err
			}
			gone = gone && podGone
		}
	}
	if !gone {
		return errors.NewNotYetAvailable(nil, "waiting for the earlier unit to stop, since a job overlaps no other")
	}
	return nil
}

func (b *Broker) ensureJob(ctx context.Context, p *plan) error {
	var annotations map[string]string
	if record, found := b.jobRecord(p.owner); found {
		annotations = record.Annotations
	}
	record, err := b.ensureJobRecord(ctx, p, annotations[annotationGeneration], annotations[annotationSucceeded])
	if err != nil {
		return err
	}
	run, err := p.runID(record.UID)
	if err != nil {
		return err
	}
	p.units.Annotations[podinfo.AnnotationRun] = string(run)
	b.runs.upsert(p.Application, func(notes *runNotes) { notes.wanted = run })

	// The informers may show that there is nothing to do. All else needs a fresh read.
	job, _ := b.jobs.Cached(p.Application.Name)
	pods := b.unitPods(p.owner)
	if err := b.checkEvictions(ctx, p, record, pods); err != nil {
		return err
	}
	action, succeeded := p.jobAction(b.runs.get(p.Application), record, job, pods)
	if action != leaveJob {
		if job, pods, err = b.readJob(ctx, p.owner); err != nil {
			return err
		}
		if err := b.checkEvictions(ctx, p, record, pods); err != nil {
			return err
		}
		action, succeeded = p.jobAction(b.runs.get(p.Application), record, job, pods)
	}
	var success string
	if succeeded {
		success = string(run)
	}

	switch action {
	case leaveJob:
		err = b.tidyJob(ctx, p, job, pods)
	case removeJob, replaceJob:
		// What is about to be deleted may be the only proof of the success.
		if _, err = b.ensureJobRecord(ctx, p, record.Annotations[annotationGeneration], success); err == nil {
			err = b.clearUnits(ctx, p.owner, func(*corev1.Pod) bool { return true })
		}
	}
	if err == nil && action == replaceJob {
		_, err = b.jobs.Create(ctx, b.jobOf(p))
	}
	if err != nil {
		return err
	}
	_, err = b.ensureJobRecord(ctx, p, p.generation(), success)
	return err
}

func (b *Broker) ensureJobRecord(ctx context.Context, p *plan, generation, succeeded string) (*corev1.Secret, error) {
	annotations := map[string]string{annotationGeneration: generation, annotationSucceeded: succeeded}
	maps.DeleteFunc(annotations, func(_, value string) bool { return value == "" })
	return b.secrets.Ensure(ctx, kube.Desired[*corev1.Secret]{Owner: p.owner, Object: &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: p.Application.Name + suffixJob, Annotations: annotations}, Type: corev1.SecretTypeOpaque,
	}})
}

// readJob asks the server. The Job is nil if there is none.
func (b *Broker) readJob(ctx context.Context, owner kube.Owner) (*batchv1.Job, []*corev1.Pod, error) {
	job, found, err := b.jobs.Get(ctx, owner.Application.Name)
	switch actual, _ := b.cluster.OwnerOf(job); {
	case err != nil:
		return nil, nil, err
	case !found:
		job = nil
	case actual != owner:
		return nil, nil, b.jobs.Claim(owner, job)
	}
	pods, err := b.pods.List(ctx, b.cluster.ComponentSelector(owner, kube.ComponentUnit))
	return job, pods, err
}

func (b *Broker) jobOf(p *plan) *batchv1.Job {
	return &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: p.Application.Name, Labels: b.cluster.Label(p.owner, nil)},
		Spec: batchv1.JobSpec{
			Template: p.units, BackoffLimit: new(int32(math.MaxInt32)),
			// By default the cluster replaces a pod that is still stopping.
			PodReplacementPolicy: new(batchv1.Failed),
		},
	}
}

// tidyJob deletes the pods that have ended, but for the latest, which is left for its logs.
// That one goes too if it keeps a claim from being deleted.
func (b *Broker) tidyJob(ctx context.Context, p *plan, job *batchv1.Job, pods []*corev1.Pod) error {
	if job == nil {
		return nil
	}
	if failed := givenUp(job); failed != nil {
		b.setAlarm(p.Application, failed.LastTransitionTime.Add(retryJobAfter))
	}
	if len(p.claims) > 0 {
		if err := b.claims.Ready(ctx); err != nil {
			return err
		}
	}
	going := func(name string) bool {
		c, found := b.claims.Cached(name)
		return found && c.DeletionTimestamp != nil
	}
	for _, pod := range pods {
		if podinfo.IsAbandoned(pod) && (superseded(pod, pods) || slices.ContainsFunc(podinfo.ListClaimNames(pod), going)) {
			if _, err := b.pods.Delete(ctx, pod); err != nil {
				return err
			}
		}
	}
	return nil
}

// superseded reports whether a pod has failed, and another has been made since.
func superseded(pod *corev1.Pod, pods []*corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodFailed && slices.ContainsFunc(pods, func(other *corev1.Pod) bool {
		return other.CreationTimestamp.After(pod.CreationTimestamp.Time)
	})
}

// jobDeleter needs the permission to Jobs only for an application that may have one.
type jobDeleter struct{ broker *Broker }

func (d jobDeleter) DeleteAll(ctx context.Context, owner kube.Owner) (gone bool, _ error) {
	gone, err := d.broker.jobs.DeleteAll(ctx, owner)
	if !errors.Is(err, errors.Forbidden) {
		return gone, err
	}
	if err := d.broker.workloads.Ready(ctx); err != nil {
		return false, err
	}
	if d.broker.mayHaveJob(owner) {
		return false, fmt.Errorf("its Job may still exist: %w", err)
	}
	return true, nil
}

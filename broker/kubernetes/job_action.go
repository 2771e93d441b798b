package kubernetes

import (
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
)

// This file decides what becomes of a job's Job, and makes no request.

// retryJobAfter is the pause before a Job that the cluster has given up is made again.
const retryJobAfter = 10 * time.Second

type jobAction int

const (
	leaveJob jobAction = iota
	// removeJob and replaceJob both begin by deleting any Job and pods.
	removeJob
	replaceJob
)

// jobAction decides what to do with a Job, which may be nil.
func (p *plan) jobAction(notes runNotes, record *corev1.Secret, job *batchv1.Job, pods []*corev1.Pod) (_ jobAction, succeeded bool) {
	succeeded = p.Succeeded || notes.hasSucceeded(record, pods)
	running := slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return !podinfo.HasEnded(pod) })
	ours := job != nil && job.DeletionTimestamp == nil && job.Labels[broker.TagApplication] == string(p.Application.UID)
	switch {
	case succeeded && ours && runOfJob(job).run() == p.Run && !running && (job.Status.Succeeded > 0 || slices.ContainsFunc(pods, exitedWell)):
		return leaveJob, true
	case !succeeded && p.Scale > 0 && ours && p.canGoOn(job, notes):
		return leaveJob, false
	case !succeeded && readyOrdinals(p.Workload, 0) > 0:
		return replaceJob, false
	case job == nil && len(pods) == 0 && record.Annotations[annotationGeneration] == p.generation():
		return leaveJob, succeeded
	}
	return removeJob, succeeded
}

func exitedWell(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodSucceeded }

// canGoOn reports whether an unfinished Job is the one that is wanted, and may yet succeed.
func (p *plan) canGoOn(job *batchv1.Job, notes runNotes) bool {
	failed := givenUp(job)
	return runOfJob(job) == notes.wanted && job.Spec.Template.Annotations[annotationSpec] == p.digest() && job.UID != notes.interrupted &&
		job.Status.Succeeded == 0 &&
		(failed == nil || time.Since(failed.LastTransitionTime.Time) < retryJobAfter)
}

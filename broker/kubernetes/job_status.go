package kubernetes

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
	"github.com/chandler-go/chandler/state"
)

// jobView is a job's part of its status.
type jobView struct {
	controller
	// pods are those that count as units.
	pods      []*corev1.Pod
	succeeded state.Generation
	problem   state.Status
}

func (b *Broker) viewJob(owner kube.Owner, record *corev1.Secret, pods []*corev1.Pod) jobView {
	view := jobView{controller: controller{ObjectMeta: metav1.ObjectMeta{Annotations: record.Annotations}}}
	var job *batchv1.Job
	for _, job = range b.jobs.Owned(owner) {
		view.spec, view.replicas = job.Spec.Template.Annotations[annotationSpec], job.Status.Active
	}
	notes := b.runs.get(owner.Application)
	if notes.hasSucceeded(record, pods) {
		view.succeeded, view.replicas, view.pods = notes.wanted.run(), 0, slices.DeleteFunc(slices.Clone(pods), podinfo.HasEnded)
		return view
	}
	view.pods = slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
		return podinfo.IsAbandoned(pod) && (exitedWell(pod) || superseded(pod, pods))
	})
	if notes.evicted == notes.wanted && notes.eviction != "" {
		view.problem = state.Status{Value: state.StatusError, Message: "the previous attempt was interrupted, so the job runs again: " + notes.eviction}
	}
	if job == nil || job.DeletionTimestamp != nil {
		return view
	}
	_, short := jobShortfall(job, pods)
	if problem := b.missingPodProblem(owner.Application, short); problem.Value != "" {
		view.problem = problem
	}
	if failed := givenUp(job); failed != nil {
		view.problem = state.Status{Value: state.StatusError, Message: "the cluster has given up the Job, which is made again: " + kube.AppendDetail(failed.Reason, failed.Message)}
	} else if suspended(job) {
		view.problem = cannotMakePods("someone else has suspended the Job")
	}
	return view
}

// givenUp is nil unless a limit that someone else has set, such as a deadline, has ended a Job.
func givenUp(job *batchv1.Job) *batchv1.JobCondition {
	for _, condition := range job.Status.Conditions {
		if condition.Type == batchv1.JobFailed && condition.Status == corev1.ConditionTrue {
			return &condition
		}
	}
	return nil
}

func suspended(job *batchv1.Job) bool { return job.Spec.Suspend != nil && *job.Spec.Suspend }

package kubernetes

import (
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
	"github.com/chandler-go/chandler/state"
)

// This file says whether a job's run has succeeded.

// runID is a Run and a digest of its spec, as in "7/0a1b". A State that is restored from
// a backup gives out numbers again, and the success of one spec says nothing of another.
type runID string

// runID leaves out what is no part of the work, such as the addresses of needs.
func (p *plan) runID(salt types.UID) (runID, error) {
	spec := *p.Spec.ForUnits()
	spec.Pull = state.Credentials{}
	plain, err := kube.Hash(spec) // JSON redacts the secrets.
	if err != nil {
		return "", err
	}
	secrets := map[string][]byte{}
	for prefix, values := range map[string]map[string]state.Secret{"env/": spec.SecretEnv, "files/": spec.SecretFiles} {
		for name, value := range values {
			secrets[prefix+name] = []byte(value.Reveal())
		}
	}
	digest, err := saltedDigest(string(salt)+plain, secrets)
	return runID(strconv.FormatInt(int64(p.Run), 10) + "/" + digest), err
}

func (id runID) run() state.Generation {
	number, _, _ := strings.Cut(string(id), "/")
	run, _ := strconv.ParseInt(number, 10, 64)
	return state.Generation(run)
}

// runOf is empty for a pod that is not a job's.
func runOf(pod *corev1.Pod) runID { return runID(pod.Annotations[podinfo.AnnotationRun]) }

func runOfJob(job *batchv1.Job) runID {
	return runID(job.Spec.Template.Annotations[podinfo.AnnotationRun])
}

// runNotes has what the watch has shown of a job's pods, which may be gone by the next pass.
type runNotes struct {
	// wanted is the run that EnsureWorkload was last given. No other is reported.
	wanted runID
	// succeeded is the last run whose pod was seen to.
	succeeded runID
	// interrupted is the last Job whose pod was interrupted. If the program then exits
	// with status 0, the cluster counts that as a success.
	interrupted types.UID
	// eviction describes the last eviction that checkEvictions found, which was of the run evicted.
	evicted  runID
	eviction string
}

// notePod listens to the pods' informer.
func (b *Broker) notePod(pod *corev1.Pod) {
	owner, ours := b.cluster.OwnerOf(pod)
	if !ours || !podinfo.IsJob(pod) {
		return
	}
	if _, exists := b.pods.Cached(pod.Name); exists {
		b.runs.upsert(owner.Application, func(notes *runNotes) { notes.see(pod) })
		b.workloads.Refresh(owner.Application)
	}
}

// see records what pod alone proves. checkEvictions decides for a pod that canBeStoppedSilently.
func (n *runNotes) see(pod *corev1.Pod) {
	switch job := metav1.GetControllerOf(pod); {
	case !isInterrupted(pod):
		if hasProgramSucceeded(pod) && !canBeStoppedSilently(pod) {
			n.succeeded = runOf(pod)
		}
	case job != nil && (pod.DeletionTimestamp != nil || hasProgramSucceeded(pod)):
		n.interrupted = job.UID
	}
}

// hasProgramSucceeded reports whether the program of a job's pod has exited with status 0.
// A sidecar, which a webhook may have injected, can keep the pod running after that.
func hasProgramSucceeded(pod *corev1.Pod) bool {
	exit := mainStatus(pod).State.Terminated
	return exitedWell(pod) || len(pod.Spec.Containers) > 1 && exit != nil && exit.ExitCode == 0
}

// isInterrupted reports whether pod has been deleted, evicted or preempted. Its timestamps do
// not show whether the program had exited before that, since the kubelet overwrites them.
func isInterrupted(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp != nil || pod.Status.Reason != "" || conditionOf(pod, corev1.DisruptionTarget).Status == corev1.ConditionTrue
}

// hasSucceeded looks at a job's record and its pods. The Job's own status is no proof, because
// it counts every exit with status 0, also that of an interrupted pod which has gone since.
func (n runNotes) hasSucceeded(record *corev1.Secret, pods []*corev1.Pod) bool {
	for _, pod := range pods {
		n.see(pod)
	}
	return n.wanted != "" && (n.succeeded == n.wanted || runID(record.Annotations[annotationSucceeded]) == n.wanted)
}

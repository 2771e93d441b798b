package kubernetes

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/juju/errors"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
)

// This file detects the interruptions that leave no trace on a pod. If the kubelet stops a
// program for its local storage or its liveness probe, and the program exits with status 0, the
// pod is Succeeded with no reason and no condition. Only the pod's events record the stop.

const (
	// eventDelay is how long after a container's exit the kubelet's earlier events may arrive.
	eventDelay = 3 * time.Second
	// eventRetention is half of the default of the API server's --event-ttl.
	eventRetention = 30 * time.Minute
)

// canBeStoppedSilently reports whether pod has a liveness probe or a limit on local storage.
func canBeStoppedSilently(pod *corev1.Pod) bool {
	return mainContainer(&pod.Spec).LivenessProbe != nil || slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool {
		return volume.EmptyDir != nil && volume.EmptyDir.SizeLimit != nil
	}) || slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(container corev1.Container) bool {
		return !container.Resources.Limits.StorageEphemeral().IsZero()
	})
}

// checkEvictions records, for a pod of the desired run that canBeStoppedSilently and
// appears to have succeeded, whether it did. It returns NotYetAvailable until it can tell.
func (b *Broker) checkEvictions(ctx context.Context, p *plan, record *corev1.Secret, pods []*corev1.Pod) error {
	for _, pod := range pods {
		notes, job := b.runs.get(p.Application), metav1.GetControllerOf(pod)
		isDecided := p.Succeeded || notes.hasSucceeded(record, pods) || job == nil || job.UID == notes.interrupted
		if isDecided || runOf(pod) != notes.wanted || !hasProgramSucceeded(pod) || isInterrupted(pod) {
			continue
		}
		exit := podinfo.GetLastTermination(mainStatus(pod))
		age := time.Since(exit.FinishedAt.Time)
		if age < eventDelay {
			b.setAlarm(p.Application, exit.FinishedAt.Add(eventDelay))
			return errors.NewNotYetAvailable(nil, fmt.Sprintf("checking that pod %q was not evicted", pod.Name))
		}
		events, err := b.events.ListByFields(ctx, fields.Set{"involvedObject.uid": string(pod.UID)})
		if err != nil {
			return fmt.Errorf("checking that pod %q was not evicted: %w", pod.Name, err)
		}
		eviction := describeEviction(events, exit)
		b.runs.upsert(p.Application, func(notes *runNotes) {
			if eviction == "" && age < eventRetention {
				notes.succeeded = runOf(pod)
				return
			}
			notes.interrupted, notes.evicted, notes.eviction = job.UID, runOf(pod), eviction
		})
	}
	return nil
}

// describeEviction returns "" unless events show that the kubelet stopped the run that ended in exit.
// The kubelet sends two events, and its rate limiter may drop either.
func describeEviction(events []*corev1.Event, exit *corev1.ContainerStateTerminated) (description string) {
	for _, event := range events {
		isMain := event.InvolvedObject.FieldPath == "spec.containers{"+podinfo.MainContainer+"}"
		switch {
		case event.Reason == "Evicted":
			return kube.AppendDetail(event.Reason, event.Message)
		case event.Reason == "Killing" && isMain && event.LastTimestamp.After(exit.StartedAt.Time):
			description = kube.AppendDetail(event.Reason, event.Message)
		}
	}
	return description
}

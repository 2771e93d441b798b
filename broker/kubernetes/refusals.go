package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/juju/errors"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/backoff"
)

// This file says why the cluster makes no pods. A Deployment has the cause in its
// status. A StatefulSet or a Job only lacks a pod, and the cause is in an event.
//
// Events have no labels, so a watch would cost the server work for every tenant of
// the namespace, all the time. They are listed instead: once for all applications,
// and only while one lacks a pod.

const (
	// A pod that is missing for less than refusalGrace may be on its way to the informer.
	refusalGrace = 3 * time.Second
	// A cause is read again after as long as the pod has been missing, up to this.
	maxRefusalInterval = 30 * time.Second
	// minRefusalInterval is the least time between two listings.
	minRefusalInterval = time.Second
)

// refusals tracks the applications whose StatefulSet or Job lacks a pod.
type refusals struct {
	mu     sync.Mutex
	byApp  map[state.Ref]*refusal
	polled bool // whether pollRefusals is running; true whenever byApp has an entry
}

type refusal struct {
	since, due time.Time
	// cause is empty until the grace is over.
	cause string
}

// shortfall describes a StatefulSet or a Job whose controller has failed to make a pod.
type shortfall struct {
	controller types.UID
	// pod is the name of the first that is missing, and empty for a Job's.
	pod string
	// lastMade is when the newest pod was made. An earlier refusal is out of date.
	lastMade time.Time
}

func (b *Broker) initRefusals() {
	b.refusals.byApp = map[state.Ref]*refusal{}
}

func cannotMakePods(cause string) state.Status {
	return state.Status{Value: state.StatusBlocked, Message: "cannot make pods: " + cause}
}

var refusedPod = regexp.MustCompile(`\b(pods|Pod) "[^"]*" is `)

// withoutPodName drops the part of a refusal that differs from one try to the next.
func withoutPodName(message string) string {
	if at := refusedPod.FindStringIndex(message); at != nil {
		return message[at[1]:]
	}
	return message
}

func problemOf(d *appsv1.Deployment) state.Status {
	for _, condition := range d.Status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
			return cannotMakePods(withoutPodName(condition.Message))
		}
	}
	return state.Status{}
}

// shortfallOf finds none until the controller has seen the latest spec and every
// pod's removal. Up to then it may not have tried.
func shortfallOf(set *appsv1.StatefulSet, pods []*corev1.Pod) (s shortfall, found bool) {
	ordinals := sets.New[int]()
	for _, pod := range pods {
		if ordinal := podinfo.GetOrdinal(pod); ordinal != state.NoOrdinal {
			ordinals.Insert(ordinal)
			if made := pod.CreationTimestamp.Time; made.After(s.lastMade) {
				s.lastMade = made
			}
		}
	}
	if set.DeletionTimestamp != nil || set.Status.ObservedGeneration < set.Generation || int(set.Status.Replicas) > ordinals.Len() {
		return shortfall{}, false
	}
	first := int(cmp.Or(set.Spec.Ordinals, &appsv1.StatefulSetOrdinals{}).Start)
	for i := range int(*set.Spec.Replicas) {
		if !ordinals.Has(first + i) {
			s.controller, s.pod = set.UID, fmt.Sprintf("%s-%d", set.Name, first+i)
			return s, true
		}
	}
	return shortfall{}, false
}

// jobShortfall finds none until the controller has started on the Job.
func jobShortfall(job *batchv1.Job, pods []*corev1.Pod) (_ shortfall, found bool) {
	tried := job.Status.StartTime != nil && job.DeletionTimestamp == nil && !suspended(job) && givenUp(job) == nil
	return shortfall{controller: job.UID}, tried && len(pods)+int(job.Status.Active+job.Status.Succeeded) == 0
}

func (b *Broker) shortfall(app state.Ref) (_ shortfall, found bool) {
	owner := kube.NewWorkloadOwner(app)
	for _, set := range b.statefulSets.Owned(owner) {
		return shortfallOf(set, b.pods.Owned(owner))
	}
	for _, job := range b.jobs.Owned(owner) {
		return jobShortfall(job, b.unitPods(owner))
	}
	return shortfall{}, false
}

// cause picks from events, or says why it cannot.
func (s shortfall) cause(events []*corev1.Event, listErr error) string {
	pod, kind := fmt.Sprintf("pod %q", s.pod), "StatefulSet"
	if s.pod == "" {
		pod, kind = "its pod", "Job"
	}
	if listErr != nil {
		return fmt.Sprintf("%s is missing, and the %s's events, which say why, cannot be read: %v", pod, kind, listErr)
	}
	events = slices.DeleteFunc(slices.Clone(events), func(e *corev1.Event) bool { return e.LastTimestamp.Time.Before(s.lastMade) })
	if len(events) == 0 {
		return pod + " is missing, and no event says why"
	}
	return withoutPodName(findLatestEvent(events).Message)
}

// missingPodProblem makes no request. The application's watchers are told when
// the cause of a missing pod is found, or changes.
func (b *Broker) missingPodProblem(app state.Ref, short bool) state.Status {
	r := &b.refusals
	r.mu.Lock()
	defer r.mu.Unlock()
	switch known := r.byApp[app]; {
	case !short:
		delete(r.byApp, app)
	case known == nil:
		now := time.Now()
		r.byApp[app] = &refusal{since: now, due: now.Add(refusalGrace)}
		if !r.polled {
			r.polled = true
			b.cluster.Go(b.pollRefusals)
		}
	case known.cause != "":
		return cannotMakePods(known.cause)
	}
	return state.Status{}
}

// pollRefusals runs until no application lacks a pod.
func (b *Broker) pollRefusals(ctx context.Context) {
	for wait := minRefusalInterval; ; {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
		apps, more := b.refusals.due(time.Now())
		if !more {
			return
		}
		wait = max(minRefusalInterval, backoff.RetryAfter(b.explainRefusals(ctx, apps)))
	}
}

// due returns nothing until one application is due, and then all that are past
// their grace, since one listing serves them all. The poll ends unless there is more.
func (r *refusals) due(now time.Time) (apps map[state.Ref]*refusal, more bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.polled = len(r.byApp) > 0
	var anyDue bool
	for _, known := range r.byApp {
		anyDue = anyDue || !now.Before(known.due)
	}
	apps = map[state.Ref]*refusal{}
	for app, known := range r.byApp {
		if age := now.Sub(known.since); anyDue && age >= refusalGrace {
			apps[app], known.due = known, now.Add(min(age, maxRefusalInterval))
		}
	}
	return apps, r.polled
}

// explainRefusals returns the error of its listing, if it made one.
func (b *Broker) explainRefusals(ctx context.Context, apps map[state.Ref]*refusal) error {
	r := &b.refusals
	list := sync.OnceValues(func() (map[types.UID][]*corev1.Event, error) {
		events, err := b.events.ListByFields(ctx, fields.Set{"reason": "FailedCreate"})
		byController := map[types.UID][]*corev1.Event{}
		for _, event := range events {
			byController[event.InvolvedObject.UID] = append(byController[event.InvolvedObject.UID], event)
		}
		return byController, err
	})
	var listErr error
	for app, known := range apps {
		var byController map[types.UID][]*corev1.Event
		s, short := b.shortfall(app)
		if short {
			byController, listErr = list()
		}

		r.mu.Lock()
		before := known.cause
		switch {
		case r.byApp[app] != known: // The pod has come meanwhile.
		case !short:
			delete(r.byApp, app)
			known.cause = ""
		case listErr == nil || before == "" || errors.Is(listErr, errors.Forbidden): // A passing failure hides no known cause.
			known.cause = s.cause(byController[s.controller], listErr)
		}
		changed := known.cause != before || !short
		r.mu.Unlock()
		if changed {
			b.workloads.Refresh(app)
		}
	}
	return listErr
}

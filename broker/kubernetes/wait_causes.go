package kubernetes

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
	"github.com/chandler-go/chandler/state"
)

// This file names the causes of a wait that a pod's own status does not give: those that are
// in events, those that only the elapsed time shows, and finalizers on other objects.

const (
	// stallTimeout is how long a pod may take to start its first container, or may outlast
	// its grace, before the status gives a cause.
	stallTimeout = 5 * time.Second
	// maxWarningInterval is the longest time between two listings for a stalled pod.
	maxWarningInterval = 30 * time.Second
)

// podWarnings caches one listing of the namespace's warnings, which serves all applications.
type podWarnings struct {
	mu       sync.Mutex
	listedAt time.Time
	latest   map[types.UID]string
}

// isCreatingContainers reports whether the kubelet has pod and has started none of its containers.
func isCreatingContainers(pod *corev1.Pod) bool {
	return isLive(pod) && pod.Spec.NodeName != "" && podFault(pod) == "" &&
		!slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), func(c corev1.ContainerStatus) bool {
			return c.State.Waiting == nil || c.RestartCount > 0
		})
}

// refreshPodWarnings lists events only while a pod of owner is stalled. A failure leaves the
// previous listing in place.
func (b *Broker) refreshPodWarnings(ctx context.Context, owner kube.Owner) {
	var stalledFor time.Duration
	for _, pod := range b.unitPods(owner) {
		if isCreatingContainers(pod) {
			stalledFor = max(stalledFor, time.Since(pod.CreationTimestamp.Time), time.Nanosecond)
		}
	}
	if stalledFor == 0 {
		return
	}
	interval := min(max(stalledFor, stallTimeout), maxWarningInterval)
	b.setAlarm(owner.Application, time.Now().Add(interval))
	cache := &b.podWarnings
	cache.mu.Lock()
	isDue := stalledFor >= stallTimeout && time.Since(cache.listedAt) >= interval/2
	if isDue {
		cache.listedAt = time.Now()
	}
	cache.mu.Unlock()
	if !isDue {
		return
	}
	events, err := b.events.ListByFields(ctx, fields.Set{"type": corev1.EventTypeWarning, "involvedObject.kind": "Pod"})
	if err != nil {
		b.cluster.Logger.Debug("cannot list the warnings of pods", "error", err)
		return
	}
	byPod, latest := map[types.UID][]*corev1.Event{}, map[types.UID]string{}
	for _, event := range events {
		// The output of a probe or a hook may hold a secret. Scheduling is already complete.
		if event.InvolvedObject.FieldPath == "" && event.Reason != "FailedScheduling" {
			byPod[event.InvolvedObject.UID] = append(byPod[event.InvolvedObject.UID], event)
		}
	}
	for uid, events := range byPod {
		event := findLatestEvent(events)
		latest[uid] = kube.AppendDetail(event.Reason, event.Message)
	}
	cache.mu.Lock()
	defer cache.mu.Unlock()
	cache.latest = latest
}

func (w *podWarnings) get(pod *corev1.Pod) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.latest[pod.UID]
}

// addWaitCauses makes no request.
func (b *Broker) addWaitCauses(app state.Ref, status *broker.WorkloadStatus) {
	owner := kube.NewWorkloadOwner(app)
	for i := range status.Units {
		unit := &status.Units[i]
		if unit.Status.Value != state.StatusMaintenance && (unit.Status.Value != state.StatusTerminated || unit.Status.Message != "") {
			continue
		}
		switch pod, found := b.pods.Cached(unit.ID); {
		case !found:
		case isCreatingContainers(pod) && b.podWarnings.get(pod) != "":
			unit.Status.Message = "cannot start: " + b.podWarnings.get(pod)
		case pod.DeletionTimestamp == nil || podinfo.HasEnded(pod):
		case time.Since(pod.DeletionTimestamp.Time) < stallTimeout:
			b.setAlarm(app, pod.DeletionTimestamp.Add(stallTimeout))
		default:
			unit.Status.Message = fmt.Sprintf("its grace has ended, and node %q has not reported that it stopped", pod.Spec.NodeName)
		}
	}
	// An ensured workload has an entry in conditions, and Kind.Going explains its deletions.
	if b.conditions.get(app).digest != "" {
		return
	}
	causes := slices.Concat(listFinalizerCauses(b.deployments, owner), listFinalizerCauses(b.statefulSets, owner), listFinalizerCauses(b.jobs, owner),
		listFinalizerCauses(b.pods, owner), listFinalizerCauses(b.budgets, owner), listFinalizerCauses(b.services, owner), listFinalizerCauses(b.secrets, owner))
	if len(causes) > 0 {
		status.Problem = state.Status{Value: state.StatusBlocked, Message: causes[0]}
	}
}

func listFinalizerCauses[T kube.Object](kind *kube.Kind[T], owner kube.Owner) (causes []string) {
	for _, object := range kind.Owned(owner) {
		if cause := describeFinalizers(object); cause != "" {
			causes = append(causes, fmt.Sprintf("%s %q: %s", kind.Kind.Kind, object.GetName(), cause))
		}
	}
	return causes
}

// describeFinalizers returns "" unless only the finalizers of other controllers keep object from being deleted.
func describeFinalizers(object metav1.Object) string {
	finalizers := kube.ListBlockingFinalizers(object)
	if len(finalizers) == 0 {
		return ""
	}
	return "waiting for the removal of finalizer " + strings.Join(finalizers, ", ")
}

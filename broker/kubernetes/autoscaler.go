package kubernetes

import (
	"cmp"
	"context"
	"fmt"

	"github.com/juju/errors"
	autoscalingv1 "k8s.io/api/autoscaling/v1"

	"github.com/chandler-go/chandler/state"
)

// This file leaves an application's replica count to a HorizontalPodAutoscaler that targets
// its controller, or reports why it cannot.

// autoscaling is the effect of autoscalers on one application.
type autoscaling struct {
	// replicas is the count that an autoscaler has set, or zero if the scale applies.
	replicas int
	// warning and conflict are messages for the status. At most one is set.
	warning, conflict string
}

func (b *Broker) refreshAutoscalerTarget(autoscaler *autoscalingv1.HorizontalPodAutoscaler) {
	name := autoscaler.Spec.ScaleTargetRef.Name
	if deployment, found := b.deployments.Cached(name); found {
		b.refreshOwner(deployment)
	}
	if set, found := b.statefulSets.Cached(name); found {
		b.refreshOwner(set)
	}
}

// checkAutoscalers returns what applies to p. previous is the result of the preceding call.
func (b *Broker) checkAutoscalers(ctx context.Context, p *plan, previous autoscaling) (autoscaling, error) {
	// An autoscaler does nothing while its target has no replicas.
	current, _ := b.findController(p, p.usesStatefulSet)
	if p.Spec.Job || p.Scale == 0 || current.replicas == 0 {
		return autoscaling{}, nil
	}
	if err := b.autoscalers.Ready(ctx); errors.Is(err, errors.Forbidden) {
		wasRescaled := p.stateless() && int(current.replicas) != p.Scale && current.Annotations[annotationGeneration] == p.generation() && !b.isMigrating(p)
		if !wasRescaled {
			return autoscaling{warning: previous.warning}, nil
		}
		return autoscaling{warning: fmt.Sprintf("another client changed the replica count, which was reset to %d; to leave it to an autoscaler, "+
			"allow the host to list and watch horizontalpodautoscalers.autoscaling in namespace %q", p.Scale, b.cluster.Namespace)}, nil
	} else if err != nil {
		return previous, err
	}
	kind := b.deployments.Kind.Kind
	if p.usesStatefulSet {
		kind = b.statefulSets.Kind.Kind
	}
	for _, autoscaler := range b.autoscalers.ListForeign() {
		switch target := autoscaler.Spec.ScaleTargetRef; {
		case target.Name != p.Application.Name || autoscaler.DeletionTimestamp != nil:
		case target.Kind != kind:
			return autoscaling{warning: fmt.Sprintf("HorizontalPodAutoscaler %q has no effect, because it targets a %s and the units are in a %s", autoscaler.Name, target.Kind, kind)}, nil
		case p.stateful():
			return describeStorageConflict(autoscaler, p.Scale), nil
		case !b.isMigrating(p):
			return autoscaling{replicas: int(current.replicas), warning: fmt.Sprintf("HorizontalPodAutoscaler %q sets the number of units, now %d", autoscaler.Name, current.replicas)}, nil
		}
	}
	return autoscaling{}, nil
}

// describeStorageConflict is for units with storage, whose records only a change of scale creates.
func describeStorageConflict(autoscaler *autoscalingv1.HorizontalPodAutoscaler, scale int) autoscaling {
	desired := int(min(max(cmp.Or(autoscaler.Status.DesiredReplicas, int32(scale)), *cmp.Or(autoscaler.Spec.MinReplicas, new(int32(1)))), autoscaler.Spec.MaxReplicas))
	if desired == scale {
		return autoscaling{warning: fmt.Sprintf("HorizontalPodAutoscaler %q cannot scale units that have storage", autoscaler.Name)}
	}
	return autoscaling{conflict: fmt.Sprintf("HorizontalPodAutoscaler %q asks for %d units and the scale is %d; units that have storage "+
		"follow only the scale, so delete the autoscaler or change the scale", autoscaler.Name, desired, scale)}
}

func (a autoscaling) getProblem() state.Status {
	if a.conflict == "" {
		return state.Status{}
	}
	return state.Status{Value: state.StatusBlocked, Message: a.conflict}
}

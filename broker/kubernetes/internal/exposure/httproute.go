package exposure

import (
	"cmp"
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
)

// buildHTTPRoute sets every defaulted field explicitly, so that any other field in a rule is drift.
func (p *plan) buildHTTPRoute() *unstructured.Unstructured {
	type fields = kube.Fields
	route := &unstructured.Unstructured{Object: fields{"spec": fields{
		"parentRefs": []any{fields{"group": gatewayAPI.Group, "kind": "Gateway", "namespace": p.gateway.Namespace, "name": p.gateway.Name}},
		"hostnames":  []any{p.Hostname},
		"rules": []any{fields{
			"matches":     []any{fields{"path": fields{"type": "PathPrefix", "value": p.getPathPrefix()}}},
			"backendRefs": []any{fields{"group": "", "kind": "Service", "name": p.backend.Name, "port": int64(p.ports[0].Target), "weight": int64(1)}},
		}},
	}}}
	route.SetName(p.metadata.Name)
	route.SetAnnotations(p.metadata.Annotations)
	return route
}

// httpRoute has the fields of an HTTPRoute that this package reads.
type httpRoute struct {
	Status struct {
		Parents []struct {
			ParentRef  parentRef  `json:"parentRef"`
			Conditions conditions `json:"conditions"`
		} `json:"parents"`
	} `json:"status"`
}

type parentRef struct {
	Group       *string `json:"group"`
	Kind        string  `json:"kind"`
	Namespace   string  `json:"namespace"`
	Name        string  `json:"name"`
	SectionName string  `json:"sectionName"`
	Port        int32   `json:"port"`
}

// refersTo reports whether ref, in a route of routeNamespace, refers to gateway as a whole
// and not to one of its listeners or ports.
func (ref parentRef) refersTo(gateway types.NamespacedName, routeNamespace string) bool {
	return (ref.Group == nil || *ref.Group == gatewayAPI.Group) && cmp.Or(ref.Kind, "Gateway") == "Gateway" &&
		cmp.Or(ref.Namespace, routeNamespace) == gateway.Namespace && ref.Name == gateway.Name && ref.SectionName == "" && ref.Port == 0
}

// routeAcceptance is what a Gateway's controller reports about a route's current generation.
type routeAcceptance struct {
	accepted, rejected bool
	// waitingMessage is empty if the route is served.
	waitingMessage string
}

// readAcceptance reads the status that route has for gateway. If several controllers have
// written one, it returns the best, because a replaced controller may leave its entry behind.
func readAcceptance(route *unstructured.Unstructured, gateway types.NamespacedName) (routeAcceptance, error) {
	decoded, err := decodeObject[httpRoute](route)
	if err != nil {
		return routeAcceptance{}, err
	}
	notAcceptedMessage := fmt.Sprintf("waiting for gateway %s to accept the route", gateway)
	best := routeAcceptance{waitingMessage: notAcceptedMessage}
	for _, parent := range decoded.Status.Parents {
		if !parent.ParentRef.refersTo(gateway, route.GetNamespace()) {
			continue
		}
		current := parent.Conditions.dropOlderThan(route.GetGeneration())
		if !meta.IsStatusConditionTrue(current, "Accepted") {
			if cause := current.describeIf("Accepted", metav1.ConditionFalse, metav1.ConditionUnknown); cause != "" && !best.accepted {
				best = routeAcceptance{rejected: meta.IsStatusConditionFalse(current, "Accepted"), waitingMessage: notAcceptedMessage + ": " + cause}
			}
			continue
		}
		cause := cmp.Or(
			current.describeIf("ResolvedRefs", metav1.ConditionFalse, metav1.ConditionUnknown),
			current.describeIf("PartiallyInvalid", metav1.ConditionTrue))
		if cause == "" {
			return routeAcceptance{accepted: true}, nil
		}
		best = routeAcceptance{accepted: true, waitingMessage: fmt.Sprintf("waiting for gateway %s to serve the route: %s", gateway, cause)}
	}
	return best, nil
}

func (m *Manager) ensureHTTPRoute(ctx context.Context, p *plan) (status broker.ExposureStatus, _ error) {
	route, err := m.httpRoutes.Ensure(ctx, kube.Desired[*unstructured.Unstructured]{Owner: p.owner, Object: p.buildHTTPRoute()})
	if err != nil {
		return status, err
	}
	acceptance, err := readAcceptance(route, p.gateway)
	if err != nil {
		return status, err
	}
	status, err = m.readGatewayStatus(ctx, p, acceptance.accepted)
	if err != nil {
		return status, err
	}
	status.Waiting = joinMessages(acceptance.waitingMessage, status.Waiting)
	if acceptance.rejected {
		status.Endpoints = nil
	}
	return status, nil
}

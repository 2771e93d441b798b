package exposure

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/juju/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
)

// This file reads a Gateway, to report the endpoints of a route.

var gatewayAPI = schema.GroupVersion{Group: "gateway.networking.k8s.io", Version: "v1"}

// gatewayObject has the fields of a Gateway that this package reads.
type gatewayObject struct {
	Spec struct {
		Listeners []listener `json:"listeners"`
	} `json:"spec"`
	Status struct {
		Addresses []struct {
			Value string `json:"value"`
		} `json:"addresses"`
		Conditions conditions       `json:"conditions"`
		Listeners  []listenerStatus `json:"listeners"`
	} `json:"status"`
}

func decodeObject[T gatewayObject | httpRoute](object *unstructured.Unstructured) (decoded T, _ error) {
	err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &decoded)
	return decoded, errors.Annotatef(err, "decoding %q", object.GetName())
}

type conditions []metav1.Condition

// dropOlderThan returns a copy without the conditions that were observed before generation.
func (all conditions) dropOlderThan(generation int64) conditions {
	return slices.DeleteFunc(slices.Clone(all), func(c metav1.Condition) bool { return c.ObservedGeneration < generation })
}

// describeIf returns the reason and message of the condition of conditionType, if that has
// one of statuses. Otherwise it returns "".
func (all conditions) describeIf(conditionType string, statuses ...metav1.ConditionStatus) string {
	if c := meta.FindStatusCondition(all, conditionType); c != nil && slices.Contains(statuses, c.Status) {
		return kube.AppendDetail(cmp.Or(c.Reason, c.Type), c.Message)
	}
	return ""
}

// readGatewayStatus returns the endpoints at which the Gateway serves the route of p. A host
// often may not read a shared Gateway. The status then has no address, and waits for none.
func (m *Manager) readGatewayStatus(ctx context.Context, p *plan, isRouteAccepted bool) (status broker.ExposureStatus, _ error) {
	kind := m.getGatewayKind(p.gateway.Namespace)
	switch err := kind.Ready(ctx); {
	case errors.Is(err, errors.Forbidden):
		return broker.ExposureStatus{Endpoints: p.buildEndpoints(p.Hostname, false, 0, nil)}, nil
	case err != nil:
		return status, err
	}
	cached, found := kind.Cached(p.gateway.Name)
	if !found {
		return broker.ExposureStatus{Waiting: fmt.Sprintf("gateway %s does not exist", p.gateway)}, nil
	}
	gateway, err := decodeObject[gatewayObject](cached)
	if err != nil {
		return status, err
	}
	match, err := m.matchListeners(ctx, p, gateway, isRouteAccepted)
	if err != nil {
		return status, err
	}

	var addresses []string
	for _, address := range gateway.Status.Addresses {
		addresses = append(addresses, address.Value)
	}
	for _, l := range match.serving {
		host, _ := intersectHostnames(l.Hostname, p.Hostname)
		for _, endpoint := range p.buildEndpoints(host, l.Protocol == "HTTPS", uint16(l.Port), addresses) {
			if !slices.Contains(status.Endpoints, endpoint) {
				status.Endpoints = append(status.Endpoints, endpoint)
			}
		}
	}
	status.Warning = match.warning
	notReadyCause := cmp.Or(
		gateway.Status.Conditions.describeIf("Accepted", metav1.ConditionFalse),
		gateway.Status.Conditions.describeIf("Programmed", metav1.ConditionFalse))
	switch {
	case len(match.serving) == 0 && !match.isIncomplete:
		status.Waiting = fmt.Sprintf("no listener of gateway %s serves the route: %s", p.gateway, joinMessages(match.rejections...))
	case notReadyCause != "":
		status.Waiting = fmt.Sprintf("gateway %s is not ready: %s", p.gateway, notReadyCause)
	case len(addresses) == 0:
		status.Waiting = "waiting for the gateway's address; requests may be routed already"
	}
	return status, nil
}

// gatewayKinds has an informer for each namespace in which an exposure has named a Gateway.
type gatewayKinds struct {
	mu          sync.Mutex
	byNamespace map[string]*kube.Kind[*unstructured.Unstructured]
}

// getGatewayKind returns the informer for namespace, which it creates on the first call.
func (m *Manager) getGatewayKind(namespace string) *kube.Kind[*unstructured.Unstructured] {
	kinds := &m.gatewayKinds
	kinds.mu.Lock()
	defer kinds.mu.Unlock()
	if kind, found := kinds.byNamespace[namespace]; found {
		return kind
	}
	kind := kube.NewKind[*unstructured.Unstructured](m.config.Cluster, kube.Resource{
		Kind: gatewayAPI.WithKind("Gateway"), Plural: "gateways", Namespace: namespace, Optional: true, KeepForeign: true,
	})
	kind.Listen(func(gateway *unstructured.Unstructured) {
		m.notifyDependents(dependency{gatewayDependency, types.NamespacedName{Namespace: namespace, Name: gateway.GetName()}.String()})
	})
	if kinds.byNamespace == nil {
		kinds.byNamespace = map[string]*kube.Kind[*unstructured.Unstructured]{}
	}
	kinds.byNamespace[namespace] = kind
	return kind
}

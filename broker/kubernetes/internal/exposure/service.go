package exposure

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/state"
)

// This file exposes ports, through a LoadBalancer or NodePort Service.

// The default range of node ports. For an exposed port outside it, the cluster allocates one.
const minNodePort, maxNodePort = 30000, 32767

func (p *plan) getIPFamily() corev1.IPFamily {
	if len(p.backend.Spec.IPFamilies) == 0 {
		return corev1.IPv4Protocol
	}
	return p.backend.Spec.IPFamilies[0]
}

// listSourceRanges returns the sources that are in the backend's IP family.
func (p *plan) listSourceRanges() (ranges []string) {
	for _, source := range p.Sources {
		if source.Addr().Is4() == (p.getIPFamily() == corev1.IPv4Protocol) {
			ranges = append(ranges, source.String())
		}
	}
	return ranges
}

// disablesNodePorts reports whether the Service must have no node ports, which would
// bypass the source ranges.
func (p *plan) disablesNodePorts() bool {
	return len(p.Sources) > 0 && p.Options[optionNodePorts] != keepNodePorts
}

func (p *plan) validateBackend() error {
	switch {
	case len(p.backend.Spec.Selector) == 0:
		return kube.NotSupportedf("exposure: service %q has no selector, so no other Service can select its pods", p.backend.Name)
	case len(p.Sources) > 0 && len(p.listSourceRanges()) == 0:
		return kube.NotSupportedf("exposure: no source range is %s, as the service is, so every client could connect", p.getIPFamily())
	}
	return nil
}

// buildService returns a Service that selects the same pods as the backend.
func (p *plan) buildService() *corev1.Service {
	service := &corev1.Service{ObjectMeta: p.metadata, Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeLoadBalancer, Selector: p.backend.Spec.Selector, LoadBalancerSourceRanges: p.listSourceRanges(),
		IPFamilies: []corev1.IPFamily{p.getIPFamily()}, IPFamilyPolicy: new(corev1.IPFamilyPolicySingleStack),
	}}
	if p.exposureType == typeNodePort {
		service.Spec.Type = corev1.ServiceTypeNodePort
	} else {
		service.Spec.AllocateLoadBalancerNodePorts = new(!p.disablesNodePorts())
	}
	for _, exposed := range p.ports {
		port := corev1.ServicePort{
			Name: kube.FormatPortName(state.Port{Number: exposed.Number, Protocol: exposed.Protocol}),
			Port: int32(exposed.Number), Protocol: kube.ToProtocol(exposed.Protocol),
		}
		for _, target := range p.backend.Spec.Ports {
			if target.Port == int32(exposed.Target) && target.Protocol == port.Protocol {
				port.TargetPort = target.TargetPort
			}
		}
		if p.exposureType == typeNodePort && exposed.Number >= minNodePort && exposed.Number <= maxNodePort {
			port.NodePort = port.Port
		}
		service.Spec.Ports = append(service.Spec.Ports, port)
	}
	return service
}

// zeroNodePorts sets each nodePort to zero, because omitting the field keeps an allocated port.
func zeroNodePorts(service kube.Fields) {
	for _, port := range service["spec"].(kube.Fields)["ports"].([]any) {
		port.(kube.Fields)["nodePort"] = int64(0)
	}
}

// listBypassRemovals returns edits that remove each field of service that bypasses the source
// ranges. Another field manager may own those fields, so an apply would not remove them.
func (p *plan) listBypassRemovals(service *corev1.Service) (edits []kube.Edit) {
	if len(p.Sources) > 0 && len(service.Spec.ExternalIPs) > 0 {
		edits = append(edits, kube.Edit{Path: "/spec/externalIPs", Value: nil})
	}
	for i, port := range service.Spec.Ports {
		if p.disablesNodePorts() && port.NodePort != 0 {
			edits = append(edits, kube.Edit{Path: fmt.Sprintf("/spec/ports/%d/nodePort", i), Value: 0})
		}
	}
	return edits
}

// isWidenedBy reports whether object accepts clients from outside p.Sources.
func (p *plan) isWidenedBy(object metav1.Object) bool {
	service, isService := object.(*corev1.Service)
	if !isService || len(p.Sources) == 0 {
		return false
	}
	isUnexpectedRange := func(text string) bool {
		source, err := netip.ParsePrefix(text)
		return err != nil || !slices.Contains(p.Sources, source)
	}
	ranges := service.Spec.LoadBalancerSourceRanges
	// The ranges are of one IP family, and some load balancers leave a family with no range open.
	isDualStack := len(service.Spec.IPFamilies) > 1
	return len(p.listBypassRemovals(service)) > 0 || isDualStack || len(ranges) == 0 || slices.ContainsFunc(ranges, isUnexpectedRange)
}

func (m *Manager) ensureService(ctx context.Context, p *plan) (status broker.ExposureStatus, _ error) {
	desired := kube.Desired[*corev1.Service]{Owner: p.owner, Object: p.buildService()}
	if p.disablesNodePorts() {
		desired.Spell = zeroNodePorts
		status.Warning = fmt.Sprintf("source ranges disable node ports, so a load balancer that routes through nodes carries no traffic; "+
			"for such a load balancer, set the option %s to %q", optionNodePorts, keepNodePorts)
	}
	service, err := m.config.Services.Ensure(ctx, desired)
	if err == nil {
		service, err = m.config.Services.Edit(ctx, service, p.listBypassRemovals(service)...)
	}
	if err != nil {
		return broker.ExposureStatus{}, err
	}

	var addresses []string
	if p.exposureType == typeNodePort {
		addresses = []string{m.findNodeAddress(p.Application)}
	}
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		addresses = append(addresses, cmp.Or(ingress.IP, ingress.Hostname))
	}
	if len(addresses) == 0 {
		status.Waiting = "waiting for the load balancer's address"
	}
	for _, address := range addresses {
		for _, port := range service.Spec.Ports {
			if p.exposureType == typeNodePort {
				port.Port = port.NodePort
			}
			status.Endpoints = append(status.Endpoints, state.Endpoint{Address: address, Port: kube.ToStatePort(port.Port, port.Protocol)})
		}
	}
	return status, nil
}

// findNodeAddress returns the address of a node that runs a pod of app, or "" if there is
// none. It reads the pods, so that a host needs no permission to read nodes.
func (m *Manager) findNodeAddress(app state.Ref) string {
	var addresses []string
	for _, pod := range m.config.Pods.Owned(kube.NewWorkloadOwner(app)) {
		if pod.Status.HostIP != "" {
			addresses = append(addresses, pod.Status.HostIP)
		}
	}
	if len(addresses) == 0 {
		return ""
	}
	return slices.Min(addresses)
}

package exposure

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/state"
)

// This file handles a backend that still has the ports of an earlier revision. An exposure
// that predates the rollout keeps them. One that was written for the current revision does not
// default to them, because they may have been private.

// These are stored in users' clusters, so they never change.
const (
	// annotationCurrentPorts is on a backend, and lists the names of the current revision's ports.
	annotationCurrentPorts = "chandler-current-ports"
	// annotationCurrentPortsOnly is on an exposure that was written during the backend's rollout.
	annotationCurrentPortsOnly = "chandler-current-ports-only"
)

// SetCurrentPorts records which ports of backend the current revision has, and in what order.
func SetCurrentPorts(backend *corev1.Service, ports []state.Port) {
	var names []string
	for _, port := range ports {
		names = append(names, kube.FormatPortName(port))
	}
	metav1.SetMetaDataAnnotation(&backend.ObjectMeta, annotationCurrentPorts, strings.Join(names, ","))
}

// restrictToCurrentPorts sets annotationCurrentPortsOnly on p, unless p predates the rollout of backend.
func (m *Manager) restrictToCurrentPorts(p *plan, backend *corev1.Service) {
	if metav1.HasAnnotation(backend.ObjectMeta, annotationCurrentPorts) &&
		!p.predatesRollout(m.config.Services) && !p.predatesRollout(m.ingresses) && !p.predatesRollout(m.httpRoutes) {
		p.metadata.Annotations[annotationCurrentPortsOnly] = "true"
	}
}

func (p *plan) predatesRollout[T kube.Object](kind *kube.Kind[T]) bool {
	existing, found := kind.Cached(p.metadata.Name)
	return found && existing.GetAnnotations()[annotationDigest] == p.metadata.Annotations[annotationDigest] &&
		existing.GetAnnotations()[annotationCurrentPortsOnly] == ""
}

// listBackendPorts returns the ports of backend that p may use. The first is the default target.
func (p *plan) listBackendPorts(backend *corev1.Service) (ports []state.Port) {
	available := backend.Spec.Ports
	if metav1.HasAnnotation(p.metadata, annotationCurrentPortsOnly) {
		available = nil
		for name := range strings.SplitSeq(backend.Annotations[annotationCurrentPorts], ",") {
			if i := slices.IndexFunc(backend.Spec.Ports, func(port corev1.ServicePort) bool { return port.Name == name }); i >= 0 {
				available = append(available, backend.Spec.Ports[i])
			}
		}
		for _, port := range backend.Spec.Ports {
			if p.isExplicitTarget(port.Port) {
				available = append(available, port)
			}
		}
	}
	for _, port := range available {
		ports = append(ports, kube.ToStatePort(port.Port, port.Protocol))
	}
	return ports
}

func (p *plan) isExplicitTarget(number int32) bool {
	return int32(p.Target) == number || slices.ContainsFunc(p.Ports, func(port state.ExposedPort) bool { return int32(port.Target) == number })
}

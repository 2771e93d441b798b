package kubernetes

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/exposure"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
	"github.com/chandler-go/chandler/state"
)

// This file builds the Service of an application. A port stays in it while any unit has that port.

// namePorts names the declared ports of the units' pod. A Service sends the traffic for a
// named port only to the pods that have it.
func (p *plan) namePorts() {
	ports := mainContainer(&p.units.Spec).Ports
	for _, declared := range p.Spec.Ports {
		if i := findContainerPort(ports, declared); i >= 0 && ports[i].Name == "" {
			ports[i].Name = kube.FormatPortName(declared)
		}
	}
}

// findContainerPort returns an index in ports, or -1.
func findContainerPort(ports []corev1.ContainerPort, port state.Port) int {
	return slices.IndexFunc(ports, func(other corev1.ContainerPort) bool {
		return other.ContainerPort == int32(port.Number) && other.Protocol == kube.ToProtocol(port.Protocol)
	})
}

// listDeclaredPorts returns the Spec.Ports of a pod. The ports that others have added have no variable.
func listDeclaredPorts(pod *corev1.PodSpec) (ports []state.Port) {
	main := mainContainer(pod)
	for _, port := range main.Ports {
		variable := state.PortVariable(uint16(port.ContainerPort))
		if slices.ContainsFunc(main.Env, func(v corev1.EnvVar) bool { return v.Name == variable }) {
			ports = append(ports, kube.ToStatePort(port.ContainerPort, port.Protocol))
		}
	}
	return ports
}

// appendNewPorts appends those of added that ports lacks.
func appendNewPorts(ports, added []state.Port) []state.Port {
	for _, port := range added {
		if port.Protocol = port.Protocol.OrTCP(); !slices.Contains(ports, port) {
			ports = append(ports, port)
		}
	}
	return ports
}

// buildUnitsService returns nil if no revision has a port. p must have its digest.
func (b *Broker) buildUnitsService(p *plan) *corev1.Service {
	var oldPorts []state.Port
	podSpecs := []*corev1.PodSpec{&p.units.Spec}
	if p.stable != nil {
		oldPorts, podSpecs = appendNewPorts(nil, p.stable.Spec.Ports), append(podSpecs, &p.stable.units.Spec)
	}
	var readyCurrentCount, readyOldCount int
	for _, pod := range b.unitPods(p.owner) {
		if podinfo.HasEnded(pod) {
			continue
		}
		readyCount := &readyCurrentCount
		if getDigest(pod) != p.digest() {
			oldPorts, podSpecs, readyCount = appendNewPorts(oldPorts, listDeclaredPorts(&pod.Spec)), append(podSpecs, &pod.Spec), &readyOldCount
		}
		if isLive(pod) && isReady(pod) {
			*readyCount++
		}
	}

	// The first port is the default target of an exposure, so it is the one that most units have.
	currentPorts := appendNewPorts(nil, p.Spec.Ports)
	ports := appendNewPorts(slices.Clone(oldPorts), currentPorts)
	if readyCurrentCount > readyOldCount {
		ports = appendNewPorts(slices.Clone(currentPorts), oldPorts)
	}
	if len(ports) == 0 {
		return nil
	}
	service := serviceOf(p.Application.Name, b.cluster.ComponentSelector(p.owner, kube.ComponentUnit), ports)
	if !slices.Equal(ports, currentPorts) {
		exposure.SetCurrentPorts(service, currentPorts)
	}
	for i, port := range ports {
		if name := selectTargetName(podSpecs, port); name != "" {
			service.Spec.Ports[i].TargetPort = intstr.FromString(name)
		}
	}
	return service
}

// selectTargetName returns the name of port if some pods lack it, and all others agree on that name.
func selectTargetName(podSpecs []*corev1.PodSpec, port state.Port) string {
	var names []string
	for _, pod := range podSpecs {
		ports := mainContainer(pod).Ports
		if i := findContainerPort(ports, port); i >= 0 {
			names = append(names, ports[i].Name)
		}
	}
	if len(names) == len(podSpecs) || len(slices.Compact(names)) != 1 {
		return ""
	}
	return names[0]
}

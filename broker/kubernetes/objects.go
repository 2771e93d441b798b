package kubernetes

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/state"
)

// This file builds the objects that workloads and the model operator share.

// singleton returns a Deployment whose old pod has gone before its new one starts.
func singleton(name string, selector map[string]string, pod corev1.PodTemplateSpec) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(1)), Selector: &metav1.LabelSelector{MatchLabels: selector}, Template: pod,
		Strategy: appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType},
	}}
}

func serviceOf(name string, selector map[string]string, ports []state.Port) *corev1.Service {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeClusterIP, Selector: selector}}
	for _, port := range ports {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{
			Name: kube.FormatPortName(port), Protocol: kube.ToProtocol(port.Protocol), Port: int32(port.Number), TargetPort: intstr.FromInt32(int32(port.Number)),
		})
	}
	return service
}

func (b *Broker) ensureDeployment(ctx context.Context, owner kube.Owner, d *appsv1.Deployment) error {
	_, err := b.deployments.Ensure(ctx, kube.Desired[*appsv1.Deployment]{Owner: owner, Object: d, Defaults: kube.PodDefaults(d.Spec.Template.Spec)})
	return err
}

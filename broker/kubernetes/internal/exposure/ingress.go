package exposure

import (
	"cmp"
	"context"

	"github.com/juju/errors"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v7/fieldpath"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
)

func (p *plan) buildIngress() *networkingv1.Ingress {
	backend := &networkingv1.IngressServiceBackend{Name: p.backend.Name, Port: networkingv1.ServiceBackendPort{Number: int32(p.ports[0].Target)}}
	ingress := &networkingv1.Ingress{ObjectMeta: p.metadata, Spec: networkingv1.IngressSpec{Rules: []networkingv1.IngressRule{{
		Host: p.Hostname,
		IngressRuleValue: networkingv1.IngressRuleValue{HTTP: &networkingv1.HTTPIngressRuleValue{Paths: []networkingv1.HTTPIngressPath{{
			Path: p.getPathPrefix(), PathType: new(networkingv1.PathTypePrefix), Backend: networkingv1.IngressBackend{Service: backend},
		}}}},
	}}}}
	if p.ingressClass != "" {
		ingress.Spec.IngressClassName = &p.ingressClass
	}
	if p.TLSSecret != "" {
		ingress.Spec.TLS = []networkingv1.IngressTLS{{Hosts: []string{p.Hostname}, SecretName: p.TLSSecret}}
	}
	return ingress
}

func (m *Manager) ensureIngress(ctx context.Context, p *plan) (status broker.ExposureStatus, _ error) {
	desired := p.buildIngress()
	ingress, err := m.ingresses.Ensure(ctx, kube.Desired[*networkingv1.Ingress]{
		Owner: p.owner, Object: desired,
		Defaults: func(ctx context.Context) ([]kube.Default, error) { return m.fetchDefaultClass(ctx, desired) },
	})
	if err == nil && ingress.Spec.DefaultBackend != nil {
		// Another client has added a default backend, which would serve every hostname and path.
		ingress, err = m.ingresses.Edit(ctx, ingress, kube.Edit{Path: "/spec/defaultBackend", Value: nil})
	}
	if err != nil {
		return status, err
	}
	var addresses []string
	for _, entry := range ingress.Status.LoadBalancer.Ingress {
		addresses = append(addresses, cmp.Or(entry.IP, entry.Hostname))
	}
	status.Endpoints = p.buildEndpoints(p.Hostname, p.TLSSecret != "", 0, addresses)
	if len(addresses) == 0 {
		status.Waiting = "waiting for the ingress controller to report an address; requests may be routed already"
	}
	return status, nil
}

// fetchDefaultClass returns the cluster's default ingress class, unless desired has a class.
//
// Admission sets the default only on a create, and a host has no permission to read the
// classes, so this makes a dry-run create. That Ingress has no rule, because controllers
// refuse a second Ingress for the same host and path.
func (m *Manager) fetchDefaultClass(ctx context.Context, desired *networkingv1.Ingress) ([]kube.Default, error) {
	if desired.Spec.IngressClassName != nil {
		return nil, nil
	}
	defaulted, err := m.ingresses.Preview(ctx, &networkingv1.Ingress{
		ObjectMeta: metav1.ObjectMeta{GenerateName: desired.Name, Labels: desired.Labels, Annotations: desired.Annotations},
		Spec:       networkingv1.IngressSpec{DefaultBackend: &desired.Spec.Rules[0].HTTP.Paths[0].Backend},
	})
	if errors.Is(err, errors.Forbidden) || errors.Is(err, errors.NotValid) {
		// A quota or policy that refuses another Ingress must not block the update, so keep the current class.
		defaulted, _, err = m.ingresses.Get(ctx, desired.Name)
	}
	if err != nil {
		return nil, err
	}
	return []kube.Default{{Path: fieldpath.MakePathOrDie("spec", "ingressClassName"), Value: defaulted.Spec.IngressClassName}}, nil
}

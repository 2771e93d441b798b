package exposure

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/juju/errors"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/state"
)

// These are stored in users' clusters, so they never change.
const (
	// nameSuffix follows the application's name in the name of its exposure.
	nameSuffix = "--exposed"
	// annotationDigest is the digest of the state.Exposure that an object was created for.
	annotationDigest = "chandler-exposure"
)

// The keys of state.Exposure.Options.
const (
	optionType         = "type"
	optionIngressClass = "ingress-class"
	optionGateway      = "gateway"
	optionNodePorts    = "node-ports"
)

// keepNodePorts is the only valid value of optionNodePorts.
const keepNodePorts = "keep"

// exposureType is a value of optionType. Footprints store these values.
type exposureType string

const (
	typeIngress      exposureType = "ingress"
	typeHTTPRoute    exposureType = "httproute"
	typeLoadBalancer exposureType = "loadbalancer"
	typeNodePort     exposureType = "nodeport"
)

// typeByOption has the only exposure type that accepts each option.
var typeByOption = map[string]exposureType{optionIngressClass: typeIngress, optionGateway: typeHTTPRoute, optionNodePorts: typeLoadBalancer}

// plan is a desired exposure with its options parsed and its defaults applied.
type plan struct {
	broker.Exposure
	owner        kube.Owner
	metadata     metav1.ObjectMeta
	exposureType exposureType
	backendName  string
	ingressClass string
	gateway      types.NamespacedName

	// resolvePorts sets these.
	backend *corev1.Service
	ports   []state.ExposedPort
}

// newPlan validates desired. It makes no request, so a refusal has written nothing.
func (m *Manager) newPlan(desired broker.Exposure) (*plan, error) {
	if err := cmp.Or(kube.ValidateApplication(desired.Application), desired.Validate()); err != nil {
		return nil, err
	}
	digest, err := kube.Hash(desired.Exposure)
	if err != nil {
		return nil, err
	}
	p := &plan{
		Exposure: desired,
		owner:    newOwner(desired.Application),
		metadata: metav1.ObjectMeta{
			Name:        desired.Application.Name + nameSuffix,
			Annotations: labels.Merge(desired.Annotations, labels.Set{annotationDigest: digest}),
		},
		exposureType: exposureType(strings.ToLower(desired.Options[optionType])),
		backendName:  cmp.Or(desired.Service, desired.Application.Name),
		ingressClass: cmp.Or(desired.Options[optionIngressClass], m.config.IngressClass),
		gateway:      m.config.Gateway,
	}
	if option := desired.Options[optionGateway]; option != "" {
		p.gateway = types.NamespacedName{Name: option}
		if namespace, name, hasNamespace := strings.Cut(option, "/"); hasNamespace {
			p.gateway = types.NamespacedName{Namespace: namespace, Name: name}
		}
	}
	p.gateway.Namespace = cmp.Or(p.gateway.Namespace, m.config.Cluster.Namespace)
	p.exposureType = cmp.Or(p.exposureType, p.selectDefaultType())
	return p, errors.Annotate(p.validate(), "exposure")
}

func (p *plan) selectDefaultType() exposureType {
	switch {
	case p.Hostname == "":
		return typeLoadBalancer
	case p.gateway.Name != "" && p.Options[optionIngressClass] == "":
		return typeHTTPRoute
	}
	return typeIngress
}

func (p *plan) validate() error {
	for _, key := range slices.Sorted(maps.Keys(p.Options)) {
		if key != optionType && typeByOption[key] != p.exposureType {
			return kube.NotSupportedf("option %q: the options are %s, %s for an Ingress, %s for an HTTPRoute, and %s for a LoadBalancer",
				key, optionType, optionIngressClass, optionGateway, optionNodePorts)
		}
	}
	routesByHostname := p.exposureType == typeIngress || p.exposureType == typeHTTPRoute
	_, hasRangesAnnotation := p.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey]
	nodePorts, hasNodePorts := p.Options[optionNodePorts]
	switch {
	case hasNodePorts && nodePorts != keepNodePorts:
		return kube.NotSupportedf("option %s %q: must be %q, or omitted", optionNodePorts, nodePorts, keepNodePorts)
	case hasRangesAnnotation:
		return kube.NotSupportedf("annotation %q: node ports would bypass it; give the ranges as sources", corev1.AnnotationLoadBalancerSourceRangesKey)
	case !routesByHostname && p.exposureType != typeLoadBalancer && p.exposureType != typeNodePort:
		return kube.NotSupportedf("type %q: must be one of %q", p.exposureType, []exposureType{typeIngress, typeHTTPRoute, typeLoadBalancer, typeNodePort})
	case routesByHostname != (p.Hostname != ""):
		return kube.NotSupportedf("type %q: a hostname needs %s or %s, and ports need %s or %s",
			p.exposureType, typeIngress, typeHTTPRoute, typeLoadBalancer, typeNodePort)
	case len(p.Sources) > 0 && p.exposureType != typeLoadBalancer:
		return kube.NotSupportedf("source ranges cannot be enforced by %s; they need %s", p.exposureType, typeLoadBalancer)
	case p.exposureType == typeHTTPRoute && p.gateway.Name == "":
		return kube.NotSupportedf("an HTTPRoute needs the option %s", optionGateway)
	case p.exposureType == typeHTTPRoute && p.TLSSecret != "":
		return kube.NotSupportedf("a TLS secret cannot be set on an HTTPRoute; it belongs to the Gateway")
	}
	return cmp.Or(kube.ValidateMetadata("metadata", p.metadata), p.validateRouting())
}

func (p *plan) listDependencies() []dependency {
	dependencies := []dependency{{serviceDependency, p.backendName}}
	switch p.exposureType {
	case typeHTTPRoute:
		dependencies = append(dependencies, dependency{gatewayDependency, p.gateway.String()})
	case typeNodePort:
		dependencies = append(dependencies, dependency{podsDependency, string(p.Application.UID)})
	}
	return dependencies
}

// resolvePorts maps the exposed ports to those of backend.
func (p *plan) resolvePorts(backend *corev1.Service) (err error) {
	p.backend = backend
	p.ports, err = broker.ResolvePorts(p.Exposure.Exposure, p.listBackendPorts(backend))
	if err != nil || p.Hostname != "" {
		return err
	}
	return p.validateBackend()
}

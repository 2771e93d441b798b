package exposure

import (
	"cmp"
	"fmt"
	"regexp"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
)

// This file has what an Ingress and an HTTPRoute share.

const maxPathLength = 1024

var (
	// Both kinds accept a path that matches pathPattern and does not match unnormalizedPathPattern.
	pathPattern             = regexp.MustCompile(`^([-A-Za-z0-9/._~!$&'()*+,;=:@]|%[0-9a-fA-F]{2})*$`)
	unnormalizedPathPattern = regexp.MustCompile(`//|/\.\.?(/|$)|%2[fF]`)

	// ipv4Pattern matches what an Ingress parses as an IP address, which includes leading zeros.
	ipv4Pattern = regexp.MustCompile(`^[0-9]+(\.[0-9]+){3}$`)
)

// annotationIngressClass is the deprecated equivalent of spec.ingressClassName.
const annotationIngressClass = "kubernetes.io/ingress.class"

func (p *plan) validateRouting() error {
	annotatedClass, hasClassAnnotation := p.Annotations[annotationIngressClass]
	switch {
	case len(p.Hostname) > validation.DNS1123SubdomainMaxLength || ipv4Pattern.MatchString(p.Hostname):
		return invalid.Errorf("hostname %.80q: must be a DNS name of at most %d characters", p.Hostname, validation.DNS1123SubdomainMaxLength)
	case p.exposureType == typeIngress && hasClassAnnotation && p.ingressClass != "" && annotatedClass != p.ingressClass:
		return invalid.Errorf("annotation %q: must match the ingress class %q", annotationIngressClass, p.ingressClass)
	case len(p.Path) > maxPathLength || !pathPattern.MatchString(p.Path) || unnormalizedPathPattern.MatchString(p.Path):
		return invalid.Errorf(`path %.80q: must be a plain URL path, with no "//", "." or ".." segments`, p.Path)
	case p.exposureType == typeIngress:
		return kube.ValidateOptionalName(optionIngressClass, p.ingressClass, validation.IsDNS1123Subdomain)
	case p.exposureType == typeHTTPRoute:
		return cmp.Or(kube.ValidateOptionalName(optionGateway, p.gateway.Name, validation.IsDNS1123Subdomain),
			kube.ValidateOptionalName(optionGateway, p.gateway.Namespace, validation.IsDNS1123Label))
	}
	return nil
}

func (p *plan) getPathPrefix() string { return cmp.Or(p.Path, "/") }

// buildEndpoints returns an endpoint for each address. With no addresses it returns one that
// has only a URL, because requests may be routed before an address is reported. A port of
// zero is the scheme's default.
func (p *plan) buildEndpoints(host string, usesTLS bool, port uint16, addresses []string) (endpoints []state.Endpoint) {
	scheme, defaultPort := "http", uint16(80)
	if usesTLS {
		scheme, defaultPort = "https", 443
	}
	port = cmp.Or(port, defaultPort)
	if port != defaultPort {
		host += fmt.Sprint(":", port)
	}
	if len(addresses) == 0 {
		addresses = []string{""}
	}
	for _, address := range addresses {
		endpoints = append(endpoints, state.Endpoint{
			Address: address, Port: state.Port{Number: port, Protocol: state.TCP}, URL: scheme + "://" + host + p.getPathPrefix(),
		})
	}
	return endpoints
}

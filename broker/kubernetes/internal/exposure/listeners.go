package exposure

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/juju/errors"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// This file has the Gateway API's rules for which listeners accept a route.

type listener struct {
	Name          string `json:"name"`
	Hostname      string `json:"hostname"`
	Port          int32  `json:"port"`
	Protocol      string `json:"protocol"`
	AllowedRoutes struct {
		Namespaces struct {
			From     string                `json:"from"`
			Selector *metav1.LabelSelector `json:"selector"`
		} `json:"namespaces"`
		Kinds []routeKind `json:"kinds"`
	} `json:"allowedRoutes"`
}

type listenerStatus struct {
	Name           string      `json:"name"`
	SupportedKinds []routeKind `json:"supportedKinds"`
	Conditions     conditions  `json:"conditions"`
}

type routeKind struct {
	Group *string `json:"group"`
	Kind  string  `json:"kind"`
}

// allowsHTTPRoutes is true for an empty list, in which case the listener's protocol decides.
func allowsHTTPRoutes(kinds []routeKind) bool {
	return len(kinds) == 0 || slices.ContainsFunc(kinds, func(k routeKind) bool {
		return k.Kind == "HTTPRoute" && (k.Group == nil || *k.Group == gatewayAPI.Group)
	})
}

// coversHostname reports whether outer matches every name that inner does. Either may be
// empty, which matches all names, or have a wildcard, which matches one label or more.
func coversHostname(outer, inner string) bool {
	suffix, isWildcard := strings.CutPrefix(outer, "*")
	return outer == "" || outer == inner || isWildcard && strings.HasSuffix(inner, suffix)
}

// intersectHostnames returns the narrower of a and b, and whether any name matches both.
func intersectHostnames(a, b string) (_ string, intersects bool) {
	if coversHostname(a, b) {
		return b, true
	}
	return a, coversHostname(b, a)
}

// describeMismatch says why the listener's spec excludes an HTTPRoute for hostname, or returns "".
func (l listener) describeMismatch(hostname string) string {
	switch _, intersects := intersectHostnames(l.Hostname, hostname); {
	case l.Protocol != "HTTP" && l.Protocol != "HTTPS":
		return "has the protocol " + l.Protocol
	case !intersects:
		return "has the hostname " + l.Hostname
	case !allowsHTTPRoutes(l.AllowedRoutes.Kinds):
		return "allows no HTTPRoutes"
	}
	return ""
}

// describeNotReady says why the listener does not serve the HTTPRoutes that it allows, or returns "".
func (l listener) describeNotReady(statuses []listenerStatus) string {
	i := slices.IndexFunc(statuses, func(s listenerStatus) bool { return s.Name == l.Name })
	switch {
	case len(statuses) == 0:
		return "" // The controller reports no listener statuses at all.
	case i < 0:
		return "no status yet"
	case !allowsHTTPRoutes(statuses[i].SupportedKinds):
		return "HTTPRoutes are not supported"
	}
	reported := statuses[i].Conditions
	return cmp.Or(
		reported.describeIf("Accepted", metav1.ConditionFalse),
		reported.describeIf("Conflicted", metav1.ConditionTrue),
		reported.describeIf("Programmed", metav1.ConditionFalse, metav1.ConditionUnknown))
}

// allowsNamespace reports whether the listener allows routes from routeNamespace. It calls
// fetchLabels, for that namespace's labels, only if the namespace's name does not decide.
func (l listener) allowsNamespace(routeNamespace, gatewayNamespace string, fetchLabels func() (labels.Set, error)) (bool, error) {
	allowed := l.AllowedRoutes.Namespaces
	switch allowed.From {
	case "", "Same":
		return routeNamespace == gatewayNamespace, nil
	case "Selector":
		selector, err := metav1.LabelSelectorAsSelector(allowed.Selector)
		if err != nil {
			selector = labels.Nothing()
		}
		namespaceLabels := labels.Set{corev1.LabelMetadataName: routeNamespace}
		requirements, _ := selector.Requirements()
		if slices.ContainsFunc(requirements, func(r labels.Requirement) bool { return !namespaceLabels.Has(r.Key()) }) {
			if namespaceLabels, err = fetchLabels(); err != nil {
				return false, err
			}
		}
		return selector.Matches(namespaceLabels), nil
	}
	return allowed.From == "All", nil
}

// listenerMatch is the result of matching one route against a Gateway's listeners.
type listenerMatch struct {
	serving []listener
	// rejections has a reason for each listener that does not serve the route.
	rejections []string
	// isIncomplete is true if a listener selects namespaces by labels that the host may not read.
	isIncomplete bool
	warning      string
}

func (m *Manager) matchListeners(ctx context.Context, p *plan, gateway gatewayObject, isRouteAccepted bool) (match listenerMatch, _ error) {
	cluster := m.config.Cluster
	fetchLabels := sync.OnceValues(func() (labels.Set, error) { return cluster.NamespaceLabels(ctx) })
	var (
		undecided []listener
		// candidateCount is the number of listeners that can have accepted the route.
		candidateCount int
	)
	for _, l := range gateway.Spec.Listeners {
		if mismatch := l.describeMismatch(p.Hostname); mismatch != "" {
			match.rejections = append(match.rejections, l.Name+" "+mismatch)
			continue
		}
		isAllowed, err := l.allowsNamespace(cluster.Namespace, p.gateway.Namespace, fetchLabels)
		if err != nil && !errors.Is(err, errors.Forbidden) {
			return match, err
		}
		if err == nil && !isAllowed {
			match.rejections = append(match.rejections, l.Name+" allows no routes from namespace "+cluster.Namespace)
			continue
		}
		candidateCount++
		switch cause := l.describeNotReady(gateway.Status.Listeners); {
		case cause != "":
			match.rejections = append(match.rejections, l.Name+" is not ready: "+cause)
		case isAllowed:
			match.serving = append(match.serving, l)
		default:
			undecided = append(undecided, l)
		}
	}
	if isRouteAccepted && candidateCount == 1 {
		match.serving = append(match.serving, undecided...)
		undecided = nil
	}
	match.isIncomplete = len(undecided) > 0
	if match.isIncomplete {
		_, err := fetchLabels()
		match.warning = fmt.Sprintf("endpoints may be missing, since listener %s selects namespaces by label: %v", undecided[0].Name, err)
	}
	match.warning = joinMessages(match.warning, describeShadowing(p.Hostname, gateway.Spec.Listeners, append(undecided, match.serving...)))
	return match, nil
}

// describeShadowing returns a warning if a listener that does not serve the route matches
// hostname more specifically than a serving listener on the same port. The Gateway API
// recommends, but does not require, that the more specific listener gets the requests.
func describeShadowing(hostname string, all, serving []listener) string {
	for _, l := range serving {
		host, _ := intersectHostnames(l.Hostname, hostname)
		best := l
		for _, other := range all {
			if other.Port == l.Port && other.Protocol == l.Protocol && coversHostname(other.Hostname, host) && !coversHostname(other.Hostname, best.Hostname) {
				best = other
			}
		}
		if !slices.ContainsFunc(serving, func(candidate listener) bool { return candidate.Name == best.Name }) {
			return fmt.Sprintf("listener %s does not serve the route, and may receive its requests on port %d", best.Name, best.Port)
		}
	}
	return ""
}

package kubernetes_test

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
)

// gatewayCase is a Gateway whose controller the test plays. Objects are in YAML,
// where $NS is the model's namespace and $GATEWAY a reference to the Gateway.
type gatewayCase struct {
	hostname      string // default "a.example"
	sameNamespace bool
	listeners     string // default: one that takes everything
	status        string // besides an address
	parents       string // default: accepted by the Gateway

	urls             []string
	waiting, warning string
}

const (
	gatewayOpenToAll = `protocol: HTTP, allowedRoutes: {namespaces: {from: All}}`
	gatewayByLabel   = `protocol: HTTP, allowedRoutes: {namespaces: {from: Selector, selector: {matchLabels: {team: %s}}}}`
)

func gatewayCondition(conditionType, status, reason string) string {
	return fmt.Sprintf(`{type: %s, status: %q, reason: %s, message: "", observedGeneration: 1, lastTransitionTime: "2020-01-01T00:00:00Z"}`, conditionType, status, reason)
}

func gatewayParent(ref string, conditions ...string) string {
	return fmt.Sprintf(`{controllerName: test.example/controller, parentRef: %s, conditions: [%s]}`, ref, strings.Join(conditions, ", "))
}

var gatewayAccepts = gatewayCondition("Accepted", "True", "Accepted")

// gatewayRig has a host that can read Gateways, in a namespace of the team blue.
func gatewayRig(t *testing.T, more ...rbacv1.PolicyRule) exposureRig {
	t.Parallel()
	r := exposureRig{newRig(t)}
	r.Router()
	r.Grant(append(more, rbacv1.PolicyRule{APIGroups: []string{exposureRoutes.Group}, Resources: []string{"gateways"}, Verbs: []string{"list", "watch"}})...)
	r.mayList(exposureRoutes.GroupVersion().WithResource("gateways"), true)
	_, err := r.Admin.CoreV1().Namespaces().Patch(t.Context(), r.Namespace, types.MergePatchType, []byte(`{"metadata": {"labels": {"team": "blue"}}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	require.NoError(t, r.broker.EnsureWorkload(r.patient(), wireWorkload("back")))
	return r
}

func (r exposureRig) checkGateway(t *testing.T, name string, c gatewayCase) {
	name = strings.ToLower(name)
	namespace, gatewayName := "default", r.Namespace+"-"+name
	if c.sameNamespace {
		namespace = r.Namespace
	}
	fill := strings.NewReplacer("$NS", r.Namespace, "$NAME", gatewayName, "$GATEWAY", fmt.Sprintf("{namespace: %s, name: %s}", namespace, gatewayName))
	asJSON := func(text string) []byte {
		data, err := yaml.ToJSON([]byte("---\n" + fill.Replace(text)))
		require.NoError(t, err)
		return data
	}

	var gateway unstructured.Unstructured
	require.NoError(t, gateway.UnmarshalJSON(asJSON(`{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: $NAME},
		spec: {gatewayClassName: unserved, listeners: [`+cmp.Or(c.listeners, `{name: web, port: 80, `+gatewayOpenToAll+`}`)+`]}}`)))
	gateways := r.Dynamic.Resource(exposureRoutes.GroupVersion().WithResource("gateways")).Namespace(namespace)
	_, err := gateways.Create(t.Context(), &gateway, metav1.CreateOptions{})
	require.NoError(t, err)
	defer func() { assert.NoError(t, gateways.Delete(t.Context(), gatewayName, metav1.DeleteOptions{})) }()
	_, err = gateways.Patch(t.Context(), gatewayName, types.MergePatchType, asJSON(`{status: {addresses: [{value: 192.0.2.1}], `+c.status+`}}`), metav1.PatchOptions{}, "status")
	require.NoError(t, err)

	want := broker.Exposure{Application: state.Ref{UID: state.NewUID(), Name: name}, Exposure: state.Exposure{
		Hostname: cmp.Or(c.hostname, "a.example"), Service: "back", Options: map[string]string{"gateway": namespace + "/" + gatewayName},
	}}
	_, err = r.broker.EnsureExposure(r.patient(), want)
	require.NoError(t, err)
	r.patch(exposureRoutes, want.Application, string(asJSON(`{status: {parents: [`+cmp.Or(c.parents, gatewayParent("$GATEWAY", gatewayAccepts))+`]}}`)), "status")

	// A new broker lists, and so has seen both statuses.
	status, err := r.restart().EnsureExposure(r.patient(), want)
	require.NoError(t, err)
	var urls []string
	for _, endpoint := range status.Endpoints {
		urls = append(urls, endpoint.URL)
	}
	assert.ElementsMatch(t, c.urls, urls)
	for _, message := range [][2]string{{c.waiting, status.Waiting}, {c.warning, status.Warning}} {
		assert.Contains(t, message[1], message[0])
		assert.Equal(t, message[0] == "", message[1] == "", message[1])
	}
}

func (r exposureRig) checkGateways(cases map[string]gatewayCase) {
	for name, c := range cases {
		r.t.Run(name, func(t *testing.T) { r.checkGateway(t, name, c) })
	}
}

func TestRouteToPodsIsCompleteOnlyOnItsOwnGatewaysWord(t *testing.T) {
	usual, refuses := []string{"http://a.example/"}, gatewayCondition("Accepted", "False", "NotAllowedByListeners")
	gatewayRig(t).checkGateways(map[string]gatewayCase{
		"Resolved": {parents: gatewayParent("$GATEWAY", gatewayAccepts, gatewayCondition("ResolvedRefs", "True", "ResolvedRefs")), urls: usual},
		"Unresolved": {
			parents: gatewayParent("$GATEWAY", gatewayAccepts, gatewayCondition("ResolvedRefs", "False", "BackendNotFound")),
			urls:    usual, waiting: "BackendNotFound",
		},
		"PartlyInvalid": {
			parents: gatewayParent("$GATEWAY", gatewayAccepts, gatewayCondition("PartiallyInvalid", "True", "UnsupportedValue")),
			urls:    usual, waiting: "UnsupportedValue",
		},
		"Refused": {parents: gatewayParent("$GATEWAY", refuses), waiting: "NotAllowedByListeners"},
		"Stale": {
			parents: gatewayParent("$GATEWAY", strings.Replace(gatewayAccepts, "observedGeneration: 1", "observedGeneration: 0", 1)),
			urls:    usual, waiting: "to accept the route",
		},
		"OthersAccept": {
			parents: gatewayParent("{name: $NAME}", gatewayAccepts) + "," + gatewayParent("{namespace: default, name: other}", gatewayAccepts) + "," +
				gatewayParent("{namespace: default, name: $NAME, kind: Service, group: ''}", gatewayAccepts),
			urls: usual, waiting: "to accept the route",
		},
		"OtherRefuses":     {parents: gatewayParent("$GATEWAY", gatewayAccepts) + "," + gatewayParent("{name: other}", refuses), urls: usual},
		"ImpliedNamespace": {sameNamespace: true, parents: gatewayParent("{name: $NAME}", gatewayAccepts), urls: usual},
		"GatewayNotProgrammed": {
			status: `conditions: [` + gatewayCondition("Programmed", "False", "NoResources") + `]`, urls: usual, waiting: "NoResources",
		},
	})
}

func TestRouteToPodsHasEndpointsOnlyOnListenersThatServeIt(t *testing.T) {
	usual := []string{"http://a.example/"}
	open := func(name string, port int, hostname string) string {
		if hostname != "" {
			hostname = fmt.Sprintf("hostname: %q,", hostname)
		}
		return fmt.Sprintf(`{name: %s, port: %d, %s %s},`, name, port, hostname, gatewayOpenToAll)
	}
	reported := func(name, condition string) string {
		return fmt.Sprintf(`{name: %s, attachedRoutes: 1, conditions: [%s]},`, name, condition)
	}
	gatewayRig(t, rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"namespaces"}, Verbs: []string{"get"}}).checkGateways(map[string]gatewayCase{
		"SameByDefault": {listeners: `{name: own, port: 81, protocol: HTTP},` + open("web", 80, ""), urls: usual},
		"SameElsewhere": {listeners: `{name: own, port: 80, protocol: HTTP, allowedRoutes: {namespaces: {from: Same}}}`, waiting: "own allows no routes from namespace"},
		"SameHere":      {sameNamespace: true, listeners: `{name: own, port: 80, protocol: HTTP}`, urls: usual},
		"Selector": {
			listeners: fmt.Sprintf(`{name: blue, port: 80, `+gatewayByLabel+`}, {name: red, port: 81, `+gatewayByLabel+`}`, "blue", "red") +
				`, {name: bare, port: 82, protocol: HTTP, allowedRoutes: {namespaces: {from: Selector}}}`,
			urls: usual,
		},
		"Kinds": {
			listeners: `{name: grpc, port: 81, protocol: HTTP, allowedRoutes: {namespaces: {from: All}, kinds: [{kind: GRPCRoute}]}},
				{name: foreign, port: 82, protocol: HTTP, allowedRoutes: {namespaces: {from: All}, kinds: [{group: other.example, kind: HTTPRoute}]}},
				{name: web, port: 80, protocol: HTTP, allowedRoutes: {namespaces: {from: All}, kinds: [{kind: HTTPRoute}]}}`,
			urls: usual,
		},
		"Protocols": {
			sameNamespace: true,
			listeners: `{name: tcp, port: 81, protocol: TCP}, {name: custom, port: 82, protocol: HTTPX},
				{name: secure, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: cert}]}}`,
			urls: []string{"https://a.example/"},
		},
		"WildRoute": {
			hostname:  "*.example",
			listeners: open("one", 80, "b.example") + open("deep", 80, "*.c.example") + open("apex", 80, "example") + open("any", 81, "") + open("other", 80, "b.test"),
			urls:      []string{"http://b.example/", "http://*.c.example/", "http://*.example:81/"},
		},
		"WildListener": {
			hostname:  "a.b.example",
			listeners: open("wide", 80, "*.example") + open("narrow", 80, "*.b.example") + open("below", 81, "*.a.b.example"),
			urls:      []string{"http://a.b.example/"},
		},
		"NoHostname": {listeners: open("web", 80, "b.example"), waiting: "web has the hostname b.example"},
		"Overshadowed": {
			listeners: open("web", 80, "") + `{name: own, port: 80, protocol: HTTP, hostname: a.example}`, urls: usual, warning: "listener own",
		},
		"NotProgrammed": {
			listeners: open("web", 80, "") + open("invalid", 81, "") + open("clash", 82, "") + open("refused", 83, "") + open("new", 84, ""),
			status: `listeners: [` + reported("web", gatewayCondition("Programmed", "True", "Programmed")) +
				reported("invalid", gatewayCondition("Programmed", "False", "Invalid")) +
				reported("clash", gatewayCondition("Conflicted", "True", "HostnameConflict")) +
				reported("refused", gatewayCondition("Accepted", "False", "PortUnavailable")) + `]`,
			urls: usual,
		},
	})
}

func TestRouteToPodsNeedsNoPermissionToReadItsNamespace(t *testing.T) {
	usual, blue := []string{"http://a.example/"}, fmt.Sprintf(`{name: blue, port: 80, `+gatewayByLabel+`},`, "blue")
	gatewayRig(t).checkGateways(map[string]gatewayCase{
		"OnlyListener": {listeners: blue, urls: usual},
		"ByName": {
			listeners: `{name: web, port: 81, ` + gatewayOpenToAll + `}, {name: named, port: 80, protocol: HTTP,
				allowedRoutes: {namespaces: {from: Selector, selector: {matchLabels: {kubernetes.io/metadata.name: $NS}}}}}`,
			urls: []string{"http://a.example/", "http://a.example:81/"},
		},
		"Undecided": {listeners: blue + `{name: web, port: 81, ` + gatewayOpenToAll + `}`, urls: []string{"http://a.example:81/"}, warning: "the right to get namespaces"},
	})
}

package kubernetes_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// exposureWithService runs the provisioners, and an application with no units.
func exposureWithService(t *testing.T, options ...func(*kubernetes.Config)) (exposureRig, state.Ref) {
	t.Parallel()
	r := exposureRig{newRig(t, options...)}
	r.balanceLoad()
	r.run(0)
	app := r.idle("web")
	r.live(app, store.Units)
	return r, app
}

// route asks for an Ingress, and returns it. No controller serves its class.
func (r exposureRig) route(app state.Ref, e state.Exposure) *networkingv1.Ingress {
	r.t.Helper()
	r.expose(app, e, state.StatusWaiting, "ingress controller")
	return r.ingress(app)
}

func exposureUnserved(c *kubernetes.Config) { c.IngressClass = "unserved" }

func (r exposureRig) refuses(kind error, app state.Ref, e state.Exposure) {
	r.t.Helper()
	_, err := r.broker.EnsureExposure(r.patient(), broker.Exposure{Application: app, Exposure: e})
	assert.ErrorIs(r.t, err, kind)
}

func TestMissingGatewayAPIIsNotSupportedForThatApplicationAlone(t *testing.T) {
	r, app := exposureWithService(t)
	if _, err := r.Admin.Discovery().ServerResourcesForGroupVersion(exposureRoutes.GroupVersion().String()); err == nil {
		t.Skip("needs a cluster without the Gateway API")
	}
	r.open(app, state.Exposure{})
	e := state.Exposure{Hostname: "web.test", Options: map[string]string{"gateway": "web"}}
	assert.Empty(t, r.expose(app, e, state.StatusError, "the cluster has no httproutes"))
	r.refuses(errors.NotSupported, app, e)
	assert.Empty(t, r.objects(app))

	other := r.idle("api")
	r.open(other, state.Exposure{})
	r.route(other, state.Exposure{Hostname: "api.test"})
	r.remove(other)
	r.remove(app)
}

func TestRangesThatCannotBeEnforcedCloseWhatWasOpen(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		open    state.Exposure
		status  state.StatusValue
		sources []netip.Prefix
		message string
	}{
		"NodePort":    {state.Exposure{Options: map[string]string{"type": "nodeport"}}, state.StatusActive, exposureElsewhere, "cannot be enforced by nodeport"},
		"Hostname":    {state.Exposure{Hostname: "web.test"}, state.StatusWaiting, exposureElsewhere, "cannot be enforced by ingress"},
		"OtherFamily": {state.Exposure{}, state.StatusActive, []netip.Prefix{netip.MustParsePrefix("2001:db8::/32")}, "no source range is IPv4"},
	} {
		t.Run(name, func(t *testing.T) {
			r, app := exposureWithService(t, exposureUnserved)
			require.NotEmpty(t, r.expose(app, c.open, c.status, ""))
			require.Len(t, r.objects(app), 1)

			e := c.open
			e.Sources = c.sources
			assert.Empty(t, r.expose(app, e, state.StatusError, c.message))
			assert.Empty(t, r.objects(app))
			r.refuses(errors.NotSupported, app, e)
		})
	}
}

func TestRestrictedLoadBalancerNeverKeepsANodePort(t *testing.T) {
	r, app := exposureWithService(t)
	e := state.Exposure{Sources: append([]netip.Prefix{netip.MustParsePrefix("2001:db8::/32")}, exposureElsewhere...)}
	closed := func(ports int) {
		t.Helper()
		r.Eventually(func(c *assert.CollectT) {
			assert.Empty(c, r.nodePorts(app))
			spec := r.service(app).Spec
			assert.Equal(c, corev1.ServiceTypeLoadBalancer, spec.Type)
			assert.Equal(c, new(false), spec.AllocateLoadBalancerNodePorts)
			assert.Equal(c, []string{"192.0.2.0/24"}, spec.LoadBalancerSourceRanges)
			assert.Len(c, spec.Ports, ports)
		})
	}

	r.open(app, state.Exposure{Options: map[string]string{"type": "nodeport"}})
	r.patch(exposureServices, app, `[{"op": "add", "path": "/spec/ports/-", "value": {"name": "before", "port": 81}}]`)
	require.Len(t, r.nodePorts(app), 2)
	r.expose(app, e, state.StatusActive, "")
	assert.Empty(t, r.nodePorts(app), "they are closed before the exposure is reported")
	closed(2)

	for _, edit := range []string{
		fmt.Sprintf(`[{"op": "add", "path": "/spec/ports/-", "value": {"name": "after", "port": 82, "nodePort": %d}}]`, exposureNodePort()),
		fmt.Sprintf(`[{"op": "add", "path": "/spec/ports/0/nodePort", "value": %d}]`, exposureNodePort()),
		`{"spec": {"allocateLoadBalancerNodePorts": true}}`,
		`{"spec": {"type": "NodePort", "loadBalancerSourceRanges": null}}`,
		`{"spec": {"loadBalancerSourceRanges": ["192.0.2.0/24", "0.0.0.0/0"]}}`,
	} {
		t.Log(edit)
		r.patch(exposureServices, app, edit)
		closed(3)
	}
	r.restsOn(app, e)
}

func TestLoadBalancerWithNoBackendIsKeptOnlyWhileItsRangesHold(t *testing.T) {
	r, app := exposureWithService(t)
	for _, edit := range []string{
		`{"spec": {"allocateLoadBalancerNodePorts": true}}`,
		`{"spec": {"loadBalancerSourceRanges": null}}`,
		`{"spec": {"externalIPs": ["198.51.100.7"]}}`,
		`{"spec": {"loadBalancerSourceRanges": ["0.0.0.0/0"]}}`,
	} {
		t.Log(edit)
		r.foreign("back", corev1.ServiceSpec{Selector: map[string]string{"is": "back"}, Ports: []corev1.ServicePort{{Port: 80}}})
		r.open(app, state.Exposure{Service: "back", Sources: exposureElsewhere})
		r.deleteService("back")
		r.reports(app, state.StatusWaiting, `service "back"`)
		require.Len(t, r.objects(app), 1)

		r.patch(exposureServices, app, edit)
		r.Eventually(func(c *assert.CollectT) { assert.Empty(c, r.objects(app)) })
	}
}

func TestNamedBackendMayBeAForeignService(t *testing.T) {
	r, app := exposureWithService(t, exposureUnserved)
	e := state.Exposure{Service: "back", Ports: []state.ExposedPort{{Number: 80, Target: 90}}}
	r.expose(app, e, state.StatusWaiting, `service "back"`)
	assert.Empty(t, r.objects(app))

	back := r.foreign("back", corev1.ServiceSpec{Selector: map[string]string{"is": "back"}, Ports: []corev1.ServicePort{
		{Name: "first", Port: 70}, {Name: "second", Port: 90, TargetPort: intstr.FromString("http")},
	}})
	r.reports(app, state.StatusActive, "")
	spec := r.service(app).Spec
	assert.Equal(t, back.Spec.Selector, spec.Selector)
	require.Len(t, spec.Ports, 1)
	assert.Equal(t, intstr.FromString("http"), spec.Ports[0].TargetPort)

	ingress := r.route(app, state.Exposure{Service: "back", Hostname: "web.test", Target: 90})
	assert.Equal(t, &networkingv1.IngressServiceBackend{Name: "back", Port: networkingv1.ServiceBackendPort{Number: 90}}, ingress.Spec.Rules[0].HTTP.Paths[0].Backend.Service)
	assert.Len(t, r.objects(app), 1)

	r.foreign("bare", corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}})
	r.expose(app, state.Exposure{Service: "bare"}, state.StatusError, "has no selector")
	r.remove(app)
	assert.NotRegexp(t, `/services/(back|bare)`, strings.Join(r.Requests.Writes(), "\n"))
}

func TestIngressFollowsHostnameClassAndTLS(t *testing.T) {
	r, app := exposureWithService(t, exposureUnserved)
	first := r.route(app, state.Exposure{Hostname: "one.test", Path: "/shop", TLSSecret: "one"})
	assert.Equal(t, new("unserved"), first.Spec.IngressClassName)
	assert.Equal(t, []networkingv1.IngressTLS{{Hosts: []string{"one.test"}, SecretName: "one"}}, first.Spec.TLS)

	r.patch(exposureIngresses, app, `{"status": {"loadBalancer": {"ingress": [{"hostname": "router.test"}]}}}`, "status")
	assert.Equal(t, []state.Endpoint{{Address: "router.test", Port: state.Port{Number: 443, Protocol: state.TCP}, URL: "https://one.test/shop"}}, r.reports(app, state.StatusActive, ""))

	assert.Equal(t, "http://*.two.test/", r.open(app, state.Exposure{Hostname: "*.two.test", Options: map[string]string{"ingress-class": "other"}}).URL)
	second := r.ingress(app)
	assert.Equal(t, first.UID, second.UID)
	assert.Equal(t, new("other"), second.Spec.IngressClassName)
	assert.Empty(t, second.Spec.TLS)
	require.Len(t, second.Spec.Rules, 1)
	assert.Equal(t, "*.two.test", second.Spec.Rules[0].Host)
}

func TestIngressKeepsOthersAnnotationsAndLosesAdditionsToItsRules(t *testing.T) {
	r, app := exposureWithService(t, exposureUnserved)
	e := state.Exposure{Hostname: "web.test", Annotations: map[string]string{"ours": "1"}}
	rules := r.route(app, e).Spec.Rules
	r.patch(exposureIngresses, app, `{"metadata": {"annotations": {"theirs": "1"}}}`)
	for _, edit := range []string{
		`[{"op": "add", "path": "/spec/rules/-", "value": {"host": "added.test"}}]`,
		`[{"op": "add", "path": "/spec/rules/0/http/paths/-", "value":
			{"path": "/added", "pathType": "Exact", "backend": {"service": {"name": "added", "port": {"number": 80}}}}}]`,
		`[{"op": "remove", "path": "/spec/rules/0/host"}]`,
	} {
		r.patch(exposureIngresses, app, edit)
		r.Eventually(func(c *assert.CollectT) { assert.Equal(c, rules, r.ingress(app).Spec.Rules, edit) })
	}
	r.restsOn(app, e)

	annotations := r.route(app, state.Exposure{Hostname: "web.test"}).Annotations
	assert.Contains(t, annotations, "theirs")
	assert.NotContains(t, annotations, "ours")
}

func TestExposureWaitsForItsPredecessorsOfAnotherKind(t *testing.T) {
	t.Parallel()
	r := exposureRig{newRig(t, exposureUnserved)}
	r.foreign("back", corev1.ServiceSpec{Selector: map[string]string{"is": "back"}, Ports: []corev1.ServicePort{{Port: 80}}})
	old, app := state.Ref{UID: state.NewUID(), Name: "web"}, state.Ref{UID: state.NewUID(), Name: "web"}
	_, err := r.broker.EnsureExposure(r.patient(), broker.Exposure{Application: old, Exposure: state.Exposure{Service: "back", Hostname: "web.test"}})
	require.NoError(t, err)
	r.refuses(errors.NotYetAvailable, app, state.Exposure{Service: "back"})
	assert.Empty(t, r.objects(app))

	_, err = r.broker.DeleteExposure(r.patient(), old)
	require.NoError(t, err)
	r.Eventually(func(c *assert.CollectT) {
		_, err := r.broker.EnsureExposure(r.patient(), broker.Exposure{Application: app, Exposure: state.Exposure{Service: "back"}})
		assert.NoError(c, err)
	})
	assert.Len(t, r.objects(app), 1)
}

func TestTakenNodePortIsAnErrorUntilItIsFree(t *testing.T) {
	r, app := exposureWithService(t)
	// The first is met by a create, and the second by a change.
	for range 2 {
		port := exposureNodePort()
		r.foreign("holder", corev1.ServiceSpec{Type: corev1.ServiceTypeNodePort, Ports: []corev1.ServicePort{{Port: 80, NodePort: int32(port)}}})
		e := state.Exposure{Ports: []state.ExposedPort{{Number: port}}, Options: map[string]string{"type": "nodeport"}}
		r.expose(app, e, state.StatusError, "already allocated")
		r.refuses(errors.AlreadyExists, app, e)

		r.deleteService("holder")
		r.reports(app, state.StatusActive, "")
		assert.Equal(t, []uint16{port}, r.nodePorts(app))
	}
}

func TestBadExposureSendsNoWrite(t *testing.T) {
	r, app := exposureWithService(t, exposureUnserved)
	type settings = map[string]string
	const host = "web.test"
	before := len(r.Requests.Writes())
	for _, c := range []struct {
		state.Exposure
		kind    error
		message string
	}{
		{state.Exposure{Hostname: "Web.test"}, errors.NotValid, "hostname"},
		{state.Exposure{Hostname: "web.test:80"}, errors.NotValid, "hostname"},
		{state.Exposure{Hostname: "web.*.test"}, errors.NotValid, "hostname"},
		{state.Exposure{Hostname: "192.0.2.1"}, errors.NotValid, "hostname"},
		{state.Exposure{Hostname: "192.0.2.01"}, errors.NotValid, "hostname"},
		{state.Exposure{Hostname: "*." + strings.Repeat("a.", 124) + "test"}, errors.NotValid, "hostname"},
		{state.Exposure{Hostname: host, Path: "shop"}, errors.NotValid, "path"},
		{state.Exposure{Hostname: host, Path: "/a//b"}, errors.NotValid, "path"},
		{state.Exposure{Hostname: host, Path: "/a/.."}, errors.NotValid, "path"},
		{state.Exposure{Hostname: host, Path: "/a%2Fb"}, errors.NotValid, "path"},
		{state.Exposure{Hostname: host, Path: "/a`b"}, errors.NotValid, "path"},
		{state.Exposure{Hostname: host, Path: "/" + strings.Repeat("a", 1024)}, errors.NotValid, "path"},
		{state.Exposure{Hostname: host, Target: 1}, errors.NotValid, "target"},
		{state.Exposure{Hostname: host, TLSSecret: "a/b"}, errors.NotValid, "TLS secret"},
		{state.Exposure{Ports: []state.ExposedPort{{Number: 53, Protocol: state.UDP}}}, errors.NotValid, "no udp port"},
		{state.Exposure{Annotations: settings{"a/b/c": "1"}}, errors.NotValid, "annotations"},
		{state.Exposure{Annotations: settings{"big": strings.Repeat("a", 256<<10)}}, errors.NotValid, "annotations"},
		{state.Exposure{Annotations: settings{corev1.AnnotationLoadBalancerSourceRangesKey: "192.0.2.0/24"}}, errors.NotSupported, "sources"},
		{state.Exposure{Hostname: host, Annotations: settings{"kubernetes.io/ingress.class": "other"}}, errors.NotValid, "ingress.class"},
		{state.Exposure{Options: settings{"colour": "red"}}, errors.NotSupported, `option "colour"`},
		{state.Exposure{Options: settings{"node-ports": "yes"}}, errors.NotSupported, `must be "keep"`},
		{state.Exposure{Options: settings{"node-ports": "keep", "type": "nodeport"}}, errors.NotSupported, `option "node-ports"`},
		{state.Exposure{Options: settings{"type": "tunnel"}}, errors.NotSupported, `type "tunnel"`},
		{state.Exposure{Options: settings{"type": "ingress"}}, errors.NotSupported, "hostname"},
		{state.Exposure{Options: settings{"ingress-class": "a"}}, errors.NotSupported, `option "ingress-class"`},
		{state.Exposure{Hostname: host, Options: settings{"type": "nodeport"}}, errors.NotSupported, "hostname"},
		{state.Exposure{Hostname: host, Options: settings{"type": "httproute"}}, errors.NotSupported, "needs the option gateway"},
		{state.Exposure{Hostname: host, Options: settings{"ingress-class": "A b"}}, errors.NotValid, "ingress-class"},
		{state.Exposure{Hostname: host, Options: settings{"gateway": "a/b/c"}}, errors.NotValid, "gateway"},
		{state.Exposure{Hostname: host, Options: settings{"gateway": "a.b/c"}}, errors.NotValid, "gateway"},
		{state.Exposure{Hostname: host, Options: settings{"gateway": "a"}, TLSSecret: "a"}, errors.NotSupported, "belongs to the Gateway"},
	} {
		_, err := r.broker.EnsureExposure(r.patient(), broker.Exposure{Application: app, Exposure: c.Exposure})
		assert.ErrorIs(t, err, c.kind, "%.60v", c.Exposure)
		assert.ErrorContains(t, err, c.message, "%.60v", c.Exposure)
	}
	r.expose(app, state.Exposure{Hostname: host, Path: "/a//b"}, state.StatusError, "path")
	assert.Empty(t, r.Requests.Writes()[before:])
}

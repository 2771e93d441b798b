package kubernetes_test

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/internal/test/kubetest"
	"github.com/chandler-go/chandler/internal/test/wrappertest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/units"
)

var exposureRoutes = schema.GroupVersionResource{Group: "gateway.networking.k8s.io", Version: "v1", Resource: "httproutes"}

// The harness has no TakePort, since each load balancer has an address of its
// own, and no Unsupported, since a Service carries every protocol.
func TestFirewallContractWithPods(t *testing.T) {
	t.Parallel()
	wrappertest.TestFirewall(t, func(t *testing.T) brokertest.FirewallHarness {
		t.Parallel()
		r := exposureRig{newRig(t)}
		r.balanceLoad()
		port := uint16(9000)
		return brokertest.FirewallHarness{
			Broker: r.broker, Units: r.broker, Spec: *server(r.Image(), r.Namespace), Hooks: r.hooks(),
			FreePort:    func() uint16 { port++; return port },
			Source:      netip.MustParsePrefix(r.NodeIP() + "/32"),
			Annotations: func(app state.Ref) map[string]string { return r.service(app).Annotations },
			Restart:     func() (firewall.Broker, units.Broker) { b := r.restart(); return b, b },
			Neighbour:   func() firewall.Broker { return r.neighbour() },
		}
	})
}

func (r exposureRig) hooks() brokertest.Hooks {
	return brokertest.Hooks{
		Patience: kubetest.Patience, Quiet: 500 * time.Millisecond, Model: r.Model, Reach: r.reach,
		Writes: func() int { return len(r.Requests.Writes()) },
		Exists: func(app state.Ref) bool { return len(r.objects(app)) > 0 },
		Tags: func(app state.Ref) (tags []map[string]string) {
			for _, object := range r.objects(app) {
				tags = append(tags, object.GetLabels())
			}
			return tags
		},
		Edit: func(app state.Ref) func() bool {
			was := r.service(app).Spec.Ports[0].Port
			r.patch(exposureServices, app, `[{"op": "replace", "path": "/spec/ports/0/port", "value": 1}]`)
			return func() bool {
				ports := r.service(app).Spec.Ports
				return len(ports) == 1 && ports[0].Port == was
			}
		},
		Delete: func(app state.Ref) { r.deleteService(app.Name + "--exposed") },
		Annotate: func(app state.Ref) func() bool {
			r.patch(exposureServices, app, `{"metadata": {"annotations": {"theirs": "1"}}}`)
			return func() bool { return r.service(app).Annotations["theirs"] == "1" }
		},
		Stranger: func(app state.Ref) func() bool {
			made := r.foreign(app.Name+"--exposed", corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}})
			return func() bool { return r.service(app).ResourceVersion == made.ResourceVersion }
		},
	}
}

// exposureWithPod runs the provisioners, and one pod that answers.
func exposureWithPod(t *testing.T, options ...func(*kubernetes.Config)) (exposureRig, state.Ref) {
	t.Parallel()
	r := exposureRig{newRig(t, options...)}
	spec := server(r.Image(), r.Namespace)
	r.balanceLoad()
	r.run(0)
	app := r.add(store.Application{Name: "web", Spec: spec, Scale: 1})
	r.shows(app, state.StatusActive, "")
	return r, app
}

func exposureByGateway(c *kubernetes.Config) {
	c.Gateway = kubernetes.Gateway{Namespace: "default", Name: "web"}
}

func TestIngressLeadsToPodsUntilUnexposed(t *testing.T) {
	r, app := exposureWithPod(t)
	e := state.Exposure{Hostname: r.Namespace + ".test"}
	endpoint := r.open(app, e)
	assert.Equal(t, state.Endpoint{Address: "127.0.0.1", Port: state.Port{Number: 80, Protocol: state.TCP}, URL: "http://" + e.Hostname + "/"}, endpoint)
	r.answers(true, endpoint)
	r.restsOn(app, e)

	r.unexpose(app)
	assert.Empty(t, r.objects(app))
	r.answers(false, endpoint)
}

func TestRouteLeadsToPodsUntilUnexposed(t *testing.T) {
	r, app := exposureWithPod(t, exposureByGateway)
	routes := r.Dynamic.Resource(exposureRoutes).Namespace(r.Namespace)
	e := state.Exposure{Hostname: r.Namespace + ".test"}
	first := r.open(app, e)
	assert.Empty(t, first.Address, "the Role cannot read the Gateway")
	assert.Empty(t, r.objects(app), "only the route leads there")
	r.answers(true, first)
	r.restsOn(app, e)

	r.patch(exposureRoutes, app, `[
		{"op": "add", "path": "/spec/hostnames/-", "value": "added.test"},
		{"op": "add", "path": "/spec/rules/0/matches/0/method", "value": "POST"}]`)
	r.Eventually(func(c *assert.CollectT) {
		route, err := routes.Get(t.Context(), "web--exposed", metav1.GetOptions{})
		require.NoError(c, err)
		text, err := route.MarshalJSON()
		require.NoError(c, err)
		assert.NotRegexp(c, `added\.test|POST`, string(text))
	})

	second := r.open(app, state.Exposure{Hostname: "second." + e.Hostname})
	r.answers(true, second)
	r.answers(false, first)

	r.unexpose(app)
	left, err := routes.List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	assert.Empty(t, left.Items)
	r.answers(false, second)
}

func TestRouteToPodsHasItsGatewaysAddressOnceThatCanBeRead(t *testing.T) {
	r, app := exposureWithPod(t)
	e := state.Exposure{Hostname: r.Namespace + ".test"}
	r.open(app, e)
	e.Options = map[string]string{"gateway": "default/web"}
	assert.Empty(t, r.open(app, e).Address)
	assert.Empty(t, r.objects(app), "the route replaces the Ingress")

	r.Grant(rbacv1.PolicyRule{APIGroups: []string{exposureRoutes.Group}, Resources: []string{"gateways"}, Verbs: []string{"list", "watch"}})
	want := state.Endpoint{Address: "127.0.0.1", Port: state.Port{Number: 8000, Protocol: state.TCP}, URL: "http://" + e.Hostname + ":8000/"}
	r.Eventually(func(c *assert.CollectT) {
		assert.Equal(c, []state.Endpoint{want}, r.status(app).Firewall.Report.Endpoints)
	})
	r.answers(true, want)

	e.Options = map[string]string{"gateway": "default/absent"}
	r.expose(app, e, state.StatusWaiting, "gateway default/absent")
	r.answers(false, want)
}

func TestNodePortLeadsToPodsUntilUnexposed(t *testing.T) {
	r, app := exposureWithPod(t)
	e := state.Exposure{Options: map[string]string{"type": "nodeport"}}
	picked := r.open(app, e)
	assert.Equal(t, r.NodeIP(), picked.Address)
	assert.Equal(t, []uint16{picked.Port.Number}, r.nodePorts(app))
	r.answers(true, picked)
	r.restsOn(app, e)

	e.Ports = []state.ExposedPort{{Number: exposureNodePort()}}
	asked := r.open(app, e)
	assert.Equal(t, e.Ports[0].Number, asked.Port.Number)
	r.answers(true, asked)
	r.answers(false, picked)

	r.unexpose(app)
	r.answers(false, asked)
}

func TestSourceRangesKeepOthersFromPodsWithNoNodePortOpen(t *testing.T) {
	r, app := exposureWithPod(t)
	e := state.Exposure{Ports: []state.ExposedPort{{Number: 80}}}
	balancer := r.open(app, e)
	require.Len(t, r.nodePorts(app), 1)
	node := state.Endpoint{Address: r.NodeIP(), Port: state.Port{Number: r.nodePorts(app)[0]}}
	r.answers(true, node)

	// The node's second address is that of the pods' bridge.
	other := &net.TCPAddr{IP: net.IPv4(10, 244, 0, 1)}
	r.Eventually(func(c *assert.CollectT) { assert.NoError(c, r.reachFrom(t.Context(), other, balancer)) })

	e.Sources = []netip.Prefix{netip.MustParsePrefix(r.NodeIP() + "/32")}
	assert.Equal(t, balancer, r.open(app, e), "it keeps its address")
	assert.Empty(t, r.nodePorts(app))
	r.answers(false, node)
	r.Eventually(func(c *assert.CollectT) { assert.Error(c, r.reachFrom(t.Context(), other, balancer)) })
	r.answers(true, balancer)
	r.restsOn(app, e)

	e.Sources = exposureElsewhere
	r.open(app, e)
	r.answers(false, balancer)
}

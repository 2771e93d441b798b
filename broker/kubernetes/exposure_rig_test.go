package kubernetes_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

var (
	exposureServices  = corev1.SchemeGroupVersion.WithResource("services")
	exposureIngresses = networkingv1.SchemeGroupVersion.WithResource("ingresses")

	// exposureElsewhere is a range for documentation, so no test connects from it.
	exposureElsewhere = []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}

	// Load balancers' addresses and node ports are shared by all namespaces.
	exposureAddresses, exposureNodePorts atomic.Uint32
)

// exposureNodePort is from the low band, which the cluster hands out last.
func exposureNodePort() uint16 { return uint16(30000 + exposureNodePorts.Add(1)%80) }

// exposureRig looks at exposures, and meddles with them.
type exposureRig struct{ *rig }

// balanceLoad plays the load balancer controller until the test ends.
func (r exposureRig) balanceLoad() {
	ctx, cancel := context.WithCancel(context.WithoutCancel(r.t.Context()))
	services := r.Admin.CoreV1().Services(r.Namespace)
	watch, err := services.Watch(ctx, metav1.ListOptions{ResourceVersion: "0"})
	done := make(chan struct{})
	r.t.Cleanup(cancel)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { cancel(); watch.Stop(); <-done })
	go func() {
		defer close(done)
		for event := range watch.ResultChan() {
			service, ok := event.Object.(*corev1.Service)
			if ok && service.Spec.Type == corev1.ServiceTypeLoadBalancer && len(service.Status.LoadBalancer.Ingress) == 0 {
				service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: fmt.Sprint("10.201.0.", 50+exposureAddresses.Add(1)%200)}}
				// After a conflict another event comes.
				_, _ = services.UpdateStatus(ctx, service, metav1.UpdateOptions{})
			}
		}
	}()
}

// reach returns nil if one of this namespace's pods answers at an endpoint.
func (r exposureRig) reach(ctx context.Context, endpoint state.Endpoint) error {
	return r.reachFrom(ctx, nil, endpoint)
}

func (r exposureRig) reachFrom(ctx context.Context, from net.Addr, endpoint state.Endpoint) error {
	url, address := endpoint.URL, r.Router()
	if url == "" {
		if endpoint.Address == "" {
			return fmt.Errorf("%s has no address", endpoint)
		}
		url, address = "http://"+endpoint.String(), endpoint.String()
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(_ context.Context, network, _ string) (net.Conn, error) {
			return (&net.Dialer{LocalAddr: from}).DialContext(ctx, network, address)
		},
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && string(body) != r.Namespace {
		return fmt.Errorf("%s: %s: %.80q", url, response.Status, body)
	}
	return err
}

func (r exposureRig) answers(want bool, endpoint state.Endpoint) {
	r.t.Helper()
	r.Eventually(func(c *assert.CollectT) {
		err := r.reach(r.t.Context(), endpoint)
		assert.Equal(c, want, err == nil, "%s: %v", endpoint, err)
	})
}

// objects returns the application's Services and Ingresses that expose it.
func (r exposureRig) objects(app state.Ref) (objects []metav1.Object) {
	selector := labels.Set{broker.TagApplication: string(app.UID), "chandler-part": "exposure"}.String()
	for _, resource := range []schema.GroupVersionResource{exposureServices, exposureIngresses} {
		list, err := r.Dynamic.Resource(resource).Namespace(r.Namespace).List(r.t.Context(), metav1.ListOptions{LabelSelector: selector})
		require.NoError(r.t, err)
		for _, item := range list.Items {
			objects = append(objects, &item)
		}
	}
	return objects
}

func (r exposureRig) service(app state.Ref) *corev1.Service {
	service, err := r.Admin.CoreV1().Services(r.Namespace).Get(r.t.Context(), app.Name+"--exposed", metav1.GetOptions{})
	assert.NoError(r.t, err)
	return service
}

func (r exposureRig) ingress(app state.Ref) *networkingv1.Ingress {
	ingress, err := r.Admin.NetworkingV1().Ingresses(r.Namespace).Get(r.t.Context(), app.Name+"--exposed", metav1.GetOptions{})
	assert.NoError(r.t, err)
	return ingress
}

// nodePorts returns those that are open on the application's exposed Service.
func (r exposureRig) nodePorts(app state.Ref) (open []uint16) {
	for _, port := range r.service(app).Spec.Ports {
		if port.NodePort != 0 {
			open = append(open, uint16(port.NodePort))
		}
	}
	return open
}

// patch edits an exposure as someone else: a list is a JSON patch, and an object
// a merge patch.
func (r exposureRig) patch(resource schema.GroupVersionResource, app state.Ref, patch string, subresource ...string) {
	r.t.Helper()
	how := types.MergePatchType
	if patch[0] == '[' {
		how = types.JSONPatchType
	}
	_, err := r.Dynamic.Resource(resource).Namespace(r.Namespace).
		Patch(r.t.Context(), app.Name+"--exposed", how, []byte(patch), metav1.PatchOptions{FieldManager: "someone"}, subresource...)
	require.NoError(r.t, err)
}

// foreign makes a Service that is not the model's.
func (r exposureRig) foreign(name string, spec corev1.ServiceSpec) *corev1.Service {
	r.t.Helper()
	service, err := r.Admin.CoreV1().Services(r.Namespace).Create(r.t.Context(), &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}, metav1.CreateOptions{})
	require.NoError(r.t, err)
	return service
}

func (r exposureRig) deleteService(name string) {
	r.t.Helper()
	require.NoError(r.t, r.Admin.CoreV1().Services(r.Namespace).Delete(r.t.Context(), name, metav1.DeleteOptions{}))
}

// idle adds an application that has a Service, and no pods.
func (r exposureRig) idle(name string) state.Ref {
	return r.add(store.Application{Name: name, Spec: server("localhost/unused:test", "")})
}

// expose asks for an exposure, and waits for a report on it with a status.
func (r exposureRig) expose(app state.Ref, e state.Exposure, value state.StatusValue, message string) []state.Endpoint {
	r.t.Helper()
	require.NoError(r.t, r.store.Expose(r.t.Context(), app, e))
	return r.reports(app, value, message)
}

func (r exposureRig) reports(app state.Ref, value state.StatusValue, message string) (endpoints []state.Endpoint) {
	r.t.Helper()
	r.Eventually(func(c *assert.CollectT) {
		have := r.status(app).Firewall
		assert.Equal(c, have.Generation, have.Report.Generation)
		assert.Equal(c, value, have.Report.Status.Value, have.Report.Status.Message)
		assert.Contains(c, have.Report.Status.Message, message)
		endpoints = have.Report.Endpoints
	})
	return endpoints
}

// open returns the one endpoint of an exposure, once it is complete.
func (r exposureRig) open(app state.Ref, e state.Exposure) state.Endpoint {
	r.t.Helper()
	endpoints := r.expose(app, e, state.StatusActive, "")
	require.Len(r.t, endpoints, 1)
	return endpoints[0]
}

func (r exposureRig) unexpose(app state.Ref) {
	r.t.Helper()
	require.NoError(r.t, r.store.Unexpose(r.t.Context(), app))
	assert.Empty(r.t, r.reports(app, "", ""))
}

// restsOn checks that the cluster's own defaults are not taken for drift.
func (r exposureRig) restsOn(app state.Ref, e state.Exposure) {
	r.t.Helper()
	before := r.Requests.Writes()
	_, err := r.broker.EnsureExposure(r.patient(), broker.Exposure{Application: app, Exposure: e})
	require.NoError(r.t, err)
	assert.Empty(r.t, r.Requests.Writes()[len(before):])
}

package kubernetes_test

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
)

// wire stands between a broker and the real server.
type wire struct{ tap atomic.Pointer[wireTap] }

// wireTap sees each request first. With neither result, the request goes on.
type wireTap func(*http.Request) (*http.Response, error)

func (f wireTap) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// set replaces the tap; nil removes it.
func (w *wire) set(tap wireTap) { w.tap.Store(&tap) }

// install is an option of newRig.
func (w *wire) install(config *kubernetes.Config) {
	config.Rest = rest.CopyConfig(config.Rest)
	config.Rest.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return wireTap(func(request *http.Request) (*http.Response, error) {
			if tap := w.tap.Load(); tap != nil && *tap != nil {
				request = request.Clone(request.Context())
				if response, err := (*tap)(request); response != nil || err != nil {
					return response, err
				}
			}
			return next.RoundTrip(request)
		})
	})
}

// wireBusy is the reply of a server that sheds load.
func wireBusy(retryAfter string) *http.Response {
	header := http.Header{"Content-Type": {"text/plain"}}
	if retryAfter != "" {
		header.Set("Retry-After", retryAfter)
	}
	return &http.Response{StatusCode: http.StatusTooManyRequests, Header: header, Body: io.NopCloser(strings.NewReader("Too many requests"))}
}

func wireWorkload(name string) broker.Workload {
	return broker.Workload{Application: state.Ref{UID: state.NewUID(), Name: name}, Generation: 1, Scale: 1, Spec: *server("busybox", "hello")}
}

// wireKind returns the administrator's client for a resource.
func (r *rig) wireKind(plural string) dynamic.ResourceInterface {
	const rbac = "rbac.authorization.k8s.io"
	group := map[string]string{
		"deployments": "apps", "statefulsets": "apps", "jobs": "batch", "ingresses": "networking.k8s.io", "httproutes": "gateway.networking.k8s.io", "roles": rbac, "rolebindings": rbac,
	}[plural]
	return r.Dynamic.Resource(schema.GroupVersionResource{Group: group, Version: "v1", Resource: plural}).Namespace(r.Namespace)
}

// wireGet waits for an object to exist.
func (r *rig) wireGet(plural, name string) (object *unstructured.Unstructured) {
	r.t.Helper()
	r.Eventually(func(c *assert.CollectT) {
		var err error
		object, err = r.wireKind(plural).Get(r.t.Context(), name, metav1.GetOptions{})
		assert.NoError(c, err)
	})
	return object
}

// wireEdit sends a JSON patch as someone else.
func (r *rig) wireEdit(plural, name, patch string) {
	r.t.Helper()
	_, err := r.wireKind(plural).Patch(r.t.Context(), name, types.JSONPatchType, []byte(patch), metav1.PatchOptions{FieldManager: "someone"})
	require.NoError(r.t, err)
}

// wireSteady checks that no provisioner has been restarted.
func (r *rig) wireSteady() {
	r.t.Helper()
	for _, child := range r.host.Report().Children {
		assert.Equal(r.t, worker.Running, child.State, child.Name)
		assert.Zero(r.t, child.Restarts, child.Name)
	}
	assert.Equal(r.t, worker.Running, r.broker.Report().State)
}

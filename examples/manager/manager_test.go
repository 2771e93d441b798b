package main

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/statetest"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/workertest"
)

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.Discard())
	// client-go keeps its connections for the life of the process.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("net/http/internal/http2.(*ClientConn).readLoop"))
}

func eventually(t *testing.T, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, 2*time.Minute, 50*time.Millisecond)
}

var exposureKind = exposureResource.GroupVersion().WithKind("Exposure")

// fixture is a namespace, and a client that edits its Exposures.
type fixture struct {
	api       client.Client
	namespace string
}

// newNamespace installs the custom resource on the test cluster, and makes a namespace.
func newNamespace(t *testing.T) (*rest.Config, fixture) {
	t.Helper()
	kubeconfig := os.Getenv("CHANDLER_TEST_KUBECONFIG")
	if kubeconfig == "" {
		require.Empty(t, os.Getenv("CHANDLER_NO_SKIP"), "there is no cluster")
		t.Skip("needs a cluster: set CHANDLER_TEST_KUBECONFIG, or run .ci/kube-test")
	}
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	require.NoError(t, err)
	config.QPS = -1
	api, err := client.New(config, client.Options{})
	require.NoError(t, err)

	manifest, err := os.ReadFile("crd.yaml")
	require.NoError(t, err)
	var crd unstructured.Unstructured
	require.NoError(t, yaml.Unmarshal(manifest, &crd))
	require.NoError(t, client.IgnoreAlreadyExists(api.Create(t.Context(), &crd)))

	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "manager-"}}
	require.NoError(t, api.Create(t.Context(), namespace))
	t.Cleanup(func() { assert.NoError(t, api.Delete(context.WithoutCancel(t.Context()), namespace)) })
	eventually(t, func(c *assert.CollectT) {
		var list unstructured.UnstructuredList
		list.SetGroupVersionKind(exposureKind.GroupVersion().WithKind("ExposureList"))
		assert.NoError(c, api.List(t.Context(), &list, client.InNamespace(namespace.Name)))
	})
	return config, fixture{api, namespace.Name}
}

func (e fixture) makeObject(name string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(exposureKind)
	object.SetNamespace(e.namespace)
	object.SetName(name)
	return object
}

func (e fixture) addExposure(ctx context.Context, name string) (state.Ref, error) {
	object := e.makeObject(name)
	object.Object["spec"] = map[string]any{}
	err := e.api.Create(ctx, object)
	return state.Ref{UID: state.UID(object.GetUID()), Name: name}, err
}

func (e fixture) setExposure(ctx context.Context, app state.Ref, exposure *state.Exposure) error {
	patch, err := json.Marshal([]map[string]any{{"op": "add", "path": "/spec", "value": exposureSpec{exposure}}})
	if err != nil {
		return err
	}
	return e.api.Patch(ctx, e.makeObject(app.Name), client.RawPatch(types.JSONPatchType, patch))
}

func (e fixture) removeExposure(ctx context.Context, app state.Ref) error {
	return e.api.Delete(ctx, e.makeObject(app.Name))
}

func TestExposuresKeepTheContract(t *testing.T) {
	statetest.TestFirewall(t, func(t *testing.T) statetest.FirewallHarness {
		config, e := newNamespace(t)
		records, err := newExposures(config, e.namespace)
		require.NoError(t, err)
		return statetest.FirewallHarness{
			State: records, Add: e.addExposure, Remove: e.removeExposure, Patience: time.Minute,
			Expose:   func(ctx context.Context, app state.Ref, to state.Exposure) error { return e.setExposure(ctx, app, &to) },
			Unexpose: func(ctx context.Context, app state.Ref) error { return e.setExposure(ctx, app, nil) },
		}
	})
}

// replica is one copy of the program, behind a network that can be cut.
type replica struct {
	worker.Worker
	cut atomic.Bool
	// requests counts those for anything but the lease.
	requests atomic.Int32
}

type transport func(*http.Request) (*http.Response, error)

func (send transport) RoundTrip(r *http.Request) (*http.Response, error) { return send(r) }

func startReplica(t *testing.T, config *rest.Config, namespace string) *replica {
	t.Helper()
	r := &replica{}
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transport(func(request *http.Request) (*http.Response, error) {
			if r.cut.Load() {
				return nil, errors.New("the network is cut")
			}
			if !strings.Contains(request.URL.Path, "/leases") {
				r.requests.Add(1)
			}
			return next.RoundTrip(request)
		})
	})
	mgr, err := newManager(config, namespace, ctrl.Options{
		LeaseDuration: new(10 * time.Second), RenewDeadline: new(8 * time.Second), RetryPeriod: new(200 * time.Millisecond),
	})
	require.NoError(t, err)
	r.Worker = worker.Go(mgr.Start)
	t.Cleanup(func() { _ = worker.Stop(r) })
	return r
}

func TestStandbyTakesOver(t *testing.T) {
	for name, end := range map[string]func(*testing.T, *replica){
		"when the leader stops": func(t *testing.T, leader *replica) { workertest.CleanStop(t, leader) },
		"when the leader is cut off": func(t *testing.T, leader *replica) {
			leader.cut.Store(true)
			require.ErrorContains(t, workertest.CheckStopped(t, leader), "leader election lost")
		},
	} {
		t.Run(name, func(t *testing.T) {
			config, e := newNamespace(t)
			require.NoError(t, e.api.Create(t.Context(), &corev1.Service{
				ObjectMeta: metav1.ObjectMeta{Namespace: e.namespace, Name: "backend"},
				Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}},
			}))
			web, err := e.addExposure(t.Context(), "web")
			require.NoError(t, err)
			route := func(hostname string) (ingress networkingv1.Ingress) {
				require.NoError(t, e.setExposure(t.Context(), web, &state.Exposure{Hostname: hostname, Service: "backend"}))
				eventually(t, func(c *assert.CollectT) {
					var all networkingv1.IngressList
					require.NoError(c, e.api.List(t.Context(), &all, client.InNamespace(e.namespace)))
					require.Len(c, all.Items, 1)
					ingress = all.Items[0]
					require.Equal(c, hostname, ingress.Spec.Rules[0].Host)
				})
				return ingress
			}

			leader := startReplica(t, config, e.namespace)
			first := route("one.test")
			standby := startReplica(t, config, e.namespace)
			route("two.test")
			require.Zero(t, standby.requests.Load(), "the standby is working")

			end(t, leader)
			require.Equal(t, first.UID, route("three.test").UID, "the standby did not adopt the Ingress")
			eventually(t, func(c *assert.CollectT) {
				object := e.makeObject("web")
				require.NoError(c, e.api.Get(t.Context(), client.ObjectKeyFromObject(object), object))
				observed, _, _ := unstructured.NestedInt64(object.Object, "status", "observedGeneration")
				assert.Equal(c, object.GetGeneration(), observed, "the standby did not report")
			})
			workertest.CleanStop(t, standby)
		})
	}
}

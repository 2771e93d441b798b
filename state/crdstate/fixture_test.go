package crdstate_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/chandler-go/chandler/internal/test/kubetest"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/crdstate"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/reconcile"
)

func TestMain(m *testing.M) {
	// The tests count Events, which a slow API server must not lose.
	crdstate.SetEventTimeout(kubetest.Patience)
	// client-go keeps its connections for the life of the process.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("net/http/internal/http2.(*ClientConn).readLoop"))
}

type widgetSpec struct {
	Size  int          `json:"size"`
	Token state.Secret `json:"token"`
}

type widgetStatus struct {
	Address  string            `json:"address,omitempty"`
	Labels   map[string]string `json:"labels"`
	Password state.Secret      `json:"password"`
	Keys     []state.Secret    `json:"keys,omitempty"`
}

type (
	widgetState  = crdstate.State[widgetSpec, widgetStatus]
	widgetPass   = provision.Pass[widgetSpec, widgetStatus]
	widgetConfig = provision.Config[widgetSpec, widgetStatus]
	widgetReport = state.Report[widgetStatus]
)

// definition has the parts of a CRD that tests vary, as YAML.
type definition struct{ scope, subresources, statusSchema string }

const anyObjectSchema = "{type: object, x-kubernetes-preserve-unknown-fields: true}"

var defaultDefinition = definition{"Namespaced", "{status: {}}", anyObjectSchema}

// fixture is a namespace and a CRD on the test cluster.
type fixture struct {
	*kubetest.Cluster
	t        *testing.T
	resource schema.GroupVersionResource
	// objects is an administrator's client.
	objects dynamic.ResourceInterface
}

// newFixture returns a fixture whose CRD is shared with other tests.
func newFixture(t *testing.T) *fixture {
	f := newFixtureWithoutCRD(t, "shared")
	f.applyCRD(defaultDefinition)
	return f
}

// newFixtureWithoutCRD returns a fixture for the group PREFIX.crdstate.test. An empty prefix
// gives a group that no other test uses.
func newFixtureWithoutCRD(t *testing.T, prefix string) *fixture {
	f := &fixture{Cluster: kubetest.New(t), t: t}
	if prefix == "" {
		prefix = f.Namespace
	}
	f.resource = schema.GroupVersionResource{Group: prefix + ".crdstate.test", Version: "v1", Resource: "widgets"}
	f.objects = f.Dynamic.Resource(f.resource).Namespace(f.Namespace)
	return f
}

func (f *fixture) parseYAML(format string, arguments ...any) *unstructured.Unstructured {
	f.t.Helper()
	var object unstructured.Unstructured
	require.NoError(f.t, yaml.Unmarshal(fmt.Appendf(nil, format, arguments...), &object))
	return &object
}

func (f *fixture) applyCRD(d definition) {
	crd := f.parseYAML(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.%[1]s}
spec:
  group: %[1]s
  scope: %s
  names: {kind: Widget, plural: widgets}
  versions:
    - {name: v1, served: true, storage: true, subresources: %s, schema: {openAPIV3Schema: {type: object, properties: {spec: %s, status: %s}}}}
`, f.resource.Group, d.scope, d.subresources, anyObjectSchema, d.statusSchema)
	crds := f.Dynamic.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
	if d.scope == "Cluster" {
		f.objects = f.Dynamic.Resource(f.resource)
	}
	f.Eventually(func(c *assert.CollectT) {
		_, err := crds.Apply(f.t.Context(), crd.GetName(), crd, metav1.ApplyOptions{FieldManager: "test"})
		require.NoError(c, err)
		_, err = f.objects.List(f.t.Context(), metav1.ListOptions{})
		require.NoError(c, err)
	})
}

// getConfig returns the Config of an administrator's State for the fixture's namespace.
func (f *fixture) getConfig() crdstate.Config {
	return crdstate.Config{Client: f.Dynamic, Resource: f.resource, Namespace: f.Namespace, Logger: slog.New(slog.DiscardHandler)}
}

func (f *fixture) newState(config crdstate.Config) *widgetState {
	s, err := crdstate.New[widgetSpec, widgetStatus](config)
	require.NoError(f.t, err)
	return s
}

type roundTripper func(*http.Request) (*http.Response, error)

func (send roundTripper) RoundTrip(request *http.Request) (*http.Response, error) {
	return send(request)
}

// newInterceptedState returns a State that calls intercept before each request. An error fails the request.
func (f *fixture) newInterceptedState(intercept func(*http.Request) error) *widgetState {
	restConfig := rest.CopyConfig(f.AdminRest)
	restConfig.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			if err := intercept(request); err != nil {
				return nil, err
			}
			return next.RoundTrip(request)
		})
	})
	config := f.getConfig()
	config.Client = dynamic.NewForConfigOrDie(restConfig)
	return f.newState(config)
}

// createObject creates an object whose spec is YAML. The Ref is that of a State for one namespace.
func (f *fixture) createObject(name, spec string) state.Ref {
	f.t.Helper()
	object, err := f.objects.Create(f.t.Context(), f.makeObject(name, spec), metav1.CreateOptions{})
	require.NoError(f.t, err)
	return state.Ref{UID: state.UID(object.GetUID()), Name: name}
}

func (f *fixture) makeObject(name, spec string) *unstructured.Unstructured {
	return f.parseYAML("apiVersion: %s\nkind: Widget\nmetadata: {name: %s}\nspec: %s", f.resource.GroupVersion(), name, spec)
}

// patchObject applies a merge patch, written as YAML.
func (f *fixture) patchObject(name, patch string, subresources ...string) {
	f.t.Helper()
	data, err := yaml.ToJSON([]byte("---\n" + patch))
	require.NoError(f.t, err)
	_, err = f.objects.Patch(f.t.Context(), name, types.MergePatchType, data, metav1.PatchOptions{}, subresources...)
	require.NoError(f.t, err)
}

func (f *fixture) setAnnotation(name, key, value string) {
	f.patchObject(name, fmt.Sprintf("metadata: {annotations: {%s/%s: %q}}", f.resource.Group, key, value))
}

func (f *fixture) getObject(name string) *unstructured.Unstructured {
	f.t.Helper()
	object, err := f.objects.Get(f.t.Context(), name, metav1.GetOptions{})
	require.NoError(f.t, err)
	return object
}

func (f *fixture) getStatusJSON(name string) string {
	data, err := json.Marshal(f.getObject(name).Object["status"])
	require.NoError(f.t, err)
	return string(data)
}

func (f *fixture) deleteObject(name string) {
	f.t.Helper()
	require.NoError(f.t, f.objects.Delete(f.t.Context(), name, metav1.DeleteOptions{}))
}

// waitForReady waits until the Ready condition is about the present generation, and has
// reason and a message that contains each of substrings.
func (f *fixture) waitForReady(name, reason string, substrings ...string) {
	f.t.Helper()
	f.Eventually(func(c *assert.CollectT) {
		object, err := f.objects.Get(f.t.Context(), name, metav1.GetOptions{})
		require.NoError(c, err)
		conditions, _, _ := unstructured.NestedSlice(object.Object, "status", "conditions")
		require.Len(c, conditions, 1)
		ready := conditions[0].(map[string]any)
		assert.Equal(c, object.GetGeneration(), ready["observedGeneration"])
		assert.Equal(c, reason, ready["reason"], ready["message"])
		for _, substring := range substrings {
			assert.Contains(c, ready["message"], substring)
		}
	})
}

func (f *fixture) waitUntilRemoved(name string) {
	f.t.Helper()
	f.Eventually(func(c *assert.CollectT) {
		list, err := f.objects.List(f.t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + name})
		require.NoError(c, err)
		assert.Empty(c, list.Items)
	})
}

// listEvents returns the type, reason and message of each Event of a record.
func (f *fixture) listEvents(ref state.Ref) (events []string) {
	list, err := f.Admin.CoreV1().Events("").List(f.t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(ref.UID)})
	assert.NoError(f.t, err)
	for _, event := range list.Items {
		events = append(events, strings.Join([]string{event.Type, event.Reason, event.Message}, " "))
	}
	return events
}

func (f *fixture) getSecret(name string) *corev1.Secret {
	f.t.Helper()
	secret, err := f.Admin.CoreV1().Secrets(f.Namespace).Get(f.t.Context(), name, metav1.GetOptions{})
	require.NoError(f.t, err)
	return secret
}

// putSecret creates or replaces a Secret that has one key.
func (f *fixture) putSecret(name, key, value string) {
	f.t.Helper()
	secrets := f.Admin.CoreV1().Secrets(f.Namespace)
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, StringData: map[string]string{key: value}}
	if _, err := secrets.Create(f.t.Context(), secret, metav1.CreateOptions{}); err != nil {
		_, err = secrets.Update(f.t.Context(), secret, metav1.UpdateOptions{})
		require.NoError(f.t, err)
	}
}

func (f *fixture) getRecord(s *widgetState, ref state.Ref) state.Record[widgetSpec, widgetStatus] {
	f.t.Helper()
	record, found, err := s.Get(f.t.Context(), ref)
	require.NoError(f.t, err)
	require.True(f.t, found)
	return record
}

// fakeCloud is a driver and a Finder.
type fakeCloud struct {
	// password, if it is set, is reported in Observed.
	password state.Secret

	mu    sync.Mutex
	specs map[state.Ref]widgetSpec
	// deleted has the spec that Delete was given for each record.
	deleted map[state.Ref]widgetSpec
}

func newFakeCloud() *fakeCloud {
	return &fakeCloud{specs: map[state.Ref]widgetSpec{}, deleted: map[state.Ref]widgetSpec{}}
}

func (c *fakeCloud) Ensure(_ context.Context, p *widgetPass) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p.Spec.Size < 0 {
		return errors.NotValidf("size %d", p.Spec.Size)
	}
	c.specs[p.Ref], p.Observed = p.Spec, widgetStatus{Address: fmt.Sprint("size-", p.Spec.Size), Password: c.password}
	return nil
}

func (c *fakeCloud) Delete(_ context.Context, p *widgetPass) (gone bool, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.specs, p.Ref)
	c.deleted[p.Ref] = p.Spec
	return true, nil
}

func (c *fakeCloud) Exists(_ context.Context, ref state.Ref) (bool, error) {
	_, exists := c.getSpecs()[ref]
	return exists, nil
}

func (c *fakeCloud) getSpecs() map[state.Ref]widgetSpec {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.specs)
}

// watchObjects lists the cloud once.
func (c *fakeCloud) watchObjects(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return new(reconcile.Hub[state.Ref]).Watch(ctx, sink, func() []state.Ref { return slices.Collect(maps.Keys(c.getSpecs())) })
}

// startProvisioner runs a provisioner without resyncs, so that a missed event fails the test.
func (f *fixture) startProvisioner(config widgetConfig) *provision.Provisioner {
	config.Name, config.Resync, config.Settle, config.Logger = "widget", -1, -1, slog.New(slog.DiscardHandler)
	config.Backoff = backoff.Policy{Max: 500 * time.Millisecond}
	provisioner, err := provision.New(config)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { assert.NoError(f.t, worker.Stop(provisioner)) })
	return provisioner
}

func (f *fixture) waitForCloud(cloud *fakeCloud, expected map[state.Ref]widgetSpec) {
	f.t.Helper()
	f.Eventually(func(c *assert.CollectT) { assert.Equal(c, expected, cloud.getSpecs()) })
}

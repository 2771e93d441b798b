package kubernetes_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/chandler-go/chandler/state"
)

// fixturePodCounts has the number of applications' pods in each testdata/*/cluster.
var fixturePodCounts = map[string]int{"released": 6, "format2": 10, "format3": 10}

// restoreFixture creates the objects of a fixture, and waits until the cluster has created
// all their pods. It returns the path of a copy of the fixture's state file.
func (r *rig) restoreFixture(fixture string) (statePath string, pods []types.UID) {
	r.t.Helper()
	directory := r.t.TempDir()
	require.NoError(r.t, os.CopyFS(directory, os.DirFS(filepath.Join("testdata", fixture, "cluster"))))
	r.restore(filepath.Join(directory, "objects.json"))
	r.Eventually(func(c *assert.CollectT) {
		pods = r.applicationPods()
		assert.Len(c, pods, fixturePodCounts[fixture])
	})
	return filepath.Join(directory, "state.db"), pods
}

// The fixture is what users' clusters have, so mend the code when this fails, and
// never the files.
func TestReleasedObjectsAreTakenOverAndNoPodRestarts(t *testing.T) {
	t.Parallel()
	for fixture := range fixturePodCounts {
		t.Run(fixture, func(t *testing.T) {
			t.Parallel()
			checkTakeover(t, fixture)
		})
	}
}

func checkTakeover(t *testing.T, fixture string) {
	r := newRig(t)
	statePath, pods := r.restoreFixture(fixture)
	before := r.fixtureObjects()

	// Scaling writes each controller, which must not change its template.
	r.runOnFile(statePath, state.Model{})
	for _, app := range r.acted() {
		if !app.Workload.Spec.Job {
			require.NoError(t, r.store.Scale(t.Context(), app.Ref, app.Workload.Scale+1))
		}
	}
	r.acted()
	assert.Subset(t, r.applicationPods(), pods)
	for _, old := range before {
		resource, _ := meta.UnsafeGuessKindToResource(old.GroupVersionKind())
		now := r.wireGet(resource.Resource, old.GetName())
		assert.Equal(t, old.GetUID(), now.GetUID(), old.GetName())
		assert.Equal(t, old.Object["data"], now.Object["data"], old.GetName())
		if old.GetLabels()["chandler-part"] != "model-operator" {
			unstructured.RemoveNestedField(old.Object, "spec", "replicas")
			unstructured.RemoveNestedField(now.Object, "spec", "replicas")
			assert.Equal(t, old.Object["spec"], now.Object["spec"], old.GetName())
		}
	}
}

func (r *rig) applicationPods() (uids []types.UID) {
	list, err := r.Admin.CoreV1().Pods(r.Namespace).List(r.t.Context(), metav1.ListOptions{LabelSelector: "chandler-part=workload"})
	require.NoError(r.t, err)
	for _, pod := range list.Items {
		uids = append(uids, pod.UID)
	}
	return uids
}

// restore makes stored objects again, with their managed fields. The server gives
// each a new UID, and a pod's digest and a claim's ID depend on the old one, so the
// broker is shown that.
func (r *rig) restore(path string) {
	data, err := os.ReadFile(path)
	require.NoError(r.t, err)
	var objects []*unstructured.Unstructured
	require.NoError(r.t, json.Unmarshal(data, &objects))
	var toServer, toBroker []string
	for _, object := range objects {
		stored := string(object.GetUID())
		managed, err := json.Marshal(object.GetManagedFields())
		require.NoError(r.t, err)
		object.SetNamespace(r.Namespace)
		object.SetResourceVersion("")
		if address, _, _ := unstructured.NestedString(object.Object, "spec", "clusterIP"); address != "None" {
			unstructured.RemoveNestedField(object.Object, "spec", "clusterIP")
			unstructured.RemoveNestedField(object.Object, "spec", "clusterIPs")
		}
		if object.GetKind() == "Job" { // The server derives these from the new UID.
			unstructured.RemoveNestedField(object.Object, "spec", "selector")
			unstructured.RemoveNestedField(object.Object, "spec", "template", "metadata", "labels", "controller-uid")
			unstructured.RemoveNestedField(object.Object, "spec", "template", "metadata", "labels", batchv1.ControllerUidLabel)
		}
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		made, err := r.wireKind(resource.Resource).Create(r.t.Context(), object, metav1.CreateOptions{})
		require.NoError(r.t, err)
		r.wireEdit(resource.Resource, made.GetName(), `[{"op": "add", "path": "/metadata/managedFields", "value": `+string(managed)+`}]`)
		toServer, toBroker = append(toServer, stored, string(made.GetUID())), append(toBroker, string(made.GetUID()), stored)
	}

	out, in := strings.NewReplacer(toServer...), strings.NewReplacer(toBroker...)
	r.config.Rest = rest.CopyConfig(r.config.Rest)
	r.config.Rest.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return wireTap(func(request *http.Request) (*http.Response, error) {
			if request = request.Clone(request.Context()); request.Body != nil {
				request.Body = &replacedBody{ReadCloser: request.Body, replacer: out}
			}
			response, err := next.RoundTrip(request)
			if err == nil {
				response.Body = &replacedBody{ReadCloser: response.Body, replacer: in, framed: strings.HasSuffix(response.Header.Get("Content-Type"), "protobuf;stream=watch")}
			}
			return response, err
		})
	})
}

// replacedBody replaces text with text of the same length, which protobuf survives.
type replacedBody struct {
	io.ReadCloser
	replacer *strings.Replacer
	framed   bool // a watch, in which each event follows its length
	pending  bytes.Buffer
}

func (b *replacedBody) Read(p []byte) (int, error) {
	if b.pending.Len() == 0 {
		var message io.Reader = b.ReadCloser
		if b.framed {
			if _, err := io.CopyN(&b.pending, message, 4); err != nil {
				return 0, err
			}
			message = io.LimitReader(message, int64(binary.BigEndian.Uint32(b.pending.Bytes())))
		}
		data, err := io.ReadAll(message)
		if err != nil {
			return 0, err
		}
		b.pending.WriteString(b.replacer.Replace(string(data)))
	}
	return b.pending.Read(p)
}

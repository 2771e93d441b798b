package kubernetes_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
)

// workloadImage is for tests that start no pod.
const workloadImage = "localhost/busybox:test"

var (
	workloadDeployments = appsv1.SchemeGroupVersion.WithResource("deployments")
	workloadServices    = corev1.SchemeGroupVersion.WithResource("services")
	workloadPods        = corev1.SchemeGroupVersion.WithResource("pods")
	workloadSecrets     = corev1.SchemeGroupVersion.WithResource("secrets")
	workloadJobs        = batchv1.SchemeGroupVersion.WithResource("jobs")
	// workloadKinds are those that the broker writes.
	workloadKinds = []schema.GroupVersionResource{
		workloadDeployments, appsv1.SchemeGroupVersion.WithResource("statefulsets"),
		workloadServices, workloadSecrets, workloadJobs,
	}
)

// workloadNamed returns one unit of a new application.
func workloadNamed(name string) broker.Workload {
	return broker.Workload{Application: state.Ref{UID: state.NewUID(), Name: name}, Generation: 1, Spec: *server(workloadImage, "hello"), Scale: 1}
}

// workloadStorage is one filesystem, named data.
func workloadStorage(provider string) map[string]state.StorageSpec {
	return map[string]state.StorageSpec{"data": {Provider: provider, Size: 64 * state.MiB}}
}

// workloadHook adds to the rig's pod template hook.
func workloadHook(adjust func(state.Ref, *corev1.PodTemplateSpec)) func(*kubernetes.Config) {
	return func(config *kubernetes.Config) {
		first := config.PodTemplate
		config.PodTemplate = func(app state.Ref, pod *corev1.PodTemplateSpec) error {
			adjust(app, pod)
			return first(app, pod)
		}
	}
}

// workloadEnsure retries as a provisioner would, and then checks that a second
// pass writes nothing.
func (r *rig) workloadEnsure(w broker.Workload) {
	r.t.Helper()
	isUpdate := len(r.workloadObjects(w.Application, workloadKinds[:2]...)) > 0
	var err error
	r.Eventually(func(c *assert.CollectT) {
		if err = r.broker.EnsureWorkload(r.t.Context(), w); !errors.Is(err, errors.NotValid) && !errors.Is(err, errors.NotSupported) {
			assert.NoError(c, err)
		}
	})
	require.NoError(r.t, err)
	// A pod that comes or goes between two passes can advance a rollout.
	for retryCount := 0; ; retryCount++ {
		before := r.Requests.Writes()
		require.NoError(r.t, r.broker.EnsureWorkload(r.t.Context(), w))
		if len(before) == len(r.Requests.Writes()) {
			return
		}
		require.True(r.t, isUpdate && retryCount < 3, "a second pass must write nothing, got %v", r.Requests.Writes()[len(before):])
	}
}

// workloadObjects reads an application's objects from the server, by "Kind/name".
func (r *rig) workloadObjects(app state.Ref, kinds ...schema.GroupVersionResource) map[string]*unstructured.Unstructured {
	objects := map[string]*unstructured.Unstructured{}
	for _, kind := range kinds {
		list, err := r.Dynamic.Resource(kind).Namespace(r.Namespace).List(r.t.Context(), metav1.ListOptions{LabelSelector: broker.TagApplication + "=" + string(app.UID)})
		if assert.NoError(r.t, err) {
			for _, object := range list.Items {
				objects[object.GetKind()+"/"+object.GetName()] = &object
			}
		}
	}
	return objects
}

func (r *rig) workloadExists(app state.Ref) bool {
	return len(r.workloadObjects(app, workloadKinds...))+len(r.workloadObjects(app, workloadPods)) > 0
}

// workloadPatch is someone else's merge patch.
func (r *rig) workloadPatch(kind schema.GroupVersionResource, name, patch string) {
	r.t.Helper()
	_, err := r.Dynamic.Resource(kind).Namespace(r.Namespace).Patch(r.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	require.NoError(r.t, err)
}

func (r *rig) workloadDeployment(name string) *appsv1.Deployment {
	r.t.Helper()
	deployment, err := r.Admin.AppsV1().Deployments(r.Namespace).Get(r.t.Context(), name, metav1.GetOptions{})
	require.NoError(r.t, err)
	return deployment
}

func (r *rig) workloadStatefulSet(name string) *appsv1.StatefulSet {
	r.t.Helper()
	set, err := r.Admin.AppsV1().StatefulSets(r.Namespace).Get(r.t.Context(), name, metav1.GetOptions{})
	require.NoError(r.t, err)
	return set
}

func (r *rig) workloadService(name string) *corev1.Service {
	r.t.Helper()
	service, err := r.Admin.CoreV1().Services(r.Namespace).Get(r.t.Context(), name, metav1.GetOptions{})
	require.NoError(r.t, err)
	return service
}

func (r *rig) workloadSecret(name string) *corev1.Secret {
	r.t.Helper()
	secret, err := r.Admin.CoreV1().Secrets(r.Namespace).Get(r.t.Context(), name, metav1.GetOptions{})
	require.NoError(r.t, err)
	return secret
}

// workloadGet reads a page on a new connection.
func workloadGet(ctx context.Context, address string, port uint16, path string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+net.JoinHostPort(address, strconv.Itoa(int(port)))+path, nil)
	if err != nil {
		return "", err
	}
	client := clientUntil(ctx)
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", errors.New(response.Status)
	}
	return string(body), err
}

// clientUntil gives up a dial when ctx ends. The transport's own context would let it
// outlive the request.
func clientUntil(ctx context.Context) *http.Client {
	dial := func(_ context.Context, network, address string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	return &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: dial}}
}

// workloadPage waits for a page from port 8080.
func (r *rig) workloadPage(address, path string) (page string) {
	r.t.Helper()
	r.Eventually(func(c *assert.CollectT) {
		var err error
		page, err = workloadGet(r.t.Context(), address, 8080, path)
		assert.NoError(c, err)
	})
	return page
}

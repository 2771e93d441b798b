package programs

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
)

var _ cloud = (*kubernetes.Broker)(nil)

// apiServer stands in for a cluster that is always empty. It notes what it is asked to create.
type apiServer struct {
	url string
	// created maps "namespace/resource/name" to a metav1.Object.
	created sync.Map
}

func newAPIServer(t *testing.T) *apiServer {
	s := &apiServer{}
	server := httptest.NewServer(s)
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	s.url = server.URL
	return s
}

// writeKubeconfig returns the path of a kubeconfig whose context "stub" selects the server.
func (s *apiServer) writeKubeconfig(t *testing.T) string {
	file := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, `
apiVersion: v1
kind: Config
clusters: [{name: stub, cluster: {server: %q}}]
contexts: [{name: stub, context: {cluster: stub}}]
`, s.url), 0o600))
	return file
}

func (s *apiServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_, inNamespace, _ := strings.Cut(r.URL.Path, "/namespaces/")
	switch {
	case r.Method == http.MethodPost:
		body, _ := io.ReadAll(r.Body)
		if object, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil); err == nil {
			s.created.Store(path.Join(inNamespace, object.(metav1.Object).GetName()), object)
		}
		w.Header().Set("Content-Type", r.Header.Get("Content-Type"))
		w.WriteHeader(http.StatusCreated)
		_, _ = w.Write(body)
	case r.URL.Query().Has("watch"):
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	case strings.Count(inNamespace, "/") == 1 && !strings.Contains(r.URL.Path, "gateway"):
		fmt.Fprint(w, `{"metadata": {"resourceVersion": "1"}, "items": []}`)
	default:
		http.NotFound(w, r)
	}
}

func created[T metav1.Object](t *testing.T, s *apiServer, key string) T {
	t.Helper()
	var object any
	waitUntil(t, key, func() (ok bool) { object, ok = s.created.Load(key); return ok })
	return object.(T)
}

func TestKubernetesBrokerMakesTheDocumentedObjects(t *testing.T) {
	t.Parallel()
	ctx, api := within(t, waitTimeout), newAPIServer(t)
	st := must(store.New(store.Config{Model: state.Model{Name: "shop"}}))
	cluster := keep(t, must(kubernetes.New(kubernetes.Config{
		Rest: &rest.Config{Host: api.url}, Model: st.Model(), Namespace: "prod", Tags: map[string]string{"team": "a"},
		QPS: 100, Burst: 200, IngressClass: "traefik", Gateway: kubernetes.Gateway{Name: "edge", Namespace: "infra"},
		OperatorRules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"get"}}},
		PodTemplate: func(app state.Ref, pod *corev1.PodTemplateSpec) error {
			pod.Spec.NodeSelector = map[string]string{"pool": app.Name}
			return nil
		},
	})))
	keep(t, worker.Go(func(ctx context.Context) error {
		return units.Run(ctx, units.Config{State: st.Units(), Broker: cluster})
	}))
	keep(t, worker.Go(func(ctx context.Context) error {
		return storage.Run(ctx, storage.Config{State: st.Storage(), Providers: cluster.Providers()})
	}))
	for _, name := range []string{"kubernetes", "emptydir", "tmpfs"} {
		require.Contains(t, cluster.Providers(), name)
	}

	spec := webSpec()
	spec.SecretEnv = map[string]state.Secret{"TOKEN": state.NewSecret("hunter2")}
	spec.Pull = state.Credentials{Username: "me", Password: state.NewSecret("hunter2")}
	spec.Operator = &state.OperatorSpec{Image: "operator:1"}
	web := must(st.AddApplication(ctx, store.Application{Name: "web", Spec: spec, Scale: 2}))
	deployment := created[*appsv1.Deployment](t, api, "prod/deployments/web")
	require.Subset(t, deployment.Labels, map[string]string{
		"juju-controller-uuid": string(st.Model().ControllerUUID), "juju-model-uuid": string(st.Model().UUID),
		"chandler-application-uid": string(web.UID), "chandler-part": "workload", "team": "a",
		"app.kubernetes.io/name": "web", "app.kubernetes.io/instance": "web",
		"app.kubernetes.io/part-of": "shop", "app.kubernetes.io/managed-by": "chandler",
	})
	pod := deployment.Spec.Template
	require.Equal(t, "unit", pod.Labels["app.kubernetes.io/component"])
	require.Equal(t, "main", pod.Spec.Containers[0].Name)
	require.Equal(t, "web", pod.Spec.NodeSelector["pool"])
	created[*corev1.Service](t, api, "prod/services/web")
	created[*corev1.Secret](t, api, "prod/secrets/web--env")
	created[*corev1.Secret](t, api, "prod/secrets/web--pull")
	created[*appsv1.Deployment](t, api, "prod/deployments/web--operator")

	db := must(st.AddApplication(ctx, store.Application{Name: "db", Scale: 1, Spec: &state.Spec{Image: "db:1", Storage: map[string]state.StorageSpec{
		"data": {Provider: "kubernetes", Size: state.GiB, Attributes: map[string]string{"storage-class": "fast", "access-mode": "ReadWriteMany"}},
	}}}))
	created[*corev1.Service](t, api, "prod/services/db--units")
	require.Equal(t, appsv1.ParallelPodManagement, created[*appsv1.StatefulSet](t, api, "prod/statefulsets/db").Spec.PodManagementPolicy)
	claim := created[*corev1.PersistentVolumeClaim](t, api, "prod/persistentvolumeclaims/data-"+string(db.UID)+"-db-0")
	require.Equal(t, "fast", *claim.Spec.StorageClassName)
	require.Contains(t, claim.Labels, "chandler-storage-uid")

	_, err := cluster.EnsureExposure(ctx, broker.Exposure{Application: web, Exposure: state.Exposure{
		Ports: privateExposure().Ports, Sources: privateExposure().Sources, Options: map[string]string{"type": "nodeport"},
	}})
	require.ErrorIs(t, err, errors.NotSupported)
	long := broker.Workload{Application: newRef(strings.Repeat("a", 53)), Generation: 1, Spec: *webSpec()}
	require.ErrorIs(t, cluster.EnsureWorkload(ctx, long), errors.NotValid)

	require.NoError(t, cluster.EnsureModelOperator(ctx, broker.ModelOperator{Image: "agent:1", Port: 17071, DataDir: "/data", LogDir: "/logs", ConfigHash: "1"}))
	require.Equal(t, []string{"pods"}, created[*rbacv1.Role](t, api, "prod/roles/chandler--model-operator").Rules[0].Resources)
}

// Package kubetest gives each test a namespace of its own on a real cluster, and
// credentials with only the example host's Role.
//
// The cluster is the one that CHANDLER_TEST_KUBECONFIG names, and never a user's
// default. Without that variable its tests skip. .ci/cluster.sh sets it, and the
// other variables that are read here.
package kubetest

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/chandler-go/chandler/internal/test/mounttest"
	"github.com/chandler-go/chandler/state"
)

// Patience is how long anything may take on a small, busy machine.
const Patience = 4 * time.Minute

// Cluster is one test's place in the cluster.
type Cluster struct {
	// Model is new, and named as Namespace is.
	Model     state.Model
	Namespace string
	// Rest has only the rights in examples/kubernetes/rbac.yaml. Its requests are
	// counted in Requests.
	Rest     *rest.Config
	Requests *Requests

	// These may do anything.
	AdminRest *rest.Config
	Admin     kubernetes.Interface
	Dynamic   dynamic.Interface

	t testing.TB
}

// variable returns a setting of the test cluster, and skips a test that lacks it.
func variable(t testing.TB, name, need string) string {
	t.Helper()
	value := os.Getenv(name)
	if value == "" {
		mounttest.Skip(t, "needs "+need+": set "+name+", or run .ci/kube-test")
	}
	return value
}

// New makes a namespace, which is deleted when the test ends.
func New(t testing.TB) *Cluster {
	t.Helper()
	const name = "CHANDLER_TEST_KUBECONFIG"
	if os.Getenv(name) == "" {
		t.Skip("needs a cluster: set " + name + ", or run .ci/kube-test")
	}
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv(name))
	require.NoError(t, err)
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	c := &Cluster{
		AdminRest: config, Admin: kubernetes.NewForConfigOrDie(config), Dynamic: dynamic.NewForConfigOrDie(config),
		Requests: &Requests{}, t: t,
	}

	namespaces := c.Admin.CoreV1().Namespaces()
	namespace, err := namespaces.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "chandler-test-"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			c.logNamespace()
		}
		assert.NoError(t, namespaces.Delete(context.Background(), namespace.Name, metav1.DeleteOptions{}))
	})
	c.Namespace = namespace.Name
	c.Model = state.Model{Name: c.Namespace, UUID: state.NewUID(), ControllerUUID: state.NewUID()}

	c.applyRole()
	token, err := c.Admin.CoreV1().ServiceAccounts(c.Namespace).CreateToken(t.Context(), "chandler", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	require.NoError(t, err)
	c.Rest = rest.AnonymousClientConfig(config)
	c.Rest.QPS, c.Rest.BearerToken = 0, token.Status.Token
	limited := kubernetes.NewForConfigOrDie(c.Rest)
	c.Eventually(func(collect *assert.CollectT) {
		// Pods are refused until the default account exists, and the Role takes a
		// moment to count.
		_, err := limited.CoreV1().ServiceAccounts(c.Namespace).Get(t.Context(), "default", metav1.GetOptions{})
		assert.NoError(collect, err)
	})
	c.Rest.Wrap(c.Requests.count)
	return c
}

func (c *Cluster) applyRole() {
	_, self, _, _ := runtime.Caller(0)
	manifest, err := os.Open(filepath.Join(filepath.Dir(self), "../../../examples/kubernetes/rbac.yaml"))
	require.NoError(c.t, err)
	defer func() { _ = manifest.Close() }()
	for decoder := yaml.NewYAMLToJSONDecoder(manifest); ; {
		var object unstructured.Unstructured
		if err = decoder.Decode(&object); errors.Is(err, io.EOF) {
			return
		}
		require.NoError(c.t, err)
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		_, err = c.Dynamic.Resource(resource).Namespace(c.Namespace).Create(c.t.Context(), &object, metav1.CreateOptions{})
		require.NoError(c.t, err)
	}
}

// Grant gives Rest more rights, in the whole cluster, until the test ends. They
// take a moment to count.
func (c *Cluster) Grant(rules ...rbacv1.PolicyRule) {
	ctx, rbac := context.WithoutCancel(c.t.Context()), c.Admin.RbacV1()
	role, err := rbac.ClusterRoles().Create(ctx, &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{GenerateName: c.Namespace}, Rules: rules}, metav1.CreateOptions{})
	require.NoError(c.t, err)
	c.t.Cleanup(func() { assert.NoError(c.t, rbac.ClusterRoles().Delete(ctx, role.Name, metav1.DeleteOptions{})) })
	_, err = rbac.ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: role.Name},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: "chandler", Namespace: c.Namespace}},
	}, metav1.CreateOptions{})
	require.NoError(c.t, err)
	c.t.Cleanup(func() { assert.NoError(c.t, rbac.ClusterRoleBindings().Delete(ctx, role.Name, metav1.DeleteOptions{})) })
}

// Eventually polls check until it passes, for up to [Patience].
func (c *Cluster) Eventually(check func(*assert.CollectT)) {
	c.t.Helper()
	require.EventuallyWithT(c.t, check, Patience, 50*time.Millisecond)
}

// StopAPIServer kills the API server, and returns once it refuses connections.
// The test must not be parallel. Its end starts the server, if it has not.
func (c *Cluster) StopAPIServer() (start func()) {
	paused := variable(c.t, "CHANDLER_TEST_PAUSE_FILE", "an API server that it can stop")
	ready := func() error {
		return c.Admin.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(context.Background()).Error()
	}
	start = func() {
		_ = os.Remove(paused)
		c.Eventually(func(collect *assert.CollectT) { assert.NoError(collect, ready()) })
	}
	c.t.Cleanup(start)
	require.NoError(c.t, os.WriteFile(paused, nil, 0o600))
	c.Eventually(func(collect *assert.CollectT) { assert.Error(collect, ready()) })
	return start
}

//go:build linux || darwin

package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"

	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/examples/internal/kubehosttest"
	"github.com/chandler-go/chandler/internal/test/kubetest"
)

// idle converges with no pods.
const idle = "  web: {image: localhost/none:1, scale: 0, ports: [8080]}\n"

var secretDigest = regexp.MustCompile(`-[0-9a-f]{20}$`)

// waitForObjects waits until the namespace has just these tagged objects. A claim
// goes by the name of its storage, and the Secret that names the State is omitted.
func waitForObjects(t *testing.T, c *kubetest.Cluster, want ...string) {
	t.Helper()
	c.Eventually(func(collect *assert.CollectT) {
		var found []string
		for resource, group := range map[string]string{
			"deployments": "apps", "statefulsets": "apps", "jobs": "batch", "ingresses": "networking.k8s.io",
			"services": "", "secrets": "", "serviceaccounts": "", "persistentvolumeclaims": "",
		} {
			list, err := c.Dynamic.Resource(schema.GroupVersionResource{Group: group, Version: "v1", Resource: resource}).
				Namespace(c.Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "juju-model-uuid"})
			require.NoError(collect, err)
			for _, object := range list.Items {
				name := secretDigest.ReplaceAllString(object.GetName(), "-DIGEST")
				if resource == "persistentvolumeclaims" {
					name, _, _ = strings.Cut(name, "-")
				}
				if object.GetLabels()["chandler-part"] != "state" {
					found = append(found, resource+"/"+name)
				}
			}
		}
		assert.ElementsMatch(collect, want, found)
	})
}

func claims(t require.TestingT, c *kubetest.Cluster) []corev1.PersistentVolumeClaim {
	list, err := c.Admin.CoreV1().PersistentVolumeClaims(c.Namespace).List(context.Background(), metav1.ListOptions{})
	require.NoError(t, err)
	return list.Items
}

// countRequests has later runs go through a proxy, so that the cluster's Requests has theirs.
func countRequests(t *testing.T, h *kubehosttest.Host) *atomic.Int32 {
	target, err := url.Parse(h.Cluster.Rest.Host)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(h.Cluster.Rest)
	require.NoError(t, err)
	var requests atomic.Int32
	h.WriteKubeconfig(serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		r.Header.Del("Authorization")
		proxy.ServeHTTP(w, r)
	})), h.Cluster.Namespace)
	return &requests
}

func TestWithoutAModelTheClusterGetsNoRequest(t *testing.T) {
	t.Parallel()
	h := kubehosttest.New(t)
	requests := countRequests(t, h)

	h.WriteModel(header + idle)
	const advice = "-model is required, and nothing was changed: try -model examples/kubernetes/model.yaml"
	refused(t, h.Run(), 2, advice)
	refused(t, h.Run("-data", h.DataDir), 2, advice)
	assert.Zero(t, h.Run("-check", "-model", h.ModelPath).Code)
	assert.Zero(t, requests.Load())
	entries, err := os.ReadDir(h.Dir)
	require.NoError(t, err)
	assert.Len(t, entries, 2, "the kubeconfig and the model")

	running := h.Start()
	running.WaitConverged()
	running.Stop(syscall.SIGTERM)
	waitForObjects(t, h.Cluster, "deployments/web", "services/web")
	writes := h.Cluster.Requests.Writes()
	require.NotEmpty(t, writes)

	// Neither does a state file stand in for -model, nor a restart write again.
	refused(t, h.Run("-data", h.DataDir), 2, advice)
	h.Start().WaitConverged()
	assert.Equal(t, writes, h.Cluster.Requests.Writes())
}

func TestObjectsAppearAndGo(t *testing.T) {
	t.Parallel()
	h := kubehosttest.New(t)
	c := h.Cluster
	h.WriteModel(header + `
  web:
    image: localhost/none:1
    ports: [8080]
    secret-env: {KEY: hush}
    expose: {hostname: shop.invalid}
  db:
    image: localhost/none:1
    storage:
      kept: {size: 1MiB}
      named: {size: 1MiB, provider: kubernetes, on-remove: destroy}
      scratch: {size: 1MiB, provider: tmpfs}
`)
	running := h.Start("-ingress-class", "inner", "-qps", "50")
	waitForObjects(t, c,
		"deployments/web", "services/web", "secrets/web--env", "secrets/web--env-DIGEST", "ingresses/web--exposed", "statefulsets/db", "services/db--units",
		"persistentvolumeclaims/kept", "persistentvolumeclaims/named",
	)
	assert.Nil(t, running.Status().Operator, "no agent was asked for")
	ingress, err := c.Admin.NetworkingV1().Ingresses(c.Namespace).Get(t.Context(), "web--exposed", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, new("inner"), ingress.Spec.IngressClassName)

	status := running.Apply(nothing)
	assert.Empty(t, status.Applications)
	waitForObjects(t, c)
	left := claims(t, c)
	require.Len(t, left, 1, "the default provider keeps its data")
	require.Len(t, status.Filesystems, 1)
	assert.Equal(t, host.StatusReleased, status.Filesystems[0].Status)
	assert.Contains(t, status.Filesystems[0].ID, left[0].Name)
}

func TestImportOfABoundClaimNeedsTheSecondManifest(t *testing.T) {
	t.Parallel()
	h := kubehosttest.New(t)
	c := h.Cluster
	application := fmt.Sprintf("  %%s: {image: localhost/none:1, storage: {data: {size: 1MiB, attributes: {storage-class: %s}%%s}}}\n", c.Volumes(1))
	h.WriteModel(header + fmt.Sprintf(application, "old", ""))
	running := h.Start()
	var volume string
	boundAs := func(suffix string) {
		c.Eventually(func(collect *assert.CollectT) {
			all := claims(collect, c)
			require.Len(collect, all, 1)
			require.True(collect, strings.HasSuffix(all[0].Name, suffix))
			require.Equal(collect, corev1.ClaimBound, all[0].Status.Phase)
			volume = all[0].Spec.VolumeName
		})
	}
	boundAs("-old-0")
	first, released := volume, running.Apply(nothing).Filesystems
	require.Len(t, released, 1)

	h.WriteModel(header + fmt.Sprintf(application, "heir", ", import: "+string(released[0].ID)))
	running.WaitStatus("the missing right is named", func(s host.Status) bool {
		return slices.ContainsFunc(s.Filesystems, func(f host.Filesystem) bool { return strings.Contains(f.Message, "persistentvolumes") })
	})
	manifest, err := os.ReadFile("rbac-import.yaml")
	require.NoError(t, err)
	var role rbacv1.ClusterRole
	require.NoError(t, yaml.UnmarshalStrict(manifest, &role))
	c.Grant(role.Rules...)
	boundAs("-heir-0")
	assert.Equal(t, first, volume)
}

func TestRefusedCredentialsShowInStatus(t *testing.T) {
	t.Parallel()
	h := kubehosttest.New(t)
	expired := rest.CopyConfig(h.Cluster.Rest)
	expired.BearerToken = "expired"
	h.WriteKubeconfig(expired, h.Cluster.Namespace)
	h.WriteModel(header + idle)
	running := h.Start()
	waitForCause(t, running, "Unauthorized")
	running.Stop(syscall.SIGTERM)
}

func TestOutageShowsInStatusAndAnEditMadeMeanwhileLands(t *testing.T) {
	h := kubehosttest.New(t)
	h.WriteModel(header + idle)
	running := h.Start()
	running.WaitConverged()

	start := h.Cluster.StopAPIServer()
	status := running.WaitStatus("the status gives the cause", func(s host.Status) bool {
		return strings.Contains(s.Applications["web"].Message, "connection refused")
	})
	assert.False(t, status.Converged)
	h.WriteModel(header + idle + strings.Replace(idle, "web", "api", 1))
	running.WaitStatus("the edit is taken", func(s host.Status) bool { return len(s.Applications) == 2 })
	start()
	running.WaitConverged()
	waitForObjects(t, h.Cluster, "deployments/web", "services/web", "deployments/api", "services/api")
	assert.NotContains(t, running.Stop(syscall.SIGTERM).Stdout, "will start again")
}

func TestPodPatchReachesThePodsOfItsApplication(t *testing.T) {
	t.Parallel()
	h := kubehosttest.New(t)
	patches, err := filepath.Abs("pod-patches.yaml")
	require.NoError(t, err)
	h.WriteModel(header + strings.Replace(idle, "web", "api", 1))
	assert.Contains(t, h.Run("-check", "-model", h.ModelPath, "-pod-patches", patches).Stderr, `the model has no application "web"`)
	refused(t, h.Run(append(h.Flags(), "-pod-patches", h.ModelPath)...), 2, "must map each application's name to a patch")

	h.WriteModel(header + idle + strings.Replace(idle, "web", "api", 1))
	h.Start("-pod-patches", patches).WaitConverged()
	for name, selector := range map[string]map[string]string{"web": {corev1.LabelOSStable: "linux"}, "api": nil} {
		deployment, err := h.Cluster.Admin.AppsV1().Deployments(h.Cluster.Namespace).Get(t.Context(), name, metav1.GetOptions{})
		require.NoError(t, err)
		assert.Equal(t, selector, deployment.Spec.Template.Spec.NodeSelector, name)
	}
}

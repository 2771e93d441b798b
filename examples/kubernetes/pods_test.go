//go:build linux || darwin

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/chandler-go/chandler/examples/internal/hosttest"
	"github.com/chandler-go/chandler/examples/internal/kubehosttest"
	"github.com/chandler-go/chandler/examples/internal/login"
	"github.com/chandler-go/chandler/internal/test/kubetest"
	"github.com/chandler-go/chandler/modeloperator/agentconf"
)

// plainVolumes makes volumes for claims that name no class, and returns their
// directories. Any such claim may take one, so the tests that call it take turns.
func plainVolumes(t *testing.T, c *kubetest.Cluster, count int) (dirs []string) {
	t.Helper()
	class, volumes := c.Volumes(count), c.Admin.CoreV1().PersistentVolumes()
	list, err := volumes.List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	for _, volume := range list.Items {
		if volume.Spec.StorageClassName == class {
			_, err := volumes.Patch(t.Context(), volume.Name, types.MergePatchType, []byte(`{"spec": {"storageClassName": ""}}`), metav1.PatchOptions{})
			require.NoError(t, err)
			dirs = append(dirs, volume.Spec.HostPath.Path)
		}
	}
	return dirs
}

// waitForPage waits until a GET, with a Host header unless that is empty, gives a
// page that matches.
func waitForPage(t *testing.T, c *kubetest.Cluster, url, hostname, pattern string) {
	t.Helper()
	c.Eventually(func(collect *assert.CollectT) {
		_, body, err := hosttest.Client{Host: hostname, Timeout: 2 * time.Second}.Do(url)
		require.NoError(collect, err)
		assert.Regexp(collect, pattern, body)
	})
}

func TestPodsOfTheModelThatRunsOnEitherHostAnswer(t *testing.T) {
	h := kubehosttest.New(t)
	c := h.Cluster
	c.NodeIP()
	for _, dir := range plainVolumes(t, c, 2) {
		require.NoError(t, os.Mkdir(dir, 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, "index.html"), []byte("from the claim"), 0o644))
	}
	h.WriteModel(header + `
  web:
    image: ` + c.Image() + `
    command: [sh, -c, 'exec busybox httpd -f -p "$PORT" -h "$STORAGE_DATA"']
    scale: 2
    env: {GREETING: hello}
    ports: [8080/tcp]
    storage:
      data: {size: 64MiB, path: /data, on-remove: destroy}
    expose: {port: 18080}
`)
	running := h.Start()
	// The cluster has no controller that gives a LoadBalancer its address.
	c.Eventually(func(collect *assert.CollectT) {
		_, err := c.Admin.CoreV1().Services(c.Namespace).Patch(t.Context(), "web--exposed", types.MergePatchType,
			[]byte(`{"status": {"loadBalancer": {"ingress": [{"ip": "10.201.0.80"}]}}}`), metav1.PatchOptions{}, "status")
		assert.NoError(collect, err)
	})
	web := running.WaitConverged().Applications["web"]
	require.Equal(t, []string{"10.201.0.80:18080"}, web.Endpoints)
	require.Len(t, web.Units, 2)
	for _, address := range []string{web.Units[0].Address, web.Units[1].Address, web.Endpoints[0]} {
		waitForPage(t, c, "http://"+address+"/", "", "^from the claim$")
	}

	assert.Empty(t, running.Apply(nothing).Filesystems)
	waitForObjects(t, c)
	assert.Empty(t, claims(t, c))
	running.Stop(syscall.SIGTERM)
}

func TestPodsOfTheShippedModelKeepTheirDataBehindAGateway(t *testing.T) {
	h := kubehosttest.New(t)
	c := h.Cluster
	router := "http://" + c.Router() + "/"
	plainVolumes(t, c, 2)
	sample, err := os.ReadFile("model.yaml")
	require.NoError(t, err)
	model := regexp.MustCompile(`image: .*`).ReplaceAllString(string(sample), "image: "+c.Image())
	model = strings.Replace(model, "# expose: {hostname", "expose: {hostname", 1)
	h.WriteModel(model)
	running := h.Start("-gateway", "default/web")
	running.WaitConverged()
	waitForPage(t, c, router, "shop.example.com", `^hello from web-1, .*\n$`)
	ingresses, err := c.Admin.NetworkingV1().Ingresses(c.Namespace).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	assert.Empty(t, ingresses.Items)

	running.Apply(strings.Replace(model, "GREETING: hello", "GREETING: again", 1))
	waitForPage(t, c, router, "shop.example.com", `^hello from web-1, .*\nagain from web-1, .*\n$`)
	running.Stop(syscall.SIGTERM)
}

func TestPodsAgentLogsInAndSurvivesRotationAndAKilledHost(t *testing.T) {
	t.Parallel()
	h := kubehosttest.New(t)
	c, flags := h.Cluster, h.AgentFlags()
	h.Env = append(h.Env, pullUserVariable+"=me", pullPasswordVariable+"=hush")
	h.WriteModel(nothing)
	running := h.Start(flags...)

	// settled returns the pod and the configuration of an agent that has never
	// failed to log in.
	settled := func() (types.UID, agentconf.Config) {
		t.Helper()
		op := running.WaitConverged().Operator
		require.NotNil(t, op)
		assert.True(t, op.Authenticated)
		assert.Zero(t, op.FailedLogins)
		waitForPage(t, c, "http://"+op.Address+"/readyz", "", "^ok")
		pods, err := c.Admin.CoreV1().Pods(c.Namespace).List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		require.Len(t, pods.Items, 1)
		assert.Zero(t, pods.Items[0].Status.ContainerStatuses[0].RestartCount)
		assert.Len(t, pods.Items[0].Spec.ImagePullSecrets, 1)
		secret, err := c.Admin.CoreV1().Secrets(c.Namespace).Get(t.Context(), "chandler--model-operator", metav1.GetOptions{})
		require.NoError(t, err)
		conf, err := agentconf.Parse(secret.Data["agent.conf"])
		require.NoError(t, err)
		return pods.Items[0].UID, conf
	}
	pod, first := settled()
	conf := first
	for range 2 {
		result := h.Run("rotate", "-data", h.DataDir)
		require.Zero(t, result.Code, result.Stderr)
		newPod, newConf := settled()
		assert.NotEqual(t, pod, newPod)
		assert.NotEqual(t, conf.Password(), newConf.Password())
		pod, conf = newPod, newConf
	}

	running.Kill()
	running = h.Start(flags...)
	samePod, sameConf := settled()
	assert.Equal(t, pod, samePod)
	assert.Equal(t, conf, sameConf)

	assert.ErrorIs(t, login.AsAgent(t.Context(), first, first.APIAddresses[0]), errors.Unauthorized)
	assert.Equal(t, 1, running.Status().Operator.FailedLogins, "a failure would have been counted")
	running.Stop(syscall.SIGTERM)
}

func TestPodsHostFindsItsOwnClusterAndNamespace(t *testing.T) {
	t.Parallel()
	h := kubehosttest.New(t)
	c := h.Cluster
	c.NodeIP()
	core, named := c.Admin.CoreV1(), metav1.ObjectMeta{Name: "host"}
	_, err := core.ConfigMaps(c.Namespace).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: named, Data: map[string]string{"model.yaml": header + idle}}, metav1.CreateOptions{})
	require.NoError(t, err)
	pod, err := core.Pods(c.Namespace).Create(t.Context(), &corev1.Pod{ObjectMeta: named, Spec: corev1.PodSpec{
		ServiceAccountName: "chandler",
		Containers: []corev1.Container{{
			Name: "host", Image: h.Image(), Args: []string{"-model", "/model/model.yaml", "-data", "/data", "-listen", ":7070"},
			VolumeMounts: []corev1.VolumeMount{{Name: "model", MountPath: "/model"}, {Name: "data", MountPath: "/data"}},
		}},
		Volumes: []corev1.Volume{{Name: "data"}, {Name: "model", VolumeSource: corev1.VolumeSource{
			ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: "host"}},
		}}},
	}}, metav1.CreateOptions{})
	require.NoError(t, err)
	c.Eventually(func(collect *assert.CollectT) {
		pod, err = core.Pods(c.Namespace).Get(t.Context(), "host", metav1.GetOptions{})
		require.NoError(collect, err)
		assert.Equal(collect, corev1.PodRunning, pod.Status.Phase)
	})
	waitForPage(t, c, fmt.Sprintf("http://%s:7070/status.json", pod.Status.PodIP), "", `"converged": true`)
	waitForObjects(t, c, "deployments/web", "services/web")
}

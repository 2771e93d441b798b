//go:build linux || darwin

package main

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/examples/internal/hosttest"
	"github.com/chandler-go/chandler/examples/internal/kubehosttest"
	"github.com/chandler-go/chandler/internal/test/kubetest"
	"github.com/chandler-go/chandler/state"
)

func TestPodsAreOperated(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(hosttest.Operations){"restart": hosttest.Operations.Restart, "crash": hosttest.Operations.Crash} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := kubehosttest.New(t)
			h.Cluster.NodeIP()
			test(hosttest.Operations{Host: h.Host, Image: h.Cluster.Image()})
		})
	}
}

// podUIDs leaves out the pods that are stopping.
func podUIDs(t *testing.T, c *kubetest.Cluster) (uids []types.UID) {
	list, err := c.Admin.CoreV1().Pods(c.Namespace).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	for _, pod := range list.Items {
		if pod.DeletionTimestamp == nil {
			uids = append(uids, pod.UID)
		}
	}
	return uids
}

func TestPodsOfAPausedApplicationAreLeftAlone(t *testing.T) {
	t.Parallel()
	h := kubehosttest.New(t)
	c := h.Cluster
	c.NodeIP()
	model := header + `
  web:
    image: ` + c.Image() + `
    command: [sh, -c, 'echo word=old; exec httpd -f -p "$PORT"']
    stop: {grace: 1s}
    ports: [8080, 8081]
    expose: {ports: [8080, 8081], options: {type: nodeport}}
`
	h.WriteModel(model)
	running := h.Start()
	h.Command("status", "-wait", "-timeout", h.Patience.String())
	h.Command("pause", "web")

	h.WriteModel(strings.NewReplacer("word=old", "word=new", "{ports: [8080, 8081]", "{ports: [8080]").Replace(model))
	c.Eventually(func(collect *assert.CollectT) {
		exposed, err := c.Admin.CoreV1().Services(c.Namespace).Get(t.Context(), "web--exposed", metav1.GetOptions{})
		require.NoError(collect, err)
		assert.Len(collect, exposed.Spec.Ports, 1, "narrowing is never paused")
	})
	deployments := c.Admin.AppsV1().Deployments(c.Namespace)
	edit := func(patch string) int64 {
		edited, err := deployments.Patch(t.Context(), "web", types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{})
		require.NoError(t, err)
		return edited.Generation
	}
	shows := func(want map[state.StatusValue]int) {
		t.Helper()
		running.WaitStatus("the units are reported, and the edit waits", func(s host.Status) bool {
			web, have := s.Applications["web"], map[state.StatusValue]int{}
			for _, unit := range web.Units {
				have[unit.Status]++
			}
			return s.NotReady == "" && web.Paused && web.Pending && assert.ObjectsAreEqual(want, have)
		})
	}
	edit(`{"spec": {"replicas": 2}}`)
	shows(map[state.StatusValue]int{state.StatusRunning: 2})
	byHand := edit(`{"spec": {"template": {"spec": {"containers": [{"name": "main", "image": "localhost/none:1", "imagePullPolicy": "Never"}]}}}}`)
	drifted := map[state.StatusValue]int{state.StatusRunning: 2, state.StatusError: 1}
	shows(drifted)
	assert.EqualValues(t, 1, running.Metric("chandler_applications_paused"))

	before := podUIDs(t, c)
	running.Stop(syscall.SIGTERM)
	running = h.Start()
	shows(drifted)
	assert.Equal(t, before, podUIDs(t, c))
	assert.Equal(t, byHand, edit(`{}`), "the host has not written to the Deployment")
	assert.NotContains(t, h.Command("logs", "web"), "word=new")

	h.Command("resume", "web")
	assert.Regexp(t, `web +active +1/1 `, h.Command("status", "-wait", "-timeout", h.Patience.String()))
	h.WaitCommand(`^[^\n]*word=new\n$`, "logs", "web")
	running.Stop(syscall.SIGTERM)
}

func TestPodsRunOnWhileTheirClaimsGrow(t *testing.T) {
	t.Parallel()
	h := kubehosttest.New(t)
	c := h.Cluster
	c.NodeIP()
	classes := strings.NewReplacer("IMAGE", c.Image(), "GROWS", c.ClassVolumes(1, true), "FIXED", c.ClassVolumes(1, false))
	model := func(data, fixed, scratch string) string {
		return classes.Replace(header + `
  db:
    image: IMAGE
    command: [sleep, "3600"]
    stop: {grace: 1s}
    storage:
      data: {size: ` + data + `, attributes: {storage-class: GROWS}}
      fixed: {size: ` + fixed + `, attributes: {storage-class: FIXED}}
      scratch: {size: ` + scratch + `, provider: tmpfs}
`)
	}
	h.WriteModel(model("1GiB", "1GiB", "1MiB"))
	running := h.Start()
	running.WaitConverged()
	before := podUIDs(t, c)
	says := func(text string) {
		t.Helper()
		running.WaitStatus("db says "+text, func(s host.Status) bool { return strings.Contains(s.Applications["db"].Message, text) })
	}
	requests := func() (sizes []string) {
		for _, claim := range claims(t, c) {
			sizes = append(sizes, claim.Spec.Resources.Requests.Storage().String())
		}
		return sizes
	}

	h.WriteModel(model("1GiB", "2GiB", "1MiB"))
	says("does not have allowVolumeExpansion")
	h.WriteModel(model("1GiB", "1GiB", "2MiB"))
	says("scale to 0 first")
	running.Apply(model("1GiB", "1GiB", "1MiB"))

	larger, draft := model("2GiB", "1GiB", "1MiB"), filepath.Join(h.Dir, "draft.yaml")
	require.NoError(t, os.WriteFile(draft, []byte(larger), 0o644))
	plan := h.Command("plan", draft)
	assert.Regexp(t, `grow +db/data/0 +from 1GiB to 2GiB`, plan)
	assert.NotContains(t, plan, "restart")
	assert.Equal(t, []string{"1Gi", "1Gi"}, requests())

	h.WriteModel(larger)
	says("resizer")
	assert.Equal(t, []string{"2Gi", "1Gi"}, requests())
	running.Kill()
	name := claims(t, c)[0].Name
	c.SetClaimStatus(name, kubetest.Resizing("2Gi", string(corev1.PersistentVolumeClaimNodeResizePending)))
	running = h.Start()
	says("grown by the node")
	c.SetClaimStatus(name, kubetest.Resized("2Gi"))
	assert.Equal(t, 2*state.GiB, running.WaitConverged().Filesystems[0].Size)
	assert.Equal(t, before, podUIDs(t, c))
	running.Stop(syscall.SIGTERM)
}

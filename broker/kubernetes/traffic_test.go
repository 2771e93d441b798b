package kubernetes_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

// trafficWork sums the passes of the loops under a worker.
func trafficWork(report worker.Report) (passes uint64, synced bool) {
	if report.Work != nil {
		return report.Work.Succeeded, report.Work.Synced
	}
	synced = len(report.Children) > 0
	for _, child := range report.Children {
		more, ready := trafficWork(child)
		passes, synced = passes+more, synced && ready
	}
	return passes, synced
}

// trafficPasses waits until each provisioner has made so many more passes.
func (r *rig) trafficPasses(count uint64) {
	r.t.Helper()
	target := map[string]uint64{}
	r.Eventually(func(c *assert.CollectT) {
		for _, child := range r.host.Report().Children {
			passes, _ := trafficWork(child)
			if target[child.Name] == 0 {
				target[child.Name] = passes + count
			}
			assert.GreaterOrEqual(c, passes, target[child.Name], child.Name)
		}
	})
}

func TestRestartAndIdleResyncSendNoWrite(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *kubernetes.Config) { c.Tags = map[string]string{"team": "blue", "empty": ""} })
	full := server("registry.example/full", "$HOME")
	full.Pull, full.Operator = state.Credentials{Username: "me", Password: state.NewSecret("secret")}, &state.OperatorSpec{Command: []string{"true"}}
	full.Env["EMPTY"], full.Liveness = "", &state.Probe{Path: "/"}
	full.Ports = append(full.Ports, state.Port{Number: 8080, Protocol: state.UDP})
	require.NoError(t, r.store.SetApplications(t.Context(), append(driftModel("busybox", 2),
		store.Application{Name: "full", Spec: full, Exposure: &state.Exposure{Sources: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}}},
		store.Application{Name: "node", Spec: server("busybox", ""), Exposure: &state.Exposure{Options: map[string]string{"type": "nodeport"}}})))
	const resync = 200 * time.Millisecond
	r.run(resync)
	for _, name := range []string{"db", "full", "node"} {
		r.wireGet("services", name+"--exposed")
	}
	r.wireGet("ingresses", "web--exposed")
	r.wireGet("deployments", "full--operator")
	r.wireGet("deployments", "web")
	r.wireGet("deployments", "node")
	r.Eventually(func(c *assert.CollectT) {
		assert.EqualValues(c, 2, r.wireGet("statefulsets", "db").Object["spec"].(map[string]any)["replicas"])
	})

	writes := r.Requests.Writes()
	r.trafficPasses(20)
	assert.Equal(t, writes, r.Requests.Writes(), "idle")
	r.restart()
	r.run(resync)
	r.trafficPasses(20)
	assert.Equal(t, writes, r.Requests.Writes(), "restarted")
}

func TestModelOperatorsObjectsAreWrittenOnlyOnceTheyDrift(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *kubernetes.Config) {
		c.OperatorRules = []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"list"}}}
	})
	r.Grant(rbacv1.PolicyRule{
		APIGroups: []string{rbacv1.GroupName}, Resources: []string{"roles", "rolebindings"}, Verbs: []string{"get", "list", "watch", "create", "patch"},
	})
	want := broker.ModelOperator{Image: "agent", Port: 17071, DataDir: "/data", LogDir: "/log", ConfigHash: "1"}
	ensure := func(c *assert.CollectT) { require.NoError(c, r.broker.EnsureModelOperator(t.Context(), want)) }
	r.Eventually(ensure)
	writes := r.Requests.Writes()
	require.NoError(t, r.restart().EnsureModelOperator(r.patient(), want))
	assert.Equal(t, writes, r.Requests.Writes())

	const name = "chandler--model-operator"
	for plural, field := range map[string][2]string{
		"roles":           {"rules", `"/rules/0/verbs/-", "value": "watch"`},
		"rolebindings":    {"subjects", `"/subjects/-", "value": {"kind": "User", "name": "someone"}`},
		"serviceaccounts": {"", `"/metadata/labels/app.kubernetes.io~1managed-by", "value": "someone"`},
	} {
		before := r.wireGet(plural, name)
		r.wireEdit(plural, name, `[{"op": "add", "path": `+field[1]+`}]`)
		putBack := func(c *assert.CollectT) {
			ensure(c)
			now, err := r.wireKind(plural).Get(t.Context(), name, metav1.GetOptions{})
			require.NoError(c, err)
			assert.Equal(c, before.Object[field[0]], now.Object[field[0]], plural)
			assert.Equal(c, before.GetLabels(), now.GetLabels(), plural)
		}
		r.Eventually(putBack)
		require.NoError(t, r.wireKind(plural).Delete(t.Context(), name, metav1.DeleteOptions{}))
		r.Eventually(putBack)
	}
}

func TestWatchesDoNotGrowWithApplications(t *testing.T) {
	r := newRig(t)
	r.run(0)
	deploy := func(count int) (watches []string) {
		var apps []store.Application
		for i := range count {
			apps = append(apps, store.Application{Name: fmt.Sprint("web", i), Spec: server("busybox", "hello"), Exposure: &state.Exposure{Hostname: fmt.Sprint("web", i, ".example")}})
		}
		require.NoError(t, r.store.SetApplications(t.Context(), apps))
		for _, app := range apps {
			r.wireGet("deployments", app.Name)
			r.wireGet("ingresses", app.Name+"--exposed")
		}
		r.Eventually(func(c *assert.CollectT) {
			for _, child := range r.host.Report().Children {
				_, synced := trafficWork(child)
				assert.True(c, synced, child.Name)
			}
		})
		return slices.Sorted(slices.Values(r.Requests.Watches()))
	}
	one := deploy(1)
	require.NotEmpty(t, one)
	assert.Equal(t, one, slices.Compact(slices.Clone(one)), "one for each kind")
	assert.Equal(t, one, deploy(200))
	assert.Len(t, r.Requests.Writes(), 3*200, "one create for each object")
	t.Log(len(one), "watches")
}

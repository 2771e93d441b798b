package kubernetes_test

import (
	"context"
	"encoding/json"
	"net"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/internal/test/kubetest"
	"github.com/chandler-go/chandler/internal/test/wrappertest"
	"github.com/chandler-go/chandler/modeloperator"
	"github.com/chandler-go/chandler/state"
)

const agentObject = "chandler--model-operator"

// agentOf serves the configuration that it read, a mark of its start, and where
// and how it found the file.
func agentOf(image string) broker.ModelOperator {
	return broker.ModelOperator{
		Image: image, Port: 17071, DataDir: "/var/lib/agent", LogDir: "/var/log/agent", ConfigHash: "first",
		Command: []string{"sh", "-ec", `trap 'exit 0' TERM; cd /var/log/agent
			cat "$CHANDLER_AGENT_CONF" >config; cat /proc/sys/kernel/random/uuid >start; stat -Lc '%n %a' "$CHANDLER_AGENT_CONF" >file
			httpd -f -p "$PORT" & wait`},
	}
}

// agentObjects returns the agent's objects, each under "resource/name".
func (r *rig) agentObjects() map[string]unstructured.Unstructured {
	core, apps, rbac := corev1.SchemeGroupVersion, appsv1.SchemeGroupVersion, rbacv1.SchemeGroupVersion
	objects := map[string]unstructured.Unstructured{}
	for _, resource := range []schema.GroupVersionResource{
		core.WithResource("secrets"), core.WithResource("configmaps"), core.WithResource("serviceaccounts"), core.WithResource("services"),
		core.WithResource("pods"), apps.WithResource("deployments"), rbac.WithResource("roles"), rbac.WithResource("rolebindings"),
	} {
		list, err := r.Dynamic.Resource(resource).Namespace(r.Namespace).List(r.t.Context(), metav1.ListOptions{LabelSelector: "chandler-part=model-operator"})
		require.NoError(r.t, err)
		for _, object := range list.Items {
			objects[resource.Resource+"/"+object.GetName()] = object
		}
	}
	return objects
}

// deployAgent stores a configuration if there is none, and asks for the agent.
func (r *rig) deployAgent(want broker.ModelOperator) {
	r.t.Helper()
	if err := r.broker.StoreAgentConfig(r.t.Context(), broker.AgentConfig{Data: state.NewSecret("hunter2")}); !errors.Is(err, broker.ErrConflict) {
		require.NoError(r.t, err)
	}
	r.Eventually(func(c *assert.CollectT) { assert.NoError(c, r.broker.EnsureModelOperator(r.t.Context(), want)) })
}

func (r *rig) deleteAgent() {
	r.t.Helper()
	r.Eventually(func(c *assert.CollectT) {
		gone, err := r.broker.DeleteModelOperator(r.t.Context())
		require.NoError(c, err)
		assert.True(c, gone)
	})
}

func (r *rig) agentDeployment() *appsv1.Deployment {
	deployment, err := r.Admin.AppsV1().Deployments(r.Namespace).Get(r.t.Context(), agentObject, metav1.GetOptions{})
	require.NoError(r.t, err)
	return deployment
}

func TestAgentPodsMeetTheModelOperatorContract(t *testing.T) {
	t.Parallel()
	kubetest.New(t).NodeIP() // Without a node the suite must skip as a whole.
	wrappertest.TestModelOperator(t, func(t *testing.T) brokertest.ModelOperatorHarness {
		t.Parallel()
		r, ctx := newRig(t), t.Context()
		deployments, services := r.Admin.AppsV1().Deployments(r.Namespace), r.Admin.CoreV1().Services(r.Namespace)
		return brokertest.ModelOperatorHarness{
			Broker: r.broker, Agent: agentOf(r.Image()),
			Running: func(ctx context.Context, status broker.ModelOperatorStatus) (config, start string, err error) {
				if config, err = servedFile(ctx, status.Address, "config"); err == nil {
					start, err = servedFile(ctx, status.Address, "start")
				}
				return config, start, err
			},
			LoseConfig: func() {
				require.NoError(t, r.Admin.CoreV1().Secrets(r.Namespace).Delete(ctx, agentObject, metav1.DeleteOptions{}))
			},
			Restart:   func() modeloperator.Broker { return r.restart() },
			Neighbour: func() modeloperator.Broker { return r.neighbour() },
			Hooks: brokertest.Hooks{
				Patience: kubetest.Patience, Quiet: time.Second, Model: r.Model,
				Writes: func() int { return len(r.Requests.Writes()) },
				Exists: func(state.Ref) bool { return len(r.agentObjects()) > 0 },
				Edit: func(state.Ref) func() bool {
					_, err := deployments.Patch(ctx, agentObject, types.MergePatchType, []byte(`{"spec": {"replicas": 0}}`), metav1.PatchOptions{})
					require.NoError(t, err)
					// Reads from the informer may lag the edit; a pod that ends shows that it has acted.
					r.Eventually(func(c *assert.CollectT) {
						status, _, err := r.broker.ModelOperator(ctx)
						assert.NoError(c, err)
						assert.NotEqual(c, state.StatusRunning, status.Status.Value)
					})
					return func() bool { return *r.agentDeployment().Spec.Replicas == 1 }
				},
				Delete: func(state.Ref) { require.NoError(t, deployments.Delete(ctx, agentObject, metav1.DeleteOptions{})) },
				Stranger: func(state.Ref) func() bool {
					made, err := services.Create(ctx, &corev1.Service{
						ObjectMeta: metav1.ObjectMeta{Name: agentObject}, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}},
					}, metav1.CreateOptions{})
					require.NoError(t, err)
					return func() bool {
						now, err := services.Get(ctx, agentObject, metav1.GetOptions{})
						return err == nil && now.ResourceVersion == made.ResourceVersion
					}
				},
			},
		}
	})
}

func TestAgentPodsFindAPrivateFileAndAreNotTakenForTheirSuccessors(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.NodeIP()
	want := agentOf(r.Image())
	r.deployAgent(want)
	r.Eventually(func(c *assert.CollectT) {
		status, _, err := r.broker.ModelOperator(t.Context())
		require.NoError(c, err)
		require.Equal(c, "first", status.ConfigHash)
		file, err := servedFile(t.Context(), status.Address, "file")
		require.NoError(c, err)
		assert.Equal(c, "/var/lib/agent/agents/model-"+string(r.Model.UUID)+"/agent.conf 640\n", file)
	})

	// While the Deployment is paused, the old pod runs on.
	_, err := r.Admin.AppsV1().Deployments(r.Namespace).Patch(t.Context(), agentObject, types.MergePatchType, []byte(`{"spec": {"paused": true}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	want.Image = "localhost/busybox:next"
	r.deployAgent(want)
	status, _, err := r.broker.ModelOperator(t.Context())
	require.NoError(t, err)
	assert.Empty(t, status.ConfigHash, "the pod has the old image")
}

func TestAgentHasASecretAnAccountAServiceAndADeployment(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	want := agentOf("registry.test/agent:1")
	want.Pull = state.Credentials{Username: "puller", Password: state.NewSecret("hunter3")}
	r.deployAgent(want)

	objects := r.agentObjects()
	for _, resource := range []string{"secrets", "serviceaccounts", "services", "deployments"} {
		require.Contains(t, objects, resource+"/"+agentObject)
	}
	for name, object := range objects {
		assert.Equal(t, string(r.Model.UUID), object.GetLabels()[broker.TagModel], name)
		assert.Contains(t, []string{"Secret", "ServiceAccount", "Service", "Deployment", "Pod"}, object.GetKind())
		text, err := json.Marshal(object.Object)
		require.NoError(t, err)
		assert.NotContains(t, string(text), "hunter", name)
	}
	secret, err := r.Admin.CoreV1().Secrets(r.Namespace).Get(t.Context(), agentObject, metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, map[string][]byte{"agent.conf": []byte("hunter2")}, secret.Data)

	deployment := r.agentDeployment().Spec
	pod := deployment.Template.Spec
	assert.EqualValues(t, 1, *deployment.Replicas)
	assert.Equal(t, appsv1.RecreateDeploymentStrategyType, deployment.Strategy.Type)
	assert.Equal(t, "first", deployment.Template.Annotations["chandler-config"])
	assert.Equal(t, agentObject, pod.ServiceAccountName)
	assert.False(t, *pod.AutomountServiceAccountToken, "an agent with no rights needs no token")
	require.Len(t, pod.ImagePullSecrets, 1)
	pull := "secrets/" + pod.ImagePullSecrets[0].Name
	assert.Contains(t, objects, pull)

	service, err := r.Admin.CoreV1().Services(r.Namespace).Get(t.Context(), agentObject, metav1.GetOptions{})
	require.NoError(t, err)
	assert.Subset(t, deployment.Template.Labels, service.Spec.Selector)
	status, found, err := r.broker.ModelOperator(t.Context())
	require.NoError(t, err)
	assert.True(t, found)
	assert.Equal(t, net.JoinHostPort(service.Spec.ClusterIP, "17071"), status.Address)

	writes := r.Requests.Writes()
	require.NoError(t, r.restart().EnsureModelOperator(t.Context(), want))
	assert.Equal(t, writes, r.Requests.Writes(), "a restart with nothing to do")

	want.Pull, want.Port = state.Credentials{}, 9000
	r.Eventually(func(c *assert.CollectT) {
		// The Secret stays until the old pod has gone.
		assert.NoError(c, r.broker.EnsureModelOperator(t.Context(), want))
		assert.NotContains(c, r.agentObjects(), pull)
	})
	assert.Empty(t, r.agentDeployment().Spec.Template.Spec.ImagePullSecrets)
	status, _, err = r.broker.ModelOperator(t.Context())
	require.NoError(t, err)
	assert.Equal(t, net.JoinHostPort(service.Spec.ClusterIP, "9000"), status.Address)

	r.deleteAgent()
	assert.Empty(t, r.agentObjects())
}

func TestBadAgentIsRefusedBeforeAnyWrite(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for message, spoil := range map[string]func(*broker.ModelOperator){
		"image":          func(a *broker.ModelOperator) { a.Image = "Not An Image" },
		"port":           func(a *broker.ModelOperator) { a.Port = 0 },
		"data directory": func(a *broker.ModelOperator) { a.DataDir = "relative" },
		"log directory":  func(a *broker.ModelOperator) { a.LogDir = "/" },
	} {
		want := agentOf("localhost/agent:1")
		spoil(&want)
		err := r.broker.EnsureModelOperator(t.Context(), want)
		assert.ErrorIs(t, err, errors.NotValid)
		assert.ErrorContains(t, err, message)
	}
	assert.Empty(t, r.Requests.Writes())
}

func agentRule(resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{resource}, Verbs: verbs}
}

func (r *rig) allowRoles() {
	for _, resource := range []string{"roles", "rolebindings"} {
		r.allow(rbacv1.GroupName, resource, "get", "list", "watch", "create", "patch", "delete")
	}
}

func TestAgentHasOnlyTheRightsThatTheHostNames(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.allowRoles()
	want := agentOf("localhost/agent:1")
	may := func(rights ...string) {
		t.Helper()
		r.Eventually(func(c *assert.CollectT) {
			require.NoError(c, r.broker.EnsureModelOperator(t.Context(), want))
			var have []string
			for _, verb := range []string{"list", "delete"} {
				for _, resource := range []string{"pods", "services", "secrets"} {
					if r.accountMay(c, agentObject, verb, "", resource) {
						have = append(have, verb+" "+resource)
					}
				}
			}
			assert.ElementsMatch(c, rights, have)
		})
		assert.Equal(t, len(rights) > 0, *r.agentDeployment().Spec.Template.Spec.AutomountServiceAccountToken)
	}
	name := func(rules ...rbacv1.PolicyRule) {
		r.config.OperatorRules = rules
		r.restart()
	}

	name(agentRule("pods", "list", "delete"), agentRule("services", "list"))
	may("list pods", "delete pods", "list services")
	name(agentRule("pods", "list"))
	may("list pods")

	for _, widening := range []string{
		`[{"op": "add", "path": "/rules/0/resources/-", "value": "secrets"}]`,
		`[{"op": "add", "path": "/rules/-", "value": {"apiGroups": [""], "resources": ["secrets"], "verbs": ["list"]}}]`,
	} {
		roles := r.Admin.RbacV1().Roles(r.Namespace)
		_, err := roles.Patch(t.Context(), agentObject, types.JSONPatchType, []byte(widening), metav1.PatchOptions{})
		require.NoError(t, err)
		r.Eventually(func(c *assert.CollectT) {
			require.NoError(c, r.broker.EnsureModelOperator(t.Context(), want))
			role, err := roles.Get(t.Context(), agentObject, metav1.GetOptions{})
			require.NoError(c, err)
			assert.Equal(c, r.config.OperatorRules, role.Rules)
		})
	}

	name()
	may()
	assert.NotContains(t, r.agentObjects(), "roles/"+agentObject)
	assert.NotContains(t, r.agentObjects(), "rolebindings/"+agentObject)
	account := r.agentObjects()["serviceaccounts/"+agentObject]
	assert.NotContains(t, account.GetAnnotations(), "chandler-role", "the host must be able to give up its rights to roles")

	// Removal takes the rights too, even for a host that no longer names any.
	name(agentRule("services", "list"))
	may("list services")
	name()
	r.deleteAgent()
	assert.Empty(t, r.agentObjects())
}

func TestAgentRightsThatCannotBeGivenAreNamed(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *kubernetes.Config) { c.OperatorRules = []rbacv1.PolicyRule{agentRule("configmaps", "get")} })
	want := agentOf("localhost/agent:1")
	err := r.broker.EnsureModelOperator(t.Context(), want)
	assert.ErrorIs(t, err, errors.Forbidden)
	assert.ErrorContains(t, err, "needs the right to list roles.rbac.authorization.k8s.io")
	assert.Empty(t, r.Requests.Writes())

	// Kubernetes lets nobody give a right that they lack.
	r.allowRoles()
	err = r.restart().EnsureModelOperator(t.Context(), want)
	assert.ErrorIs(t, err, errors.Forbidden)
	assert.ErrorContains(t, err, "configmaps")
	assert.NotContains(t, r.agentObjects(), "deployments/"+agentObject)

	r.allow("", "configmaps", "get")
	r.deployAgent(want)
	r.Eventually(func(c *assert.CollectT) { assert.True(c, r.accountMay(c, agentObject, "get", "", "configmaps")) })
}

package kubernetes_test

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// setSpec waits until a pod has the new spec, and the provisioner has seen that.
func (r *rig) setSpec(app state.Ref, spec state.Spec) {
	r.t.Helper()
	require.NoError(r.t, r.store.SetSpec(r.t.Context(), app, spec))
	r.Eventually(func(c *assert.CollectT) {
		assert.Contains(c, slices.Collect(maps.Values(r.podImages())), spec.Image)
		status := r.status(app)
		assert.Equal(c, status.Workload.Generation, status.Workload.Report.Applied)
	})
}

// secretsOf returns the keys of the environment, and the registries of the pull Secret.
func (r *rig) secretsOf(name string) (entries []string) {
	secrets := r.Admin.CoreV1().Secrets(r.Namespace)
	all, err := secrets.List(r.t.Context(), metav1.ListOptions{})
	require.NoError(r.t, err)
	for _, secret := range all.Items {
		if strings.HasPrefix(secret.Name, name+"--env") {
			entries = slices.AppendSeq(entries, maps.Keys(secret.Data))
		}
	}
	slices.Sort(entries)
	if pull, err := secrets.Get(r.t.Context(), name+"--pull", metav1.GetOptions{}); err == nil {
		for _, match := range registryName.FindAll(pull.Data[corev1.DockerConfigJsonKey], -1) {
			entries = append(entries, string(match))
		}
	}
	return entries
}

var registryName = regexp.MustCompile(`\w+\.test`)

func TestOldUnitsKeepTheirSecretsUntilTheyHaveGone(t *testing.T) {
	t.Parallel()
	pull := state.Credentials{Username: "robot", Password: state.NewSecret("pull")}
	env := func(key string) map[string]state.Secret {
		return map[string]state.Secret{key: state.NewSecret("value")}
	}
	for kind, storage := range map[string]map[string]state.StorageSpec{"Deployment": nil, "StatefulSet": workloadStorage(kubernetes.EmptyDirProvider)} {
		for name, c := range map[string]struct {
			next          state.Spec
			during, after []string
		}{
			"dropped": {state.Spec{Image: "next"}, []string{"OLD", "old.test"}, nil},
			"renamed": {state.Spec{Image: "new.test/next", SecretEnv: env("NEW"), Pull: pull}, []string{"NEW", "OLD", "new.test", "old.test"}, []string{"NEW", "new.test"}},
		} {
			t.Run(kind+" "+name, func(t *testing.T) {
				t.Parallel()
				r := newRig(t)
				r.run(0)
				app := r.add(store.Application{Name: "web", Scale: 2, Spec: &state.Spec{Image: "old.test/good", SecretEnv: env("OLD"), Pull: pull, Storage: storage}})
				r.rollsOutTo("old.test/good", 2)
				c.next.Storage = storage
				r.setSpec(app, c.next)
				assert.Equal(t, c.during, r.secretsOf("web"))

				if storage == nil {
					// The old ReplicaSet makes them again.
					require.NoError(t, r.Admin.CoreV1().Pods(r.Namespace).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
					r.restart()
					r.run(0)
					r.Eventually(func(collect *assert.CollectT) { assert.Len(collect, r.status(app).Workload.Report.Units, 3) })
					assert.Equal(t, c.during, r.secretsOf("web"))
				}
				r.rollsOutTo(c.next.Image, 2)
				r.Eventually(func(collect *assert.CollectT) { assert.Equal(collect, c.after, r.secretsOf("web")) })
			})
		}
	}
}

// The control plane of .ci/cluster.sh has the gate MaxUnavailableStatefulSet on.
func TestCorrectedSpecReplacesAStatefulSetsBadUnit(t *testing.T) {
	t.Parallel()
	spec := func(image string) state.Spec {
		return state.Spec{Image: image, Storage: workloadStorage(kubernetes.EmptyDirProvider)}
	}
	for name, history := range map[string][]string{"after a good one": {"good:1", "bad", "good:2"}, "going back": {"good:1", "bad", "good:1"}, "from the start": {"bad", "good:1"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.run(0)
			app := r.add(store.Application{Name: "db", Scale: 2, Spec: new(spec(history[0]))})
			for i, image := range history {
				require.NoError(t, r.store.SetSpec(t.Context(), app, spec(image)))
				if image != "bad" {
					r.rollsOutTo(image, 2)
					r.Eventually(func(c *assert.CollectT) { assert.EqualValues(c, 2, r.workloadStatefulSet("db").Status.ReadyReplicas) })
					continue
				}
				r.Eventually(func(c *assert.CollectT) {
					assert.Equal(c, map[string]string{"db-0": history[max(0, i-1)], "db-1": "bad"}, r.podImages())
				})
			}
		})
	}
}

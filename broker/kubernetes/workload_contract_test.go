package kubernetes_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/internal/test/kubetest"
	"github.com/chandler-go/chandler/internal/test/wrappertest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/units"
)

func TestUnitsContractWithPods(t *testing.T) {
	t.Parallel()
	wrappertest.TestUnits(t, func(t *testing.T) brokertest.UnitsHarness {
		t.Parallel()
		r := newRig(t)
		r.NodeIP()
		filesystem := state.StorageSpec{Provider: kubernetes.ClaimProvider, Size: 64 * state.MiB, Attributes: map[string]string{"storage-class": r.Namespace}}
		return brokertest.UnitsHarness{
			Broker: r.broker, Spec: *server(r.Image(), r.Namespace), Hooks: workloadHooks(r),
			Crashing:   &state.Spec{Image: r.Image(), Command: []string{"sh", "-c", `echo "$CONTRACT_TOKEN"; exit 3`}, Ports: []state.Port{{Number: 8080}}},
			Succeeding: &state.Spec{Image: r.Image(), Command: []string{"true"}},
			Shell:      &state.Spec{Image: r.Image(), Command: []string{"sh", "-c"}},
			User:       &state.User{UID: 101, GID: 103},
			Operator:   &state.OperatorSpec{Command: []string{"sleep", "3600"}},

			UsesStable: true, HasFixedStorage: true,

			Storage: filesystem,
			Mount: func(app state.Ref, ordinal int, name string) state.Mount {
				r.LocalVolumes(1)
				info, err := r.broker.Providers()[kubernetes.ClaimProvider].Filesystems.Create(t.Context(), storage.Item{
					Ref: state.Ref{UID: state.NewUID(), Name: name}, Scope: state.Scope{Application: app},
					Slot: state.Slot{Ordinal: ordinal, Storage: name}, Request: filesystem.Request(ordinal),
				})
				require.NoError(t, err)
				return state.Mount{Ordinal: ordinal, Storage: name, Filesystem: info}
			},
			Kept: func(mount state.Mount) bool {
				name, uid, _ := strings.Cut(string(mount.Filesystem.ProviderID), "/")
				claim, err := r.Admin.CoreV1().PersistentVolumeClaims(r.Namespace).Get(t.Context(), name, metav1.GetOptions{})
				return err == nil && string(claim.UID) == uid && claim.DeletionTimestamp == nil
			},

			Kill: func(_ state.Ref, unit state.Unit) {
				require.NoError(t, r.Admin.CoreV1().Pods(r.Namespace).Delete(t.Context(), unit.ID, metav1.DeleteOptions{}))
			},
			Unchangeable: func(state.Ref) state.Spec {
				spec := server(r.Image(), r.Namespace)
				spec.Storage = workloadStorage(kubernetes.ClaimProvider)
				return *spec
			},
			Starve:    func(state.Ref) func() { return workloadStarve(r) },
			Restart:   func() units.Broker { return r.restart() },
			Neighbour: func() units.Broker { return r.neighbour() },
		}
	})
}

func workloadHooks(r *rig) brokertest.Hooks {
	t, deployments := r.t, r.Admin.AppsV1().Deployments(r.Namespace)
	return brokertest.Hooks{
		Patience: kubetest.Patience, Quiet: 500 * time.Millisecond, Model: r.Model,
		// Another test's pod may have been given the address since.
		Reach: func(ctx context.Context, to state.Endpoint) error {
			page, err := workloadGet(ctx, to.Address, to.Port.Number, "/")
			if err == nil && page != r.Namespace {
				return fmt.Errorf("answered by %q", page)
			}
			return err
		},
		Writes: func() int { return len(r.Requests.Writes()) },
		Exists: r.workloadExists,
		Tags: func(state.Ref) (tags []map[string]string) {
			for _, kind := range append(workloadKinds, workloadPods) {
				list, err := r.Dynamic.Resource(kind).Namespace(r.Namespace).List(t.Context(), metav1.ListOptions{})
				require.NoError(t, err)
				for _, object := range list.Items {
					tags = append(tags, object.GetLabels())
				}
			}
			return tags
		},
		Edit: func(app state.Ref) func() bool {
			r.workloadPatch(workloadDeployments, app.Name, `{"spec": {"replicas": 2}}`)
			r.workloadPatch(workloadServices, app.Name, `{"spec": {"ports": [{"name": "tcp-8080", "port": 8080, "targetPort": 9}]}}`)
			return func() bool {
				return *r.workloadDeployment(app.Name).Spec.Replicas == 1 && r.workloadService(app.Name).Spec.Ports[0].TargetPort.IntVal == 8080
			}
		},
		Delete: func(app state.Ref) {
			require.NoError(t, deployments.Delete(t.Context(), app.Name, metav1.DeleteOptions{}))
			require.NoError(t, r.Admin.CoreV1().Services(r.Namespace).Delete(t.Context(), app.Name, metav1.DeleteOptions{}))
			r.Eventually(func(c *assert.CollectT) { assert.False(c, r.workloadExists(app)) })
		},
		Annotate: func(app state.Ref) func() bool {
			const patch = `{"metadata": {"annotations": {"example.test/team": "blue"}}}`
			r.workloadPatch(workloadDeployments, app.Name, patch)
			r.workloadPatch(workloadServices, app.Name, patch)
			return func() bool {
				return r.workloadDeployment(app.Name).Annotations["example.test/team"] == "blue" && r.workloadService(app.Name).Annotations["example.test/team"] == "blue"
			}
		},
		Stranger: func(app state.Ref) func() bool {
			meta := metav1.ObjectMeta{Labels: map[string]string{"app.kubernetes.io/name": app.Name}}
			made, err := deployments.Create(t.Context(), &appsv1.Deployment{
				ObjectMeta: metav1.ObjectMeta{Name: app.Name, Labels: meta.Labels},
				Spec: appsv1.DeploymentSpec{
					Replicas: new(int32(0)), Selector: &metav1.LabelSelector{MatchLabels: meta.Labels},
					Template: corev1.PodTemplateSpec{ObjectMeta: meta, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "theirs", Image: r.Image()}}}},
				},
			}, metav1.CreateOptions{})
			require.NoError(t, err)
			return func() bool {
				now := r.workloadDeployment(app.Name)
				return now.UID == made.UID && now.Generation == made.Generation && assert.ObjectsAreEqual(made.Labels, now.Labels)
			}
		},
	}
}

// workloadStarve returns once a quota refuses every pod.
func workloadStarve(r *rig) (relent func()) {
	ctx, quotas := r.t.Context(), r.Admin.CoreV1().ResourceQuotas(r.Namespace)
	meta := metav1.ObjectMeta{Name: "none"}
	_, err := quotas.Create(ctx, &corev1.ResourceQuota{
		ObjectMeta: meta, Spec: corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{corev1.ResourcePods: resource.MustParse("0")}},
	}, metav1.CreateOptions{})
	require.NoError(r.t, err)
	r.Eventually(func(c *assert.CollectT) {
		pod := &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: workloadImage}}}}
		_, err := r.Admin.CoreV1().Pods(r.Namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		assert.ErrorContains(c, err, "exceeded quota")
	})
	return func() { require.NoError(r.t, quotas.Delete(ctx, meta.Name, metav1.DeleteOptions{})) }
}

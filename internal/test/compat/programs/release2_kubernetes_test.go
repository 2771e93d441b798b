package programs

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/client-go/rest"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/units"
)

var _ interface {
	broker.LogReader
	units.StorageCleaner
	Supports(broker.Feature) bool
} = (*kubernetes.Broker)(nil)

func TestKubernetesBrokerRendersAStack(t *testing.T) {
	t.Parallel()
	ctx, api := within(t, waitTimeout), newAPIServer(t)
	config := kubernetes.Config{Model: newModel(), Rest: &rest.Config{Host: api.url}, Namespace: "shop", ClusterDomain: "cluster.local", Settle: time.Second}
	config.AgentPodTemplate = func(pod *corev1.PodTemplateSpec) error {
		pod.Spec.Containers[0].Resources.Limits[corev1.ResourceMemory] = resource.MustParse("1Gi")
		return nil
	}
	require.Empty(t, must(kubernetes.ListStorage(ctx, config)))
	cluster := keep(t, must(kubernetes.New(config)))
	require.Implements(t, (*storage.Grower)(nil), cluster.Providers()["kubernetes"].Filesystems)

	require.NoError(t, cluster.EnsureWorkload(ctx, broker.Workload{
		Application: newRef("web"), Generation: 1, Scale: 1, Needs: []state.Need{{Name: "db", Port: state.Port{Number: 5432}}},
		Spec: state.Spec{
			Image: "web:1", Needs: []string{"db"}, Init: [][]string{{"prepare"}}, Files: map[string]string{"site.conf": "text"},
			User: &state.User{UID: 999, GID: 998}, Stop: state.Stop{Signal: "INT", Grace: time.Minute}, Update: state.StopFirst, MinReady: 10 * time.Second,
		},
	}))
	created[*corev1.Secret](t, api, "shop/secrets/web--files")
	// The changelog's upgrade step: a stop-first application is a StatefulSet.
	pod := created[*appsv1.StatefulSet](t, api, "shop/statefulsets/web").Spec.Template.Spec
	require.EqualValues(t, 60, *pod.TerminationGracePeriodSeconds)
	require.EqualValues(t, 998, *pod.SecurityContext.FSGroup)
	require.Len(t, pod.InitContainers, 2)
	require.ElementsMatch(t, []string{"chandler-stop-check", "chandler-init-1"}, []string{pod.InitContainers[0].Name, pod.InitContainers[1].Name})
	require.Subset(t, pod.Containers[0].Env, []corev1.EnvVar{
		{Name: "DB_HOST", Value: "db.shop.svc.cluster.local"}, {Name: "DB_PORT", Value: "5432"}, {Name: "FILES", Value: "/chandler/files"},
	})

	require.NoError(t, cluster.EnsureWorkload(ctx, broker.Workload{
		Application: newRef("api"), Generation: 1, Scale: 1, Spec: state.Spec{Image: "api:1", MinReady: 10 * time.Second},
	}))
	require.EqualValues(t, 10, created[*appsv1.Deployment](t, api, "shop/deployments/api").Spec.MinReadySeconds)

	require.NoError(t, cluster.EnsureWorkload(ctx, broker.Workload{
		Application: newRef("migrate"), Generation: 1, Run: 1, Scale: 1, Spec: state.Spec{Image: "migrate:1", Job: true},
	}))
	created[*batchv1.Job](t, api, "shop/jobs/migrate")

	require.NoError(t, cluster.EnsureModelOperator(ctx, broker.ModelOperator{Image: "agent:1", Port: 17071, DataDir: "/data", LogDir: "/logs", ConfigHash: "1"}))
	agent := created[*appsv1.Deployment](t, api, "shop/deployments/chandler--model-operator").Spec.Template.Spec
	require.Equal(t, "1Gi", agent.Containers[0].Resources.Limits.Memory().String())
}

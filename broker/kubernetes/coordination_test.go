package kubernetes_test

import (
	"bytes"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

// addAutoscaler creates one for "web" with a minimum of 2, which needs no metrics.
func (r *rig) addAutoscaler(kind string) {
	_, err := r.Admin.AutoscalingV1().HorizontalPodAutoscalers(r.Namespace).Create(r.t.Context(), &autoscalingv1.HorizontalPodAutoscaler{
		ObjectMeta: metav1.ObjectMeta{Name: "cpu"},
		Spec: autoscalingv1.HorizontalPodAutoscalerSpec{
			MinReplicas: new(int32(2)), MaxReplicas: 5, ScaleTargetRef: autoscalingv1.CrossVersionObjectReference{APIVersion: "apps/v1", Kind: kind, Name: "web"},
		},
	}, metav1.CreateOptions{})
	require.NoError(r.t, err)
}

func TestPodsOfAnAutoscalerAreLeftToIt(t *testing.T) {
	t.Parallel()
	r := newWorkloadRig(t)
	app := r.add(store.Application{Name: "web", Scale: 1, Spec: newPromptServer(r.Image(), state.Stop{})})
	r.live(app)
	r.addAutoscaler("Deployment")
	const message = `HorizontalPodAutoscaler "cpu" sets the number of units, now 2`
	r.shows(app, state.StatusActive, message)

	r.restart()
	r.run(noResync)
	require.NoError(t, r.store.Restart(t.Context(), app))
	status := r.live(app)
	assert.Contains(t, status.Summary.Message, message)
	assert.Len(t, status.Workload.Report.Units, 2)

	require.NoError(t, r.Admin.AutoscalingV1().HorizontalPodAutoscalers(r.Namespace).Delete(t.Context(), "cpu", metav1.DeleteOptions{}))
	r.workloadUnits(app, 1)
}

func TestAutoscalerOfUnitsWithStorageIsAConflict(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.run(noResync)
	app := r.addStateful("web", 1)
	r.addAutoscaler("StatefulSet")
	r.reports(app, state.StatusBlocked, `HorizontalPodAutoscaler "cpu" asks for 2 units and the scale is 1`)
}

func TestPodsRunUnderTheRoleOfTheSecondReleaseAndTheStatusNamesWhatItLacks(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	exposureRig{r}.revoke(policyv1.SchemeGroupVersion.WithResource("poddisruptionbudgets"))
	exposureRig{r}.revoke(autoscalingv1.SchemeGroupVersion.WithResource("horizontalpodautoscalers"))
	r.run(noResync)
	app := r.add(store.Application{Name: "web", Scale: 2, Spec: newPromptServer(r.Image(), state.Stop{})})
	r.reports(app, state.StatusActive, "lacks the permission to manage poddisruptionbudgets.policy")
	r.workloadPatch(workloadDeployments, "web", `{"spec": {"replicas": 3}}`)
	r.reports(app, state.StatusActive, "allow the host to list and watch horizontalpodautoscalers.autoscaling")

	r.workloadPatch(workloadDeployments, "web", `{"metadata": {"finalizers": ["example.test/backup"]}}`)
	require.NoError(t, r.store.RemoveApplication(t.Context(), app))
	r.shows(app, state.StatusWaiting, `removing (Deployment "web": waiting for the removal of finalizer example.test/backup)`)
	r.workloadPatch(workloadDeployments, "web", `{"metadata": {"finalizers": null}}`)
	require.NoError(t, r.store.WaitRemoved(r.patient(), app))
}

func TestUnitsMigrateBetweenControllersOneAtATime(t *testing.T) {
	r := newRolloutRig(t, state.Spec{}, 3)
	r.spec.Update = state.StopFirst
	r.update("bad")
	r.settlesOn(map[string]int{"good:1": 2, "bad": 1})
	r.reports(r.app, state.StatusError, "exit status 3")
	r.update("good:1")
	r.waitUntilStable(3)
	r.update("good:2")
	r.waitUntilStable(3)
	assert.Equal(t, 3, r.mostPods())
	r.Eventually(func(c *assert.CollectT) { assert.Empty(c, r.workloadObjects(r.app, workloadDeployments)) })

	r.spec.Update = state.StartFirst
	r.update("bad")
	r.settlesOn(map[string]int{"good:2": 3, "bad": 1})
	r.reports(r.app, state.StatusError, "exit status 3")
	r.update("good:3")
	r.settlesOn(map[string]int{"good:3": 3})
	r.Eventually(func(c *assert.CollectT) { assert.Empty(c, r.workloadObjects(r.app, workloadKinds[1])) })
}

func TestNewDefaultsApplyFromTheNextRollout(t *testing.T) {
	t.Parallel()
	r := newRig(t, setDrainDelay(0))
	statePath, _ := r.restoreFixture("released")
	r.runOnFile(statePath, state.Model{})
	r.acted()
	require.Nil(t, r.workloadDeployment("web").Spec.Template.Spec.Containers[0].Lifecycle)

	app, _, err := r.store.FindApplication(t.Context(), "web")
	require.NoError(t, err)
	require.NoError(t, r.store.Restart(t.Context(), app))
	r.Eventually(func(c *assert.CollectT) {
		pods := r.listPods(c)
		var delays []int64
		for _, pod := range pods {
			if lifecycle := pod.Spec.Containers[0].Lifecycle; lifecycle != nil {
				delays = append(delays, lifecycle.PreStop.Sleep.Seconds)
			}
		}
		assert.Contains(c, delays, int64(3))
	})
}

func TestOnlyTheLastRestoredStateOfAModelWrites(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	// The host passes no identity: the units provisioner takes it from the store.
	startHost := func(s *store.Store) *kubernetes.Broker {
		b, err := kubernetes.New(r.config)
		require.NoError(t, err)
		p, err := units.New(units.Config{State: s.Units(), Broker: b, Logger: slog.New(slog.DiscardHandler)})
		require.NoError(t, err)
		t.Cleanup(func() { _, _ = worker.Stop(p), worker.Stop(b) }) // The test checks the error where it expects one.
		return b
	}
	requireRefusal := func(s *store.Store) {
		writes, b := r.Requests.Writes(), startHost(s)
		_, err := claimSourceOf(b).Create(t.Context(), claimRig{rig: r, class: "any"}.item())
		require.Error(t, err)
		require.ErrorIs(t, b.Wait(), kubernetes.ErrSuperseded)
		assert.True(t, backoff.IsPermanent(b.Wait()))
		assert.Equal(t, writes, r.Requests.Writes())
	}
	previous := r.store
	previousBroker := startHost(previous)
	for range 2 {
		var backup bytes.Buffer
		require.NoError(t, previous.Backup(t.Context(), &backup))
		next, err := store.Restore(&backup, store.Config{})
		require.NoError(t, err)
		nextBroker := startHost(next)
		r.Eventually(func(c *assert.CollectT) { assert.Equal(c, worker.Stopped, previousBroker.Report().State) })
		require.ErrorIs(t, previousBroker.Wait(), kubernetes.ErrSuperseded)
		requireRefusal(previous)
		previous, previousBroker = next, nextBroker
	}
	require.NoError(t, previousBroker.EnsureWorkload(t.Context(), workloadNamed("web")))
}

func TestClaimWhoseVolumeIsLargeEnoughNeedsNoExpansion(t *testing.T) {
	t.Parallel()
	r := newGrowthRig(t, 1, false)
	r.run(noResync)
	data := r.data(state.Destroy)
	app := r.deploy("db", 1, data)
	r.bound(r.record(app, 0, state.StatusAttached, "").Info.ProviderID)
	spec := r.status(app).Workload.Spec
	data.Size = 200 * state.MiB
	spec.Storage["data"] = data
	require.NoError(t, r.store.SetSpec(t.Context(), app, *spec))
	r.Eventually(func(c *assert.CollectT) {
		item := r.status(app).Storage[0]
		assert.Equal(c, state.StatusAttached, item.Status.Value, item.Status.Message)
		assert.Equal(c, data.Size, item.Info.Size)
	})
}

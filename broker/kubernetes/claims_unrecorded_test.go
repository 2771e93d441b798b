package kubernetes_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
)

var _ units.StorageCleaner = (*kubernetes.Broker)(nil)

// revoke takes verbs on a resource out of the broker's Role, and waits until that counts.
func (r *rig) revoke(resource string, verbs ...string) {
	roles := r.Admin.RbacV1().Roles(r.Namespace)
	role, err := roles.Get(r.t.Context(), "chandler", metav1.GetOptions{})
	require.NoError(r.t, err)
	var rules []rbacv1.PolicyRule
	for _, rule := range role.Rules {
		for _, name := range rule.Resources {
			kept := slices.DeleteFunc(slices.Clone(rule.Verbs), func(verb string) bool { return name == resource && slices.Contains(verbs, verb) })
			if len(kept) > 0 {
				rules = append(rules, rbacv1.PolicyRule{APIGroups: rule.APIGroups, Resources: []string{name}, Verbs: kept})
			}
		}
	}
	role.Rules = rules
	_, err = roles.Update(r.t.Context(), role, metav1.UpdateOptions{})
	require.NoError(r.t, err)
	r.Eventually(func(c *assert.CollectT) { assert.False(c, r.accountMay(c, "chandler", verbs[0], "", resource)) })
}

func (r claimRig) hasUnits(app state.Ref, count int) {
	r.t.Helper()
	r.Eventually(func(c *assert.CollectT) {
		workload := r.status(app).Workload
		assert.Equal(c, workload.Generation, workload.Report.Applied)
		assert.Len(c, workload.Report.Units, count)
	})
}

// scaleByHand stops the host, and returns the claim that the cluster then makes for
// the last unit.
func (r claimRig) scaleByHand(app state.Ref, scale int) (made *corev1.PersistentVolumeClaim) {
	r.t.Helper()
	r.restart()
	r.workloadPatch(appsv1.SchemeGroupVersion.WithResource("statefulsets"), app.Name, fmt.Sprintf(`{"spec": {"replicas": %d}}`, scale))
	r.Eventually(func(c *assert.CollectT) {
		var err error
		made, err = r.claims.Get(r.t.Context(), fmt.Sprintf("data-%s-%s-%d", app.UID, app.Name, scale-1), metav1.GetOptions{})
		require.NoError(c, err)
		assert.Len(c, r.workloadObjects(app, workloadPods), scale)
	})
	return made
}

// leavesReleased checks that the namespace has this many claims, all released.
func (r claimRig) leavesReleased(count int) {
	r.t.Helper()
	list, err := r.claims.List(r.t.Context(), metav1.ListOptions{})
	require.NoError(r.t, err)
	assert.Len(r.t, list.Items, count)
	for _, claim := range list.Items {
		assert.Empty(r.t, claim.Labels, claim.Name)
		assert.NotEmpty(r.t, claim.Annotations["chandler-released"], claim.Name)
	}
}

func TestUnrecordedClaimIsAdoptedWhenItsUnitIsAskedFor(t *testing.T) {
	t.Parallel()
	for name, full := range map[string]bool{"with room": false, "with the quota used up": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newClaimRig(t, 0)
			r.run(0)
			app := r.deploy("db", 1, r.data(state.Destroy))
			r.hasUnits(app, 1)
			made := r.scaleByHand(app, 2)
			if full {
				r.enforceQuota(map[corev1.ResourceName]string{corev1.ResourcePersistentVolumeClaims: "2"})
			}
			require.NoError(t, r.store.Scale(t.Context(), app, 2))
			r.run(0)

			fresh, record := r.claim(r.record(app, 0, state.StatusAttached, "").Info.ProviderID), r.record(app, 1, state.StatusAttached, "")
			assert.EqualValues(t, made.Name+"/"+string(made.UID), record.Info.ProviderID)
			fresh.Labels["chandler-storage-uid"] = string(record.Ref.UID)
			assert.Equal(t, fresh.Labels, r.claim(record.Info.ProviderID).Labels)
			r.hasUnits(app, 2)

			r.remove(app)
			assert.Empty(t, r.names(t))
		})
	}
}

func TestUnrecordedClaimGoesAsTheLastSpecSays(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		scale       int
		first, last state.Removal
		released    int
	}{
		"destroy":                     {1, state.Destroy, state.Destroy, 0},
		"the default":                 {1, "", "", 3},
		"destroy, with no record":     {0, state.Destroy, state.Destroy, 0},
		"keep, at the last moment":    {1, state.Destroy, state.Keep, 3},
		"destroy, at the last moment": {1, state.Keep, state.Destroy, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newClaimRig(t, 0)
			r.run(0)
			app := r.deploy("db", c.scale, r.data(c.first))
			r.hasUnits(app, c.scale)
			r.scaleByHand(app, 3)
			r.run(0)
			r.Eventually(func(collect *assert.CollectT) { assert.Len(collect, r.workloadObjects(app, workloadPods), c.scale) })
			assert.Len(t, r.names(t), 3, "scaling down keeps data")

			r.restart()
			spec := r.status(app).Workload.Spec
			spec.Storage["data"] = r.data(c.last)
			require.NoError(t, r.store.SetSpec(t.Context(), app, *spec))
			require.NoError(t, r.store.RemoveApplication(t.Context(), app))
			r.run(0)
			require.NoError(t, r.store.WaitRemoved(r.patient(), app))
			r.leavesReleased(c.released)
		})
	}
}

// madeFor makes a claim as an item's StatefulSet would, and then edited.
func (r claimRig) madeFor(item storage.Item, edit func(*corev1.PersistentVolumeClaim)) *corev1.PersistentVolumeClaim {
	r.t.Helper()
	ours := r.create(item).Info.ProviderID
	model := r.claim(ours)
	r.lose(ours)
	claim := &corev1.PersistentVolumeClaim{Spec: model.Spec, ObjectMeta: metav1.ObjectMeta{Name: model.Name, Labels: map[string]string{
		broker.TagController: string(r.Model.ControllerUUID), broker.TagModel: string(r.Model.UUID), broker.TagApplication: string(item.Scope.Application.UID),
		"chandler-part": "workload", "app.kubernetes.io/component": "unit",
	}}}
	edit(claim)
	claim, err := r.claims.Create(r.t.Context(), claim, metav1.CreateOptions{})
	require.NoError(r.t, err)
	return claim
}

func TestUnrecordedClaimThatIsNotWhatWasAskedForIsReportedAndLeft(t *testing.T) {
	t.Parallel()
	r := newClaimRig(t, 0)
	released := r.create(r.item())
	require.NoError(t, r.source().Release(t.Context(), released))
	type claim = corev1.PersistentVolumeClaim
	for name, c := range map[string]struct {
		claim func(*claim)
		item  func(*storage.Item)
		kind  error
	}{
		"no labels":           {claim: func(c *claim) { c.Labels = nil }, kind: errors.AlreadyExists},
		"another model":       {claim: func(c *claim) { c.Labels[broker.TagModel] = string(state.NewUID()) }, kind: errors.AlreadyExists},
		"another application": {claim: func(c *claim) { c.Labels[broker.TagApplication] = string(state.NewUID()) }, kind: errors.AlreadyExists},
		"another class":       {claim: func(c *claim) { c.Spec.StorageClassName = new("slow") }, kind: errors.AlreadyExists},
		"another access mode": {claim: func(c *claim) { c.Spec.AccessModes[0] = corev1.ReadOnlyMany }, kind: errors.AlreadyExists},
		"too small":           {item: func(i *storage.Item) { i.Request.Size *= 2 }, kind: errors.AlreadyExists},
		"an import is wanted": {item: func(i *storage.Item) { i.Request.Import = released.Info.ProviderID }, kind: errors.AlreadyExists},
		"the data was lost":   {item: func(i *storage.Item) { i.Info.ProviderID = "earlier/uid" }, kind: errors.NotFound},
	} {
		item := r.item()
		made := r.madeFor(item, func(made *claim) {
			if c.claim != nil {
				c.claim(made)
			}
		})
		if c.item != nil {
			c.item(&item)
		}
		_, err := r.source().Create(t.Context(), item)
		assert.ErrorIs(t, err, c.kind, name)
		assert.ErrorContains(t, err, made.Name, name)
		assert.Equal(t, made.Labels, r.claim(state.ProviderID(made.Name)).Labels, name)
	}
}

func TestUnrecordedClaimOfNoEntryIsReleasedAndCanBeImported(t *testing.T) {
	t.Parallel()
	r := newClaimRig(t, 0)
	copied, dropped, another := r.item(), r.item(), r.item()
	dropped.Scope, dropped.Slot.Storage = copied.Scope, "dropped"
	made := []*corev1.PersistentVolumeClaim{
		r.madeFor(copied, func(c *corev1.PersistentVolumeClaim) { c.Name = "backup-0" }),
		r.madeFor(dropped, func(*corev1.PersistentVolumeClaim) {}),
	}
	theirs := r.madeFor(another, func(*corev1.PersistentVolumeClaim) {})
	r.Eventually(func(c *assert.CollectT) {
		gone, err := r.broker.CleanUpStorage(t.Context(), copied.Scope.Application, map[string]state.StorageSpec{"data": r.data(state.Destroy)})
		require.NoError(c, err)
		assert.True(c, gone)
	})
	assert.Equal(t, theirs.Labels, r.claim(state.ProviderID(theirs.Name)).Labels)
	for _, claim := range made {
		id := state.ProviderID(claim.Name)
		assert.Empty(t, r.claim(id).Labels)
		r.create(r.item(id))
	}
}

func TestUnrecordedClaimDoesNotHoldUpAHostThatMayNotChangeClaims(t *testing.T) {
	t.Parallel()
	r := newClaimRig(t, 0)
	item := r.item()
	made := r.madeFor(item, func(*corev1.PersistentVolumeClaim) {})
	for _, verb := range []string{"delete", "list"} {
		r.revoke("persistentvolumeclaims", verb)
		gone, err := r.broker.CleanUpStorage(t.Context(), item.Scope.Application, map[string]state.StorageSpec{"data": r.data(state.Destroy)})
		require.NoError(t, err)
		assert.True(t, gone)
		assert.Equal(t, []string{made.Name}, r.names(t))
	}
}

func TestUnrecordedClaimDoesNotMakeAnOrphanOfItsApplication(t *testing.T) {
	t.Parallel()
	r := newClaimRig(t, 0)
	var orphans atomic.Int32
	for _, run := range []func(context.Context) error{
		func(ctx context.Context) error {
			return units.Run(ctx, units.Config{State: r.store.Units(), Broker: r.broker, Settle: -1, Logger: r.config.Logger, OnOrphan: func(state.Ref) { orphans.Add(1) }})
		},
		func(ctx context.Context) error {
			return storage.Run(ctx, storage.Config{State: r.store.Storage(), Providers: r.broker.Providers(), Logger: r.config.Logger})
		},
	} {
		w := worker.Go(run)
		t.Cleanup(func() { assert.NoError(t, worker.Stop(w)) })
	}
	app := r.deploy("db", 1, r.data(state.Destroy))
	r.hasUnits(app, 1)
	r.lose(r.record(app, 0, state.StatusAttached, "").Info.ProviderID)
	require.NoError(t, r.Admin.CoreV1().Pods(r.Namespace).Delete(t.Context(), "db-0", metav1.DeleteOptions{}))
	r.record(app, 0, state.StatusError, "is no longer the one that held the data")

	r.Volumes(1)
	r.Eventually(func(c *assert.CollectT) {
		if orphans.Load() > 0 {
			return
		}
		units := r.status(app).Workload.Report.Units
		require.Len(c, units, 1)
		assert.Equal(c, state.StatusAttached, units[0].Filesystems[0].Status.Value, "the unit's status must follow such a claim too")
	})
	assert.Zero(t, orphans.Load())
}

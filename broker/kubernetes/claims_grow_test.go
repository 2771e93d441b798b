package kubernetes_test

import (
	"strings"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/internal/test/kubetest"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
)

// newGrowthRig has volumes of 1GiB.
func newGrowthRig(t *testing.T, volumes int, expandable bool) claimRig {
	r := newClaimRig(t, 0)
	r.class = r.ClassVolumes(volumes, expandable)
	return r
}

func (r claimRig) grow(item storage.Item, size state.Size, inUse bool) (state.Size, error) {
	return r.source().(storage.Grower).Grow(r.t.Context(), storage.Growth{Item: item, Size: size, InUse: inUse})
}

func (r claimRig) growFails(item storage.Item, size state.Size, inUse bool, kind error, text string) {
	r.t.Helper()
	r.Eventually(func(c *assert.CollectT) {
		_, err := r.grow(item, size, inUse)
		assert.ErrorIs(c, err, kind)
		assert.ErrorContains(c, err, text)
	})
}

func (r claimRig) request(id state.ProviderID) string {
	return r.claim(id).Spec.Resources.Requests.Storage().String()
}

func TestClaimThatCannotGrowIsLeftAsItIs(t *testing.T) {
	t.Parallel()
	r := newGrowthRig(t, 1, false)
	item := r.create(r.item())
	r.bound(item.Info.ProviderID)
	r.growFails(item, 2*state.GiB, true, errors.NotSupported, `storage class "`+r.class+`" does not have allowVolumeExpansion`)
	assert.Equal(t, "16Mi", r.request(item.Info.ProviderID))

	unbound := r.create(r.item())
	writes := r.Requests.Writes()
	r.growFails(unbound, 2*state.GiB, true, errors.NotYetAvailable, "to be bound")
	r.growFails(unbound, 2*state.GiB, false, errors.NotSupported, "until it is bound")
	unbound.Info.ProviderID = "another/uid"
	r.growFails(unbound, 2*state.GiB, false, errors.NotFound, "no longer the one")
	assert.Equal(t, writes, r.Requests.Writes())
}

func TestClaimGrowsAsTheResizerAllows(t *testing.T) {
	t.Parallel()
	r := newGrowthRig(t, 1, true)
	item := r.create(r.item())
	id, name := item.Info.ProviderID, claimNameOf(item.Info.ProviderID)
	r.bound(id)

	r.growFails(item, 8*state.GiB, false, errors.NotYetAvailable, "resizer")
	r.SetClaimStatus(name, kubetest.Resizing("8Gi", "ControllerResizeInfeasible"))
	r.SetClaimStatus(name, `{"conditions": [{"type": "ControllerResizeError", "status": "True", "message": "at most 4Gi"}]}`)
	writes := r.Requests.Writes()
	r.growFails(item, 8*state.GiB, false, errors.NotSupported, "at most 4Gi")
	assert.Equal(t, writes, r.Requests.Writes())
	found, _, err := r.source().Find(t.Context(), item)
	require.NoError(t, err)
	assert.Equal(t, state.GiB, found.Size, "the size that failed is not reported")

	r.growFails(item, 2*state.GiB, false, errors.NotYetAvailable, "resizer")
	assert.Equal(t, "2Gi", r.request(id))
	r.SetClaimStatus(name, kubetest.Resizing("2Gi", "NodeResizePending"))
	for _, attached := range []bool{false, true} {
		size, err := r.grow(item, 2*state.GiB, attached)
		require.NoError(t, err, "no pod uses it")
		assert.Equal(t, 2*state.GiB, size)
	}
	r.growFails(item, 3*state.GiB, false, errors.NotYetAvailable, "resizer")

	hard := corev1.ResourceList{corev1.ResourceRequestsStorage: resource.MustParse("3Gi")}
	quotas := r.Admin.CoreV1().ResourceQuotas(r.Namespace)
	_, err = quotas.Create(t.Context(), &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "disk"}, Spec: corev1.ResourceQuotaSpec{Hard: hard}}, metav1.CreateOptions{})
	require.NoError(t, err)
	size := 4 * state.GiB
	r.Eventually(func(c *assert.CollectT) {
		size += state.MiB // A size may get through before the quota counts.
		_, err := r.grow(item, size, false)
		assert.ErrorContains(c, err, "exceeded quota")
		assert.False(c, provision.Refused(err))
	})
}

func TestLargerSizeLeavesTheUnitsAndReachesEveryClaim(t *testing.T) {
	t.Parallel()
	r := newGrowthRig(t, 3, true)
	r.run(0)
	data := r.data(state.Destroy)
	app := r.deploy("db", 1, data)
	id := r.record(app, 0, state.StatusAttached, "").Info.ProviderID
	unit, before := r.awaitUnits(app, 1)[0], r.workloadStatefulSet("db")
	resize := func(size state.Size) {
		spec := r.status(app).Workload.Spec
		data.Size = size
		spec.Storage["data"] = data
		require.NoError(t, r.store.SetSpec(t.Context(), app, *spec))
	}

	resize(2 * state.GiB)
	r.record(app, 0, state.StatusGrowing, "resizer")
	r.SetClaimStatus(claimNameOf(id), kubetest.Resizing("2Gi", "ControllerResizeInfeasible"))
	r.record(app, 0, state.StatusBlocked, "infeasible")
	// A refusal is not retried, so only the watch can bring this about.
	r.SetClaimStatus(claimNameOf(id), kubetest.Resizing("2Gi", "NodeResizePending"))
	r.record(app, 0, state.StatusGrowing, "by the node")
	r.SetClaimStatus(claimNameOf(id), kubetest.Resized("2Gi"))
	assert.Equal(t, 2*state.GiB, r.record(app, 0, state.StatusAttached, "").Info.Size)
	r.acted()
	assert.Equal(t, before.Spec, r.workloadStatefulSet("db").Spec)
	assert.Equal(t, unit.UID, r.awaitUnits(app, 1)[0].UID)

	// The cluster makes the second claim from the old template, and we make the third.
	r.stop()
	r.workloadPatch(workloadKinds[1], "db", `{"spec": {"replicas": 2}}`)
	r.bound(state.ProviderID(strings.TrimSuffix(claimNameOf(id), "0") + "1"))
	r.restart()
	r.run(0)
	require.NoError(t, r.store.Scale(t.Context(), app, 3))
	for ordinal := range 3 {
		assert.Equal(t, "2Gi", r.request(r.record(app, ordinal, state.StatusAttached, "").Info.ProviderID))
	}

	require.NoError(t, r.store.Scale(t.Context(), app, 0))
	r.Eventually(func(c *assert.CollectT) {
		set, err := r.Admin.AppsV1().StatefulSets(r.Namespace).Get(t.Context(), "db", metav1.GetOptions{})
		require.NoError(c, err)
		assert.Equal(c, "2Gi", set.Spec.VolumeClaimTemplates[0].Spec.Resources.Requests.Storage().String())
	})
}

func TestEmptyDirSizeThatSomeoneEditsIsPutBack(t *testing.T) {
	t.Parallel()
	r, w := newRig(t), workloadNamed("db")
	w.Spec.Storage = workloadStorage(kubernetes.EmptyDirProvider)
	w.Mounts = []state.Mount{{Storage: "data", Filesystem: state.StorageInfo{Size: w.Spec.Storage["data"].Size}}}
	r.workloadEnsure(w)
	volumes := r.workloadStatefulSet("db").Spec.Template.Spec.Volumes
	r.workloadPatch(workloadKinds[1], "db", `{"spec": {"template": {"spec": {"volumes": [{"name": "`+volumes[0].Name+`", "emptyDir": {"sizeLimit": "1Gi"}}]}}}}`)
	r.Eventually(func(c *assert.CollectT) {
		require.NoError(c, r.broker.EnsureWorkload(t.Context(), w))
		assert.Equal(c, volumes, r.workloadStatefulSet("db").Spec.Template.Spec.Volumes)
	})
}

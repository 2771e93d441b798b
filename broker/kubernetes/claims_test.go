package kubernetes_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/internal/test/kubetest"
	"github.com/chandler-go/chandler/internal/test/wrappertest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/storagetest"
	"github.com/chandler-go/chandler/worker"
)

func TestClaimsMeetTheProviderContract(t *testing.T) {
	t.Parallel()
	kubetest.New(t) // Without a cluster the suite must skip as a whole.
	var probed atomic.Bool
	wrappertest.TestProvider(t, func(t *testing.T) storagetest.Harness {
		if probed.Swap(true) { // The suite learns from its first harness which cases to run.
			t.Parallel()
		}
		r := newClaimRig(t, 0)
		r.class = r.ClassVolumes(2, true)
		r.allow("", "persistentvolumes", "get", "patch")
		return storagetest.Harness{
			Provider: r.mounted(r.broker), Attributes: r.data(state.Keep).Attributes, Patience: kubetest.Patience,
			Write: writeClaim, Read: readClaim,
			Restart:   func() storage.Provider { return r.mounted(r.restart()) },
			Neighbour: func() storage.Provider { return r.mounted(r.neighbour()) },
			Reboot:    func() {}, // Attach leaves nothing that a reboot could undo.
			Lose:      func(info state.StorageInfo) { r.lose(info.ProviderID) },
		}
	})
}

func TestClaimHasTheClassAndAccessModeAskedFor(t *testing.T) {
	t.Parallel()
	r := newClaimRig(t, 0)
	for _, c := range []struct {
		attributes map[string]string
		class      *string
		mode       corev1.PersistentVolumeAccessMode
	}{
		{map[string]string{"storage-class": "fast"}, new("fast"), corev1.ReadWriteOnce},
		{map[string]string{"storage-class": "", "access-mode": "ReadWriteMany"}, new(""), corev1.ReadWriteMany},
		{map[string]string{"storage-class": "fast", "access-mode": "ReadWriteOncePod"}, new("fast"), corev1.ReadWriteOncePod},
		{map[string]string{"access-mode": "ReadOnlyMany"}, nil, corev1.ReadOnlyMany},
	} {
		item := r.item()
		item.Request.Attributes = c.attributes
		require.NoError(t, r.source().Validate(t.Context(), item))
		claim := r.claim(r.create(item).Info.ProviderID)
		assert.Equal(t, []corev1.PersistentVolumeAccessMode{c.mode}, claim.Spec.AccessModes)
		assert.Equal(t, "16Mi", claim.Spec.Resources.Requests.Storage().String())
		assert.Equal(t, string(r.Model.UUID), claim.Labels[broker.TagModel])
		assert.Contains(t, claim.Name, item.Scope.Application.UID)
		if c.class != nil { // Otherwise the cluster may fill in its default.
			assert.Equal(t, c.class, claim.Spec.StorageClassName)
		}
	}
}

func TestBadClaimIsRefusedBeforeAnyWrite(t *testing.T) {
	t.Parallel()
	r := newClaimRig(t, 0)
	for message, c := range map[string]struct {
		spoil func(*state.StorageRequest)
		kind  error
	}{
		`storage-class "Fast!"`: {func(q *state.StorageRequest) { q.Attributes["storage-class"] = "Fast!" }, errors.NotValid},
		`access-mode "RWX"`:     {func(q *state.StorageRequest) { q.Attributes["access-mode"] = "RWX" }, errors.NotValid},
		`attribute "iops"`:      {func(q *state.StorageRequest) { q.Attributes["iops"] = "100" }, errors.NotSupported},
		"size":                  {func(q *state.StorageRequest) { q.Size = 0 }, errors.NotValid},
		"volume-backed":         {func(q *state.StorageRequest) { q.VolumeBacked = true }, errors.NotSupported},
	} {
		item := r.item()
		c.spoil(&item.Request)
		err := r.source().Validate(t.Context(), item)
		assert.ErrorIs(t, err, c.kind)
		assert.ErrorContains(t, err, message)
	}
	assert.Empty(t, r.Requests.Writes())
}

func TestClaimPhasesShowOnTheUnit(t *testing.T) {
	t.Parallel()
	r := newClaimRig(t, 0)
	r.run(0)
	app := r.deploy("db", 1, r.data(state.Destroy))
	shows := func(value state.StatusValue) (filesystem state.UnitFilesystem) {
		t.Helper()
		r.Eventually(func(c *assert.CollectT) {
			units := r.status(app).Workload.Report.Units
			require.Len(c, units, 1)
			require.Len(c, units[0].Filesystems, 1)
			filesystem = units[0].Filesystems[0]
			assert.Equal(c, value, filesystem.Status.Value)
		})
		return filesystem
	}

	// The unit is made though no volume has come: some come only with a pod.
	id := r.record(app, 0, state.StatusAttached, "").Info.ProviderID
	assert.Equal(t, id, shows(state.StatusPending).ProviderID)

	r.Volumes(1)
	volume := shows(state.StatusAttached).Volume
	assert.Equal(t, r.bound(id).Name, string(volume.ProviderID))
	assert.Equal(t, state.GiB, volume.Size)

	_, err := r.Admin.CoreV1().PersistentVolumes().Patch(t.Context(), string(volume.ProviderID), types.MergePatchType,
		[]byte(`{"spec": {"claimRef": {"name": "another", "uid": null}}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	shows(state.StatusError)
	r.record(app, 0, state.StatusError, "has lost its volume "+string(volume.ProviderID))

	r.remove(app)
	r.leaves()
}

func TestClaimThatSomeoneDeletesIsAnErrorAndIsNotMadeAgain(t *testing.T) {
	t.Parallel()
	r := newClaimRig(t, 0)
	r.run(0)
	app := r.deploy("db", 1, r.data(state.Destroy))
	id := r.record(app, 0, state.StatusAttached, "").Info.ProviderID
	require.NoError(t, r.store.Scale(t.Context(), app, 0))
	r.record(app, 0, state.StatusDetached, "")

	r.lose(id)
	r.record(app, 0, state.StatusError, "was deleted by someone else")
	require.NoError(t, r.store.Scale(t.Context(), app, 1))
	r.record(app, 0, state.StatusError, "attaching: ")
	r.shows(app, state.StatusError, "was deleted by someone else")
	assert.Empty(t, r.names(t), "the unit must not start on an empty claim")
	r.remove(app)
}

func TestClaimThatTheClusterMakesAgainIsAnErrorAndGoesWithItsRecord(t *testing.T) {
	t.Parallel()
	for _, onRemove := range []state.Removal{state.Destroy, state.Keep} {
		t.Run(string(onRemove), func(t *testing.T) {
			t.Parallel()
			r := newClaimRig(t, 0)
			r.run(0)
			app := r.deploy("db", 1, r.data(onRemove))
			id := r.record(app, 0, state.StatusAttached, "").Info.ProviderID
			r.Eventually(func(c *assert.CollectT) { assert.Len(c, r.status(app).Workload.Report.Units, 1) })

			r.lose(id)
			require.NoError(t, r.Admin.CoreV1().Pods(r.Namespace).Delete(t.Context(), "db-0", metav1.DeleteOptions{}))
			r.record(app, 0, state.StatusError, "is no longer the one that held the data")

			r.remove(app)
			if onRemove == state.Destroy {
				assert.Empty(t, r.names(t))
			} else {
				assert.Empty(t, r.claim(id).Labels)
				assert.Contains(t, r.claim(id).Annotations, "chandler-released")
			}
		})
	}
}

func TestClaimThatSomeoneReplacesIsAnErrorAndIsLeftAlone(t *testing.T) {
	t.Parallel()
	r := newClaimRig(t, 0)
	r.run(0)
	ref, err := r.store.AddStorage(t.Context(), store.StorageParams{Name: "shared", Request: r.data(state.Keep).Request(0), OnRemove: state.Destroy})
	require.NoError(t, err)
	require.NoError(t, r.store.WaitStorage(r.patient(), ref))
	record, _, err := r.store.StorageRecord(t.Context(), ref)
	require.NoError(t, err)

	ours := r.claim(record.Info.ProviderID)
	r.lose(record.Info.ProviderID)
	theirs, err := r.claims.Create(t.Context(), &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: ours.Name}, Spec: ours.Spec}, metav1.CreateOptions{})
	require.NoError(t, err)
	item := storage.Item{Ref: ref, Request: record.Request, Info: *record.Info}
	r.Eventually(func(c *assert.CollectT) {
		now, _, _ := r.store.StorageRecord(t.Context(), ref)
		assert.Equal(c, state.StatusError, now.Status.Value)
	})
	assert.ErrorContains(t, r.source().(storage.Monitor).Check(t.Context(), item), "is no longer the one")
	_, err = r.source().Create(t.Context(), storage.Item{Ref: ref, Request: record.Request})
	assert.ErrorIs(t, err, errors.AlreadyExists)

	require.NoError(t, r.store.RemoveStorage(t.Context(), ref, ""))
	require.NoError(t, r.store.WaitRemoved(r.patient(), ref))
	assert.Equal(t, theirs.ResourceVersion, r.claim(record.Info.ProviderID).ResourceVersion)
}

func TestOrphanedClaimIsReportedAndKept(t *testing.T) {
	t.Parallel()
	r := newClaimRig(t, 0)
	orphan, released := r.create(r.item()), r.create(r.item())
	require.NoError(t, r.source().Release(t.Context(), released))
	_, err := claimSourceOf(r.neighbour()).Create(t.Context(), r.item())
	require.NoError(t, err)
	writes := r.Requests.Writes()

	var (
		mu   sync.Mutex
		seen []state.Ref
	)
	w := worker.Go(func(ctx context.Context) error {
		return storage.Run(ctx, storage.Config{
			State: r.store.Storage(), Providers: r.broker.Providers(), Logger: r.config.Logger, Resync: 100 * time.Millisecond,
			OnOrphan: func(ref state.Ref) {
				mu.Lock()
				defer mu.Unlock()
				seen = append(seen, ref)
			},
		})
	})
	r.Eventually(func(c *assert.CollectT) {
		mu.Lock()
		defer mu.Unlock()
		assert.GreaterOrEqual(c, len(seen), 3)
	})
	require.NoError(t, worker.Stop(w))
	assert.Subset(t, []state.Ref{orphan.Ref}, seen)
	assert.Equal(t, writes, r.Requests.Writes())
}

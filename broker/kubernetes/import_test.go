package kubernetes_test

import (
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/worker"
)

const errImportCrashed = errors.ConstError("the host has crashed")

// importCrash lets a number of writes land. The reply to the last is lost, and no
// request follows.
type importCrash struct {
	next   http.RoundTripper
	writes *atomic.Int32
}

func (c importCrash) RoundTrip(request *http.Request) (*http.Response, error) {
	if c.writes.Load() <= 0 {
		return nil, errImportCrashed
	}
	response, err := c.next.RoundTrip(request)
	if err == nil && request.Method != http.MethodGet && c.writes.Add(-1) == 0 {
		_ = response.Body.Close()
		return nil, errImportCrashed
	}
	return response, err
}

// The writes of an import, in order.
const (
	importTriesItsRight = iota + 1
	importMarks
	importMakesClaim
	importMovesVolume
	importDeletesOld
)

// crash begins an import in a process that dies after one of its writes.
func (r claimRig) crash(item storage.Item, after int32) {
	r.t.Helper()
	var writes atomic.Int32
	writes.Store(after)
	config := r.config
	config.Rest = rest.CopyConfig(config.Rest)
	config.Rest.Wrap(func(next http.RoundTripper) http.RoundTripper { return importCrash{next, &writes} })
	b, err := kubernetes.New(config)
	require.NoError(r.t, err)
	_, err = claimSourceOf(b).Create(r.t.Context(), item)
	require.NoError(r.t, worker.Stop(b))
	require.ErrorIs(r.t, err, errImportCrashed)
}

// neverLetGo fails the test if the cluster releases a volume before it ends: most
// volumes would be deleted then.
func (r claimRig) neverLetGo(volume string) {
	w, err := r.Admin.CoreV1().PersistentVolumes().Watch(r.t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + volume, ResourceVersion: "0"})
	require.NoError(r.t, err)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for event := range w.ResultChan() {
			if v, ok := event.Object.(*corev1.PersistentVolume); ok {
				assert.NotEqual(r.t, corev1.VolumeReleased, v.Status.Phase)
			}
		}
	}()
	r.t.Cleanup(func() { <-done })
}

func TestImportSurvivesACrashAfterEachStep(t *testing.T) {
	t.Parallel()
	for name, step := range map[string]int32{
		"TriesItsRight": importTriesItsRight, "Marks": importMarks, "MakesClaim": importMakesClaim,
		"MovesVolume": importMovesVolume, "DeletesOld": importDeletesOld,
	} {
		crashed := func(t *testing.T) (r claimRig, item storage.Item, volume string) {
			t.Parallel()
			r = newClaimRig(t, 1)
			r.allow("", "persistentvolumes", "get", "patch")
			id, volume := r.released()
			item = r.item(id)
			r.crash(item, step)
			return r, item, volume
		}
		imports := func(r claimRig, item storage.Item, volume string) {
			var id state.ProviderID
			r.Eventually(func(c *assert.CollectT) { // The cluster's own writes may conflict with ours.
				info, err := r.source().Create(r.t.Context(), item)
				id = info.ProviderID
				assert.NoError(c, err)
			})
			assert.Equal(r.t, volume, r.bound(id).Name)
			r.leaves(id)
		}

		t.Run(name+"/ThenGoesOn", func(t *testing.T) {
			r, item, volume := crashed(t)
			r.neverLetGo(volume)
			if step >= importMarks && step < importDeletesOld {
				_, err := r.source().Create(t.Context(), r.item(item.Request.Import))
				require.ErrorIs(t, err, errors.AlreadyExists, "a second importer")
			}
			imports(r, item, volume)
		})
		t.Run(name+"/ThenIsReleased", func(t *testing.T) {
			r, item, volume := crashed(t)
			r.neverLetGo(volume)
			kept := item.Request.Import
			r.Eventually(func(c *assert.CollectT) {
				info, found, err := r.source().Find(t.Context(), item)
				require.NoError(c, err)
				require.Equal(c, step >= importMakesClaim, found)
				if found {
					item.Info, kept = info, info.ProviderID
				}
				require.NoError(c, r.source().Release(t.Context(), item))
			})
			imports(r, r.item(kept), volume)
		})
		t.Run(name+"/ThenIsDestroyed", func(t *testing.T) {
			r, item, volume := crashed(t)
			r.destroy(item)
			if step >= importMakesClaim {
				r.leaves()
			} else { // The data never became this record's.
				imports(r, r.item(item.Request.Import), volume)
			}
		})
	}
}

func TestImportWithoutItsRightsNamesThemAndChangesNothing(t *testing.T) {
	t.Parallel()
	r := newClaimRig(t, 1)
	id, volume := r.released()
	claimBefore, volumeBefore := r.claim(id), r.bound(id)
	r.run(0)
	app := r.deploy("db", 1, r.data(state.Keep, id))
	for _, verb := range []string{"get", "patch"} {
		r.record(app, 0, state.StatusPending, "needs the right to "+verb+" persistentvolumes")
		assert.Equal(t, []string{claimBefore.Name}, r.names(t))
		assert.Equal(t, claimBefore, r.claim(id))
		assert.Equal(t, volumeBefore, r.bound(id))
		r.allow("", "persistentvolumes", verb)
	}
	imported := r.record(app, 0, state.StatusAttached, "").Info.ProviderID
	assert.Equal(t, volume, r.bound(imported).Name)
	r.leaves(imported)
}

func TestImportThatMovesNoVolumeNeedsNoFurtherRight(t *testing.T) {
	t.Parallel()
	t.Run("IntoItsOwnPlace", func(t *testing.T) {
		t.Parallel()
		r := newClaimRig(t, 1)
		first := r.create(r.item())
		r.bound(first.Info.ProviderID)
		require.NoError(t, r.source().Release(t.Context(), first))

		second := r.item()
		second.Scope = first.Scope
		_, err := r.source().Create(t.Context(), second)
		require.ErrorIs(t, err, errors.AlreadyExists, "kept data is taken only on request")
		second.Request.Import = state.ProviderID(claimNameOf(first.Info.ProviderID))
		assert.Equal(t, first.Info, r.create(second).Info)
		assert.NotContains(t, r.claim(first.Info.ProviderID).Annotations, "chandler-released")
	})
	t.Run("OfAClaimThatBindsMeanwhile", func(t *testing.T) {
		t.Parallel()
		r := newClaimRig(t, 0)
		first := r.create(r.item())
		require.NoError(t, r.source().Release(t.Context(), first))
		second := r.item(first.Info.ProviderID)
		r.crash(second, 2) // It has marked the old claim and made the new.
		r.Volumes(2)
		r.bound(first.Info.ProviderID)
		r.leaves(r.create(second).Info.ProviderID)
	})
}

func TestImportThatCannotGiveTheDataIsRefused(t *testing.T) {
	t.Parallel()
	r := newClaimRig(t, 1)
	r.allow("", "persistentvolumes", "get", "patch")
	id, volume := r.released()
	refused := func(item storage.Item, kind error, message string) {
		t.Helper()
		_, err := r.source().Create(t.Context(), item)
		assert.ErrorIs(t, err, kind)
		assert.ErrorContains(t, err, message)
		assert.Equal(t, []string{claimNameOf(id)}, r.names(t))
		assert.NotContains(t, r.claim(id).Annotations, "chandler-imported-by")
	}
	for _, bad := range []string{"missing", "No Name", "/", claimNameOf(id) + "/" + string(state.NewUID())} {
		refused(r.item(state.ProviderID(bad)), errors.NotFound, "released claim")
	}
	small := r.item(id)
	small.Request.Size = state.MiB
	refused(small, errors.NotValid, "must not be below the 16MiB")

	_, err := r.Admin.CoreV1().PersistentVolumes().Patch(t.Context(), volume, types.MergePatchType,
		[]byte(`{"spec": {"claimRef": {"name": "another", "uid": null}}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	refused(r.item(id), errors.NotFound, "has lost its volume")
}

func TestImportNeverMovesAVolumeToAClaimThatIsBeingDeleted(t *testing.T) {
	t.Parallel()
	r := newClaimRig(t, 1)
	r.allow("", "persistentvolumes", "get", "patch")
	id, volume := r.released()
	r.neverLetGo(volume)
	item := r.item(id)
	r.crash(item, importMakesClaim)

	name := "data-" + string(item.Scope.Application.UID) + "-db-0"
	finalize := func(list string) {
		_, err := r.claims.Patch(t.Context(), name, types.MergePatchType, []byte(`{"metadata": {"finalizers": `+list+`}}`), metav1.PatchOptions{})
		require.NoError(t, err)
	}
	finalize(`["example.test/slow"]`)
	require.NoError(t, r.claims.Delete(t.Context(), name, metav1.DeleteOptions{}))
	_, err := r.source().Create(t.Context(), item)
	require.ErrorIs(t, err, errors.NotYetAvailable)

	finalize("null")
	r.leaves(id)
	assert.Equal(t, volume, r.bound(r.create(item).Info.ProviderID).Name)
}

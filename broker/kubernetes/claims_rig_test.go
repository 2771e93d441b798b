package kubernetes_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
)

// allow gives the broker a right in the whole cluster, and waits until it counts.
func (r *rig) allow(group, resource string, verbs ...string) {
	r.Grant(rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs})
	r.Eventually(func(c *assert.CollectT) { assert.True(c, r.accountMay(c, "chandler", verbs[0], group, resource)) })
}

// accountMay asks the API server what a ServiceAccount may do in its namespace.
func (r *rig) accountMay(t require.TestingT, account, verb, group, resource string) bool {
	review, err := r.Admin.AuthorizationV1().SubjectAccessReviews().Create(r.t.Context(), &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{
			User:               "system:serviceaccount:" + r.Namespace + ":" + account,
			ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: r.Namespace, Verb: verb, Group: group, Resource: resource},
		},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	return review.Status.Allowed
}

// claimRig is a rig with a storage class of its own.
type claimRig struct {
	*rig
	class  string
	claims typedcorev1.PersistentVolumeClaimInterface
}

func newClaimRig(t *testing.T, volumes int) claimRig {
	r := newRig(t)
	return claimRig{rig: r, class: r.Volumes(volumes), claims: r.Admin.CoreV1().PersistentVolumeClaims(r.Namespace)}
}

func claimSourceOf(b *kubernetes.Broker) storage.Source {
	return b.Providers()[kubernetes.ClaimProvider].Filesystems
}

func claimNameOf(id state.ProviderID) string {
	name, _, _ := strings.Cut(string(id), "/")
	return name
}

func (r claimRig) source() storage.Source { return claimSourceOf(r.broker) }

func (r claimRig) data(onRemove state.Removal, imports ...state.ProviderID) state.StorageSpec {
	return state.StorageSpec{
		Provider: kubernetes.ClaimProvider, Size: 16 * state.MiB, Attributes: map[string]string{"storage-class": r.class},
		OnRemove: onRemove, Import: imports,
	}
}

// item is the storage of a new application's first unit.
func (r claimRig) item(imports ...state.ProviderID) storage.Item {
	return storage.Item{
		Ref: state.Ref{UID: state.NewUID(), Name: "db/data/0"}, Slot: state.Slot{Storage: "data"},
		Scope:   state.Scope{Application: state.Ref{UID: state.NewUID(), Name: "db"}},
		Request: r.data(state.Keep, imports...).Request(0),
	}
}

func (r claimRig) create(item storage.Item) storage.Item {
	r.t.Helper()
	var err error
	item.Info, err = r.source().Create(r.t.Context(), item)
	require.NoError(r.t, err)
	return item
}

func (r claimRig) destroy(item storage.Item) {
	r.t.Helper()
	r.Eventually(func(c *assert.CollectT) {
		gone, err := r.source().Destroy(r.t.Context(), item)
		require.NoError(c, err)
		assert.True(c, gone)
	})
}

// released returns a claim that can be imported, and its volume.
func (r claimRig) released() (_ state.ProviderID, volume string) {
	r.t.Helper()
	item := r.create(r.item())
	volume = r.bound(item.Info.ProviderID).Name
	require.NoError(r.t, r.source().Release(r.t.Context(), item))
	return item.Info.ProviderID, volume
}

func (r claimRig) claim(id state.ProviderID) *corev1.PersistentVolumeClaim {
	r.t.Helper()
	claim, err := r.claims.Get(r.t.Context(), claimNameOf(id), metav1.GetOptions{})
	require.NoError(r.t, err)
	return claim
}

// names lists every claim in the namespace.
func (r claimRig) names(t require.TestingT) (names []string) {
	list, err := r.claims.List(r.t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	for _, claim := range list.Items {
		names = append(names, claim.Name)
	}
	return names
}

// leaves waits until these are the only claims.
func (r claimRig) leaves(ids ...state.ProviderID) {
	r.t.Helper()
	var want []string
	for _, id := range ids {
		want = append(want, claimNameOf(id))
	}
	r.Eventually(func(c *assert.CollectT) { assert.ElementsMatch(c, want, r.names(c)) })
}

// bound waits until a claim and a volume name each other.
func (r claimRig) bound(id state.ProviderID) (volume *corev1.PersistentVolume) {
	r.t.Helper()
	r.Eventually(func(c *assert.CollectT) {
		claim, err := r.claims.Get(r.t.Context(), claimNameOf(id), metav1.GetOptions{})
		require.NoError(c, err)
		require.Equal(c, corev1.ClaimBound, claim.Status.Phase)
		volume, err = r.Admin.CoreV1().PersistentVolumes().Get(r.t.Context(), claim.Spec.VolumeName, metav1.GetOptions{})
		require.NoError(c, err)
		require.Equal(c, claim.UID, volume.Spec.ClaimRef.UID)
	})
	return volume
}

// lose deletes a claim as someone else would, and waits until it has gone.
func (r claimRig) lose(id state.ProviderID) {
	r.t.Helper()
	uid := r.claim(id).UID
	require.NoError(r.t, r.claims.Delete(r.t.Context(), claimNameOf(id), metav1.DeleteOptions{}))
	r.Eventually(func(c *assert.CollectT) {
		claim, err := r.claims.Get(r.t.Context(), claimNameOf(id), metav1.GetOptions{})
		assert.True(c, apierrors.IsNotFound(err) || err == nil && claim.UID != uid)
	})
}

// deploy adds an application whose units have the storage "data".
func (r claimRig) deploy(name string, scale int, data state.StorageSpec) state.Ref {
	r.t.Helper()
	spec := server("localhost/busybox:test", "")
	spec.Storage = map[string]state.StorageSpec{"data": data}
	return r.add(store.Application{Name: name, Spec: spec, Scale: scale})
}

// record waits until a unit's storage has a status, and returns it.
func (r claimRig) record(app state.Ref, ordinal int, value state.StatusValue, message string) (record state.Storage) {
	r.t.Helper()
	r.Eventually(func(c *assert.CollectT) {
		records := r.status(app).Storage
		require.Greater(c, len(records), ordinal)
		record = records[ordinal]
		assert.Equal(c, value, record.Status.Value, record.Status.Message)
		assert.Contains(c, record.Status.Message, message)
	})
	return record
}

// mountedClaims stands in for the kubelet: Attach gives the host path of the
// volume that the cluster has bound.
type mountedClaims struct {
	storage.Source
	storage.Lister
	storage.Describer
	storage.Grower
	rig claimRig
}

func (r claimRig) mounted(b *kubernetes.Broker) storage.Provider {
	source := claimSourceOf(b)
	return storage.Provider{Filesystems: mountedClaims{source, source.(storage.Lister), source.(storage.Describer), source.(storage.Grower), r}}
}

func (m mountedClaims) Attach(ctx context.Context, a storage.Attachment) (state.AttachmentInfo, error) {
	info, err := m.Source.Attach(ctx, a)
	if err != nil {
		return info, err
	}
	info.Path = m.rig.bound(a.Item.Info.ProviderID).Spec.HostPath.Path
	return info, os.MkdirAll(info.Path, 0o700)
}

func writeClaim(at state.AttachmentInfo, text string) error {
	return os.WriteFile(filepath.Join(at.Path, "text"), []byte(text), 0o600)
}

func readClaim(at state.AttachmentInfo) (string, error) {
	text, err := os.ReadFile(filepath.Join(at.Path, "text"))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(text), err
}

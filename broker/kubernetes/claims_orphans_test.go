package kubernetes_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
)

func TestOrphanOfTheSameUnitIsTakenInPlace(t *testing.T) {
	t.Parallel()
	r := newClaimRig(t, 0)
	orphan := r.create(r.item())
	heir := r.item(orphan.Info.ProviderID)
	heir.Scope, heir.Orphan = orphan.Scope, orphan.Ref
	r.Eventually(func(c *assert.CollectT) { // The cluster's own writes may conflict with ours.
		info, err := r.source().Create(t.Context(), heir)
		require.NoError(c, err)
		assert.Equal(c, orphan.Info, info)
	})
	owners, err := r.source().(storage.Lister).List(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []state.Ref{heir.Ref}, owners)
}

func TestOrphanWhoseImportIsTakenBackStaysAnOrphan(t *testing.T) {
	t.Parallel()
	r := newClaimRig(t, 1)
	r.allow("", "persistentvolumes", "get", "patch")
	orphan := r.create(r.item())
	r.bound(orphan.Info.ProviderID)
	heir := r.item(orphan.Info.ProviderID)
	heir.Orphan = orphan.Ref
	r.crash(heir, importMarks)
	heir.Orphan = state.Ref{}
	r.destroy(heir)

	config := r.config
	config.Model = state.Model{Name: r.Model.Name}
	all, err := kubernetes.ListStorage(t.Context(), config)
	require.NoError(t, err)
	assert.Equal(t, []storage.Stored{{
		Provider: kubernetes.ClaimProvider, Kind: state.Filesystem, Model: r.Model, Owner: orphan.Ref, Info: orphan.Info,
	}}, all)
}

package store_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func TestRemovedResourceShowsWhatItsProvisionerWaitsFor(t *testing.T) {
	ctx := t.Context()
	s, err := store.New(store.Config{})
	require.NoError(t, err)
	pages, err := store.Resources[string, string](s, "pages")
	require.NoError(t, err)
	ref, err := pages.Put(ctx, store.Resource[string]{Name: "index"})
	require.NoError(t, err)
	require.NoError(t, pages.Hold(ctx, ref, "pages"))
	require.NoError(t, pages.Remove(ctx, ref))

	const settling = "removing: waiting up to 1m0s, since an earlier call may still take effect"
	for reported, expected := range map[string]string{"creating": "removing", settling: settling} {
		require.NoError(t, pages.Report(ctx, ref, state.Report[string]{Generation: 1, Status: state.Waiting(reported)}))
		entries, err := pages.Select(ctx, store.Query{Name: "index"})
		require.NoError(t, err)
		require.Equal(t, expected, entries[0].Status.Message)
	}
}

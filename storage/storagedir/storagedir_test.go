//go:build linux || darwin

package storagedir_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/rootfs"
	"github.com/chandler-go/chandler/storage/storagedir"
)

func TestListHasEveryModelsStorageAndMakesNothing(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "storage")
	all, err := storagedir.List(dir)
	require.NoError(t, err)
	require.Empty(t, all)
	require.NoDirExists(t, dir)

	var want []storage.Stored
	for _, name := range []string{"first", "second", "released", "damaged"} {
		model := state.Model{Name: name, UUID: state.NewUID(), ControllerUUID: state.NewUID()}
		provider, err := rootfs.New(rootfs.Config{Model: model, Dir: dir})
		require.NoError(t, err)
		item := storage.Item{Ref: state.Ref{UID: state.NewUID(), Name: name}, Request: state.StorageRequest{Size: state.MiB}}
		info, err := provider.Filesystems.Create(t.Context(), item)
		require.NoError(t, err)

		stored := storage.Stored{Provider: rootfs.Name, Kind: state.Filesystem, Info: state.StorageInfo{ProviderID: info.ProviderID, Size: state.MiB}}
		switch name {
		case "released":
			require.NoError(t, provider.Filesystems.Release(t.Context(), item))
		case "damaged":
			require.NoError(t, os.WriteFile(filepath.Join(dir, ".tags", rootfs.Name, string(info.ProviderID)), nil, 0o600))
			stored.Info.Size = 0
		default:
			stored.Owner, stored.Model = item.Ref, state.Model{UUID: model.UUID, ControllerUUID: model.ControllerUUID}
		}
		want = append(want, stored)
	}
	all, err = storagedir.List(dir)
	require.NoError(t, err)
	require.ElementsMatch(t, want, all)
}

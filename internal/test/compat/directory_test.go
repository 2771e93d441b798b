//go:build linux || darwin

package compat_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/rootfs"
)

func TestEveryReleasedStorageDirectoryKeepsItsOwnersAndData(t *testing.T) {
	fixtures := must(filepath.Glob("testdata/storage-*"))
	require.NotEmpty(t, fixtures)
	for _, fixture := range fixtures {
		t.Run(filepath.Base(fixture), func(t *testing.T) { checkDirectory(t, fixture) })
	}
}

// checkDirectory expects one filesystem that the model owns, and one that was released.
func checkDirectory(t *testing.T, fixture string) {
	ctx, dir := t.Context(), t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(fixture)))
	model := state.Model{Name: "shop", UUID: "11111111-1111-4111-8111-111111111111", ControllerUUID: "22222222-2222-4222-8222-222222222222"}
	source := must(rootfs.New(rootfs.Config{Model: model, Dir: dir})).Filesystems
	request := state.StorageRequest{Kind: state.Filesystem, Provider: rootfs.Name, Size: state.MiB}
	owned := storage.Item{Ref: state.Ref{UID: "owned-uid", Name: "web/data/0"}, Request: request}
	require.Equal(t, []state.Ref{owned.Ref}, must(source.(storage.Lister).List(ctx)))

	request.Import = "web-data-1-released-uid"
	importer := storage.Item{Ref: state.Ref{UID: "importer-uid", Name: "db/data/0"}, Request: request}
	for want, item := range map[string]storage.Item{"owned\n": owned, "released\n": importer} {
		item.Info = must(source.Create(ctx, item))
		require.Equal(t, 2*state.MiB, must(source.(storage.Grower).Grow(ctx, storage.Growth{Item: item, Size: 2 * state.MiB})))
		at := must(source.Attach(ctx, storage.Attachment{Item: item, UID: "attachment", Host: state.Host{Machine: "0"}}))
		require.Equal(t, want, string(must(os.ReadFile(filepath.Join(at.Path, "data")))))
	}
}

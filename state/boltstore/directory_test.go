package boltstore_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/secrettest"
	"github.com/chandler-go/chandler/internal/test/storetest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/store"
)

func TestDirectoryKeepsTheContractOfModels(t *testing.T) {
	storetest.RunModels(t, func(t *testing.T, defaults store.Config) (store.Models, error) {
		return boltstore.OpenDirectory(filepath.Join(t.TempDir(), "models"), defaults)
	})
}

func TestDirectoryLeadsAddedFilesAndSkipsDamagedAndForeignOnes(t *testing.T) {
	path := t.TempDir()
	for _, name := range []string{"damaged.db", "notes.txt", "Not A Model.db"} {
		require.NoError(t, os.WriteFile(filepath.Join(path, name), []byte("not a state file"), 0o600))
	}
	models, err := boltstore.OpenDirectory(path, store.Config{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, models.Close()) })
	shop, terms := storetest.CreateModel(t, models, "shop"), storetest.LeadModels(t, models)
	terms.WaitForNames(t, "shop")

	elsewhere := filepath.Join(t.TempDir(), "blog.db")
	blog, err := boltstore.Open(elsewhere, store.Config{Model: state.Model{Name: "blog"}})
	require.NoError(t, err)
	require.NoError(t, blog.Close())
	require.NoError(t, os.Rename(elsewhere, filepath.Join(path, "blog.db")))
	terms.WaitForNames(t, "blog", "shop")

	listed, err := models.ListModels(t.Context())
	require.NoError(t, err)
	require.Equal(t, []state.Model{blog.Model(), {Name: "damaged"}, shop}, listed)
	require.ErrorIs(t, models.DropModel(t.Context(), "damaged"), errors.NotValid)
	require.FileExists(t, filepath.Join(path, "damaged.db"))
}

func TestDropDamagedModelDeletesOnlyACorruptFile(t *testing.T) {
	path := t.TempDir()
	for name, config := range map[string]store.Config{
		"intact":    {Model: state.Model{Name: "intact"}},
		"renamed":   {Model: state.Model{Name: "other"}},
		"encrypted": {Model: state.Model{Name: "encrypted"}, Keys: []store.Key{secrettest.NewKey(t)}},
		"truncated": {Model: state.Model{Name: "truncated"}},
	} {
		s, err := boltstore.Open(filepath.Join(path, name+".db"), config)
		require.NoError(t, err)
		require.NoError(t, s.Close())
	}
	require.NoError(t, os.Truncate(filepath.Join(path, "truncated.db"), 5000))
	models, err := boltstore.OpenDirectory(path, store.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, models.Close()) })

	for name, expected := range map[string]string{
		"intact": "is not damaged", "renamed": `holds model "other"`, "encrypted": "no key was given", "./truncated": "name",
	} {
		require.ErrorContains(t, models.DropDamagedModel(t.Context(), name), expected)
		require.FileExists(t, filepath.Join(path, name+".db"))
	}
	require.NoError(t, models.DropDamagedModel(t.Context(), "truncated"))
	require.ErrorIs(t, models.DropDamagedModel(t.Context(), "truncated"), errors.NotFound)
	storetest.CreateModel(t, models, "truncated")
}

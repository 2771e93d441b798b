package compat_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/pgtest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/pgstore"
	"github.com/chandler-go/chandler/state/store"
)

var encryptedShop = store.Config{Model: state.Model{Name: "shop"}, MustExist: true, Keys: []store.Key{fixtureKey}}

func TestEveryReleasedEncryptedModelOpensWholeOnlyWithItsKey(t *testing.T) {
	for _, directory := range listFixtures(t, "format-*/encrypted") {
		for source, prepare := range map[string]func(*testing.T) func(store.Config) (*store.Store, error){
			"file": func(t *testing.T) func(store.Config) (*store.Store, error) {
				path := copyStateFile(t, directory)
				return func(config store.Config) (*store.Store, error) { return boltstore.Open(path, config) }
			},
			"backup": func(*testing.T) func(store.Config) (*store.Store, error) {
				backup := must(os.ReadFile(filepath.Join(directory, "backup.jsonl")))
				return func(config store.Config) (*store.Store, error) { return store.Restore(bytes.NewReader(backup), config) }
			},
			"PostgreSQL": func(t *testing.T) func(store.Config) (*store.Store, error) {
				url := loadDatabase(t, pgtest.New(t, "fsync=off"), filepath.Join(directory, "database.sql"))
				return func(config store.Config) (*store.Store, error) { return pgstore.Open(t.Context(), url, config) }
			},
		} {
			t.Run(filepath.Join(directory, source), func(t *testing.T) {
				open := prepare(t)
				_, err := open(shop)
				require.ErrorIs(t, err, store.ErrKeyRequired)
				s := must(open(encryptedShop))
				requireWhole(t, s, filepath.Dir(directory))
				require.NoError(t, s.Close())
			})
		}
	}
}

package compat_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/pgtest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/pgstore"
	"github.com/chandler-go/chandler/state/store"
)

// dumpPacks returns a database whose resources share a record, from which one has been deleted. A
// restored backup has no such record.
func dumpPacks(t *testing.T, server *pgtest.Server) []byte {
	url := server.Database(t)
	s := must(pgstore.Open(t.Context(), url, store.Config{Model: shop.Model}))
	defer func() { require.NoError(t, s.Close()) }()
	table := must(store.Resources[state.Secret, struct{}](s, "tokens"))
	refs := must(table.PutAll(t.Context(), []store.Resource[state.Secret]{
		{Name: "first", Spec: passwords[0]}, {Name: "deleted"}, {Name: "last", Spec: passwords[1]},
	}))
	require.NoError(t, table.Remove(t.Context(), refs[1]))
	return dumpTables(url)
}

func TestPackedResourcesOpenWholeAndStaySoWhenEncryptedAndWritten(t *testing.T) {
	server := pgtest.New(t, "fsync=off")
	for _, path := range listFixtures(t, "format-*/packs.sql") {
		url := loadDatabase(t, server, path)
		expected := map[string]state.Secret{"first": passwords[0], "last": passwords[1]}
		for _, config := range []store.Config{shop, encryptedShop, encryptedShop} {
			s := must(pgstore.Open(t.Context(), url, config))
			table := must(store.Resources[state.Secret, struct{}](s, "tokens"))
			actual := map[string]state.Secret{}
			for _, entry := range must(table.Select(t.Context(), store.Query{})) {
				actual[entry.Name] = entry.Spec
			}
			require.Equal(t, expected, actual)

			expected["last"] = state.NewSecret(string(state.NewUID()))
			must(table.Put(t.Context(), store.Resource[state.Secret]{Name: "last", Spec: expected["last"]}))
			require.NoError(t, s.Close())
			require.Equal(t, "resource-pack", must(pgtest.Query(url, "SELECT string_agg(encode(kind, 'escape'), ' ') FROM chandler_records WHERE kind LIKE 'resource%'")))
		}
	}
}

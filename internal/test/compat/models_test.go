package compat_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/pgtest"
	"github.com/chandler-go/chandler/internal/test/storetest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/pgstore"
	"github.com/chandler-go/chandler/state/store"
)

// A model of format 2 is in neither the feed nor the catalog.
func TestModelOfEveryReleasedDatabaseIsListedAndLed(t *testing.T) {
	server := pgtest.New(t, "fsync=off")
	for _, path := range listFixtures(t, "format-*/database.sql") {
		t.Run(path, func(t *testing.T) {
			url := loadDatabase(t, server, path)
			database := must(pgstore.Connect(t.Context(), url, pgstore.DatabaseConfig{Store: store.Config{Lease: time.Minute}}))
			t.Cleanup(func() { require.NoError(t, database.Close()) })
			listed := must(database.ListModels(t.Context()))

			terms := storetest.LeadModels(t, database)
			terms.WaitForNames(t, "shop")
			require.Equal(t, []state.Model{terms.GetStore("shop").Model()}, listed)
			requireWhole(t, terms.GetStore("shop"), filepath.Dir(path))
		})
	}
}

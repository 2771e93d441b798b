package compat_test

import (
	"bytes"
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/pgtest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/pgstore"
	"github.com/chandler-go/chandler/state/store"
)

// A replica of the second release calls chandler_position in every read and under the lock of every
// write, and stops with "upgrade the program" if the format there is not 2. So it never reads or
// overwrites a newer record, provided that no commit of this release leaves the format at 2.
func TestFirstCommitStopsTheReplicasOfTheSecondRelease(t *testing.T) {
	const (
		readFormat   = `SELECT ('x' || encode(substr(chandler_position('shop'), 1, 8), 'hex'))::bit(64)::bigint`
		countCommits = "SELECT count(*) FROM chandler_commits"
	)
	server, blog := pgtest.New(t, "fsync=off"), store.Config{Model: state.Model{Name: "blog"}}
	openAndClose := func(url string, config store.Config) error {
		return must(pgstore.Open(t.Context(), url, config)).Close()
	}
	for name, commit := range map[string]func(url string, s *store.Store) error{
		"an edit": func(_ string, s *store.Store) error { return s.RotateOperatorPassword(t.Context()) },
		"a term": func(_ string, s *store.Store) error {
			return s.Lead(t.Context(), func(context.Context, *store.Store) error { return nil })
		},
		"a new model": func(url string, _ *store.Store) error { return openAndClose(url, blog) },
		"encryption":  func(url string, _ *store.Store) error { return openAndClose(url, encryptedShop) },
		"a restore": func(url string, _ *store.Store) error {
			return pgstore.Restore(t.Context(), url, bytes.NewReader(takeBackup(t, must(store.New(blog)))))
		},
	} {
		t.Run(name, func(t *testing.T) {
			url := loadDatabase(t, server, "testdata/format-2/database.sql")
			commitCount := must(pgtest.Query(url, countCommits))
			s := must(pgstore.Open(t.Context(), url, shop))
			defer func() { require.NoError(t, s.Close()) }()
			takeBackup(t, s)
			require.Equal(t, commitCount, must(pgtest.Query(url, countCommits)), "a reader must write nothing")
			require.Equal(t, "2", must(pgtest.Query(url, readFormat)), "a reader must stop no replica")

			require.NoError(t, commit(url, s))
			require.Equal(t, "3", must(pgtest.Query(url, readFormat)))
		})
	}
}

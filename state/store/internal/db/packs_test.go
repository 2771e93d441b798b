package db

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/test/sharedtest"
)

// putBooks deletes the titles whose author is empty.
func (f *fixture) putBooks(t *testing.T, authors map[string]string) error {
	return f.Write(t.Context(), func() error {
		for _, title := range slices.Sorted(maps.Keys(authors)) {
			if authors[title] == "" {
				f.books.Put(title, nil)
			} else {
				f.books.Put(title, &book{authors[title]})
			}
		}
		return nil
	})
}

func (f *fixture) readAuthors(t *testing.T) map[string]string {
	authors := map[string]string{}
	require.NoError(t, f.Read(t.Context(), func() {
		for title, b := range f.books.All() {
			authors[title] = b.Author
		}
	}))
	return authors
}

// readStored returns each record's value by its kind and ID.
func readStored(t *testing.T, database *sharedtest.Database) map[string]string {
	update, err := database.Connect().OpenModel("library").Read(t.Context(), backend.Position{})
	require.NoError(t, err)
	stored := map[string]string{}
	for _, r := range update.Records {
		stored[string(r.Kind)+":"+r.ID] = string(r.Value)
	}
	return stored
}

func TestRowsOfOneCommitShareRecordsAndLeaveNoEarlierVersion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		database, writer, follower := sharedtest.NewDatabase(), newFixture(), newFixture()
		writer.openReplica(t, database.Connect())
		follower.openReplica(t, database.Connect())
		require.NoError(t, writer.putBooks(t, map[string]string{"a": "1", "b": "2", "c": "3", "d": "4"}))
		require.NoError(t, writer.putBook("e", "5"))
		require.Len(t, follower.readAuthors(t), 5)
		follower.published = nil

		require.NoError(t, writer.putBooks(t, map[string]string{"a": "", "c": "6"}))
		require.Equal(t, map[string]string{"book-pack:a b c d": `[null,{"Author":"2"},{"Author":"6"},{"Author":"4"}]`, "book:e": `{"Author":"5"}`}, readStored(t, database))
		require.Len(t, follower.readAuthors(t), 4)
		require.ElementsMatch(t, []string{"a", "c"}, follower.published, "the other rows of the pack have not changed")

		require.NoError(t, follower.putBook("b", strings.Repeat("x", maxPackSize)))
		require.ElementsMatch(t, []string{"book:b", "book:c", "book:d", "book:e"}, slices.Collect(maps.Keys(readStored(t, database))))
	})
}

func TestDamagedPackIsRefused(t *testing.T) {
	for value, expected := range map[string]string{
		`[{"Author":"1"}]`:            `corrupt book-pack record "a b": has 1 values for 2 IDs`,
		`[{"Author":"hunter2"`:        `corrupt book-pack record "a b": invalid JSON at byte 20`,
		`[{"Author":"1"},{"Year":1}]`: `corrupt book record "b": unknown field "/Year"`,
	} {
		synctest.Test(t, func(t *testing.T) {
			database, f := sharedtest.NewDatabase(), newFixture()
			f.openReplica(t, database.Connect())
			tx, _, err := database.Connect().OpenModel("library").Begin(t.Context(), backend.Position{})
			require.NoError(t, err)
			_, err = tx.Commit(t.Context(), []backend.Record{{Kind: "book-pack", ID: "a b", Value: []byte(value)}})
			require.NoError(t, err)

			err = f.Read(t.Context(), func() {})
			require.ErrorIs(t, err, errors.NotValid)
			require.ErrorContains(t, err, expected)
			require.Zero(t, f.books.Len())
		})
	}
}

// Few titles make rows move between packs and records of their own while a replica is not reading.
func TestReplicasAgreeOnPackedRowsThroughFaultsAndRollbacks(t *testing.T) {
	for seed := range uint64(60) {
		synctest.Test(t, func(t *testing.T) {
			random, database := rand.New(rand.NewPCG(seed, 0)), sharedtest.NewDatabase()
			replicas, connections := []*fixture{newFixture(), newFixture(), newFixture()}, []*sharedtest.Connection{}
			for _, f := range replicas {
				connections = append(connections, database.Connect())
				f.openReplica(t, connections[len(connections)-1])
			}
			authors := []string{"", "", "", "first", "second", strings.Repeat("x", maxPackSize/2)}
			expected, savedAuthors, rollBack := map[string]string{}, map[string]string{}, database.Save()
			for step := range 150 {
				index := min(random.IntN(6), len(replicas)-1)
				edits := map[string]string{}
				for range 1 + random.IntN(8) {
					edits[fmt.Sprint("title", random.Uint64N(3+seed%8))] = authors[random.IntN(len(authors))]
				}
				fault := []sharedtest.Fault{sharedtest.LoseCommit, sharedtest.LoseReply, sharedtest.None}[min(random.IntN(12), 2)]
				connections[index].Inject(fault)
				require.Equal(t, fault == sharedtest.None, replicas[index].putBooks(t, edits) == nil)
				synctest.Wait() // A replica reads after a failed commit, and must not meet the next fault.
				connections[index].Inject(sharedtest.None)
				if fault != sharedtest.LoseCommit {
					maps.Copy(expected, edits)
					maps.DeleteFunc(expected, func(_, author string) bool { return author == "" })
				}
				switch random.IntN(40) {
				case 0:
					savedAuthors, rollBack = maps.Clone(expected), database.Save()
				case 1:
					rollBack()
					expected = maps.Clone(savedAuthors)
				case 2, 3, 4, 5:
					require.Equal(t, expected, replicas[random.IntN(len(replicas))].readAuthors(t), "seed %d, step %d", seed, step)
				}
			}

			late := newFixture()
			late.openReplica(t, database.Connect())
			for _, f := range append(replicas, late) {
				require.Equal(t, expected, f.readAuthors(t), "seed %d", seed)
			}
			storedRowCount := 0
			for _, value := range readStored(t, database) {
				storedRowCount += strings.Count(value, `"Author"`)
			}
			require.Equal(t, len(expected), storedRowCount, "seed %d", seed)
		})
	}
}

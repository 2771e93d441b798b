package modelsync

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/sharedtest"
	"github.com/chandler-go/chandler/state"
)

// newDatabaseFixture returns a host whose application db has data that removal destroys.
func newDatabaseFixture(t *testing.T) *fixture {
	f := newFixture(t, newMemoryStore(t), webModel+dbEntry)
	f.createStorage()
	return f
}

func TestRestoringTheFileUndoesEveryTruncation(t *testing.T) {
	const start = "x-a: &a {on-remove: destroy, size: 2MiB}\n" + webModel
	for name, c := range map[string]struct {
		complete          string
		expectedWaitCount int
	}{
		// These cuts wait: before db, before storage, before data, and two before size.
		"the size is lost": {start + dbEntry + "        size: 512KiB\n", 5},
		// With a merge, on-remove and size take values that are not the defaults.
		"an override is lost": {start + dbEntry + "      logs:\n        <<: *a\n        size: 1MiB\n        on-remove: keep\n", 2},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, newMemoryStore(t), c.complete)
				f.createStorage()
				original, err := f.store.StorageRecords(t.Context())
				require.NoError(t, err)

				// Cutting off an entry whose data is kept releases that data, and does not wait.
				prefix, waitCount := c.complete[:max(strings.Index(c.complete, "      logs:"), 0)], 0
				for line := range strings.Lines(c.complete[len(prefix):]) {
					prefix += line
					f.editInPlace(prefix)
					if errors.HasType[*ConfirmationError](f.syncer.Status().Err) {
						waitCount++
					}
					f.editInPlace(c.complete)
					f.requireApplied()
					records, err := f.store.StorageRecords(t.Context())
					require.NoError(t, err)
					require.Equal(t, original, records, prefix)
				}
				assert.Equal(t, c.expectedWaitCount, waitCount)
			})
		})
	}
}

func TestTruncatedEditWaitsAsAWholeUntilItIsConfirmed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newDatabaseFixture(t)
		require.ErrorIs(t, f.syncer.Confirm(t.Context(), "any"), errors.NotFound)
		f.takeResults()

		f.editInPlace(strings.Replace(webModel, "scale: 2", "scale: 3", 1))
		synctest.Sleep(time.Minute)
		waiting := f.requireAwaitingConfirmation()
		assert.ErrorContains(t, &waiting, "would destroy db/data/0")
		assert.Equal(t, map[string]int{"web": 2, "db": 1}, f.getScales())
		assert.Len(t, f.takeResults(), 1)

		require.ErrorIs(t, f.syncer.Confirm(t.Context(), "other"), errors.NotFound)
		require.NoError(t, f.syncer.Confirm(t.Context(), waiting.ID))
		f.requireApplied()
		assert.Equal(t, map[string]int{"web": 3}, f.getScales())
	})
}

func TestConfirmationCoversOnlyTheContentThatWasShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newDatabaseFixture(t)
		f.editInPlace(webModel)
		first := f.requireAwaitingConfirmation()

		f.writeInPlace(webModel + "  db:\n    image: db\n")
		require.ErrorContains(t, f.syncer.Confirm(t.Context(), first.ID), "has changed again")
		synctest.Sleep(applyDelay)
		require.ErrorIs(t, f.syncer.Confirm(t.Context(), first.ID), errors.NotFound)
		f.requireAwaitingConfirmation()
	})
}

func TestOnlyAPossiblyTruncatedWriteInPlaceWaits(t *testing.T) {
	recreate := func(f *fixture) {
		require.NoError(f.t, os.Remove(f.path))
		require.NoError(f.t, os.WriteFile(f.path, []byte(webModel), 0o600))
		// The real clock barely advances in a bubble, so this stands for the writer's run time.
		require.NoError(f.t, os.Chtimes(filepath.Dir(f.path), time.Unix(1e9, 0), time.Unix(1e9, 0)))
	}
	for name, c := range map[string]struct {
		write       func(*fixture)
		expectsWait bool
	}{
		"overwritten":                  {func(f *fixture) { f.writeInPlace(webModel) }, true},
		"deleted and created":          {recreate, true},
		"renamed":                      {func(f *fixture) { f.writeByRename(webModel) }, false},
		"overwritten and then renamed": {func(f *fixture) { f.writeInPlace(webModel); f.writeByRename(webModel) }, false},
		"overwritten with an end mark": {func(f *fixture) { f.writeInPlace(webModel + "...\n") }, false},
		"overwritten with JSON":        {func(f *fixture) { f.writeInPlace(`{"applications": {"web": {"image": "web"}}}`) }, false},
		"replaced by a symbolic link": {func(f *fixture) {
			target := filepath.Join(f.t.TempDir(), "model.yaml")
			require.NoError(f.t, os.WriteFile(target, []byte(webModel), 0o600))
			require.NoError(f.t, os.Symlink(target, f.path+".new"))
			require.NoError(f.t, os.Rename(f.path+".new", f.path))
		}, false},
	} {
		for _, when := range []string{"while running", "while stopped"} {
			t.Run(name+" "+when, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					f := newDatabaseFixture(t)
					if when == "while stopped" {
						f.stop()
						c.write(f)
						f.start()
					} else {
						c.write(f)
						synctest.Sleep(applyDelay)
					}
					if !c.expectsWait {
						f.requireApplied()
						assert.NotContains(t, f.getScales(), "db")
						return
					}
					waiting := f.requireAwaitingConfirmation()
					f.stop()
					f.start()
					assert.Equal(t, waiting, f.requireAwaitingConfirmation())
				})
			})
		}
	}
}

func TestRenamingTheSameContentIntoPlaceEndsTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newDatabaseFixture(t)
		f.editInPlace(webModel)
		f.requireAwaitingConfirmation()
		f.writeByRename(webModel)
		synctest.Sleep(applyDelay)
		f.requireApplied()
	})
}

func TestFileWithNoRecordedHistoryCountsAsWrittenInPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newDatabaseFixture(t)
		f.stop()
		f.dir = t.TempDir()
		f.writeByRename(webModel)
		f.start()
		f.requireAwaitingConfirmation()
	})
}

func TestGrowthToAStatedSizeDoesNotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, newMemoryStore(t), webModel+dbEntry+"        size: 512KiB\n")
		f.createStorage()
		f.editInPlace(webModel + dbEntry)
		assert.ErrorContains(t, new(f.requireAwaitingConfirmation()), "would grow db/data/0 (from 512KiB to 1MiB)")
		f.editInPlace(webModel + dbEntry + "        size: 1MiB\n")
		f.requireApplied()
	})
}

func TestEditThatKeepsTheDataDoesNotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newDatabaseFixture(t)
		f.editInPlace(webModel + strings.TrimSuffix(dbEntry, "        on-remove: destroy\n"))
		f.requireApplied()
		f.editInPlace(webModel)
		f.requireApplied()
		records, err := f.store.StorageRecords(t.Context())
		require.NoError(t, err)
		assert.Equal(t, state.Keep, records[0].OnRemove)
	})
}

func startReplicasWithData(t *testing.T) (leader, follower *replica) {
	leader = newReplica(t, sharedtest.NewDatabase(), "a", webModel+dbEntry)
	follower = newReplica(t, leader.database, "b", webModel+dbEntry)
	leader.connect()
	follower.connect()
	leader.createStorage()
	return leader, follower
}

func TestTruncatedEditWaitsAcrossAFailoverAndOnlyTheLeaderConfirms(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := startReplicasWithData(t)
		a.editInPlace(webModel)
		b.editInPlace(webModel)
		id := a.requireAwaitingConfirmation().ID
		require.ErrorIs(t, b.syncer.Confirm(t.Context(), id), errors.NotFound)

		a.stop()
		synctest.Sleep(failoverDelay)
		b.requireAwaitingConfirmation()
		a.start()
		require.NoError(t, b.syncer.Confirm(t.Context(), id))
		synctest.Sleep(applyDelay)
		a.requireApplied()
		assert.Equal(t, map[string]int{"web": 2}, a.getScales())
	})
}

func TestRevertingATruncatedStaleCopyDoesNotApplyIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := startReplicasWithData(t)
		a.editInPlace(strings.Replace(webModel, "scale: 2", "scale: 3", 1) + dbEntry)
		a.stop()
		synctest.Sleep(failoverDelay)

		b.editInPlace(webModel)
		b.requireAwaitingConfirmation()
		b.editInPlace(webModel + dbEntry)
		assert.Equal(t, map[string]int{"web": 3, "db": 1}, b.getScales())
		assert.Contains(t, b.syncer.Status().Notice, "another version")
	})
}

package boltstore

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"
	"pgregory.net/rapid"

	"github.com/chandler-go/chandler/internal/backend"
)

func TestAnyCommitsReadBackAsAMapWould(t *testing.T) {
	path := newPath(t)
	change := rapid.Custom(func(t *rapid.T) backend.Record {
		r := backend.Record{
			Kind: rapid.SampledFrom([]backend.Kind{"a", "ab", ""}).Draw(t, "kind"),
			ID:   rapid.SampledFrom([]string{"", "b", "c", "bc"}).Draw(t, "id"),
		}
		if size := rapid.SampledFrom([]int{-1, -1, 0, 1, 127, 3000, 30_000, 70_000}).Draw(t, "size"); size >= 0 {
			r.Value = noise[rapid.IntRange(0, 1000).Draw(t, "start"):][:size]
		}
		return r
	})
	rapid.Check(t, func(t *rapid.T) {
		require.NoError(t, os.RemoveAll(path))
		b, want := mustLoad(t, path)
		defer func() { require.NoError(t, b.Close()) }()
		var revision backend.Revision
		for range 2 {
			for _, changes := range rapid.SliceOfN(rapid.SliceOfN(change, 0, 5), 3, 15).Draw(t, "commits") {
				require.NoError(t, b.Commit(revision, changes))
				want.apply(changes)
				revision++
			}
			require.NoError(t, b.Close())
			reopened, got := mustLoad(t, path)
			before := b
			b = reopened
			require.True(t, assert.ObjectsAreEqual(want, got), "records differ")
			require.Equal(t, revision, b.head.Revision)
			require.Equal(t, []int64{before.live, before.stored}, []int64{b.live, b.stored})
		}
	})
}

func TestCommitAgainstAnotherRevisionIsAConflict(t *testing.T) {
	b, _ := mustLoad(t, newPath(t))
	defer func() { require.NoError(t, b.Close()) }()
	commit(t, b)
	assert.ErrorIs(t, b.Commit(0, nil), backend.ErrConflict)
	assert.ErrorIs(t, b.Commit(2, nil), backend.ErrConflict)
	assert.NoError(t, b.Commit(1, nil))
}

func usedBytes(t testing.TB, b *fileBackend) (size int64) {
	require.NoError(t, b.db.View(func(tx *bolt.Tx) error {
		size = tx.Size()
		return nil
	}))
	return size
}

func TestFileStaysFlatUnderChurn(t *testing.T) {
	const records = 300
	for name, pick := range map[string]func(n, random int) (put, drop int){
		"random updates": func(_, random int) (int, int) { return random % records, -1 },
		"a hot few":      func(_, random int) (int, int) { return random % 5, -1 },
		"come and go":    func(n, _ int) (int, int) { return records + n, n },
	} {
		t.Run(name, func(t *testing.T) {
			path, random := newPath(t), seeded(1)
			b, want := mustLoad(t, path)
			write := func(changes []backend.Record) {
				commit(t, b, changes...)
				want.apply(changes)
			}
			for id := range records {
				write([]backend.Record{newRecord(random, id, 1500)})
			}
			n := 0
			churn := func(commits int) int64 {
				for range commits {
					var changes []backend.Record
					for range 1 + random.IntN(20) {
						put, drop := pick(n, random.IntN(1<<20))
						changes = append(changes, newRecord(random, put, 300+random.IntN(2400)))
						if n++; drop >= 0 {
							changes = append(changes, backend.Record{Kind: "thing", ID: newRecord(random, drop, 0).ID})
						}
					}
					write(changes)
				}
				return usedBytes(t, b)
			}
			early, late := churn(200), churn(400)
			assert.LessOrEqual(t, late, early+early/5)
			assert.LessOrEqual(t, late, 3*b.live+2*logSlack)

			require.NoError(t, b.Close())
			b, got := mustLoad(t, path)
			assert.True(t, assert.ObjectsAreEqual(want, got), "records differ")
			require.NoError(t, b.Close())
		})
	}
}

// filled returns a backend whose log is already being cleaned, and a function
// that commits 20 changes to random records.
func filled(t testing.TB, path string, records int) (_ *fileBackend, change func()) {
	b, _ := mustLoad(t, path)
	random := seeded(1)
	write := func(id func(i int) int) {
		changes := make([]backend.Record, 20)
		for i := range changes {
			changes[i] = newRecord(random, id(i), 300+random.IntN(1400))
		}
		require.NoError(t, b.CommitFor(backend.Adding, b.head.Revision, changes))
	}
	for first := 0; first < records; first += 20 {
		write(func(i int) int { return first + i })
	}
	change = func() { write(func(int) int { return random.IntN(records) }) }
	for range records / 10 {
		change()
	}
	return b, change
}

// writesOf counts the calls that wrote to the file, and their pages.
func writesOf(b *fileBackend, do func()) (writes, pages float64) {
	before := b.db.Stats()
	do()
	after := b.db.Stats()
	stats := after.Sub(&before).TxStats
	return float64(stats.GetWrite()), float64(stats.GetPageCount())
}

func TestCommitToRandomRecordsWritesFewPages(t *testing.T) {
	b, change := filled(t, newPath(t), 2000)
	defer func() { require.NoError(t, b.Close()) }()
	writes, pages := writesOf(b, func() {
		for range 100 {
			change()
		}
	})
	// The records alone fill five pages.
	assert.Less(t, writes/100, 6.0)
	assert.Less(t, pages/100, 12.0)
}

func BenchmarkCommit(b *testing.B) {
	for _, sync := range []bool{true, false} {
		b.Run(fmt.Sprintf("sync=%t", sync), func(b *testing.B) {
			file, change := filled(b, newPath(b), 10_000)
			defer func() { require.NoError(b, file.Close()) }()
			require.NoError(b, file.db.Sync())
			file.db.NoSync, file.db.NoGrowSync = !sync, !sync
			b.ReportAllocs()
			writes, pages := writesOf(file, func() {
				for b.Loop() {
					change()
				}
			})
			b.ReportMetric(writes/float64(b.N), "writes/op")
			b.ReportMetric(pages/float64(b.N), "pages/op")
		})
	}
}

// BenchmarkTwoSyncs is the floor for a commit: its data, then a meta page.
func BenchmarkTwoSyncs(b *testing.B) {
	file, err := os.Create(newPath(b))
	require.NoError(b, err)
	defer func() { require.NoError(b, file.Close()) }()
	for b.Loop() {
		for offset, size := range map[int64]int{0: pageSize, 2 * pageSize: 20_000} {
			_, err := file.WriteAt(noise[:size], offset)
			require.NoError(b, err)
			require.NoError(b, file.Sync())
		}
	}
}

package boltstore

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/chandler-go/chandler/internal/backend"
)

// sample is a used file, with a branch page, inline buckets, overflow pages,
// deletions and free pages.
type sample struct {
	path   string
	data   []byte
	want   contents
	newest meta
	// earlier has the file as it was before each of its last few commits.
	earlier [][]byte
}

func newSample(t *testing.T) sample {
	s, random := sample{path: newPath(t)}, seeded(2)
	b, want := mustLoad(t, s.path)
	b.db.NoGrowSync = false
	const commits = 150
	for i := range commits {
		changes := []backend.Record{newRecord(random, random.IntN(40), 20+random.IntN(400))}
		if i%20 == 9 {
			changes = append(changes, newRecord(random, 40, 6000), backend.Record{Kind: "thing", ID: changes[0].ID})
		}
		if i >= commits-4 {
			s.earlier = append(s.earlier, readFile(t, s.path))
		}
		commit(t, b, changes...)
		want.apply(changes)
	}
	require.Greater(t, b.head.First, uint64(1), "the log has been cleaned")
	require.NoError(t, abandon(b))
	s.want = want
	s.read(t)
	require.EqualValues(t, branchPage, native.Uint16(s.data[s.newest.Root*pageSize+8:]))
	return s
}

func (s *sample) read(t *testing.T) {
	var err error
	s.data = readFile(t, s.path)
	s.newest, err = newestMeta(bytes.NewReader(s.data), int64(len(s.data)))
	require.NoError(t, err)
}

// try checks that a file either is refused and left alone, or has exactly the
// sample's records and can be written to. It returns the refusal.
func (s sample) try(t *testing.T, data []byte, what string) error {
	t.Helper()
	// A new file, since some filesystems flush one that is truncated and written.
	require.NoError(t, os.Remove(s.path))
	writeFile(t, s.path, data)
	b, got, err := load(s.path)
	if err != nil {
		require.True(t, errors.Is(err, errors.NotValid) || errors.Is(err, errors.NotSupported), "%s: %v", what, err)
		require.True(t, bytes.Equal(data, readFile(t, s.path)), "%s: the refused file was changed", what)
		return err
	}
	require.True(t, maps.Equal(s.want, got), "%s: opened with other records", what)
	changes := []backend.Record{newRecord(seeded(3), 99, 20_000)}
	commit(t, b, changes...)
	got.apply(changes)
	require.NoError(t, abandon(b))
	b, again, err := load(s.path)
	require.NoError(t, err, what)
	require.NoError(t, abandon(b))
	require.True(t, maps.Equal(got, again), "%s: a write damaged other records", what)
	return nil
}

func (s sample) flipped(offset int, bits byte) []byte {
	data := slices.Clone(s.data)
	data[offset] ^= bits
	return data
}

func TestTruncationIsRefusedUnlessOnlyUnusedRoomIsLost(t *testing.T) {
	s := newSample(t)
	used := int(s.newest.Pages) * pageSize
	lengths := []int{0, 1, 15, 16, 20, 79, 80, 1024, pageSize + 80}
	for end := pageSize; end <= used; end += pageSize {
		lengths = append(lengths, end-pageSize/2, end-1, end, end+1)
	}
	for _, length := range lengths {
		what := fmt.Sprintf("cut to %d bytes", length)
		if err := s.try(t, s.data[:length], what); length < used {
			assert.ErrorContains(t, err, "truncated", what)
		} else {
			assert.NoError(t, err, what)
		}
	}
}

func TestFlippedBytesAreHarmlessOrRefused(t *testing.T) {
	s := newSample(t)
	for _, writer := range []string{"this package", "another program"} {
		random, refused := seeded(4), 0
		const trials = 250
		for range trials {
			// Most of what bbolt follows is at the start of a page.
			within := []int{headerSize, 8 * elementSize, pageSize}[random.IntN(3)]
			offset := random.IntN(int(s.newest.Pages))*pageSize + random.IntN(within)
			bits := []byte{1 << random.IntN(8), byte(1 + random.IntN(255))}[random.IntN(2)]
			if s.try(t, s.flipped(offset, bits), fmt.Sprintf("last written by %s, byte %d ^ %#x", writer, offset, bits)) != nil {
				refused++
			}
		}
		assert.Greater(t, refused, trials/10)
		assert.Less(t, refused, trials)

		writeFile(t, s.path, s.data)
		withBolt(t, s.path, func(*bolt.Tx) error { return nil })
		s.read(t)
	}
}

func TestDamagedMetaPageNeverRollsBack(t *testing.T) {
	s := newSample(t)
	newest, older := int(s.newest.ID)*pageSize, int(1-s.newest.ID)*pageSize
	for i := headerSize; i < metaSize; i++ {
		assert.ErrorContains(t, s.try(t, s.flipped(newest+i, 1<<(i%8)), "newest"), "may hold the last write", "byte %d", i)
	}
	const transaction, checksum = metaSize - 16, metaSize - 8

	data := slices.Clone(s.data)
	native.PutUint64(data[newest+transaction:], s.newest.Transaction-2)
	assert.ErrorContains(t, s.try(t, data, "newest, passing for the older"), "may hold the last write")
	clear(data[newest:][:pageSize])
	assert.ErrorContains(t, s.try(t, data, "newest, zeroed"), "may hold the last write")
	copy(data[newest:][:pageSize], data[older:])
	assert.ErrorContains(t, s.try(t, data, "newest, replaced by the older"), "another page's header")

	assert.NoError(t, s.try(t, s.flipped(older+checksum, 1), "older"))
}

func TestCrashBeforeTheMetaPageIsWholeLosesOnlyThatWrite(t *testing.T) {
	s := newSample(t)
	b, _ := mustLoad(t, s.path)
	commit(t, b, newRecord(seeded(5), 1, 9000))
	require.NoError(t, abandon(b))
	after, start := readFile(t, s.path), int(1-s.newest.ID)*pageSize
	for written := 0; written <= metaSize-16; written += 8 {
		torn := slices.Clone(after)
		copy(torn[start+written:start+pageSize], s.data[start+written:])
		assert.NoError(t, s.try(t, torn, fmt.Sprintf("%d bytes written", written)))
	}
}

func TestPageThatTheDiskLostOrMisplacedIsHarmlessOrRefused(t *testing.T) {
	s := newSample(t)
	refused := 0
	for page := 2; page < int(s.newest.Pages); page++ {
		at := page * pageSize
		versions := [][]byte{make([]byte, pageSize), s.data[at-pageSize:]}
		for _, earlier := range s.earlier {
			versions = append(versions, earlier[at:])
		}
		for i, version := range versions {
			data := slices.Clone(s.data)
			copy(data[at:at+pageSize], version)
			if !bytes.Equal(data, s.data) && s.try(t, data, fmt.Sprintf("page %d, version %d", page, i)) != nil {
				refused++
			}
		}
	}
	assert.Positive(t, refused)
}

func TestOldRootPageThatIsWholeInItselfIsRefused(t *testing.T) {
	s := sample{path: newPath(t)}
	b, _ := mustLoad(t, s.path)
	for id := range 6 {
		s.earlier = append(s.earlier, readFile(t, s.path))
		commit(t, b, newRecord(seeded(1), id, 10))
	}
	require.NoError(t, abandon(b))
	s.read(t)
	root := s.newest.Root * pageSize
	copy(s.data[root:root+pageSize], s.earlier[5][root:])
	assert.ErrorContains(t, s.try(t, s.data, "old root"), "its head is from transaction")
}

func TestCyclicPagesAreRefused(t *testing.T) {
	s := newSample(t)
	native.PutUint64(s.data[s.newest.Root*pageSize+headerSize+8:], s.newest.Root)
	assert.ErrorContains(t, s.try(t, s.data, "cycle"), "used twice")
}

func TestFreelistThatNamesAUsedPageIsRefused(t *testing.T) {
	s := newSample(t)
	withBolt(t, s.path, func(*bolt.Tx) error { return nil })
	s.read(t)
	native.PutUint64(s.data[s.newest.Freelist*pageSize+headerSize:], s.newest.Root)
	assert.ErrorContains(t, s.try(t, s.data, "freelist"), "used twice")
}

func TestLostOrReplacedSegmentIsRefused(t *testing.T) {
	s := newSample(t)
	for cause, change := range map[string]func(tx *bolt.Tx, number uint64) error{
		"is missing": func(tx *bolt.Tx, number uint64) error { return tx.DeleteBucket(segmentName(number)) },
		"fails its checksum": func(tx *bolt.Tx, number uint64) error {
			other, err := readSegment(tx, number-1)
			require.NoError(t, err)
			return tx.Bucket(segmentName(number)).Put([]byte(recordsKey), other)
		},
		"not those that were committed": func(tx *bolt.Tx, number uint64) error {
			other := segment(nil).add(newRecord(seeded(1), 77, 10)).seal(number)
			return tx.Bucket(segmentName(number)).Put([]byte(recordsKey), other)
		},
		"runs past the end": func(tx *bolt.Tx, number uint64) error {
			return tx.Bucket(segmentName(number)).Put([]byte(recordsKey), seal(number, []byte{100, 1}))
		},
	} {
		writeFile(t, s.path, s.data)
		withBolt(t, s.path, func(tx *bolt.Tx) error {
			h, err := readHead(tx)
			require.NoError(t, err)
			return change(tx, h.Next-1)
		})
		assert.ErrorContains(t, s.try(t, readFile(t, s.path), cause), cause)
	}
}

func TestFileCompactedByBoltOpens(t *testing.T) {
	s, compacted := newSample(t), newPath(t)
	from, err := bolt.Open(s.path, 0, &bolt.Options{ReadOnly: true})
	require.NoError(t, err)
	to, err := bolt.Open(compacted, 0o600, &bolt.Options{PageSize: 4 * pageSize})
	require.NoError(t, err)
	require.NoError(t, bolt.Compact(to, from, 0))
	require.NoError(t, from.Close())
	require.NoError(t, to.Close())
	assert.NoError(t, s.try(t, readFile(t, compacted), "compacted"))
}

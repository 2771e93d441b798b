package boltstore

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func namesIn(t *testing.T, dir string) (names []string) {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func TestOlderFormatIsRaisedByItsFirstCommit(t *testing.T) {
	path := newPath(t)
	released, err := os.ReadFile("../../internal/test/compat/testdata/format-1/state.db")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, released, 0o600))
	b, _, err := load(path)
	require.NoError(t, err)
	defer func() { require.NoError(t, b.Close()) }()
	format := func() (version string) {
		require.NoError(t, b.db.View(func(tx *bolt.Tx) error {
			version = string(tx.Bucket([]byte(mainBucket)).Get([]byte(formatKey)))
			return nil
		}))
		return version
	}
	require.Equal(t, "1", format())
	require.NoError(t, b.Commit(b.head.Revision, []backend.Record{{Kind: "application", ID: "x"}}))
	require.Equal(t, "3", format())
}

func TestNewFileIsPrivateAndKeepsItsModel(t *testing.T) {
	path := newPath(t)
	s := open(t, path)
	require.NoError(t, s.Close())
	assert.Equal(t, s.Model(), open(t, path).Model())
	assert.Equal(t, []string{"state.db"}, namesIn(t, filepath.Dir(path)))
	if runtime.GOOS != "windows" {
		info, err := os.Stat(path)
		require.NoError(t, err)
		assert.Equal(t, fs.FileMode(0o600), info.Mode())
	}
}

func TestOpeningAndClosingWritesNothing(t *testing.T) {
	path := newPath(t)
	require.NoError(t, open(t, path).Close())
	before := readFile(t, path)
	require.NoError(t, open(t, path).Close())
	assert.True(t, bytes.Equal(before, readFile(t, path)))
}

func TestRefusedFileIsNamedUnlockedAndUntouched(t *testing.T) {
	text := func(s string) func(*testing.T, string) {
		return func(t *testing.T, path string) { writeFile(t, path, []byte(s)) }
	}
	format := func(version string) func(*testing.T, string) {
		return func(t *testing.T, path string) {
			require.NoError(t, open(t, path).Close())
			withBolt(t, path, func(tx *bolt.Tx) error {
				return tx.Bucket([]byte(mainBucket)).Put([]byte(formatKey), []byte(version))
			})
		}
	}
	for name, test := range map[string]struct {
		prepare func(*testing.T, string)
		kind    error
		cause   string
	}{
		"empty":        {text(""), errors.NotValid, "it is empty, so was truncated; restore a backup"},
		"short text":   {text("model: shop\n"), errors.NotValid, "not a state file"},
		"long noise":   {text(string(noise)), errors.NotValid, "not a state file"},
		"newer format": {format("4"), errors.NotSupported, "has format 4"},
		"no format":    {format("one"), errors.NotValid, "no format version"},
		"another program's": {func(t *testing.T, path string) {
			withBolt(t, path, func(tx *bolt.Tx) error {
				_, err := tx.CreateBucket([]byte("recipes"))
				return err
			})
		}, errors.NotValid, `no "chandler" bucket`},
		"undecodable record": {func(t *testing.T, path string) {
			b, _ := mustLoad(t, path)
			commit(t, b, backend.Record{Kind: "model", ID: "x", Value: []byte("{")})
			require.NoError(t, b.Close())
		}, errors.NotValid, "corrupt model record"},
		"another model": {func(t *testing.T, path string) {
			require.NoError(t, open(t, path).Close())
		}, errors.NotValid, `holds model "default"`},
	} {
		t.Run(name, func(t *testing.T) {
			path := newPath(t)
			test.prepare(t, path)
			before := readFile(t, path)
			for range 2 {
				_, err := Open(path, store.Config{Model: state.Model{Name: "shop"}})
				assert.ErrorIs(t, err, test.kind)
				assert.ErrorContains(t, err, strconv.Quote(path))
				assert.ErrorContains(t, err, test.cause)
			}
			assert.True(t, bytes.Equal(before, readFile(t, path)))
		})
	}
}

func TestBadPathOrConfigCreatesNothing(t *testing.T) {
	dir := t.TempDir()
	_, err := Open(dir, store.Config{})
	assert.ErrorIs(t, err, errors.NotValid)
	assert.ErrorContains(t, err, strconv.Quote(dir)+": is a directory")

	_, err = Open("", store.Config{})
	assert.ErrorIs(t, err, errors.NotValid)

	_, err = Open(filepath.Join(dir, "missing", "state.db"), store.Config{})
	assert.ErrorIs(t, err, fs.ErrNotExist)

	_, err = Open(filepath.Join(dir, "state.db"), store.Config{Model: state.Model{Name: "Shop"}})
	assert.ErrorIs(t, err, errors.NotValid)
	assert.Empty(t, namesIn(t, dir))
}

func TestTemporaryFileOfACreatorThatCrashedIsClearedAway(t *testing.T) {
	path := newPath(t)
	dir := filepath.Dir(path)
	writeFile(t, filepath.Join(dir, ".state.db.draft-123"), noise[:5000])
	writeFile(t, filepath.Join(dir, ".state.db.draft-notes"), nil)
	open(t, path)
	assert.Equal(t, []string{".state.db.draft-notes", "state.db"}, namesIn(t, dir))
}

func TestOnlyOneOfManyCreatorsWins(t *testing.T) {
	path := newPath(t)
	stores := make(chan *store.Store, 8)
	var creators sync.WaitGroup
	for range cap(stores) {
		creators.Go(func() {
			if s, err := Open(path, store.Config{}); err == nil {
				stores <- s
			} else {
				assert.ErrorIs(t, err, ErrLocked)
			}
		})
	}
	creators.Wait()
	require.Len(t, stores, 1)
	winner := <-stores
	require.NoError(t, winner.Close())
	assert.Equal(t, winner.Model(), open(t, path).Model())
	assert.Equal(t, []string{"state.db"}, namesIn(t, filepath.Dir(path)))
}

func application(name string) store.Application {
	return store.Application{Name: name, Scale: 3, Spec: &state.Spec{
		Command: []string{"serve", "--port", "$(PORT)"}, Ports: []state.Port{{Number: 8080}},
		Env: map[string]string{"PADDING": fmt.Sprintf("%x", noise[:250])},
	}}
}

func applications(count int) []store.Application {
	apps := make([]store.Application, count)
	for i := range apps {
		apps[i] = application(fmt.Sprintf("app%d", i))
	}
	return apps
}

func BenchmarkOpen(b *testing.B) {
	for _, count := range []int{1000, 10_000, 100_000} {
		b.Run(strconv.Itoa(count), func(b *testing.B) {
			path := newPath(b)
			s := open(b, path)
			require.NoError(b, s.SetApplications(b.Context(), applications(count)))
			require.NoError(b, s.Close())
			for b.Loop() {
				s, err := Open(path, store.Config{})
				require.NoError(b, err)
				require.NoError(b, s.Close())
			}
		})
	}
}

// BenchmarkWriters adds, holds and reports on 10,000 applications, from 20
// goroutines. It leaves out all that provisioners do between their writes.
func BenchmarkWriters(b *testing.B) {
	const writers = 20
	apps := applications(10_000)
	for _, where := range []string{"memory", "file"} {
		b.Run(where, func(b *testing.B) {
			for b.Loop() {
				s, err := store.New(store.Config{})
				require.NoError(b, err)
				if where == "file" {
					s = open(b, newPath(b))
				}
				var all sync.WaitGroup
				for first := range writers {
					all.Go(func() {
						for i := first; i < len(apps); i += writers {
							ref, err := s.AddApplication(b.Context(), apps[i])
							assert.NoError(b, err)
							assert.NoError(b, s.Units().HoldWorkload(b.Context(), ref, "units"))
							assert.NoError(b, s.Units().ReportWorkload(b.Context(), ref, state.WorkloadReport{Generation: 1}))
						}
					})
				}
				all.Wait()
			}
		})
	}
}

package boltstore

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/test/mounttest"
	"github.com/chandler-go/chandler/state/store"
)

// A test starts this binary again with these set, to run one of children.
const (
	childVariable = "BOLTSTORE_TEST_CHILD"
	pathVariable  = "BOLTSTORE_TEST_PATH"
)

var children = map[string]func(path string) error{}

func TestMain(m *testing.M) {
	if child := children[os.Getenv(childVariable)]; child != nil {
		if err := child(os.Getenv(pathVariable)); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	mounttest.Enter()
	goleak.VerifyTestMain(m)
}

func newPath(t testing.TB) string { return filepath.Join(t.TempDir(), "state.db") }

func open(t testing.TB, path string) *store.Store {
	t.Helper()
	s, err := Open(path, store.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

type contents map[recordKey]string

func (c contents) apply(changes []backend.Record) {
	for _, r := range changes {
		if r.Value == nil {
			delete(c, keyOf(r))
		} else {
			c[keyOf(r)] = string(r.Value)
		}
	}
}

// load opens a backend that does not sync, which no test could observe.
func load(path string) (*fileBackend, contents, error) {
	b, err := openBackend(path, false)
	if err != nil {
		return nil, nil, err
	}
	b.db.NoSync, b.db.NoGrowSync = true, true
	got := contents{}
	_, err = b.Load(func(r backend.Record) error {
		got[keyOf(r)] = string(r.Value)
		return nil
	})
	if err != nil {
		_ = b.Close()
		return nil, nil, err
	}
	return b, got, nil
}

// abandon leaves the file as a killed process would, with its old versions.
func abandon(b *fileBackend) error { return b.db.Close() }

func mustLoad(t require.TestingT, path string) (*fileBackend, contents) {
	b, got, err := load(path)
	require.NoError(t, err)
	return b, got
}

func commit(t require.TestingT, b *fileBackend, changes ...backend.Record) {
	require.NoError(t, b.Commit(b.head.Revision, changes))
}

var noise = func() []byte {
	data := make([]byte, 256<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}()

func newRecord(random *rand.Rand, id, size int) backend.Record {
	return backend.Record{Kind: "thing", ID: fmt.Sprintf("%036d", id), Value: noise[random.IntN(len(noise)-size):][:size]}
}

func seeded(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 0)) }

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

func writeFile(t testing.TB, path string, data []byte) {
	t.Helper()
	require.NoError(t, os.WriteFile(path, data, 0o600))
}

// withBolt changes a file as any other program that uses bbolt would.
func withBolt(t testing.TB, path string, change func(*bolt.Tx) error) {
	t.Helper()
	db, err := bolt.Open(path, 0o600, nil)
	require.NoError(t, err)
	require.NoError(t, db.Update(change))
	require.NoError(t, db.Close())
}

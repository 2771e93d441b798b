package statetest_test

import (
	"path/filepath"
	"testing"

	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/internal/test/storetest"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestMemoryStoreKeepsTheContracts(t *testing.T) {
	storetest.Run(t, func(*testing.T) (*store.Store, error) { return store.New(store.Config{}) })
}

func TestBoltStoreKeepsTheContracts(t *testing.T) {
	storetest.Run(t, func(t *testing.T) (*store.Store, error) {
		return boltstore.Open(filepath.Join(t.TempDir(), "state.db"), store.Config{})
	})
}

package modelsync

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/modelfile"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	webModel = "applications:\n  web: {image: web, scale: 2}\n"
	dbEntry  = "  db:\n    image: db\n    storage:\n      data:\n        on-remove: destroy\n"

	// applyDelay is long enough for an edit to be applied.
	applyDelay = (stablePollCount + 2) * pollInterval
	// failoverDelay is long enough for another replica to lead.
	failoverDelay = 10 * time.Second
)

var defaults = modelfile.Config{DefaultProvider: "disks", DefaultSize: state.MiB}

// fixture is a host or a replica, with its own model file and directory.
type fixture struct {
	t         *testing.T
	path, dir string
	store     *store.Store
	syncer    *Syncer
	stop      func()

	mu      sync.Mutex
	results []error
}

// newFixture returns a host that has applied model. It must be called in a bubble.
func newFixture(t *testing.T, records *store.Store, model string) *fixture {
	t.Helper()
	f := &fixture{t: t, path: filepath.Join(t.TempDir(), "model.yaml"), dir: t.TempDir(), store: records}
	f.writeInPlace(model)
	f.start()
	return f
}

func newMemoryStore(t *testing.T) *store.Store {
	t.Helper()
	records, err := store.New(store.Config{})
	require.NoError(t, err)
	return records
}

// start runs a new Syncer, as a new process would, until it has made its first attempt.
func (f *fixture) start() {
	f.t.Helper()
	source := WatchFile(f.path, defaults)
	syncer, err := New(Config{Store: f.store, Source: source, Dir: f.dir, Logger: slog.New(slog.DiscardHandler), OnResult: func(err error) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.results = append(f.results, err)
	}})
	require.NoError(f.t, err)
	follower := worker.Go(syncer.Run)
	leader := worker.Go(func(ctx context.Context) error { return f.store.Lead(ctx, syncer.Lead) })
	f.syncer = syncer
	f.stop = sync.OnceFunc(func() {
		assert.NoError(f.t, worker.Stop(leader))
		assert.NoError(f.t, worker.Stop(follower))
		source.Close()
	})
	f.t.Cleanup(f.stop)
	synctest.Sleep(applyDelay)
}

// takeResults returns the arguments of OnResult since the last call.
func (f *fixture) takeResults() (results []error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	results, f.results = f.results, nil
	return results
}

// writeInPlace always sets the same modification time, so that no test depends on it.
func (f *fixture) writeInPlace(model string) {
	f.t.Helper()
	synctest.Wait()
	require.NoError(f.t, os.WriteFile(f.path, []byte(model), 0o600))
	require.NoError(f.t, os.Chtimes(f.path, time.Unix(1e9, 0), time.Unix(1e9, 0)))
}

func (f *fixture) writeByRename(model string) {
	f.t.Helper()
	synctest.Wait()
	require.NoError(f.t, os.WriteFile(f.path+".new", []byte(model), 0o600))
	require.NoError(f.t, os.Rename(f.path+".new", f.path))
}

func (f *fixture) editInPlace(model string) {
	f.t.Helper()
	f.writeInPlace(model)
	synctest.Sleep(applyDelay)
}

// createStorage does what a storage provisioner would.
func (f *fixture) createStorage() {
	f.t.Helper()
	ctx := f.t.Context()
	records, err := f.store.StorageRecords(ctx)
	require.NoError(f.t, err)
	require.NotEmpty(f.t, records)
	view := f.store.Storage()
	if term := f.syncer.term.Load(); term != nil {
		view = term.store.Storage()
	}
	for _, record := range records {
		require.NoError(f.t, view.HoldStorage(ctx, record.Ref, "storage"))
		require.NoError(f.t, view.RecordStorage(ctx, record.Ref, state.StorageInfo{ProviderID: state.ProviderID(record.Ref.UID), Size: record.Request.Size, Persistent: true}))
	}
}

// getScales returns the scale of each living application.
func (f *fixture) getScales() map[string]int {
	f.t.Helper()
	apps, err := f.store.Applications(f.t.Context())
	require.NoError(f.t, err)
	scales := map[string]int{}
	for _, app := range apps {
		if app.Life == state.Alive {
			scales[app.Ref.Name] = app.Workload.Scale
		}
	}
	return scales
}

func (f *fixture) requireApplied() {
	f.t.Helper()
	require.Equal(f.t, Status{Current: true}, f.syncer.Status())
}

// requireAwaitingConfirmation also checks that all storage is still alive.
func (f *fixture) requireAwaitingConfirmation() ConfirmationError {
	f.t.Helper()
	status := f.syncer.Status()
	confirmation, ok := errors.AsType[*ConfirmationError](status.Err)
	require.True(f.t, ok, "%+v", status)
	require.ErrorIs(f.t, status.Err, errors.NotYetAvailable)
	require.False(f.t, status.Current)
	records, err := f.store.StorageRecords(f.t.Context())
	require.NoError(f.t, err)
	require.NotEmpty(f.t, records)
	for _, record := range records {
		require.Equal(f.t, state.Alive, record.Life, record.Ref.Name)
	}
	return *confirmation
}

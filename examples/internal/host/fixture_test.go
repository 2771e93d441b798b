package host

import (
	"context"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/examples/internal/host/console"
	"github.com/chandler-go/chandler/examples/internal/host/datadir"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/modelsync"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/worker"
)

const (
	webModel = "applications:\n  web: {image: web, scale: 2, ports: [80], expose: {port: 8080}}\n"
	twoApps  = webModel + "  db: {image: db}\n"
	// applyDelay is long enough for an edit to be applied.
	applyDelay = 1400 * time.Millisecond
)

type modelFile string

func newModelFile(t *testing.T, model string) modelFile {
	t.Helper()
	f := modelFile(filepath.Join(t.TempDir(), "model.yaml"))
	f.write(t, model)
	return f
}

func (f modelFile) write(t *testing.T, model string) {
	t.Helper()
	synctest.Wait()
	require.NoError(t, os.WriteFile(string(f), []byte(model), 0o600))
}

func (f modelFile) watch() *modelsync.Source {
	return modelsync.WatchFile(string(f), datadir.ModelDefaults)
}

func newStore(t *testing.T) *store.Store {
	t.Helper()
	s, err := store.New(store.Config{})
	require.NoError(t, err)
	return s
}

// openFile opens a state file, as a new process would.
func openFile(t *testing.T, dir string) *store.Store {
	t.Helper()
	s, err := boltstore.Open(filepath.Join(dir, "state.db"), store.Config{AwaitUnits: true})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// fakeCloud is a fake broker as a worker.
type fakeCloud struct {
	*brokertest.Fake
	worker.Worker
}

// startHost returns a host on a fake cloud, and what stops it.
func startHost(t *testing.T, d datadir.Directory, cloud *brokertest.Fake) (*host, func()) {
	t.Helper()
	return startHostWith(t, d, cloud, storage.Registry{"rootfs": {Static: true}})
}

func startHostWith(t *testing.T, d datadir.Directory, cloud *brokertest.Fake, providers storage.Registry) (*host, func()) {
	t.Helper()
	return startHostPrintingTo(t, d, cloud, providers, io.Discard)
}

func startHostPrintingTo(t *testing.T, d datadir.Directory, cloud *brokertest.Fake, providers storage.Registry, printed io.Writer) (*host, func()) {
	t.Helper()
	if d.Path == "" {
		d.Path = t.TempDir()
	}
	t.Cleanup(d.Source.Close)
	h := newHost(d, func(context.Context, Site) (Cloud, error) {
		return Cloud{Broker: fakeCloud{cloud, worker.NewGroup(nil)}, Providers: providers}, nil
	}, console.New(printed), slog.New(slog.DiscardHandler))
	supervisor, err := h.start()
	require.NoError(t, err)
	stop := func() { require.NoError(t, worker.Stop(supervisor)) }
	t.Cleanup(stop)
	return h, stop
}

func requireStatus(t *testing.T, h *host) Status {
	t.Helper()
	status, err := h.getStatus(t.Context())
	require.NoError(t, err)
	return status
}

//go:build linux || darwin

package processes_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/local"
	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/loop"
	"github.com/chandler-go/chandler/storage/rootfs"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

const (
	timeout      = 2 * time.Minute
	pollInterval = 25 * time.Millisecond
)

// host is what a program that embeds the library runs, on one data directory.
type host struct {
	t   *testing.T
	dir string

	store              *store.Store
	broker             *recordingBroker
	providers          storage.Registry
	storageProvisioner worker.Worker
	// workers are in the order in which they started.
	workers []worker.Worker
	// checkInvariants, if set, is called at each poll.
	checkInvariants func()
}

// recordingBroker keeps the last workload that it has ensured.
type recordingBroker struct {
	*local.Broker
	lastEnsured atomic.Pointer[broker.Workload]
}

func (b *recordingBroker) EnsureWorkload(ctx context.Context, w broker.Workload) error {
	defer b.lastEnsured.Store(&w)
	return b.Broker.EnsureWorkload(ctx, w)
}

func newHost(t *testing.T) *host {
	h := &host{t: t, dir: t.TempDir()}
	h.openStore()
	t.Cleanup(h.stop)
	h.startWorkers()
	return h
}

func (h *host) openStore() {
	var err error
	h.store, err = boltstore.Open(filepath.Join(h.dir, "state.db"), store.Config{AwaitUnits: true})
	require.NoError(h.t, err)
}

func (h *host) startWorkers() {
	add := func(w worker.Worker, err error) {
		require.NoError(h.t, err)
		h.workers = append(h.workers, w)
	}
	logger, retry := slog.New(slog.DiscardHandler), backoff.Policy{Min: 50 * time.Millisecond, Max: 500 * time.Millisecond}
	model, storageDir := h.store.Model(), filepath.Join(h.dir, "storage")
	directories, err := rootfs.New(rootfs.Config{Model: model, Dir: storageDir})
	require.NoError(h.t, err)
	volumes, err := loop.New(loop.Config{Model: model, Dir: storageDir})
	require.NoError(h.t, err)
	h.providers = storage.Registry{rootfs.Name: directories, loop.Name: volumes}

	h.broker = &recordingBroker{}
	h.broker.Broker, err = local.New(local.Config{
		Model: model, Dir: filepath.Join(h.dir, "broker"), WorkDir: h.dir,
		MinUptime: 200 * time.Millisecond, ConnectWait: 100 * time.Millisecond, Backoff: retry, Logger: logger,
	})
	add(h.broker, err)
	// A resync would hide a missed event.
	add(storage.New(storage.Config{State: h.store.Storage(), Providers: h.providers, Resync: -1, Backoff: retry, Logger: logger}))
	h.storageProvisioner = h.workers[len(h.workers)-1]
	add(units.New(units.Config{State: h.store.Units(), Broker: h.broker, Resync: -1, Backoff: retry, Logger: logger}))
	add(firewall.New(firewall.Config{State: h.store.Firewall(), Broker: h.broker, Resync: -1, Backoff: retry, Logger: logger}))
}

func (h *host) stop() {
	for _, w := range slices.Backward(h.workers) {
		assert.NoError(h.t, worker.Stop(w))
	}
	h.workers = nil
	assert.NoError(h.t, h.store.Close())
}

func (h *host) restart() {
	h.stop()
	h.openStore()
	h.startWorkers()
}

func (h *host) setApplications(apps ...store.Application) {
	h.t.Helper()
	require.NoError(h.t, h.store.SetApplications(h.t.Context(), apps))
}

func (h *host) listApplications() []store.ApplicationStatus {
	apps, err := h.store.Applications(context.WithoutCancel(h.t.Context()))
	require.NoError(h.t, err)
	return apps
}

// getApplication returns zero if no living application has the name.
func (h *host) getApplication(name string) store.ApplicationStatus {
	for _, app := range h.listApplications() {
		if app.Ref.Name == name && app.Life == state.Alive {
			return app
		}
	}
	return store.ApplicationStatus{}
}

// listUnits reads from the broker, so it is never stale.
func (h *host) listUnits(name string) []state.Unit {
	status, _, err := h.broker.Workload(h.t.Context(), h.getApplication(name).Ref)
	require.NoError(h.t, err)
	return status.Units
}

func (h *host) listRunningUnits(name string) []state.Unit {
	return slices.DeleteFunc(h.listUnits(name), func(u state.Unit) bool { return u.Status.Value != state.StatusRunning })
}

// countSurvivors returns how many of previous still run the same process.
func (h *host) countSurvivors(name string, previous []state.Unit) (count int) {
	for _, u := range h.listRunningUnits(name) {
		if slices.ContainsFunc(previous, func(p state.Unit) bool { return p.UID == u.UID && p.Restarts == u.Restarts }) {
			count++
		}
	}
	return count
}

func (h *host) listStorageIDs(name string) (ids []state.ProviderID) {
	for _, item := range h.getApplication(name).Storage {
		ids = append(ids, item.Info.ProviderID)
	}
	return ids
}

func (h *host) waitUntil(description string, condition func() bool) {
	h.t.Helper()
	for deadline := time.Now().Add(timeout); ; time.Sleep(pollInterval) {
		if h.checkInvariants != nil {
			h.checkInvariants()
		}
		if condition() {
			return
		}
		if time.Now().After(deadline) {
			h.t.Fatalf("timed out waiting until %s:\n%s", description, store.StatusTable(h.listApplications(), 0))
		}
	}
}

// pollFor checks the invariants for duration.
func (h *host) pollFor(duration time.Duration) {
	h.t.Helper()
	end := time.Now().Add(duration)
	h.waitUntil("the duration has passed", func() bool { return time.Now().After(end) })
}

func (h *host) waitUntilConverged() {
	h.t.Helper()
	h.waitUntil("the model has converged", func() bool {
		return !slices.ContainsFunc(h.listApplications(), func(app store.ApplicationStatus) bool {
			return app.Life != state.Alive || app.Pending || !app.Live()
		})
	})
}

// waitUntilHalted waits until the State has the halt.
func (h *host) waitUntilHalted(name string) {
	h.t.Helper()
	h.waitUntil(name+" is halted", func() bool {
		report := h.getApplication(name).Workload.Report
		return report.Halt != state.Halt{} && !report.Stale && strings.Contains(report.Status.Message, "rollout halted")
	})
}

// requireDataKept requires that every start of a role and ordinal found the same data.
func (h *host) requireDataKept() (startCounts map[string]int) {
	h.t.Helper()
	journal, err := os.ReadFile(filepath.Join(h.dir, journalName))
	require.NoError(h.t, err)
	tokens, startCounts := map[string]string{}, map[string]int{}
	for line := range strings.Lines(string(journal)) {
		unit, token, _ := strings.Cut(line, " ")
		if startCounts[unit]++; startCounts[unit] > 1 {
			require.Equal(h.t, tokens[unit], token, "%s started on other data", unit)
		}
		tokens[unit] = token
	}
	return startCounts
}

var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 10 * time.Second}

// fetch returns the response at an exposed port, or "" if no unit answers.
func fetch(port uint16) string {
	response, err := client.Get(fmt.Sprint("http://127.0.0.1:", port))
	if err != nil {
		return ""
	}
	body, err := io.ReadAll(response.Body)
	if errors.Join(err, response.Body.Close()) != nil {
		return ""
	}
	return string(body)
}

func (h *host) waitForResponse(port uint16, expected string) {
	h.t.Helper()
	h.waitUntil(fmt.Sprintf("port %d answers %q", port, expected), func() bool { return fetch(port) == expected })
}

func newExposure(port uint16) *state.Exposure {
	return &state.Exposure{Ports: []state.ExposedPort{{Number: port}}}
}

var portCount atomic.Uint32

// findFreePort stays outside the ephemeral range and the ranges of other packages' tests.
func findFreePort() uint16 {
	for {
		port := uint16(3000 + (uint32(os.Getpid())*397+portCount.Add(1))%2000)
		if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			_ = listener.Close()
			return port
		}
	}
}

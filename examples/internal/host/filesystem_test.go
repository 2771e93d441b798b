package host

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/examples/internal/host/datadir"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
)

const dbModel = "applications:\n  db: {image: db, storage: {data: {provider: disks, size: 1MiB}}}\n"

// disks is a source whose attach and release wait for its gate to be open.
type disks struct {
	storage.Source
	gate    chan struct{}
	orphans []state.Ref
}

func newBlockedDisks() *disks { return &disks{gate: make(chan struct{})} }

func newUnblockedDisks() *disks {
	d := newBlockedDisks()
	close(d.gate)
	return d
}

// registry has an idle provider on each side of the disks.
func (d *disks) registry() storage.Registry {
	return storage.Registry{"a": {Static: true}, "disks": {Filesystems: d}, "z": {Static: true}}
}

func (d *disks) wait(ctx context.Context) error {
	select {
	case <-d.gate:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (*disks) Validate(context.Context, storage.Item) error        { return nil }
func (*disks) Detach(context.Context, storage.Attachment) error    { return nil }
func (d *disks) Release(ctx context.Context, _ storage.Item) error { return d.wait(ctx) }
func (d *disks) List(context.Context) ([]state.Ref, error)         { return d.orphans, nil }

func (*disks) Create(context.Context, storage.Item) (state.StorageInfo, error) {
	return state.StorageInfo{ProviderID: "disk-1", Size: 2 * state.MiB}, nil
}

func (d *disks) Attach(ctx context.Context, _ storage.Attachment) (state.AttachmentInfo, error) {
	return state.AttachmentInfo{Path: "/disks/1"}, d.wait(ctx)
}

func TestAttachmentOfADeadProcessIsNotTrusted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file, dir := newModelFile(t, dbModel), t.TempDir()
		s := openFile(t, dir)
		h, stop := startHostWith(t, datadir.Directory{Store: s, Source: file.watch()}, brokertest.NewFake(), newUnblockedDisks().registry())
		synctest.Sleep(applyDelay)
		require.True(t, requireStatus(t, h).Converged)
		assert.JSONEq(t, `[{"name": "db/data/0", "application": "db", "storage": "data", "ordinal": 0, "provider": "disks",
			"id": "disk-1", "size": 2097152, "path": "/disks/1", "status": "attached", "message": ""}]`, readFilesystemsJSON(t, h))
		stop()
		require.NoError(t, s.Close())
		s = openFile(t, dir)

		slow := newBlockedDisks()
		h, _ = startHostWith(t, datadir.Directory{Store: s, Source: file.watch()}, brokertest.NewFake(), slow.registry())
		synctest.Sleep(10 * time.Second)
		status := requireStatus(t, h)
		assert.False(t, status.Converged)
		assert.Equal(t, Condition{Status: state.StatusWaiting, Message: "waiting for the storage provisioner"}, status.Filesystems[0].Condition)
		assert.Empty(t, status.Filesystems[0].Path)
		assert.Equal(t, http.StatusServiceUnavailable, requestRoute(h, "/readyz").Code)

		close(slow.gate)
		synctest.Sleep(time.Second)
		assert.True(t, requireStatus(t, h).Converged)
	})
}

func TestHostHasNotConvergedUntilStorageIsReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file, source := newModelFile(t, dbModel), newBlockedDisks()
		h, _ := startHostWith(t, datadir.Directory{Store: newStore(t), Source: file.watch()}, brokertest.NewFake(), source.registry())
		source.gate <- struct{}{}
		synctest.Sleep(applyDelay)
		require.True(t, requireStatus(t, h).Converged)

		file.write(t, "applications: {db: {image: db}}")
		synctest.Sleep(10 * time.Second)
		status := requireStatus(t, h)
		assert.Equal(t, state.StatusActive, status.Applications["db"].Status)
		assert.False(t, status.Converged)

		close(source.gate)
		synctest.Sleep(time.Second)
		assert.True(t, requireStatus(t, h).Converged)
		assert.JSONEq(t, `[{"name": "db/data/0", "application": "db", "storage": "data", "ordinal": 0, "provider": "disks",
			"id": "disk-1", "size": 2097152, "path": "", "status": "released",
			"message": "to import it, give an application the storage {provider: disks, size: 2MiB, import: disk-1}"}]`, readFilesystemsJSON(t, h))
	})
}

func readFilesystemsJSON(t *testing.T, h *host) string {
	t.Helper()
	var body map[string]json.RawMessage
	require.NoError(t, json.Unmarshal(requestRoute(h, "/status.json").Body.Bytes(), &body))
	return string(body["filesystems"])
}

func TestOrphanIsAnnouncedOnceAndDelaysNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := newUnblockedDisks()
		source.orphans = []state.Ref{{UID: state.NewUID(), Name: "lost/data/0"}}
		var printed strings.Builder
		h, stop := startHostPrintingTo(t, datadir.Directory{Store: newStore(t), Source: newModelFile(t, dbModel).watch()}, brokertest.NewFake(), source.registry(), &printed)
		synctest.Sleep(11 * time.Minute)
		assert.True(t, requireStatus(t, h).Converged)
		stop()
		assert.Equal(t, 1, strings.Count(printed.String(), "lost/data/0"))
	})
}

func TestEachStorageChangeIsOneLine(t *testing.T) {
	at := func(value state.StatusValue, message string, onRemove state.Removal) []Filesystem {
		return []Filesystem{{
			Name: "db/data/0", Provider: "rootfs", ID: "x", Size: state.MiB, Path: "/x", UID: "1", OnRemove: onRemove,
			Condition: Condition{Status: value, Message: message},
		}}
	}
	attached, released := at(state.StatusAttached, "", state.Destroy), at(StatusReleased, "how", "")
	isUnknown, successor := at(state.StatusWaiting, "", ""), at(state.StatusPending, "", "")
	isUnknown[0].Stale, successor[0].UID = true, "2"

	assert.Equal(t, []string{"db/data/0: attached at /x, 1MiB of rootfs"}, diffFilesystems(isUnknown, attached))
	assert.Equal(t, []string{"db/data/0: detaching: busy"}, diffFilesystems(attached, at(state.StatusDetaching, "busy", "")))
	assert.Equal(t, []string{"db/data/0: released: how"}, diffFilesystems(attached, released))
	assert.Equal(t, []string{"db/data/0: destroyed", "db/data/0: pending"}, diffFilesystems(attached, successor))
	assert.Equal(t, []string{"db/data/0: gone"}, diffFilesystems(successor, nil))
	assert.Empty(t, diffFilesystems(attached, attached))
	assert.Empty(t, diffFilesystems(attached, isUnknown))
	assert.Empty(t, diffFilesystems(released, nil))
}

package statuspage

import (
	"fmt"
	"strings"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/internal/kinds"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/worker/introspect"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newStore(t *testing.T) *store.Store {
	t.Helper()
	records, err := store.New(store.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, records.Close()) })
	return records
}

// readRows returns a snapshot, and its rows by table title.
func readRows(t *testing.T, config Config) (Snapshot, map[string][]introspect.Row) {
	t.Helper()
	reader, err := New(config)
	require.NoError(t, err)
	snapshot, err := reader.Read(t.Context())
	require.NoError(t, err)
	rows := map[string][]introspect.Row{}
	for _, table := range snapshot.Tables() {
		rows[table.Title] = table.Rows
		for _, row := range table.Rows {
			require.Len(t, row.Cells, len(table.Columns), table.Title)
		}
	}
	return snapshot, rows
}

func putResource(t *testing.T, records *store.Store, kind, name string, owner state.Ref) (*store.Table[string, string], state.Ref) {
	t.Helper()
	table, err := store.Resources[string, string](records, kind)
	require.NoError(t, err)
	ref, err := table.Put(t.Context(), store.Resource[string]{Name: name, Owner: owner})
	require.NoError(t, err)
	return table, ref
}

func TestOwnedAndUnownedResourcesAreListedAndHiddenKindsAreNot(t *testing.T) {
	ctx, records := t.Context(), newStore(t)
	web, err := records.AddApplication(ctx, store.Application{Name: "web"})
	require.NoError(t, err)
	names, name := putResource(t, records, "dns", "web.test", web)
	require.NoError(t, names.Report(ctx, name, state.Report[string]{Generation: 1, Status: state.Status{Value: state.StatusError, Message: "refused"}}))
	buckets, bucket := putResource(t, records, "bucket", "logs", state.Ref{})
	require.NoError(t, buckets.Hold(ctx, bucket, "buckets"))
	require.NoError(t, buckets.Remove(ctx, bucket))
	putResource(t, records, "settings", "host", state.Ref{})
	putResource(t, records, kinds.ModelFileHistory, "host", state.Ref{})

	snapshot, rows := readRows(t, Config{Store: records, HiddenKinds: []string{"settings"}})
	assert.Equal(t, []introspect.Row{
		{Level: introspect.Pending, Cells: []string{"bucket", "logs", "", "waiting", "", "removing"}},
		{Level: introspect.Failing, Cells: []string{"dns", "web.test", "application web", "error", "", "refused"}},
	}, rows["Resources"])
	assert.Equal(t, []introspect.Row{{Level: introspect.Pending, Cells: []string{"bucket " + bucket.String(), "dying", "buckets"}}}, rows["Holds"])
	assert.Equal(t, []Resource{{Kind: "bucket", Name: "logs", Status: state.StatusWaiting, Message: "removing"}}, snapshot.UnownedResources)
	assert.Len(t, snapshot.Applications["web"].Resources, 1)
}

func TestResourcesAreATreeOfOwners(t *testing.T) {
	ctx, records := t.Context(), newStore(t)
	web, err := records.AddApplication(ctx, store.Application{Name: "web"})
	require.NoError(t, err)
	_, tenant := putResource(t, records, "tenant", "acme", web)
	databases, _ := putResource(t, records, "database", "unowned", state.Ref{})
	database, err := databases.Put(ctx, store.Resource[string]{Name: "acme", Owner: tenant, Retain: true, Labels: map[string]string{"tier": "gold", "app": "shop"}})
	require.NoError(t, err)
	grants, grant := putResource(t, records, "grant", "reader", database)
	require.NoError(t, grants.Hold(ctx, grant, "grants"))
	putResource(t, records, "role", "acme", tenant)
	_, hidden := putResource(t, records, "settings", "host", state.Ref{})
	putResource(t, records, "bucket", "logs", hidden)
	require.NoError(t, records.Pause(ctx, database))

	snapshot, rows := readRows(t, Config{Store: records, HiddenKinds: []string{"settings"}})
	var lines []string
	for _, row := range rows["Resources"] {
		lines = append(lines, fmt.Sprint(row.Depth, " ", strings.Join(row.Cells[:5], "|")))
	}
	assert.Equal(t, []string{
		"0 bucket|logs|settings host|waiting|",
		"0 database|unowned||waiting|",
		"0 tenant|acme|application web|waiting|",
		"1 database|acme|tenant acme|waiting, paused, retained|app=shop tier=gold",
		"2 grant|reader|database acme|waiting, paused|",
		"1 role|acme|tenant acme|waiting|",
	}, lines)
	assert.Equal(t, []introspect.Row{{Cells: []string{"grant " + grant.String(), "alive", "grants"}}}, rows["Holds"])
	assert.Len(t, snapshot.UnownedResources, 2)
	children := snapshot.Applications["web"].Resources[0].Resources
	require.Len(t, children, 2)
	assert.Equal(t, "reader", children[0].Resources[0].Name)
}

func TestOwnedUnownedAndOrphanedStorageIsListedOnce(t *testing.T) {
	ctx, records := t.Context(), newStore(t)
	spec := &state.Spec{Image: "db", Storage: map[string]state.StorageSpec{"data": {Provider: "disks", Size: state.MiB}}}
	_, err := records.AddApplication(ctx, store.Application{Name: "db", Spec: spec, Scale: 1})
	require.NoError(t, err)
	_, err = records.AddStorage(ctx, store.StorageParams{Name: "archive", Request: state.StorageRequest{Kind: state.Volume, Provider: "disks", Size: state.GiB}})
	require.NoError(t, err)
	orphan := storage.Stored{Provider: "disks", Owner: state.Ref{UID: state.NewUID(), Name: "old/data/2"}, Info: state.StorageInfo{ProviderID: "disk-7", Size: state.MiB}}

	_, rows := readRows(t, Config{Store: records, Inventory: func() storage.Inventory {
		return storage.Inventory{Orphans: []storage.Stored{orphan, orphan}}
	}})
	require.Len(t, rows["Storage"], 3)
	assert.Equal(t, []string{"db/data/0", "pending", "disks", "1MiB"}, rows["Storage"][0].Cells[:4])
	assert.Equal(t, []string{"archive", "pending", "disks", "1GiB"}, rows["Storage"][1].Cells[:4])
	assert.Equal(t, []string{"old/data/2", "orphaned", "disks", "1MiB"}, rows["Storage"][2].Cells[:4])
	assert.Contains(t, rows["Storage"][2].Cells[4], "import: disk-7")
}

func TestGrowingStorageShowsBothSizes(t *testing.T) {
	f := describeRecord(state.Storage{Info: &state.StorageInfo{Size: state.MiB}, GrowTo: state.GiB, Status: state.Status{Value: state.StatusGrowing}})
	row := Snapshot{Filesystems: []Filesystem{f}}.buildStorageTable().Rows[0]
	assert.Equal(t, introspect.Pending, row.Level)
	assert.Subset(t, row.Cells, []string{"growing", "1MiB, to grow to 1GiB"})
}

func TestStorageWithNoAttachmentIsNotShownAsAttached(t *testing.T) {
	record := state.Storage{Info: &state.StorageInfo{ProviderID: "x"}, Status: state.Status{Value: state.StatusAttached}}
	assert.Equal(t, state.StatusDetaching, describeRecord(record).Status)
}

func TestErrorsAreReturned(t *testing.T) {
	_, err := New(Config{})
	require.ErrorIs(t, err, errors.NotValid)

	records := newStore(t)
	reader, err := New(Config{Store: records})
	require.NoError(t, err)
	require.NoError(t, records.Close())
	_, err = reader.Tables(t.Context())
	assert.ErrorIs(t, err, store.ErrClosed)
}

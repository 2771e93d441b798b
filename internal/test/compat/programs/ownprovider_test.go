package programs

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/ext4"
	"github.com/chandler-go/chandler/storage/storagetest"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// disks is a storage source of one's own.
type disks struct {
	mu       sync.Mutex
	owned    map[state.Ref]state.StorageInfo
	released map[state.ProviderID]state.StorageInfo
	batches  atomic.Int32
}

var _ interface {
	storage.Source
	storage.Lister
	storage.Monitor
	storage.BatchCreator
	broker.Settler
} = (*disks)(nil)

func newDisks() *disks {
	return &disks{owned: map[state.Ref]state.StorageInfo{}, released: map[state.ProviderID]state.StorageInfo{}}
}

func (*disks) SettleTime() time.Duration { return time.Second }

func (*disks) Validate(_ context.Context, item storage.Item) error {
	if item.Request.Size == 0 || item.Request.Size > state.TiB {
		return errors.NotValidf("size %v", item.Request.Size)
	}
	return nil
}

func (d *disks) Create(_ context.Context, item storage.Item) (state.StorageInfo, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if info, ok := d.owned[item.Ref]; ok {
		return info, nil
	}
	info := state.StorageInfo{ProviderID: state.ProviderID("disk-" + item.Ref.UID), Size: item.Request.Size, Persistent: true}
	if id := item.Request.Import; id != "" {
		for _, owned := range d.owned {
			if owned.ProviderID == id {
				return state.StorageInfo{}, errors.AlreadyExistsf("an owner of %s", id)
			}
		}
		var ok bool
		if info, ok = d.released[id]; !ok {
			return info, errors.NotFoundf("disk %s", id)
		}
		delete(d.released, id)
	}
	d.owned[item.Ref] = info
	return info, nil
}

func (d *disks) CreateBatch(ctx context.Context, items []storage.Item) ([]storage.Result[state.StorageInfo], error) {
	d.batches.Add(1)
	results := make([]storage.Result[state.StorageInfo], len(items))
	for i, item := range items {
		results[i].Value, results[i].Err = d.Create(ctx, item)
	}
	return results, nil
}

func (d *disks) Find(_ context.Context, item storage.Item) (state.StorageInfo, bool, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	info, ok := d.owned[item.Ref]
	return info, ok, nil
}

func (d *disks) Check(ctx context.Context, item storage.Item) error {
	if _, ok, _ := d.Find(ctx, item); !ok {
		return errors.NotFoundf("the disk of %s", item.Ref)
	}
	return nil
}

func (d *disks) Attach(ctx context.Context, a storage.Attachment) (state.AttachmentInfo, error) {
	info := state.AttachmentInfo{Path: "/disks/" + string(a.Item.Ref.UID), ReadOnly: a.ReadOnly}
	return info, d.Check(ctx, a.Item)
}

func (*disks) Detach(context.Context, storage.Attachment) error { return nil }

func (d *disks) Destroy(_ context.Context, item storage.Item) (gone bool, _ error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.owned, item.Ref)
	return true, nil
}

func (d *disks) Release(_ context.Context, item storage.Item) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if info, ok := d.owned[item.Ref]; ok {
		d.released[info.ProviderID] = info
		delete(d.owned, item.Ref)
	}
	return nil
}

func (d *disks) List(context.Context) (refs []state.Ref, _ error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for ref := range d.owned {
		refs = append(refs, ref)
	}
	return refs, nil
}

func (d *disks) WatchItems(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return poll(ctx, sink, &d.mu, d.owned, func(info state.StorageInfo) state.ProviderID { return info.ProviderID })
}

func TestOwnProviderKeepsTheContract(t *testing.T) {
	storagetest.TestProvider(t, func(*testing.T) storagetest.Harness {
		return storagetest.Harness{Provider: storage.Provider{Filesystems: newDisks()}}
	})
}

func TestOwnProviderGetsBatchesOrphanReportsAndMonitoring(t *testing.T) {
	withRecords(t, func(t *testing.T, h *fakeHost) {
		ctx, source := within(t, time.Hour), newDisks()
		orphan := storage.Item{Ref: state.Ref{Name: "old", UID: state.NewUID()}}
		must(source.Create(ctx, orphan))
		one, two, static := h.addStorage("one", "", "files"), h.addStorage("two", "", "files"), h.addStorage("three", "", "static")
		volume := must(h.records.AddStorage(ctx, store.StorageParams{
			Name: "raw", Request: state.StorageRequest{Kind: state.Volume, Provider: "disks", Size: state.GiB},
		}))
		mounter := must(ext4.New(ext4.Config{Dir: t.TempDir()}))
		registry := storage.Registry{"disks": {Volumes: newDisks(), Mounter: mounter}, "files": {Filesystems: source}, "static": {Static: true}}
		var seen atomic.Value
		keep(t, must(storage.New(storage.Config{
			State: h.records.Storage(), Providers: registry, OnOrphan: func(ref state.Ref) { seen.Store(ref) }, Logger: silent,
		})))
		for _, ref := range []state.Ref{one, two, static, volume} {
			require.NoError(t, h.records.WaitStorage(ctx, ref))
		}
		require.EqualValues(t, 1, source.batches.Load())

		pass(100 * time.Millisecond)
		must(source.Destroy(ctx, storage.Item{Ref: one}))
		pass(time.Second)
		require.Equal(t, state.StatusError, found(h.records.StorageRecord(ctx, one)).Status.Value)
		require.Equal(t, orphan.Ref, seen.Load())
		require.NoError(t, source.Check(ctx, orphan))
	})
}

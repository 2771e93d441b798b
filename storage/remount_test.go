package storage_test

import (
	"context"
	"errors"
	"maps"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	st "github.com/chandler-go/chandler/storage/storagetest"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// abortingMounter fails Mount and Check for an aborted item, until the item is unmounted.
type abortingMounter struct {
	storage.Mounter
	mu      sync.Mutex
	aborted map[state.Ref]bool
}

func installAbortingMounter(r *rig) *abortingMounter {
	provider := r.fake.Provider()
	mounter := &abortingMounter{Mounter: provider.Mounter, aborted: map[state.Ref]bool{}}
	provider.Mounter = mounter
	r.config.Providers["fake"] = provider
	return mounter
}

func (m *abortingMounter) setAborted(ref state.Ref, aborted bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.aborted[ref] = aborted
}

func (m *abortingMounter) listAborted(context.Context) (map[state.Ref]bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.aborted), nil
}

func (m *abortingMounter) WatchItems(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return reconcile.Poll(reconcile.PollConfig[state.Ref, bool]{List: m.listAborted, Interval: time.Second})(ctx, sink)
}

func (m *abortingMounter) Check(ctx context.Context, item storage.Item) error {
	if aborted, _ := m.listAborted(ctx); aborted[item.Ref] {
		return storage.ErrAborted
	}
	return nil
}

func (m *abortingMounter) Mount(ctx context.Context, d storage.Device) (state.AttachmentInfo, error) {
	info, err := m.Mounter.Mount(ctx, d)
	return info, errors.Join(err, m.Check(ctx, d.Attachment.Item))
}

func (m *abortingMounter) Unmount(ctx context.Context, a storage.Attachment) error {
	err := m.Mounter.Unmount(ctx, a)
	if err == nil {
		m.setAborted(a.Item.Ref, false)
	}
	return err
}

var backedEntry = state.StorageSpec{Provider: "fake", Size: state.GiB, VolumeBacked: true}

func TestAbortedFilesystemIsRemountedOnceAfterItsUnitStops(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		mounter := installAbortingMounter(r)
		app := r.deploy(backedEntry)
		ref, previousUnits := r.Status(app).Storage[0].Ref, r.unitUIDs()
		r.write(ref, "data")
		finishStop := r.Cloud.Impose("db", brokertest.SlowStop)
		mounter.setAborted(ref, true)
		r.Pass(time.Minute)
		r.RequireStatus(r.Status(app).Summary, state.StatusError, "storage db/data/0: checking: the filesystem has aborted")
		assert.Zero(t, r.fake.Calls(st.Unmount))

		r.Do(finishStop)
		r.Pass(time.Hour)
		require.True(t, r.Status(app).Live(), "%s", r.Status(app).Summary)
		r.holds(ref, "data")
		assert.Equal(t, 1, r.fake.Calls(st.Unmount))
		assert.ElementsMatch(t, []state.UID{"unit-3", previousUnits[1]}, r.unitUIDs())
	})
}

func TestAbortedFilesystemsDoNotWaitForEachOtherAfterARestart(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		mounter := installAbortingMounter(r)
		app := r.deploy(backedEntry)
		r.stop()
		for _, item := range r.Status(app).Storage {
			mounter.setAborted(item.Ref, true)
		}
		finishStart := r.Cloud.Impose("db", brokertest.SlowStart)
		r.start()
		r.Pass(time.Minute)
		assert.Equal(t, 2, r.fake.Calls(st.Unmount))
		r.Do(finishStart)
		require.True(t, r.Status(app).Live(), "%s", r.Status(app).Summary)
	})
}

func TestAbortedFilesystemOfAMachineIsRemountedOnceItIsUnused(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		mounter := installAbortingMounter(r)
		r.start()
		ref := r.addAttached("data", backed)
		r.attach(ref, "1", "second")
		r.write(ref, "data")
		removeFault := r.fake.Inject(st.Fault{Call: st.Unmount})
		mounter.setAborted(ref, true)
		r.Pass(time.Minute)
		r.shows(ref, state.StatusError, "has aborted")
		r.Do(removeFault)
		r.Pass(pt.Retry)
		r.settled(ref, state.StatusAttached)
		r.holds(ref, "data")
	})
}

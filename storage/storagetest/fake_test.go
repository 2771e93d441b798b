package storagetest_test

import (
	"context"
	"io/fs"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	st "github.com/chandler-go/chandler/storage/storagetest"
)

func fakeRequest(name string) storage.Item {
	return storage.Item{
		Ref:     state.Ref{UID: state.NewUID(), Name: name},
		Request: state.StorageRequest{Kind: state.Filesystem, Provider: "fake", Size: state.GiB},
	}
}

// fakeMounted makes a filesystem on a volume, and writes to it.
func fakeMounted(t *testing.T, f *st.Fake) (device storage.Device, path string) {
	t.Helper()
	ctx, p := t.Context(), f.Provider()
	a := storage.Attachment{Item: fakeRequest("data"), UID: state.NewUID()}
	var err error
	a.Item.Info, err = p.Volumes.Create(ctx, a.Item)
	require.NoError(t, err)
	info, err := p.Volumes.Attach(ctx, a)
	require.NoError(t, err)
	device = storage.Device{Path: info.Device, Attachment: a}
	require.NoError(t, p.Mounter.Format(ctx, device))
	info, err = p.Mounter.Mount(ctx, device)
	require.NoError(t, err)
	require.NoError(t, f.Write(info.Path, []byte("precious")))
	require.Empty(t, f.Harms())
	return device, info.Path
}

func TestFakeDoesTheHarmThatItIsAskedToAndListsIt(t *testing.T) {
	for _, call := range []st.Call{st.Format, st.Detach, st.Release, st.Destroy} {
		t.Run(string(call), func(t *testing.T) {
			f := st.NewFake()
			ctx, p := t.Context(), f.Provider()
			device, _ := fakeMounted(t, f)
			item := device.Attachment.Item
			var err error
			switch call {
			case st.Format:
				err = p.Mounter.Format(ctx, device)
			case st.Detach:
				err = p.Volumes.Detach(ctx, device.Attachment)
			case st.Release:
				err = p.Volumes.Release(ctx, item)
			default:
				_, err = p.Volumes.Destroy(ctx, item)
			}
			require.NoError(t, err)
			require.Equal(t, []st.Harm{{Call: call, ID: item.Info.ProviderID, Owner: item.Ref}}, f.Harms())
			require.Equal(t, 5, f.Writes())
			object, found := f.Inspect(item.Info.ProviderID)
			require.Equal(t, call != st.Destroy, found)
			require.Equal(t, call == st.Format || call == st.Destroy, len(object.Data) == 0)
		})
	}
}

func TestFakeRebootKeepsOnlyTheData(t *testing.T) {
	f := st.NewFake()
	device, path := fakeMounted(t, f)
	f.Reboot()
	for _, at := range []string{device.Path, path} {
		_, err := f.Read(at)
		require.ErrorIs(t, err, errors.NotFound)
	}
	item := device.Attachment.Item
	require.Equal(t, []st.Object{{
		ID: item.Info.ProviderID, Kind: state.Volume, Size: state.GiB, FilesystemSize: state.GiB, Owner: item.Ref, Formats: 1, Data: []byte("precious"),
	}}, f.Objects())
}

func TestFakeRefusesToWriteToWhatIsReadOnlyOrLost(t *testing.T) {
	f := st.NewFake()
	device, path := fakeMounted(t, f)
	device.Attachment.ReadOnly = true
	_, err := f.Provider().Mounter.Mount(t.Context(), device)
	require.NoError(t, err)
	require.ErrorIs(t, f.Write(path, nil), fs.ErrPermission)
	require.NoError(t, f.Lose(device.Attachment.Item.Info.ProviderID))
	require.ErrorIs(t, f.Write(device.Path, nil), errors.NotFound)
	require.ErrorIs(t, f.Lose("nothing"), errors.NotFound)
}

func TestFakeBatchMiscountsAfterItsEffect(t *testing.T) {
	for mode, want := range map[st.Mode]int{st.ShortReply: 1, st.LongReply: 3, st.NilReply: 0} {
		f := st.NewFake()
		f.Inject(st.Fault{Call: st.CreateBatch, Mode: mode})
		results, err := f.BatchProvider().Volumes.(storage.BatchCreator).CreateBatch(t.Context(), []storage.Item{fakeRequest("a"), fakeRequest("b")})
		require.NoError(t, err)
		require.Len(t, results, want)
		require.Len(t, f.Objects(), 2)
	}
}

func TestFakeBatchLandsLateAfterItsCallerHasGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := st.NewFake()
		f.Inject(st.Fault{Call: st.CreateBatch, Mode: st.LandLate, Delay: time.Second})
		ctx, cancel := context.WithCancel(t.Context())
		items := []storage.Item{fakeRequest("a")}
		_, err := f.BatchProvider().Volumes.(storage.BatchCreator).CreateBatch(ctx, items)
		cancel()
		clear(items)
		require.Error(t, err)
		require.Empty(t, f.Objects())
		time.Sleep(2 * time.Second)
		require.Equal(t, "a", f.Objects()[0].Owner.Name)
	})
}

func TestFakeRefusesAFaultThatCouldNeverStrike(t *testing.T) {
	for _, what := range []st.Fault{{Call: st.Create, Mode: st.NilReply}, {Call: st.CreateBatch, Storage: "a"}, {Call: st.List, Storage: "a"}} {
		require.Panics(t, func() { st.NewFake().Inject(what) })
	}
}

//go:build linux || darwin

package metadirtest

import (
	"cmp"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

// Loss is an accident to attached storage.
type Loss struct {
	Name string
	// Kind defaults to a filesystem, and Path to its usual place.
	Kind state.StorageKind
	Path string
	// Cause returns a function that brings the data back, or nil if nothing can.
	Cause func(state.ProviderID, state.AttachmentInfo) (undo func())
}

// Move renames path, and returns a function that puts it back.
func Move(t *testing.T, path string) (undo func()) {
	require.NoError(t, os.Rename(path, path+".moved"))
	return func() {
		require.NoError(t, os.RemoveAll(path))
		require.NoError(t, os.Rename(path+".moved", path))
	}
}

// CheckLosses checks that a provisioner shows each loss as an error within ten
// seconds, and its end as quickly, with no help from retries or resyncs.
func CheckLosses(t *testing.T, model state.Model, provider storage.Provider, losses ...Loss) {
	ctx := t.Context()
	st, err := store.New(store.Config{Model: model})
	require.NoError(t, err)
	provisioner, err := storage.New(storage.Config{
		State: st.Storage(), Providers: storage.Registry{"tested": provider},
		Resync: -1, Backoff: backoff.Policy{Min: time.Hour, Max: time.Hour}, Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	defer func() { require.NoError(t, worker.Stop(provisioner)) }()

	want := map[state.Ref]state.StatusValue{}
	await := func() {
		t.Helper()
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			for ref, value := range want {
				record, _, err := st.StorageRecord(ctx, ref)
				require.NoError(t, err)
				assert.Equal(t, value, record.Status.Value, "%s: %s", ref.Name, record.Status.Message)
			}
		}, 10*time.Second, 20*time.Millisecond)
	}
	add := func(loss Loss) state.Ref {
		request := state.StorageRequest{Kind: cmp.Or(loss.Kind, state.Filesystem), Provider: "tested", Size: 4 * state.MiB}
		ref, err := st.AddStorage(ctx, store.StorageParams{Name: loss.Name, Request: request})
		require.NoError(t, err)
		require.NoError(t, st.AttachStorage(ctx, ref, store.AttachmentParams{Machine: "0", Path: loss.Path}))
		want[ref] = state.StatusAttached
		await()
		return ref
	}
	add(Loss{Name: "untouched"})
	var refs []state.Ref
	for _, loss := range losses {
		refs = append(refs, add(loss))
	}

	undos := map[state.Ref]func(){}
	for i, ref := range refs {
		record, _, err := st.StorageRecord(ctx, ref)
		require.NoError(t, err)
		undos[ref], want[ref] = losses[i].Cause(record.Info.ProviderID, *record.Attachments[0].Info), state.StatusError
	}
	await()
	for ref, undo := range undos {
		if undo != nil {
			undo()
			want[ref] = state.StatusAttached
		}
	}
	await()

	for ref := range want {
		require.NoError(t, st.RemoveStorage(ctx, ref, state.Destroy))
		require.NoError(t, st.WaitRemoved(ctx, ref))
	}
}

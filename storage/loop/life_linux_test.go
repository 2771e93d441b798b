package loop_test

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/loop"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

// host runs the real provisioner on the real store.
type host struct {
	*rig
	ctx         context.Context
	store       *store.Store
	provisioner worker.Worker
}

func newHost(t *testing.T) *host { return startHost(newRig(t)) }

func startHost(r *rig) *host {
	t := r.t
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	h := &host{rig: r, ctx: ctx}
	var err error
	h.store, err = store.New(store.Config{Model: h.model})
	require.NoError(t, err)
	h.start()
	t.Cleanup(func() {
		h.stop()
		require.NoError(t, h.store.Close())
	})
	return h
}

func (h *host) start() {
	var err error
	h.provisioner, err = storage.New(storage.Config{
		State: h.store.Storage(), Providers: storage.Registry{loop.Name: h.provider(h.model)},
		Backoff: backoff.Policy{Min: 10 * time.Millisecond, Max: 50 * time.Millisecond}, Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(h.t, err)
}

func (h *host) stop() { require.NoError(h.t, worker.Stop(h.provisioner)) }

func (h *host) add(name string, request state.StorageRequest, to store.AttachmentParams) state.Ref {
	request.Provider, to.Machine = loop.Name, "0"
	ref, err := h.store.AddStorage(h.ctx, store.StorageParams{Name: name, Request: request})
	require.NoError(h.t, err)
	require.NoError(h.t, h.store.AttachStorage(h.ctx, ref, to))
	return ref
}

func (h *host) await(ref state.Ref, status state.StatusValue, message string) (record state.Storage) {
	h.t.Helper()
	require.EventuallyWithT(h.t, func(t *assert.CollectT) {
		var err error
		record, _, err = h.store.StorageRecord(h.ctx, ref)
		require.NoError(t, err)
		require.Equal(t, status, record.Status.Value, record.Status.Message)
		require.Contains(t, record.Status.Message, message)
	}, patience, poll)
	return record
}

func (h *host) attached(ref state.Ref) (state.ProviderID, state.AttachmentInfo) {
	h.t.Helper()
	record := h.await(ref, state.StatusAttached, "")
	return record.Info.ProviderID, *record.Attachments[0].Info
}

func (h *host) remove(ref state.Ref, how state.Removal) {
	h.t.Helper()
	require.NoError(h.t, h.store.RemoveStorage(h.ctx, ref, how))
	require.NoError(h.t, h.store.WaitRemoved(h.ctx, ref))
}

// holds waits for the text, wherever the record says that the storage is.
func (h *host) holds(ref state.Ref, want string) {
	h.t.Helper()
	require.EventuallyWithT(h.t, func(t *assert.CollectT) {
		record, _, err := h.store.StorageRecord(h.ctx, ref)
		require.NoError(t, err)
		at := record.Attachments[0].Info
		require.NotNil(t, at)
		require.Contains(t, h.devices(), at.Device)
		got, err := read(*at)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}, patience, poll)
}

func (h *host) requireNoFiles() {
	h.t.Helper()
	require.NoError(h.t, filepath.WalkDir(h.dir, func(path string, entry os.DirEntry, err error) error {
		assert.True(h.t, entry.IsDir(), "%s is left", path)
		return err
	}))
}

func TestWholeLifeKeepsTheDataAndLeavesNothing(t *testing.T) {
	for _, kind := range []state.StorageKind{state.Filesystem, state.Volume} {
		t.Run(string(kind), func(t *testing.T) {
			h := newHost(t)
			ref := h.add("first", state.StorageRequest{Kind: kind, Size: size}, store.AttachmentParams{})
			id, at := h.attached(ref)
			require.Equal(t, []string{at.Device}, h.devices())
			if kind == state.Filesystem {
				require.Equal(t, filepath.Join(h.dir, string(id)), at.Path)
				var stat unix.Statfs_t
				require.NoError(t, unix.Statfs(at.Path, &stat))
				require.EqualValues(t, unix.EXT4_SUPER_MAGIC, stat.Type)
				require.ErrorIs(t, os.WriteFile(filepath.Join(at.Path, "text"), make([]byte, size), 0o600), unix.ENOSPC)
			}
			require.NoError(t, write(at, "kept"))

			h.stop()
			h.reboot()
			h.start()
			h.holds(ref, "kept")

			h.remove(ref, state.Keep)
			require.Empty(t, h.devices())
			require.Empty(t, h.mounts())
			require.FileExists(t, h.file(id))

			smaller := h.add("smaller", state.StorageRequest{Kind: kind, Size: size / 2, Import: id}, store.AttachmentParams{})
			h.await(smaller, state.StatusError, "must not be below")
			h.remove(smaller, state.Destroy)

			ref = h.add("second", state.StorageRequest{Kind: kind, Size: size, Import: id}, store.AttachmentParams{ReadOnly: true})
			_, at = h.attached(ref)
			require.Error(t, write(at, "changed"))
			h.holds(ref, "kept")
			h.remove(ref, state.Destroy)
			h.requireNoFiles()
		})
	}
}

func TestBadInputFailsItsRecordAlone(t *testing.T) {
	h := newHost(t)
	taken := filepath.Join(h.dir, "taken")
	require.NoError(t, os.Mkdir(taken, 0o700))
	require.NoError(t, unix.Mount("other", taken, "tmpfs", 0, ""))
	good := h.add("good", state.StorageRequest{Kind: state.Filesystem, Size: size}, store.AttachmentParams{ReadOnly: true})
	for _, c := range []struct {
		size          state.Size
		path, message string
	}{
		{state.MiB, "", "at least 2MiB"},
		{state.PiB, "", "of the disk"},
		{size, "../out", "must be inside"},
		{size, "taken", "already mounted"},
	} {
		ref := h.add("bad", state.StorageRequest{Kind: state.Filesystem, Size: c.size}, store.AttachmentParams{Path: c.path})
		h.await(ref, state.StatusError, c.message)
		h.remove(ref, state.Destroy)
	}
	h.attached(good)
	h.remove(good, state.Destroy)
	require.NoError(t, unix.Unmount(taken, 0), "the other mount is still there")
	h.requireNoFiles()
}

func TestImportedVolumeWithDataIsNotFormatted(t *testing.T) {
	h := newHost(t)
	ref := h.add("raw", state.StorageRequest{Kind: state.Volume, Size: size}, store.AttachmentParams{})
	id, at := h.attached(ref)
	require.NoError(t, write(at, "kept"))
	h.remove(ref, state.Keep)

	ref = h.add("files", state.StorageRequest{Kind: state.Filesystem, Size: size, Import: id}, store.AttachmentParams{})
	h.await(ref, state.StatusError, "left as it is")
	h.remove(ref, state.Keep)
	text, err := read(state.AttachmentInfo{Device: h.file(id)})
	require.NoError(t, err)
	require.Equal(t, "kept", text)
}

func TestMissingFileFailsItsItemWhichCanStillBeRemoved(t *testing.T) {
	for how, rebooted := range map[state.Removal]bool{state.Keep: true, state.Destroy: false} {
		t.Run(string(how), func(t *testing.T) {
			h := newHost(t)
			ref := h.add("lost", state.StorageRequest{Kind: state.Filesystem, Size: size}, store.AttachmentParams{})
			id, _ := h.attached(ref)
			h.stop()
			if rebooted {
				h.reboot()
			}
			require.NoError(t, os.Remove(h.file(id)))
			h.start()
			h.await(ref, state.StatusError, "backing file")
			require.NoFileExists(t, h.file(id))
			h.remove(ref, how)
			h.requireNoFiles()
		})
	}
}

package loop_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/internal/test/wrappertest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/internal/metadir"
	"github.com/chandler-go/chandler/storage/loop"
	"github.com/chandler-go/chandler/storage/storagetest"
)

func TestContract(t *testing.T) {
	newRig(t)
	wrappertest.TestProvider(t, func(t *testing.T) storagetest.Harness {
		r := newRig(t)
		return storagetest.Harness{
			Provider: r.provider(r.model), Write: write, Read: read, Reboot: r.reboot,
			Restart:   func() storage.Provider { return r.provider(r.model) },
			Neighbour: func() storage.Provider { return r.provider(newModel()) },
			Lose:      func(info state.StorageInfo) { require.NoError(t, os.Remove(r.file(info.ProviderID))) },
		}
	})
}

func TestExampleLeavesNothing(t *testing.T) {
	r := newRig(t)
	t.Setenv("TMPDIR", r.dir)
	Example()
	left, err := os.ReadDir(r.dir)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestConfigNeedsAModelAndADir(t *testing.T) {
	for _, config := range []loop.Config{{Model: newModel()}, {Dir: t.TempDir()}} {
		_, err := loop.New(config)
		require.ErrorIs(t, err, errors.NotValid)
		require.ErrorIs(t, config.Validate(), errors.NotValid)
	}
}

func TestWithoutTheRightsItIsNotSupported(t *testing.T) {
	r := newRig(t)
	a, errs := r.volume(), make(chan []error)
	go func() {
		runtime.LockOSThread() // The thread loses its permissions, and ends with the goroutine.
		dropErr := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0])
		assert.NoError(t, dropErr)
		_, createErr := r.Create(t.Context(), newItem(state.Volume))
		_, attachErr := r.Attach(t.Context(), a)
		errs <- []error{r.Validate(t.Context(), a.Item), createErr, attachErr}
	}()
	for _, err := range <-errs {
		require.ErrorIs(t, err, errors.NotSupported)
	}
}

func TestFileIsAllocatedAndItsDeviceIsLargeEnough(t *testing.T) {
	r := newRig(t)
	a := storage.Attachment{Item: newItem(state.Volume), UID: state.NewUID()}
	a.Item.Request.Size = size + 1
	info, err := r.Create(t.Context(), a.Item)
	require.NoError(t, err)
	var stat unix.Stat_t
	require.NoError(t, unix.Stat(r.file(info.ProviderID), &stat))
	require.Greater(t, stat.Blocks*512, int64(size))
	data, err := os.ReadFile(r.attach(a))
	require.NoError(t, err)
	require.Greater(t, len(data), int(size))
	r.detach(a)
}

func TestCreateThatWasCutShortIsFinishedOrClearedAway(t *testing.T) {
	r := newRig(t)
	item := r.volume().Item
	file := r.file(item.Info.ProviderID)
	require.NoError(t, os.Truncate(file, 0))
	_, err := r.Create(t.Context(), item)
	require.ErrorIs(t, err, errors.NotFound, "what was recorded is lost, not unfinished")

	item.Info = state.StorageInfo{}
	_, err = r.Create(t.Context(), item)
	require.NoError(t, err)
	info, err := os.Stat(file)
	require.NoError(t, err)
	require.EqualValues(t, size, info.Size())

	require.NoError(t, os.Truncate(file, 0))
	require.NoError(t, r.Release(t.Context(), item))
	require.NoDirExists(t, filepath.Dir(file))
}

func TestAttachmentsShareOneDeviceUntilTheLastGoes(t *testing.T) {
	r := newRig(t)
	all := make([]storage.Attachment, 6)
	volume := r.volume()
	var wg sync.WaitGroup
	for i := range all {
		all[i] = storage.Attachment{Item: volume.Item, UID: state.NewUID()}
		source := r.provider(r.model).Volumes
		wg.Go(func() {
			_, err := source.Attach(t.Context(), all[i])
			assert.NoError(t, err)
		})
	}
	wg.Wait()
	for _, a := range all {
		require.Len(t, r.devices(), 1)
		r.detach(a)
	}
	require.Empty(t, r.devices())
}

func TestAttachWaitsForTheLosetupOfAKilledHost(t *testing.T) {
	r, bin := newRig(t), t.TempDir()
	a := r.volume()
	home := filepath.Dir(r.file(a.Item.Info.ProviderID))
	lock, err := metadir.LockDir(t.Context(), home)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = r.Attach(ctx, a)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.Empty(t, r.devices())
	lock.Release()

	// It is losetup that keeps that lock when its host has gone.
	script := fmt.Sprintf("#!/bin/sh\n[ /proc/self/fd/3 -ef %q ] && grep -q FLOCK /proc/self/fdinfo/3 && echo locked\n", home)
	require.NoError(t, os.WriteFile(filepath.Join(bin, "losetup"), []byte(script), 0o700))
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	require.Equal(t, "locked", r.attach(a))
}

func TestReadOnlyVolumeTakesNoWrite(t *testing.T) {
	r := newRig(t)
	writer := r.volume()
	reader := storage.Attachment{Item: writer.Item, UID: state.NewUID(), ReadOnly: true}
	require.Error(t, write(state.AttachmentInfo{Device: r.attach(reader)}, "text"))
	_, err := r.Attach(t.Context(), writer)
	require.ErrorIs(t, err, errors.AlreadyExists)
	r.detach(writer)
	require.Len(t, r.devices(), 1)
	r.detach(reader)
	require.NoError(t, write(state.AttachmentInfo{Device: r.attach(writer)}, "text"))
	r.detach(writer)
}

func TestDeviceInUseIsNeitherDetachedNorDestroyed(t *testing.T) {
	r := newRig(t)
	a := r.volume()
	user, err := os.Open(r.attach(a))
	require.NoError(t, err)
	require.ErrorContains(t, r.Detach(t.Context(), a), "still in use")
	_, err = r.Attach(t.Context(), a)
	require.ErrorContains(t, err, "still being detached")
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	gone, err := r.Destroy(ctx, a.Item)
	require.Error(t, err)
	require.False(t, gone)
	require.FileExists(t, r.file(a.Item.Info.ProviderID))
	require.NoError(t, user.Close())
	r.detach(a)
}

func TestDeviceOfADeletedFileIsDetached(t *testing.T) {
	for name, lose := range map[string]func(file string) error{
		"the file":      os.Remove,
		"its directory": func(file string) error { return os.RemoveAll(filepath.Dir(file)) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			a := r.volume()
			r.attach(a)
			require.NoError(t, lose(r.file(a.Item.Info.ProviderID)))
			_, err := r.Attach(t.Context(), a)
			require.ErrorIs(t, err, errors.NotFound)
			r.detach(a)
			require.Empty(t, r.devices())
		})
	}
}

func TestDeviceOfAnotherFileOfTheSameNameIsLeftAlone(t *testing.T) {
	r, other := newRig(t), newRig(t)
	a := r.volume()
	_, err := other.Create(t.Context(), storage.Item{Ref: a.Item.Ref, Request: a.Item.Request})
	require.NoError(t, err)
	a.Info.Device = other.attach(a)
	require.NotEqual(t, a.Info.Device, r.attach(a))
	r.detach(a)
	require.NoError(t, os.Remove(other.file(a.Item.Info.ProviderID)))
	r.detach(a)
	require.Len(t, other.devices(), 1)
	other.detach(a)
}

func TestSymlinkForAFileIsNotFollowed(t *testing.T) {
	r := newRig(t)
	a, outside := r.volume(), filepath.Join(t.TempDir(), "outside")
	file := r.file(a.Item.Info.ProviderID)
	require.NoError(t, os.Rename(file, outside))
	require.NoError(t, os.Symlink(outside, file))
	_, err := r.Attach(t.Context(), a)
	require.ErrorIs(t, err, errors.NotValid)
	gone, err := r.Destroy(t.Context(), a.Item)
	require.NoError(t, err)
	require.True(t, gone)
	require.FileExists(t, outside)
}

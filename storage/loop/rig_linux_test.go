package loop_test

import (
	"log"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/internal/test/mounttest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/internal/metadir"
	"github.com/chandler-go/chandler/storage/internal/metadirtest"
	"github.com/chandler-go/chandler/storage/loop"
)

const (
	size     = 16 * state.MiB
	patience = 20 * time.Second
	poll     = 2 * time.Millisecond
)

func TestMain(m *testing.M) {
	metadirtest.StandInForResize2fs()
	if job := os.Getenv(growVariable); job != "" {
		log.Fatal("the host was not killed: ", runGrowJob(job))
	}
	if job := os.Getenv(attachVariable); job != "" {
		log.Fatal("the host was not killed: ", runAttachJob(job))
	}
	mounttest.Enter()
	goleak.VerifyTestMain(m)
}

// rig is a storage directory that must end with no device and no mount.
type rig struct {
	storage.Source
	t     *testing.T
	dir   string
	model state.Model
}

func newModel() state.Model {
	return state.Model{Name: "test", UUID: state.NewUID(), ControllerUUID: state.NewUID()}
}

func newItem(kind state.StorageKind) storage.Item {
	return storage.Item{Ref: state.Ref{UID: state.NewUID(), Name: "data"}, Request: state.StorageRequest{Kind: kind, Provider: loop.Name, Size: size}}
}

func newRig(t *testing.T) *rig { return newRigIn(t, t.TempDir()) }

func newRigIn(t *testing.T, dir string) *rig {
	mounttest.Require(t)
	r := &rig{t: t, dir: dir, model: newModel()}
	r.Source = r.provider(r.model).Volumes
	if err := r.Validate(t.Context(), newItem(state.Filesystem)); errors.Is(err, errors.NotSupported) {
		mounttest.Skip(t, err.Error())
	}
	t.Cleanup(func() {
		assert.Empty(t, r.mounts(), "mounts left")
		assert.Empty(t, r.devices(), "devices left")
		r.reboot()
	})
	return r
}

func (r *rig) provider(model state.Model) storage.Provider {
	provider, err := loop.New(loop.Config{Model: model, Dir: r.dir})
	require.NoError(r.t, err)
	return provider
}

func (r *rig) file(id state.ProviderID) string {
	return filepath.Join(r.dir, ".loop", string(id), string(id)+".img")
}

func (r *rig) mounts() (paths []string) {
	mounts, err := metadir.Mounts(r.dir)
	require.NoError(r.t, err)
	for _, m := range mounts {
		paths = append(paths, m.Mountpoint)
	}
	return paths
}

func (r *rig) devices() (paths []string) {
	files, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, file := range files {
		if name, _ := os.ReadFile(file); strings.HasPrefix(string(name), r.dir+"/") {
			paths = append(paths, "/dev/"+strings.Split(file, "/")[3])
		}
	}
	return paths
}

// reboot takes away the directory's mounts and devices, and no others.
func (r *rig) reboot() {
	for _, path := range r.mounts() {
		// A parallel test's child has this process's files open until its exec.
		require.Eventually(r.t, func() bool { return unix.Unmount(path, 0) == nil }, patience, poll, "unmounting %s", path)
	}
	for _, path := range r.devices() {
		device, err := os.Open(path)
		require.NoError(r.t, err)
		require.NoError(r.t, unix.IoctlSetInt(int(device.Fd()), unix.LOOP_CLR_FD, 0))
		require.NoError(r.t, device.Close())
	}
	require.Eventually(r.t, func() bool { return len(r.devices()) == 0 }, patience, poll)
}

// volume makes a raw volume, and returns an attachment that is yet to be made.
func (r *rig) volume() storage.Attachment {
	a := storage.Attachment{Item: newItem(state.Volume), UID: state.NewUID()}
	var err error
	a.Item.Info, err = r.Create(r.t.Context(), a.Item)
	require.NoError(r.t, err)
	return a
}

func (r *rig) attach(a storage.Attachment) string {
	r.t.Helper()
	info, err := r.Attach(r.t.Context(), a)
	require.NoError(r.t, err)
	return info.Device
}

func (r *rig) detach(a storage.Attachment) {
	r.t.Helper()
	require.NoError(r.t, r.Detach(r.t.Context(), a))
}

func write(at state.AttachmentInfo, text string) error {
	if at.Path != "" {
		return os.WriteFile(filepath.Join(at.Path, "text"), []byte(text), 0o600)
	}
	return os.WriteFile(at.Device, []byte(text+"\x00"), 0o600)
}

func read(at state.AttachmentInfo) (string, error) {
	if at.Path != "" {
		data, err := os.ReadFile(filepath.Join(at.Path, "text"))
		if errors.Is(err, os.ErrNotExist) {
			err = nil
		}
		return string(data), err
	}
	device, err := os.Open(at.Device)
	if err != nil {
		return "", err
	}
	defer func() { _ = device.Close() }()
	data := make([]byte, 512)
	_, err = device.ReadAt(data, 0)
	text, _, _ := strings.Cut(string(data), "\x00")
	return text, err
}

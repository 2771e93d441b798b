package ext4

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/internal/test/mounttest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/internal/metadir"
	"github.com/chandler-go/chandler/storage/internal/metadirtest"
)

func TestMain(m *testing.M) {
	metadirtest.StandInForResize2fs()
	mounttest.Enter()
	goleak.VerifyTestMain(m)
}

// rig is a mounter and a loop device of the test's own.
type rig struct {
	storage.Mounter
	t         *testing.T
	dir, file string
	device    storage.Device
}

func run(t *testing.T, name string, args ...string) string {
	t.Helper()
	out, err := metadir.Program{Name: name}.Run(t.Context(), nil, args...)
	require.NoError(t, err)
	return out
}

func newRig(t *testing.T, size state.Size, losetupArgs ...string) *rig {
	mounttest.Require(t)
	if err := supported(); err != nil {
		mounttest.Skip(t, err.Error())
	}
	if _, err := os.Stat("/dev/loop-control"); err != nil {
		mounttest.Skip(t, "needs loop devices: "+err.Error())
	}
	r := &rig{t: t, dir: t.TempDir(), file: filepath.Join(t.TempDir(), "disk")}
	var err error
	r.Mounter, err = New(Config{Dir: r.dir})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(r.file, nil, 0o600))
	require.NoError(t, os.Truncate(r.file, int64(size)))
	item := storage.Item{Ref: state.Ref{UID: state.NewUID(), Name: "data"}}
	r.device.Attachment = storage.Attachment{Item: item, UID: state.NewUID(), Path: "data"}
	r.plug(losetupArgs...)
	t.Cleanup(func() {
		mounts, err := metadir.Mounts(r.dir)
		require.NoError(t, err)
		for _, m := range mounts {
			require.NoError(t, unix.Unmount(m.Mountpoint, unix.MNT_DETACH))
		}
	})
	return r
}

// plug gives the file a device, which goes when the test ends.
func (r *rig) plug(losetupArgs ...string) {
	r.device.Path = run(r.t, "losetup", append(losetupArgs, "--find", "--show", r.file)...)
	held, err := os.Open(r.device.Path)
	require.NoError(r.t, err)
	r.t.Cleanup(func() {
		require.NoError(r.t, unix.IoctlSetInt(int(held.Fd()), unix.LOOP_CLR_FD, 0))
		require.NoError(r.t, held.Close())
	})
}

func (r *rig) path() string { return filepath.Join(r.dir, r.device.Attachment.Path) }

func (r *rig) probe() storage.Content {
	r.t.Helper()
	content, err := r.Probe(r.t.Context(), r.device)
	require.NoError(r.t, err)
	return content
}

func (r *rig) format() *rig {
	r.t.Helper()
	require.NoError(r.t, r.Format(r.t.Context(), r.device))
	return r
}

func (r *rig) mount() string {
	r.t.Helper()
	info, err := r.Mount(r.t.Context(), r.device)
	require.NoError(r.t, err)
	return info.Path
}

func (r *rig) unmount() error { return r.Unmount(r.t.Context(), r.device.Attachment) }

func (r *rig) mounts() int {
	mounts, err := metadir.Mounts(r.dir)
	require.NoError(r.t, err)
	return len(mounts)
}

// write leaves the device open, so that the data stays in its cache.
func (r *rig) write(offset int64, data string) {
	device, err := os.OpenFile(r.device.Path, os.O_WRONLY, 0)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = device.Close() })
	_, err = device.WriteAt([]byte(data), offset)
	require.NoError(r.t, err)
}

func (r *rig) bytes() []byte {
	data, err := os.ReadFile(r.device.Path)
	require.NoError(r.t, err)
	return data
}

package ext4

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/internal/test/mounttest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/internal/metadirtest"
)

// filled is a filesystem with data, which is not mounted.
type filled struct {
	*rig
	sum string
}

func newFilled(t *testing.T, size state.Size) filled {
	return fillFilesystem(newRig(t, size).format(), size)
}

func fillFilesystem(r *rig, size state.Size) filled {
	t := r.t
	if err := canGrow(); err != nil {
		mounttest.Skip(t, err.Error())
	}
	sum := metadirtest.Fill(t, r.mount(), min(size/4, state.MiB))
	require.NoError(t, r.unmount())
	return filled{r, sum}
}

func (r *rig) extend(size state.Size) {
	require.NoError(r.t, os.Truncate(r.file, int64(size)))
	run(r.t, "losetup", "--set-capacity", r.device.Path)
}

func (r *rig) grow(ctx context.Context) error {
	return r.Mounter.(storage.FilesystemGrower).GrowFilesystem(ctx, r.device)
}

func (r *rig) layout() layout {
	disk, err := openDisk(r.device.Path, os.O_RDONLY)
	require.NoError(r.t, err)
	defer disk.close()
	l, err := readLayout(disk)
	require.NoError(r.t, err)
	return l
}

func (r *rig) size() state.Size { return state.Size(r.layout().blocks * r.layout().blockSize) }

func (f filled) requireSound() {
	f.t.Helper()
	require.Equal(f.t, f.sum, metadirtest.Checksum(f.t, f.mount()))
	require.NoError(f.t, f.unmount())
	// It exits with 0 after some of the repairs that it offers.
	require.NotContains(f.t, run(f.t, "e2fsck", "-fn", f.device.Path), "? no")
	require.False(f.t, f.layout().hasErrors)
	left, err := os.ReadDir(filepath.Join(f.dir, notes))
	require.NoError(f.t, err)
	require.Empty(f.t, left)
}

func TestFilesystemGrowsAHundredfoldAndMoreAndGainsNoFiles(t *testing.T) {
	for from, to := range map[state.Size]state.Size{2 * state.MiB: 200 * state.MiB, 16 * state.MiB: 20 * state.GiB, 500 * state.MiB: 50 * state.GiB, state.GiB: 100 * state.GiB} {
		t.Run(from.String(), func(t *testing.T) {
			f := newFilled(t, from)
			f.extend(to)
			require.NoError(t, f.grow(t.Context()))
			require.Equal(t, to, f.size())
			f.requireSound()
			require.NoDirExists(t, filepath.Join(f.mount(), "lost+found"))
		})
	}
}

func TestFilesystemThatCannotUseItsLastBlocksFillsItsDevice(t *testing.T) {
	for _, start := range []state.Size{16 * state.MiB, state.GiB} {
		f := newFilled(t, start)
		for _, more := range []state.Size{512, 4 * state.KiB, 100 * state.KiB, 700 * state.KiB, 2*state.MiB + 3*state.KiB, 8*state.MiB + 200*state.KiB, 129 * state.MiB} {
			f.extend(start + more)
			require.NoError(t, f.grow(t.Context()))
			require.InEpsilon(t, uint64(start+more), uint64(f.size()), 0.05)
			require.True(t, f.layout().fills(int64(start+more)), "%s and %s", start, more)
		}
		f.mount()
		require.NoError(t, f.grow(t.Context()), "it must not ask for a restart")
	}
}

func TestMountedFilesystemGrowsOnlyAsTheKernelAllows(t *testing.T) {
	var sets [2]unix.CapUserData
	require.NoError(t, unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]))
	for _, readOnly := range []bool{false, true} {
		f := newFilled(t, 16*state.MiB)
		f.device.Attachment.ReadOnly = readOnly
		f.mount()
		f.extend(64 * state.MiB)
		err := f.grow(t.Context())
		if readOnly || sets[0].Effective&(1<<unix.CAP_SYS_RESOURCE) == 0 {
			require.ErrorIs(t, err, storage.ErrInUse)
			require.NotErrorIs(t, err, unix.ENOTTY, "the kernel must know the request")
			require.Equal(t, 16*state.MiB, f.size())
			require.NoError(t, f.unmount())
			err = f.grow(t.Context())
		}
		require.NoError(t, err)
		require.Greater(t, metadirtest.Capacity(t, f.mount()), 48*state.MiB)
		f.requireSound()
	}
}

func TestFilesystemThatIsMountedInAnotherNamespaceIsNotTouched(t *testing.T) {
	f := newFilled(t, 16*state.MiB)
	path := f.mount()
	other := exec.CommandContext(t.Context(), "sleep", "600")
	other.SysProcAttr = &unix.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
	require.NoError(t, other.Start())
	t.Cleanup(func() { _ = other.Wait() })
	require.NoError(t, unix.Unmount(path, 0))
	f.extend(64 * state.MiB)
	require.ErrorIs(t, f.grow(t.Context()), storage.ErrInUse)
	require.Equal(t, 16*state.MiB, f.size())
}

func TestJournalIsReplayedBeforeAGrowth(t *testing.T) {
	f := newFilled(t, 16*state.MiB)
	path := f.mount()
	f.sum = metadirtest.Fill(t, path, state.MiB)
	shutDown(t, path)
	require.NoError(t, f.unmount())
	require.Contains(t, run(t, "dumpe2fs", "-h", f.device.Path), "needs_recovery")

	f.extend(64 * state.MiB)
	require.NoError(t, f.grow(t.Context()))
	f.requireSound()
	require.NoDirExists(t, filepath.Join(f.mount(), "lost+found"))
}

func TestSlightDamageIsRepairedBeforeAGrowth(t *testing.T) {
	f := newFilled(t, 16*state.MiB)
	run(t, "debugfs", "-w", "-R", "set_inode_field <2> links_count 9", f.device.Path)
	run(t, "debugfs", "-w", "-R", "set_super_value state 3", f.device.Path)
	f.extend(64 * state.MiB)
	f.mount()
	require.ErrorContains(t, f.grow(t.Context()), "only after a check")
	require.NoError(t, f.unmount())
	require.NoError(t, f.grow(t.Context()))
	require.Equal(t, 64*state.MiB, f.size())
	f.requireSound()
}

func TestBadlyDamagedFilesystemIsLeftAsItIs(t *testing.T) {
	f := newFilled(t, 16*state.MiB)
	run(t, "debugfs", "-w", "-R", "clri <2>", f.device.Path)
	f.extend(24 * state.MiB)
	before := f.bytes()
	for range 2 {
		err := f.grow(t.Context())
		require.ErrorIs(t, err, errors.NotValid)
		require.ErrorContains(t, err, "damaged beyond a safe repair")
	}
	// e2fsck marks the superblock as having errors.
	require.True(t, string(before[2*superblock:]) == string(f.bytes()[2*superblock:]), "it was changed")
}

func TestGrowthThatCannotWorkIsRefusedBeforeItAsksForARestart(t *testing.T) {
	f := newFilled(t, 16*state.MiB)
	f.mount()
	f.extend(64 * state.MiB)
	file, err := os.Open(f.file)
	require.NoError(t, err)
	defer func() { require.NoError(t, file.Close()) }()
	g := storage.Growth{Item: storage.Item{Request: state.StorageRequest{Kind: state.Filesystem}}, Size: state.PiB}
	require.ErrorContains(t, ValidateGrowth(g, file), "must be at most 8TiB")

	installed := resize2fs
	defer func() { resize2fs = installed }()
	resize2fs.Name = "missing-resize2fs"
	require.ErrorIs(t, ValidateGrowth(g, file), errors.NotSupported)
	require.ErrorContains(t, f.grow(t.Context()), "install e2fsprogs")
}

func TestResize2fsOutlivesItsContextAndKeepsOtherCallsWaiting(t *testing.T) {
	f, pause := newFilled(t, 16*state.MiB), metadirtest.NewPause(t)
	f.extend(64 * state.MiB)
	pause.Before(5)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	failed := make(chan error, 1)
	go func() { failed <- f.grow(ctx) }()
	require.True(t, pause.Wait())
	cancel()
	require.ErrorIs(t, <-failed, context.Canceled)

	require.ErrorIs(t, f.grow(ctx), errors.NotYetAvailable)
	_, err := f.Probe(ctx, f.device)
	require.ErrorIs(t, err, errors.NotYetAvailable)
	_, err = f.Mount(ctx, f.device)
	require.ErrorIs(t, err, errors.NotYetAvailable)

	pause.Resume()
	require.Eventually(t, func() bool { _, err := f.Probe(t.Context(), f.device); return err == nil }, time.Minute, time.Millisecond)
	require.Equal(t, 64*state.MiB, f.size())
	f.requireSound()
}

// killGrowth reports whether resize2fs got as far as the write.
func (f filled) killGrowth(pause metadirtest.Pause, write int) bool {
	pause.Before(write)
	failed := make(chan error, 1)
	go func() { failed <- f.grow(f.t.Context()) }()
	if !pause.Wait() {
		require.NoError(f.t, <-failed)
		return false
	}
	pause.Kill()
	require.Error(f.t, <-failed)
	return true
}

var killStride = flag.Int("kill.stride", 7, "how many writes of resize2fs lie between two kills")

func TestResize2fsThatIsKilledLosesNothing(t *testing.T) {
	// Neither has a backup superblock where e2fsck looks for one.
	for _, size := range []state.Size{16 * state.MiB, 64 * state.MiB} {
		for write, killed := 3, true; killed && !t.Failed(); write += *killStride {
			killed = false
			t.Run(fmt.Sprint(size, "/", write), func(t *testing.T) {
				f := newFilled(t, size)
				f.extend(8 * size)
				killed = f.killGrowth(metadirtest.NewPause(t), write)
				require.True(t, killed || write > 5)
				require.Equal(t, storage.Mountable, f.probe())
				if givenUp := write%2 == 0; givenUp {
					f.requireSound()
				}
				require.NoError(t, f.grow(t.Context()))
				require.Equal(t, 8*size, f.size())
				f.requireSound()
			})
		}
	}
}

func TestDamageAfterAKilledMoveIsLeftForAPerson(t *testing.T) {
	f := newFilled(t, 2*state.MiB)
	// Only an earlier release writes such a note.
	require.NoError(t, f.Mounter.(mounter).writeGrowthNote(t.Context(), f.layout(), growthNote{LastMount: f.layout().lastMount, Moves: true}))
	run(t, "debugfs", "-n", "-w", "-R", "clri <2>", f.device.Path)
	_, err := f.Mount(t.Context(), f.device)
	require.ErrorContains(t, err, "after a growth that did not finish: the filesystem")
}

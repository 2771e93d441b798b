package tmpfs_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage/internal/metadir"
	"github.com/chandler-go/chandler/storage/internal/metadirtest"
)

func TestGrowthIsBoundByMemoryAndLastsThroughAnImport(t *testing.T) {
	r := newRig(t)
	metadirtest.CheckSizes(t, r.Source, r.Made("").Item, "of memory")
}

func TestGrowthUnderAReaderChangesOnlyTheSizeAndLastsThroughAReboot(t *testing.T) {
	r := newRig(t)
	a := r.Made("")
	a.ReadOnly = true
	at, err := r.Attach(t.Context(), a)
	require.NoError(t, err)
	home := r.Dir + "/.tmpfs/" + string(a.Item.Info.ProviderID)
	sum := metadirtest.Fill(t, home, 512*state.KiB)
	require.NoError(t, os.Chown(home, 1234, 5678))
	require.NoError(t, os.Chmod(home, 0o750))
	require.NoError(t, unix.Mount("", home, "", unix.MS_REMOUNT|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC|unix.MS_NOATIME, "nr_inodes=999"))
	settings := func() (text string) {
		mounts, err := metadir.Mounts(r.Dir)
		require.NoError(t, err)
		for _, m := range mounts {
			var stat unix.Stat_t
			require.NoError(t, unix.Stat(m.Mountpoint, &stat))
			text += fmt.Sprintln(m.ID, m.Options, m.VFSOptions, stat.Uid, stat.Gid, stat.Mode)
		}
		return text
	}
	before := settings()
	open, err := os.Open(at.Path)
	require.NoError(t, err)

	require.NoError(t, metadirtest.Grow(t, r.Source, a.Item, 4*state.MiB))
	require.NoError(t, open.Close())
	require.Equal(t, 4*state.MiB, metadirtest.Capacity(t, at.Path))
	require.Equal(t, strings.ReplaceAll(before, "size=1024k", "size=4096k"), settings())
	require.Equal(t, sum, metadirtest.Checksum(t, at.Path))

	r.Harness.Reboot()
	_, err = r.Harness.Restart().Filesystems.Attach(t.Context(), a)
	require.NoError(t, err)
	require.Equal(t, 4*state.MiB, metadirtest.Capacity(t, at.Path))
}

func TestRemountThatACrashKeptFromItsTagIsNotShrunk(t *testing.T) {
	r := newRig(t)
	a := r.Attached("")
	require.NoError(t, unix.Mount("", a.Info.Path, "", unix.MS_REMOUNT, "size=8m"))
	require.NoError(t, metadirtest.Grow(t, r.Source, a.Item, 2*state.MiB))
	require.Equal(t, 8*state.MiB, metadirtest.Capacity(t, a.Info.Path))
}

package ext4

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
)

const testSize = 8 * state.MiB

func TestNewFilesystemIsSoundEmptyAndWritable(t *testing.T) {
	for name, r := range map[string]*rig{
		"smallest":      newRig(t, minSize),
		"large sectors": newRig(t, testSize, "--sector-size", "4096"),
		"large":         newRig(t, 256*state.GiB),
	} {
		require.Equal(t, storage.Blank, r.probe(), name)
		require.Equal(t, storage.Mountable, r.format().probe(), name)
		require.Contains(t, run(t, "dumpe2fs", "-h", r.device.Path), "has_journal", name)
		entries, err := os.ReadDir(r.mount())
		require.NoError(t, err)
		require.Empty(t, entries, name)
		// The check would otherwise ask to make this.
		require.NoError(t, os.Mkdir(filepath.Join(r.path(), "lost+found"), 0o700))
		require.NoError(t, r.unmount())
		run(t, "e2fsck", "-fn", r.device.Path)

		var stat unix.Stat_t
		require.NoError(t, unix.Stat(r.file, &stat))
		require.Less(t, stat.Blocks*512, int64(32*state.MiB), "%s: the file stays sparse", name)
	}
}

func TestDeviceThatHoldsAnythingIsNeverFormatted(t *testing.T) {
	for name, fill := range map[string]func(*rig){
		"first byte":  func(r *rig) { r.write(0, "x") },
		"middle byte": func(r *rig) { r.write(int64(testSize)/2+7, "x") },
		"last byte":   func(r *rig) { r.write(int64(testSize)-1, "x") },
		"ext2":        func(r *rig) { run(r.t, "mkfs.ext2", "-q", r.device.Path) },
		"partitions": func(r *rig) {
			r.write(446, "\x00\x00\x00\x00\x83\x00\x00\x00\x00\x08\x00\x00\x00\x08\x00\x00")
			r.write(510, "\x55\xaa")
		},
		"a used filesystem with no signature": func(r *rig) {
			require.NoError(r.t, os.WriteFile(filepath.Join(r.format().mount(), "file"), []byte("data"), 0o600))
			require.NoError(r.t, r.unmount())
			r.write(superblock, strings.Repeat("\x00", sector))
		},
		"a device that is read whole": func(r *rig) {
			r.write(int64(testSize)-1, "x")
			require.NoError(r.t, os.Remove(r.file))
		},
		"another sparse file of the same name": func(r *rig) {
			r.write(int64(testSize)-1, "x")
			require.NoError(r.t, os.Remove(r.file))
			require.NoError(r.t, os.WriteFile(r.file+" (deleted)", nil, 0o600))
			require.NoError(r.t, os.Truncate(r.file+" (deleted)", int64(testSize)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, testSize)
			fill(r)
			require.Equal(t, storage.Foreign, r.probe())
			before := r.bytes()
			require.ErrorIs(t, r.Format(t.Context(), r.device), errors.NotValid)
			require.True(t, bytes.Equal(before, r.bytes()), "the device was changed")
		})
	}
}

func TestWrittenZerosAreBlank(t *testing.T) {
	r := newRig(t, testSize)
	r.write(4096, strings.Repeat("\x00", 3*chunk))
	require.Equal(t, storage.Blank, r.probe())
	require.NoError(t, os.Remove(r.file))
	require.Equal(t, storage.Blank, r.probe(), "when read whole")
}

func TestFilesystemIsNotFormattedTwice(t *testing.T) {
	r := newRig(t, testSize).format()
	require.ErrorIs(t, r.Format(t.Context(), r.device), errors.NotValid)
}

func TestWhatCannotBeAFilesystemIsRefused(t *testing.T) {
	r := newRig(t, state.MiB)
	require.ErrorIs(t, r.Format(t.Context(), r.device), errors.NotValid)
	_, err := r.Probe(t.Context(), storage.Device{Path: r.file})
	require.ErrorIs(t, err, errors.NotValid)
	_, err = r.Probe(t.Context(), storage.Device{Path: r.file + "-missing"})
	require.ErrorIs(t, err, os.ErrNotExist)
}

// crashing is a disk that loses power once it has taken some sectors of data.
type crashing struct {
	*disk
	left int
}

func (c *crashing) WriteAt(data []byte, offset int64) (int, error) {
	for i := 0; i < len(data); i += sector {
		if len(bytes.Trim(data[i:i+sector], "\x00")) == 0 {
			continue
		}
		if c.left--; c.left < 0 {
			return i, unix.EIO
		}
		if _, err := c.disk.WriteAt(data[i:i+sector], offset+int64(i)); err != nil {
			return i, err
		}
	}
	return len(data), nil
}

// cutShort formats until so many sectors are written, and returns how many were.
func (r *rig) cutShort(sectors int) int { return r.writeImage(sectors, (*disk).selectFormatOptions) }

// formatAsReleased writes the filesystem that the first two releases made.
func (r *rig) formatAsReleased() *rig {
	r.writeImage(math.MaxInt, (*disk).selectReleasedFormatOptions)
	return r
}

func (r *rig) writeImage(sectors int, selectOptions func(*disk) []string) int {
	disk, err := openDisk(r.device.Path, os.O_RDWR)
	require.NoError(r.t, err)
	defer disk.close()
	image, err := makeImage(r.t.Context(), disk, r.device.Attachment.Item, selectOptions(disk))
	require.NoError(r.t, err)
	defer func() { _ = image.Close() }()
	to := &crashing{disk, sectors}
	err = copyImage(r.t.Context(), to, image, disk.size)
	require.Equal(r.t, to.left < 0, err != nil)
	return sectors - max(to.left, 0)
}

func TestFormatThatWasCutShortIsFinished(t *testing.T) {
	all := newRig(t, testSize).cutShort(1 << 30)
	for _, sectors := range []int{1, all / 2, all - 1} {
		t.Run(fmt.Sprint(sectors, " sectors"), func(t *testing.T) {
			r := newRig(t, testSize)
			r.cutShort(sectors)
			require.NotEmpty(t, bytes.Trim(r.bytes(), "\x00"))
			require.Equal(t, storage.Blank, r.probe())
			require.NoError(t, os.Mkdir(filepath.Join(r.format().mount(), "lost+found"), 0o700))
			require.NoError(t, r.unmount())
			run(t, "e2fsck", "-fn", r.device.Path)
		})
	}
	t.Run("by an earlier release", func(t *testing.T) {
		r := newRig(t, testSize)
		r.writeImage(20, (*disk).selectReleasedFormatOptions)
		require.Equal(t, storage.Blank, r.probe())
		require.NotContains(t, run(t, "e2fsck", "-fn", r.format().device.Path), "Fix? no")
		r.mount()
	})
	t.Run("unless anything was written since", func(t *testing.T) {
		r := newRig(t, testSize)
		r.cutShort(all - 1)
		r.write(int64(testSize)-1, "x")
		require.Equal(t, storage.Foreign, r.probe())
	})
}

func TestSameVolumeGetsTheSameImageAtAnyTime(t *testing.T) {
	r := newRig(t, testSize).format()
	for line := range strings.Lines(run(t, "dumpe2fs", "-h", r.device.Path) + "\n" + run(t, "debugfs", "-R", "stat /", r.device.Path)) {
		if strings.Contains(line, "time:") && !strings.Contains(line, "n/a") || strings.Contains(line, "created:") {
			require.Regexp(t, "Dec 31 .* 2019|Jan  1 .* 2020", line)
		}
	}
	twin := newRig(t, testSize)
	twin.device.Attachment.Item = r.device.Attachment.Item
	require.True(t, bytes.Equal(r.bytes(), twin.format().bytes()))
}

func TestMkfsThatOutlivesItsCallCannotTouchTheDevice(t *testing.T) {
	r, bin := newRig(t, testSize), t.TempDir()
	var pipes [2]string
	for i := range pipes {
		pipes[i] = filepath.Join(bin, fmt.Sprint("pipe", i))
		require.NoError(t, unix.Mkfifo(pipes[i], 0o600))
	}
	// The child waits for leave, formats what it was given, and says how that went.
	script := fmt.Sprintf("#!/bin/sh\n(read _ <%s; PATH=/usr/sbin:/sbin:$PATH mke2fs -F \"$@\"; echo $? >%s) >/dev/null 2>&1 &\nexit 1\n", pipes[0], pipes[1])
	require.NoError(t, os.WriteFile(filepath.Join(bin, mkfs.Name), []byte(script), 0o700))
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	require.Error(t, r.Format(t.Context(), r.device))
	leave, err := os.OpenFile(pipes[0], os.O_WRONLY, 0)
	require.NoError(t, err)
	defer func() { _ = leave.Close() }()
	require.NoError(t, os.Remove(filepath.Join(bin, mkfs.Name)))

	require.NoError(t, os.WriteFile(filepath.Join(r.format().mount(), "file"), []byte("kept"), 0o600))
	require.NoError(t, r.unmount())
	require.NoError(t, leave.Close())
	status, err := os.ReadFile(pipes[1])
	require.NoError(t, err)
	require.Equal(t, "0\n", string(status))
	require.FileExists(t, filepath.Join(r.mount(), "file"))
}

func TestProbeThatIsCancelledProvesNothing(t *testing.T) {
	r := newRig(t, testSize)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	content, err := r.Probe(ctx, r.device)
	require.ErrorIs(t, err, context.Canceled)
	require.Empty(t, content)
}

func TestProgramsAreFoundOutsidePathOrSaidToBeMissing(t *testing.T) {
	r := newRig(t, testSize)
	t.Setenv("PATH", t.TempDir())
	r.format()

	defer func(name string) { mkfs.Name = name }(mkfs.Name)
	mkfs.Name = "mkfs.absent"
	_, probeErr := r.Probe(t.Context(), r.device)
	_, mountErr := r.Mount(t.Context(), r.device)
	item := storage.Item{Request: state.StorageRequest{Kind: state.Filesystem, Size: testSize}}
	for _, err := range []error{Validate(item), probeErr, r.Format(t.Context(), r.device), mountErr} {
		require.ErrorIs(t, err, errors.NotSupported)
		require.ErrorContains(t, err, "install e2fsprogs")
	}
	item.Request.Kind = state.Volume
	require.NoError(t, Validate(item))
}

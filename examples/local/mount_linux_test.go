package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/internal/test/mounttest"
)

// mountsIn returns the type of each mount under dir, by path.
func mountsIn(t *testing.T, dir string) map[string]string {
	t.Helper()
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	require.NoError(t, err)
	types := map[string]string{}
	for _, m := range mounts {
		types[m.Mountpoint] = m.FSType
	}
	return types
}

// loopsIn returns the loop devices whose files are under dir.
func loopsIn(t *testing.T, dir string) (devices []string) {
	t.Helper()
	files, err := filepath.Glob("/sys/block/loop*/loop/backing_file")
	require.NoError(t, err)
	for _, file := range files {
		if backing, _ := os.ReadFile(file); strings.HasPrefix(string(backing), dir+"/") {
			devices = append(devices, "/dev/"+strings.Split(file, "/")[3])
		}
	}
	return devices
}

func requireLoops(t *testing.T) {
	t.Helper()
	mounttest.Require(t)
	if _, err := os.Stat("/dev/loop-control"); err != nil {
		mounttest.Skip(t, "needs loop devices: "+err.Error())
	}
}

// reboot takes away the mounts and loop devices under dir.
func reboot(t *testing.T, dir string) {
	t.Helper()
	for path := range mountsIn(t, dir) {
		assert.NoError(t, unix.Unmount(path, unix.MNT_DETACH))
	}
	for _, device := range loopsIn(t, dir) {
		out, err := exec.Command("losetup", "--detach", device).CombinedOutput()
		assert.NoError(t, err, "%s", out)
	}
}

func TestLoopAndTmpfsGoThroughTheirLivesAndLeaveNothing(t *testing.T) {
	requireLoops(t)
	t.Parallel()
	h := example.New(t)
	t.Cleanup(func() { reboot(t, h.Dir) })
	model := func(scale int) string {
		return header + counting("disk", scale, "{provider: loop, size: 32MiB}") +
			counting("ram", scale, "{provider: tmpfs, size: 1MiB, on-remove: destroy}")
	}
	both := func(s host.Status) []int { return []int{visit(t, s, "disk", 0), visit(t, s, "ram", 0)} }

	h.WriteModel(model(1))
	running := h.Start()
	status := running.WaitConverged()
	disk, ram := filesystem(status, "disk/data/0"), filesystem(status, "ram/data/0")
	mounted := map[string]string{disk.Path: "ext4", ram.Path: "tmpfs"}
	require.Subset(t, mountsIn(t, h.Dir), mounted)
	assert.Equal(t, []int{1, 1}, both(status))
	assert.ErrorIs(t, os.WriteFile(filepath.Join(ram.Path, "big"), make([]byte, 2*ram.Size), 0o600), unix.ENOSPC)
	require.NoError(t, os.Remove(filepath.Join(ram.Path, "big")))

	running.Apply(model(0))
	assert.NotContains(t, mountsIn(t, h.Dir), disk.Path)
	assert.Equal(t, []int{2, 2}, both(running.Apply(model(1))), "after scaling down and up")

	running.Kill()
	running = h.Start()
	assert.Equal(t, []int{3, 3}, both(running.WaitConverged()), "after kill -9")
	assert.Len(t, loopsIn(t, h.Dir), 1)

	running.Kill()
	h.Eventually("the units have died", func() bool { return len(h.Units()) == 0 })
	reboot(t, h.Dir)
	h.Eventually("the device has gone", func() bool { return len(loopsIn(t, h.Dir)) == 0 })
	running = h.Start()
	assert.Equal(t, []int{4, 1}, both(running.WaitConverged()), "after a reboot, which empties memory")
	assert.Subset(t, mountsIn(t, h.Dir), mounted)

	running.Apply(nothing)
	assert.Empty(t, mountsIn(t, h.Dir))
	assert.Empty(t, loopsIn(t, h.Dir))
	disposable := strings.Replace(importAdvice(running, disk.Name), "}", ", on-remove: destroy}", 1)
	assert.Equal(t, 5, visit(t, running.Apply(header+counting("heir", 1, disposable)), "heir", 0))

	assert.Empty(t, running.Apply(nothing).Filesystems)
	assert.Empty(t, mountsIn(t, h.Dir))
	assert.Empty(t, loopsIn(t, h.Dir))
	require.NoError(t, filepath.WalkDir(filepath.Join(h.DataDir, "storage"), func(path string, _ os.DirEntry, err error) error {
		assert.NotContains(t, path, string(disk.ID))
		assert.NotContains(t, path, string(ram.ID))
		return err
	}))
}

func TestLoopAndTmpfsGrowWithTheirData(t *testing.T) {
	t.Parallel()
	for provider, needs := range map[string]func(*testing.T){"loop": requireLoops, "tmpfs": func(t *testing.T) { mounttest.Require(t) }} {
		t.Run(provider, func(t *testing.T) {
			needs(t)
			t.Parallel()
			h := example.New(t)
			t.Cleanup(func() { reboot(t, h.Dir) })
			path := grows(t, h, provider).Path
			assert.NoError(t, os.WriteFile(filepath.Join(path, "big"), make([]byte, 40<<20), 0o600), "it holds more than it did")
		})
	}
}

func TestAbortedFilesystemIsMountedAgainUnderARunningOrRestartedHost(t *testing.T) {
	requireLoops(t)
	t.Parallel()
	h := example.New(t)
	t.Cleanup(func() { reboot(t, h.Dir) })
	h.WriteModel(header + counting("web", 2, "{provider: loop, size: 8MiB}"))
	running := h.Start()
	status := running.WaitConverged()
	visitBoth := func(s host.Status) []int { return []int{visit(t, s, "web", 0), visit(t, s, "web", 1)} }
	abortBoth := func() {
		for path := range mountsIn(t, h.Dir) {
			output, err := exec.Command("sync", "--file-system", path).CombinedOutput()
			require.NoError(t, err, "%s", output)
		}
		for _, device := range loopsIn(t, h.Dir) {
			require.NoError(t, os.WriteFile("/sys/fs/ext4/"+filepath.Base(device)+"/trigger_fs_error", []byte("test"), 0o600))
		}
	}
	require.Equal(t, []int{1, 1}, visitBoth(status))

	abortBoth()
	status = running.WaitStatus("both units have new processes", func(s host.Status) bool {
		previous, units := status.Applications["web"].Units, s.Applications["web"].Units
		return s.Converged && len(units) == 2 && units[0].Data["pid"] != previous[0].Data["pid"] && units[1].Data["pid"] != previous[1].Data["pid"]
	})
	running.WaitOutput(regexp.MustCompile("the filesystem has aborted"))
	require.Equal(t, []int{2, 2}, visitBoth(status))

	running.Kill()
	abortBoth()
	assert.Equal(t, []int{3, 3}, visitBoth(h.Start().WaitConverged()))
}

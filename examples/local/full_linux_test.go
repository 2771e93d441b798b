package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/examples/internal/hosttest"
	"github.com/chandler-go/chandler/internal/test/mounttest"
	"github.com/chandler-go/chandler/state"
)

func hostOn(t *testing.T, disk mounttest.Disk) *hosttest.Host {
	h := example.New(t)
	h.DataDir = filepath.Join(disk.Dir, "data")
	t.Cleanup(func() { reboot(t, h.DataDir) })
	return h
}

func TestHostOnAFullDiskStartsClosesPortsAndRemoves(t *testing.T) {
	t.Parallel()
	mounttest.EachDisk(t, 32, func(t *testing.T, disk mounttest.Disk) {
		h, port, otherPort := hostOn(t, disk), hosttest.FreePort(t), hosttest.FreePort(t)
		hog := server("hog", 1, "hello", on(port)) + "    storage: {data: {size: 1MiB, on-remove: destroy}}\n"
		kept := counting("kept", 1, "{size: 1MiB}") + counting("ram", 1, "{provider: tmpfs, size: 1MiB}")
		h.WriteModel(header + hog + kept + server("web", 1, "hello", on(otherPort)))
		running := h.Start()
		status := running.WaitConverged()
		require.Equal(t, 1, visit(t, status, "kept", 0))
		data := filesystem(status, "hog/data/0").Path
		require.NoError(t, os.WriteFile(filepath.Join(data, "junk"), make([]byte, 1<<19), 0o600))

		makeRoom := disk.Fill()
		running.Stop(syscall.SIGTERM)
		running = h.Start()
		assert.True(t, running.WaitConverged().Operator.Authenticated)
		assert.Zero(t, h.Run("advertise", "-data", h.DataDir).Code, "the owner has the new token")
		tags, err := os.ReadFile(filepath.Join(h.DataDir, "local-broker", "logs", "web", ".tags"))
		require.NoError(t, err)
		assert.NotEmpty(t, tags)

		web := server("web", 1, "hello", "false")
		running.Apply(header + hog + kept + web)
		assert.True(t, hosttest.IsFree(otherPort))
		running.Apply(header + hog + web)
		advice := importAdvice(running, "kept/data/0")
		running.Kill()

		h.WriteModel(header + web)
		running = h.Start()
		assert.NotContains(t, running.WaitConverged().Applications, "hog")
		assert.True(t, hosttest.IsFree(port))
		assert.False(t, slices.ContainsFunc(h.Units(), func(unit string) bool { return strings.HasPrefix(unit, "hog") }))
		assert.NoDirExists(t, data)

		makeRoom()
		assert.Equal(t, 2, visit(t, running.Apply(header+counting("heir", 1, advice)), "heir", 0))
		running.Stop(syscall.SIGTERM)
	})
}

func TestHostOnAFullDiskRemovesThoughItCannotMakeItsOwnFiles(t *testing.T) {
	t.Parallel()
	mounttest.EachDisk(t, 32, func(t *testing.T, disk mounttest.Disk) {
		h := hostOn(t, disk)
		h.WriteModel(header + counting("hog", 1, "{size: 1MiB, on-remove: destroy}") + counting("disk", 1, "{provider: loop, size: 16MiB}"))
		running := h.Start()
		data := filesystem(running.WaitConverged(), "hog/data/0").Path
		running.Kill()
		for _, name := range []string{"place", "login-api", "local-broker/bin", "local-broker/agents", "local-broker/logs"} {
			require.NoError(t, os.RemoveAll(filepath.Join(h.DataDir, name)))
		}
		disk.Fill()

		h.WriteModel(nothing)
		running = h.Start()
		running.WaitOutput(regexp.MustCompile(`running without the model's agent; free some disk space`))
		running.WaitStatus("the applications have gone", func(s host.Status) bool { return len(s.Applications) == 0 })
		assert.NoDirExists(t, data)
		assert.Contains(t, importAdvice(running, "disk/data/0"), "provider: loop")
		assert.Empty(t, loopsIn(t, h.DataDir))
	})
}

func TestFilesystemThatAbortsOnAFullDiskIsAnErrorAndThenRecovers(t *testing.T) {
	requireLoops(t)
	t.Parallel()
	mounttest.EachDisk(t, 128, func(t *testing.T, disk mounttest.Disk) {
		h := hostOn(t, disk)
		h.WriteModel(header + counting("web", 1, "{provider: loop, size: 64MiB}"))
		running := h.Start()
		status := running.WaitConverged()
		require.Equal(t, 1, visit(t, status, "web", 0))
		data := filesystem(status, "web/data/0")
		running.Stop(syscall.SIGTERM)

		// The second release left the file sparse.
		reboot(t, h.DataDir)
		h.Eventually("the device is detached", func() bool { return len(loopsIn(t, h.DataDir)) == 0 })
		image := filepath.Join(h.DataDir, "storage", ".loop", string(data.ID), string(data.ID)+".img")
		output, err := exec.Command("cp", "--sparse=always", image, image+".sparse").CombinedOutput()
		require.NoError(t, err, "%s", output)
		require.NoError(t, os.Rename(image+".sparse", image))
		stopFilling := disk.Fill()
		running = h.Start()
		running.WaitStatus("it is attached with a warning", func(s host.Status) bool {
			return strings.Contains(filesystem(s, data.Name).Message, "not reserved")
		})

		root, err := os.Open(data.Path)
		require.NoError(t, err)
		for i := 0; syscall.Mkdirat(int(root.Fd()), strconv.Itoa(i), 0o700) == nil; i++ {
			require.Less(t, i, 1000, "the filesystem did not abort")
			_ = root.Sync()
		}
		require.NoError(t, root.Close())
		status = running.WaitStatus("web is an error", func(s host.Status) bool { return s.Applications["web"].Status == state.StatusError })
		assert.False(t, status.Converged)

		stopFilling()
		status = running.WaitConverged()
		assert.Empty(t, filesystem(status, data.Name).Message)
		assert.Equal(t, 2, visit(t, status, "web", 0))
		running.Stop(syscall.SIGTERM)
	})
}

//go:build linux || darwin

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/examples/internal/hosttest"
	"github.com/chandler-go/chandler/state"
)

func stateFileOf(h *hosttest.Host) string { return filepath.Join(h.DataDir, "state.db") }

// cp runs the program, as a user would.
func cp(t *testing.T, args ...string) {
	t.Helper()
	out, err := exec.Command("cp", args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
}

func withStatus(status host.Status, value state.StatusValue) []host.Filesystem {
	return slices.DeleteFunc(slices.Clone(status.Filesystems), func(f host.Filesystem) bool { return f.Status != value })
}

var advicePart = regexp.MustCompile(`\{.*\}`)

// checkRestore restores a state file that is older than some storage, whose
// on-remove is destroy.
func checkRestore(t *testing.T, h *hosttest.Host, data string) {
	older := header + counting("old", 1, "{size: 1MiB}")
	h.WriteModel(older)
	running := h.Start()
	recorded := filesystem(running.WaitConverged(), "old/data/0")
	backup := filepath.Join(h.Dir, "backup")
	cp(t, stateFileOf(h), backup)
	status := running.Apply(older + counting("web", 1, data))
	newer := filesystem(status, "web/data/0")
	require.Equal(t, 1, visit(t, status, "web", 0))
	running.Stop(syscall.SIGTERM)

	cp(t, backup, stateFileOf(h))
	running = h.Start()
	status = running.WaitStatus("web waits for the import", func(s host.Status) bool {
		return strings.Contains(s.Applications["web"].Message, string(newer.ID)) && len(withStatus(s, host.StatusOrphaned)) > 0
	})
	orphans := withStatus(status, host.StatusOrphaned)
	require.Len(t, orphans, 1)
	newer.Path, newer.Condition = "", orphans[0].Condition
	assert.Equal(t, newer, orphans[0])
	assert.Regexp(t, `web/data/0\|orphaned\|.*import: `+string(newer.ID), running.Page())
	running.WaitOutput(regexp.MustCompile(`web/data/0: orphaned: .*import: ` + string(newer.ID)))

	heir := counting("heir", 1, strings.Replace(advicePart.FindString(orphans[0].Message), "}", ", on-remove: destroy}", 1))
	h.WriteModel(older + heir + counting("thief", 1, "{size: 1MiB, import: "+string(recorded.ID)+"}"))
	status = running.WaitStatus("one import is done and one refused", func(s host.Status) bool {
		return s.Applications["heir"].Status == state.StatusActive && filesystem(s, "thief/data/0").Status == state.StatusError
	})
	assert.Contains(t, filesystem(status, "thief/data/0").Message, "belongs to old/data/0")
	assert.Equal(t, 2, visit(t, status, "heir", 0))
	assert.Empty(t, withStatus(status, host.StatusOrphaned))
	assert.Equal(t, []host.Filesystem{recorded}, running.Apply(older).Filesystems)
}

func TestStorageNewerThanARestoredStateFileIsListedAndImported(t *testing.T) {
	t.Parallel()
	checkRestore(t, example.New(t), "{size: 1MiB, on-remove: destroy}")
}

var recoverLine = regexp.MustCompile("`chandler (recover [^`]*)`")

func TestDeletedStateFileIsRefusedAndTheDataRecovered(t *testing.T) {
	t.Parallel()
	const small = "{size: 1MiB}"
	for name, releasing := range map[string]bool{"in use": false, "released": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h, running := startCounting(t, counting("web", 1, small))
			require.Equal(t, 1, visit(t, running.WaitConverged(), "web", 0))
			if releasing {
				running.Apply(nothing)
			}
			running.Stop(syscall.SIGTERM)
			refused(t, h.Run("recover", "-model", h.ModelPath, "-data", h.DataDir), 1, "state.db exists")

			// The storage alone must be enough.
			for _, file := range []string{"state.db", "chandler-origin.json", "place"} {
				require.NoError(t, os.Remove(filepath.Join(h.DataDir, file)))
			}
			result := h.Run(h.Flags()...)
			refused(t, result, 1, "has storage, .* but no state.db")
			refused(t, h.Run("-data", h.DataDir, "-listen", "127.0.0.1:0"), 1, "but no state.db")
			refused(t, h.Run("recover", "-model", h.ModelPath, "-data", h.DataDir, string(state.NewUID())), 1, "UUID")
			require.NoFileExists(t, stateFileOf(h))

			result = h.Run(strings.Fields(recoverLine.FindStringSubmatch(result.Stderr)[1])...)
			require.Zero(t, result.Code, result.Stderr)
			advice := advicePart.FindString(result.Stdout)
			h.WriteModel(nothing)
			running = h.Start()
			listed := running.WaitConverged().Filesystems
			require.Len(t, listed, 1)
			assert.Contains(t, listed[0].Message, advice)

			status := running.Apply(header + counting("web", 1, advice))
			assert.Equal(t, 2, visit(t, status, "web", 0))
			assert.Len(t, status.Filesystems, 1)
		})
	}
}

func TestDeletedStateFileThatHadNoStorageIsMadeAnew(t *testing.T) {
	t.Parallel()
	h, running := startCounting(t, counting("web", 1, "{size: 1MiB, on-remove: destroy}"))
	running.WaitConverged()
	running.Apply(nothing)
	running.Stop(syscall.SIGTERM)
	require.NoError(t, os.Remove(stateFileOf(h)))
	assert.Empty(t, h.Start().WaitConverged().Filesystems)
}

func TestMovedModelFileIsToldItsDataDirectory(t *testing.T) {
	t.Parallel()
	h := example.New(t)
	flags := func(extra ...string) []string {
		return append([]string{"-model", h.ModelPath, "-listen", "127.0.0.1:0"}, extra...)
	}
	h.WriteModel(header + counting("web", 1, "{size: 1MiB}"))
	running := h.StartWith(flags()...)
	dir := running.WaitOutput(dataLine)[1]
	require.Equal(t, 1, visit(t, running.WaitConverged(), "web", 0))

	moved := filepath.Join(h.Dir, "moved.yaml")
	require.NoError(t, os.Rename(h.ModelPath, moved))
	h.ModelPath = moved
	advice := "give -data " + regexp.QuoteMeta(dir) + ";"
	require.NoError(t, os.Remove(filepath.Join(dir, "chandler-origin.json")), "a directory may lack it")
	refused(t, h.Run(flags()...), 1, advice)
	running.Stop(syscall.SIGTERM)
	result := h.Run(flags()...)
	refused(t, result, 1, advice)
	separate := regexp.MustCompile(`-data (\S+) once`).FindStringSubmatch(result.Stderr)[1]
	assert.NoDirExists(t, separate)

	assert.Equal(t, 2, visit(t, h.StartWith(flags("-data", dir)...).WaitConverged(), "web", 0))
	h.StartWith(flags("-data", separate)...).Stop(syscall.SIGTERM)
	assert.Equal(t, separate, h.StartWith(flags()...).WaitOutput(dataLine)[1])

	h.ModelPath = filepath.Join(h.Dir, "other.yaml")
	h.WriteModel(header + counting("blog", 1, "{size: 1MiB}"))
	assert.Equal(t, 1, visit(t, h.StartWith(flags()...).WaitConverged(), "blog", 0), "another model starts")
}

// tracing returns an application whose units note each start on their storage.
func tracing(scale int, data string) string {
	return fmt.Sprintf(`  web:
    command: [sh, -c, 'echo "$PWD" >> "$STORAGE_DATA/starts" && exec chandler-example serve']
    scale: %d
    ports: [8080]
    storage: {data: %s}
`, scale, data)
}

// checkCopy runs a host on a copy of a running one's directory. It calls prepare
// with the copy's host before it waits for that.
func checkCopy(t *testing.T, h, other *hosttest.Host, data string, prepare func(*hosttest.Running)) {
	const scale = 2
	h.WriteModel(header + tracing(scale, data))
	original := h.Start()
	before := original.WaitConverged()
	require.Equal(t, 1, visit(t, before, "web", 0))
	syscall.Sync()

	cp(t, "-a", h.DataDir, h.ModelPath, other.Dir)
	refused(t, other.Run("rotate", "-data", other.DataDir), 1, "is a copy of")
	running := other.Start()
	prepare(running)
	status := running.WaitConverged()
	assert.Equal(t, []int{2, 3}, []int{visit(t, status, "web", 0), visit(t, status, "web", 0)})
	for i, f := range status.Filesystems {
		assert.Equal(t, filepath.Join(other.DataDir, "storage", string(before.Filesystems[i].ID)), f.Path)
	}
	// The copy destroys its own storage, and stops its own units and agent.
	running.Apply(nothing)
	running.Stop(syscall.SIGTERM)

	after := original.WaitConverged()
	assert.Equal(t, before.Applications, after.Applications, "the same processes run")
	assert.Equal(t, before.Operator.Data, after.Operator.Data)
	assert.Equal(t, 2, visit(t, after, "web", 0))
	require.Len(t, after.Filesystems, scale)
	for _, f := range after.Filesystems {
		starts, err := os.ReadFile(filepath.Join(f.Path, "starts"))
		require.NoError(t, err)
		assert.Equal(t, h.Dir+"\n", string(starts), "only the original's unit has started on it")
	}
}

func TestHostOnACopiedDirectoryLeavesTheOriginalAlone(t *testing.T) {
	t.Parallel()
	checkCopy(t, example.New(t), example.New(t), "{size: 1MiB, on-remove: destroy}", func(*hosttest.Running) {})
}

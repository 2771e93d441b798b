//go:build linux || darwin

package main

import (
	"fmt"
	"net/http"
	"os"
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
	"github.com/chandler-go/chandler/state"
)

// counting returns an application whose units count their visits on storage.
func counting(name string, scale int, data string) string {
	return server(name, scale, "hello", "false") + "    storage: {data: " + data + "}\n"
}

func startCounting(t *testing.T, applications string) (*hosttest.Host, *hosttest.Running) {
	t.Helper()
	h := example.New(t)
	h.WriteModel(header + applications)
	return h, h.Start()
}

// visit visits one unit, and returns how many visits it says that it has had.
func visit(t *testing.T, status host.Status, application string, ordinal int) int {
	t.Helper()
	units := status.Applications[application].Units
	require.Greater(t, len(units), ordinal)
	code, body, err := hosttest.Client{}.Do("http://" + units[ordinal].Address + "/")
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, code, body)
	total, err := strconv.Atoi(pidPart.FindStringSubmatch(body)[1])
	require.NoError(t, err, body)
	return total
}

// filesystem returns the first of a name, which is zero if there is none.
func filesystem(status host.Status, name string) host.Filesystem {
	if i := slices.IndexFunc(status.Filesystems, func(f host.Filesystem) bool { return f.Name == name }); i >= 0 {
		return status.Filesystems[i]
	}
	return host.Filesystem{}
}

func visitsOnDisk(t *testing.T, dir string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(dir, visitsFile))
	require.NoError(t, err)
	return string(text)
}

// importAdvice returns the storage that the terminal says to write.
func importAdvice(running *hosttest.Running, name string) string {
	return running.WaitOutput(regexp.MustCompile(name + `: released: to import it, .* (\{.*\})\n`))[1]
}

func TestDataOutlivesUnitsScalingAndTheHost(t *testing.T) {
	t.Parallel()
	web := func(scale int) string { return counting("web", scale, "{size: 64MiB, on-remove: destroy}") }
	h, running := startCounting(t, web(2))
	status := running.WaitConverged()
	first := status.Filesystems
	require.Len(t, first, 2)
	for i, f := range first {
		attached := host.Condition{Status: state.StatusAttached}
		assert.Equal(t, host.Filesystem{
			Name: fmt.Sprint("web/data/", i), Application: "web", Storage: "data", Ordinal: i, Provider: "rootfs",
			ID: f.ID, Size: 64 * state.MiB, Path: filepath.Join(h.DataDir, "storage", string(f.ID)), Condition: attached,
		}, f)
		assert.Equal(t, []host.UnitFilesystem{{Storage: "data", ID: f.ID, Size: f.Size, Path: f.Path, Condition: attached}},
			status.Applications["web"].Units[i].Filesystems)
		running.WaitOutput(regexp.MustCompile(regexp.QuoteMeta(f.Name + ": attached at " + f.Path + ", 64MiB of rootfs\n")))
	}
	assert.Contains(t, running.Page(), "web/data/1|attached|rootfs|64MiB|/")
	require.Equal(t, []int{1, 1, 2}, []int{visit(t, status, "web", 0), visit(t, status, "web", 1), visit(t, status, "web", 1)})

	killed := status.Applications["web"].Units[1].Data["pid"]
	pid, err := strconv.Atoi(killed)
	require.NoError(t, err)
	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	status = running.WaitStatus("web-1 has a new process", func(s host.Status) bool {
		return s.Converged && s.Applications["web"].Units[1].Data["pid"] != killed
	})
	assert.Equal(t, 3, visit(t, status, "web", 1), "after the unit's restart")

	status = running.Apply(header + web(1))
	assert.Equal(t, state.StatusDetached, filesystem(status, "web/data/1").Status)
	running.WaitOutput(regexp.MustCompile(`web/data/1: detached\n`))
	assert.Equal(t, "3\n", visitsOnDisk(t, first[1].Path))
	assert.Equal(t, 4, visit(t, running.Apply(header+web(2)), "web", 1), "after scaling down and up")

	running.Kill()
	status = h.Start().WaitConverged()
	assert.Equal(t, []int{2, 5}, []int{visit(t, status, "web", 0), visit(t, status, "web", 1)}, "after kill -9 of the host")
	assert.Equal(t, first, status.Filesystems)
}

func TestKeptDataStaysOnDiskAndCanBeImported(t *testing.T) {
	t.Parallel()
	h, running := startCounting(t, counting("web", 1, "{size: 64MiB}"))
	status := running.WaitConverged()
	kept := filesystem(status, "web/data/0")
	require.Equal(t, 1, visit(t, status, "web", 0))

	status = running.Apply(nothing)
	require.Len(t, status.Filesystems, 1)
	want := kept
	want.Path, want.Status, want.Message = "", host.StatusReleased, status.Filesystems[0].Message
	assert.Equal(t, want, status.Filesystems[0])
	assert.Equal(t, "1\n", visitsOnDisk(t, kept.Path))
	advice := importAdvice(running, "web/data/0")

	running.Kill()
	running = h.Start()
	assert.Equal(t, status.Filesystems, running.WaitConverged().Filesystems, "a release is remembered")

	status = running.Apply(header + counting("web", 1, advice))
	assert.Equal(t, []host.Filesystem{kept}, status.Filesystems)
	assert.Equal(t, 2, visit(t, status, "web", 0))

	// One edit releases it and hands it to another application.
	status = running.Apply(header + counting("heir", 1, advice))
	assert.Equal(t, 3, visit(t, status, "heir", 0))
	status = running.Apply(header + counting("heir", 1, advice) + counting("web", 1, "{size: 64MiB}"))
	assert.Equal(t, 1, visit(t, status, "web", 0), "a successor inherits nothing")
	assert.Equal(t, kept.ID, filesystem(status, "heir/data/0").ID)
	assert.Len(t, status.Filesystems, 2)
}

func TestApplicationAddedAgainAfterARestoreWaitsForItsImport(t *testing.T) {
	t.Parallel()
	h, running := startCounting(t, counting("old", 1, "{size: 1MiB}"))
	running.WaitConverged()
	backup := filepath.Join(h.Dir, "backup")
	cp(t, stateFileOf(h), backup)
	status := running.Apply(header + counting("old", 1, "{size: 1MiB}") + counting("web", 2, "{size: 1MiB}"))
	require.Equal(t, []int{1, 1}, []int{visit(t, status, "web", 0), visit(t, status, "web", 1)})
	first, second := filesystem(status, "web/data/0"), filesystem(status, "web/data/1")
	running.Stop(syscall.SIGTERM)

	cp(t, backup, stateFileOf(h))
	running = h.Start()
	status = running.WaitStatus("web names the import", func(s host.Status) bool {
		return strings.Contains(s.Applications["web"].Message, "import: "+string(first.ID)) &&
			strings.Contains(filesystem(s, "web/data/1").Message, "import: "+string(second.ID))
	})
	assert.Equal(t, state.StatusWaiting, status.Applications["web"].Status)
	assert.False(t, status.Converged)
	assert.Empty(t, filesystem(status, "web/data/0").ID)

	status = running.Apply(header + counting("web", 2, "{size: 1MiB, import: ["+string(first.ID)+", none]}"))
	assert.Equal(t, []int{2, 1}, []int{visit(t, status, "web", 0), visit(t, status, "web", 1)})
	assert.Equal(t, "1\n", visitsOnDisk(t, second.Path))
	assert.Equal(t, 3, visit(t, running.Apply(header+counting("web", 2, "{size: 1MiB}")), "web", 0))
}

func TestDestroyRemovesTheData(t *testing.T) {
	t.Parallel()
	const disposable = "{size: 1MiB, on-remove: destroy}"
	_, running := startCounting(t, counting("db", 1, disposable)+counting("other", 1, disposable)+counting("web", 1, disposable))
	before := running.WaitConverged()
	for name := range before.Applications {
		require.Equal(t, 1, visit(t, before, name, 0))
	}

	// One loses its entry, and one is removed whole.
	status := running.Apply(header + server("db", 1, "hello", "false") + counting("other", 1, disposable))
	for _, name := range []string{"db/data/0", "web/data/0"} {
		assert.NoDirExists(t, filesystem(before, name).Path)
		running.WaitOutput(regexp.MustCompile(name + `: destroyed\n`))
	}
	assert.Equal(t, []host.Filesystem{filesystem(before, "other/data/0")}, status.Filesystems)
	assert.Empty(t, status.Applications["db"].Units[0].Filesystems)
	assert.Equal(t, 2, visit(t, status, "other", 0))
}

func TestBadStorageIsAnErrorOnItsOwnRecordUntilCorrected(t *testing.T) {
	t.Parallel()
	const good = "{size: 1MiB}"
	mistakes := []struct{ name, data, cause string }{
		{"empty", "{size: 0}", "size 0B: must be above zero"},
		{"huge", "{size: 8EiB}", "at most 1PiB"},
		{"lost", "{import: nonesuch}", `"nonesuch" not found`},
		{"odd", "{provider: nfs}", `unknown provider "nfs"`},
	}
	bad, corrected := counting("web", 1, good), counting("web", 1, good)
	for _, mistake := range mistakes {
		bad += counting(mistake.name, 1, mistake.data)
		corrected += counting(mistake.name, 1, good)
	}
	_, running := startCounting(t, bad)
	for _, mistake := range mistakes {
		name := mistake.name + "/data/0"
		status := running.WaitStatus(name+" fails while web runs", func(s host.Status) bool {
			return filesystem(s, name).Status == state.StatusError && s.Applications["web"].Status == state.StatusActive
		})
		assert.Contains(t, filesystem(status, name).Message, mistake.cause)
		assert.Equal(t, state.StatusError, status.Applications[mistake.name].Status)
		assert.False(t, status.Converged)
		assert.Empty(t, status.ModelError)
		running.WaitOutput(regexp.MustCompile(name + `: error: .*` + mistake.cause))
	}
	assert.Equal(t, 1, visit(t, running.Status(), "web", 0))

	status := running.Apply(header + corrected)
	assert.Len(t, status.Filesystems, len(mistakes)+1)
	for _, mistake := range mistakes {
		assert.Equal(t, 1, visit(t, status, mistake.name, 0))
	}
	assert.Equal(t, 2, visit(t, status, "web", 0))
}

func TestSmallerSizeIsRefusedWithTheDataUntouched(t *testing.T) {
	t.Parallel()
	web := func(size string) string { return counting("web", 1, "{size: "+size+", on-remove: destroy}") }
	h, running := startCounting(t, web("64MiB"))
	before := running.WaitConverged()
	require.Equal(t, 1, visit(t, before, "web", 0))

	h.WriteModel(header + web("32MiB"))
	status := running.WaitStatus("the edit is judged", func(s host.Status) bool { return s.Converged })
	assert.Contains(t, status.ModelError, "size cannot change from 64MiB to 32MiB")
	assert.Equal(t, before.Filesystems, status.Filesystems)
	assert.Equal(t, before.Applications, status.Applications)
	assert.Equal(t, 2, visit(t, status, "web", 0))

	assert.Equal(t, 3, visit(t, running.Apply(header+web("64MiB")), "web", 0))
}

func TestDemoCountsOnAfterARestart(t *testing.T) {
	t.Parallel()
	h := example.New(t)
	for want := 1; want <= 2; want++ {
		demo := h.StartWith("-listen", "127.0.0.1:0")
		assert.Equal(t, want, visit(t, demo.WaitConverged(), "web", 2))
		demo.Stop(syscall.SIGINT)
	}
}

func TestVisitsThatCannotBeReadAreNotOverwritten(t *testing.T) {
	counter := &visits{dir: t.TempDir()}
	require.NoError(t, os.WriteFile(filepath.Join(counter.dir, visitsFile), []byte("mine"), 0o600))
	_, err := counter.add()
	require.ErrorContains(t, err, "must hold a whole number")
	assert.Equal(t, "mine", visitsOnDisk(t, counter.dir))
}

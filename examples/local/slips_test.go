//go:build linux || darwin

package main

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/examples/internal/hosttest"
	"github.com/chandler-go/chandler/state"
)

const kept = "{size: 1MiB}"

func TestScaleThatTheBrokerRefusesMakesNoStorage(t *testing.T) {
	t.Parallel()
	tooMany := counting("web", 2000, kept)
	h, running := startCounting(t, tooMany)
	holds := func(status host.Status, want int) {
		t.Helper()
		made, err := filepath.Glob(filepath.Join(h.DataDir, "storage", "[^.]*"))
		require.NoError(t, err)
		require.Equal(t, want, len(made), "directories")
		for _, f := range status.Filesystems {
			require.NotEqual(t, host.StatusReleased, f.Status, f.Name)
		}
	}
	refusal := func(running *hosttest.Running) host.Status {
		return running.WaitStatus("the broker has refused the scale", func(s host.Status) bool {
			return s.NotReady == "" && s.Applications["web"].Scale == 2000 && s.Applications["web"].Status == state.StatusError
		})
	}
	holds(refusal(running), 0)
	running.Stop(syscall.SIGTERM)
	running = h.Start()
	holds(refusal(running), 0)
	status := running.Apply(nothing)
	holds(status, 0)
	assert.Zero(t, len(status.Filesystems))

	for range 2 { // The second time, the application is running.
		h.WriteModel(header + tooMany)
		refusal(running)
		status = running.Apply(header + counting("web", 2, kept))
		holds(status, 2)
		assert.Equal(t, 2, len(status.Filesystems))
	}

	h.WriteModel(header + tooMany)
	refusal(running)
	assert.Equal(t, 2, len(running.Apply(nothing).Filesystems), "only the two that were made are released")
}

func TestTooManyFilesystemsAreRefusedBeforeAnyIsRecorded(t *testing.T) {
	t.Parallel()
	var model strings.Builder
	model.WriteString(header + "  web:\n    command: [x]\n    scale: 10000\n    storage:\n")
	for i := range 100 {
		fmt.Fprintf(&model, "      s%d: {}\n", i)
	}
	h := example.New(t)
	h.WriteModel(model.String())
	result := h.Run("-check", "-model", h.ModelPath)
	refused(t, result, 1, `"web".*100000`)
	assert.Empty(t, result.Stdout)

	refused(t, h.Run(h.Flags()...), 1, `"web".*100000`)
	assert.NoDirExists(t, h.DataDir)

	h.WriteModel(nothing)
	running := h.Start()
	running.WaitConverged()
	h.WriteModel(model.String())
	status := running.WaitStatus("the file is judged", func(s host.Status) bool { return s.Converged })
	assert.Contains(t, status.ModelError, "100000")
	assert.Empty(t, status.Applications)
}

func TestApplicationThatComesBackSaysHowToGetItsKeptData(t *testing.T) {
	t.Parallel()
	_, running := startCounting(t, counting("web", 1, kept))
	status := running.WaitConverged()
	old := filesystem(status, "web/data/0")
	require.Equal(t, []int{1, 2}, []int{visit(t, status, "web", 0), visit(t, status, "web", 0)})

	running.Apply(nothing)
	status = running.Apply(header + counting("web", 1, kept))
	assert.Equal(t, 1, visit(t, status, "web", 0), "it inherits nothing")
	message := status.Applications["web"].Message
	require.Contains(t, message, "web/data/0")
	require.Contains(t, message, old.ID)

	advice := regexp.MustCompile(`\{.*\}`).FindString(message)
	status = running.Apply(header + counting("web", 1, kept+", earlier: "+advice))
	assert.Equal(t, "2\n", visitsOnDisk(t, filesystem(status, "web/earlier/0").Path))
	assert.Empty(t, status.Applications["web"].Message)
}

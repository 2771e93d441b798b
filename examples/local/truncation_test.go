//go:build linux || darwin

package main

import (
	"os/exec"
	"regexp"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/examples/internal/hosttest"
)

// generateInPlace redirects a shell's output to the model file, as `generate > model.yaml` does.
func generateInPlace(t *testing.T, h *hosttest.Host, model string) {
	t.Helper()
	require.NoError(t, exec.CommandContext(t.Context(), "sh", "-c", `printf %s "$1" >"$2"`, "sh", model, h.ModelPath).Run())
}

// waitForConfirmation returns the ID of the edit that waits.
func waitForConfirmation(t *testing.T, running *hosttest.Running) string {
	t.Helper()
	// A read during the write gives another error first.
	refusal := regexp.MustCompile("would destroy db/data/0 .* confirm -data .* (\\w+)`$")
	status := running.WaitStatus("the host has read the file", func(s host.Status) bool {
		return refusal.MatchString(s.ModelError) && s.NotReady == "" || s.Converged
	})
	command := refusal.FindStringSubmatch(status.ModelError)
	require.NotNil(t, command, "%+v", status)
	assert.False(t, status.Converged)
	return command[1]
}

func TestFailedGeneratorDestroysNothingUntilItsEditIsConfirmed(t *testing.T) {
	t.Parallel()
	h := example.New(t)
	prefix, rest := header+server("web", 0, "hello", "false"), counting("db", 1, destroyed)
	h.WriteModel(prefix + rest)
	running := h.Start()
	require.Equal(t, 1, visit(t, running.WaitConverged(), "db", 0))

	generateInPlace(t, h, prefix)
	id := waitForConfirmation(t, running)
	running.Stop(syscall.SIGTERM)
	running = h.Start()
	assert.Equal(t, id, waitForConfirmation(t, running))

	generateInPlace(t, h, prefix+rest)
	status := running.WaitConverged()
	assert.Equal(t, 2, visit(t, status, "db", 0))
	h.CommandFails("no edit is waiting", "confirm", id)

	generateInPlace(t, h, prefix)
	waitForConfirmation(t, running)
	h.CommandFails("the edit that is waiting is "+id, "confirm", "other")
	assert.DirExists(t, status.Filesystems[0].Path)
	assert.Contains(t, h.Command("confirm", id), "applied")
	assert.NotContains(t, running.WaitConverged().Applications, "db")
	assert.NoDirExists(t, status.Filesystems[0].Path)
}

//go:build linux || darwin

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSharedStateIsRefusedAndNotLinked(t *testing.T) {
	t.Parallel()
	h := example.New(t)
	result := h.Run(append(h.Flags(), "-state", "postgres://me:hush@db.invalid/chandler")...)
	assert.Equal(t, 2, result.Code)
	assert.Contains(t, result.Stderr, "belong to one machine")
	assert.NotContains(t, result.Stderr, "hush")
	assert.NoDirExists(t, h.DataDir)

	deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	assert.Contains(t, string(deps), "bbolt")
	assert.NotContains(t, string(deps), "pgx")
}

func TestBackupOfARunningOrDeadHostRestoresTheModelAndItsCA(t *testing.T) {
	t.Parallel()
	h := example.New(t)
	h.DataDir = filepath.Join(h.Dir, strings.Repeat("too long for a socket ", 6))
	h.WriteModel("model: shop\napplications:\n  web: {command: [sleep, '60'], scale: 0}\n")
	ca := func() string {
		content, err := os.ReadFile(filepath.Join(h.DataDir, "login-api", "ca.pem"))
		require.NoError(t, err)
		return string(content)
	}
	succeeds := func(args ...string) {
		result := h.Run(args...)
		require.Zero(t, result.Code, result.Stderr)
	}
	running := h.Start()
	running.WaitConverged()
	want := ca()
	succeeds("backup", "-data", h.DataDir, "running")
	info, err := os.Stat(filepath.Join(h.Dir, "running"))
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode())
	assert.Contains(t, h.Run("restore", "-data", h.DataDir, "running").Stderr, "replaces nothing")
	running.Kill()
	succeeds("backup", "-data", h.DataDir, "dead")
	assert.Contains(t, h.Run("restore", "-data", h.DataDir, "dead").Stderr, "replaces nothing")
	assert.Contains(t, h.Run("backup", "-data", h.DataDir, filepath.Join(h.DataDir, "state.db")).Stderr, "must not replace")
	assert.Equal(t, 1, h.Run("backup", "-data", "none", "never").Code)
	assert.Equal(t, 1, h.Run("restore", "-data", "none", h.ModelPath).Code)
	assert.NoFileExists(t, filepath.Join(h.Dir, "never"))
	assert.NoDirExists(t, filepath.Join(h.Dir, "none"))

	h.WriteModel("[") // So the application can come only from the backup.
	for _, backup := range []string{"running", "dead"} {
		h.DataDir = filepath.Join(h.Dir, "from-"+backup)
		succeeds("restore", "-data", h.DataDir, backup)
		restored := h.Start()
		assert.Contains(t, restored.Status().Applications, "web")
		assert.Equal(t, want, ca())
		restored.Stop(syscall.SIGTERM)
	}
}

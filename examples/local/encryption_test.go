//go:build linux || darwin

package main

import (
	"bytes"
	"encoding/base64"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestKeyFileEncryptsTheStateFileAndItsBackups(t *testing.T) {
	t.Parallel()
	const secret = "hunter2-at-rest"
	h := example.New(t)
	h.WriteModel("model: shop\napplications:\n  web: {command: [sleep, '60'], scale: 0, secret-env: {TOKEN: " + secret + "}}\n")
	readFile := func(path ...string) []byte {
		content, err := os.ReadFile(filepath.Join(path...))
		require.NoError(t, err)
		return content
	}
	for _, name := range []string{"a", "b"} {
		key := base64.StdEncoding.EncodeToString([]byte(strings.Repeat(name, 32)))
		require.NoError(t, os.WriteFile(filepath.Join(h.Dir, name+".keys"), []byte(key+"\n"), 0o600))
	}
	running := h.Start()
	running.WaitConverged()
	running.Kill()
	require.True(t, bytes.Contains(readFile(h.DataDir, "state.db"), []byte(secret)))

	running = h.Start("-key-file", "a.keys")
	running.WaitConverged()
	assert.Contains(t, h.Command("backup", "running"), "which is encrypted")
	assert.False(t, bytes.Contains(readFile(h.DataDir, "state.db"), []byte(secret)))
	running.Stop(syscall.SIGTERM)

	stateFile := readFile(h.DataDir, "state.db")
	h.CommandFails("give -key-file", "backup", "stopped")
	for expected, flags := range map[string][]string{
		"no key was given":              nil,
		"not among the given keys":      {"-key-file", "b.keys"},
		"line 1: is not a key":          {"-key-file", h.ModelPath},
		"missing.keys: no such file or": {"-key-file", "missing.keys"},
	} {
		result := h.Run(append(h.Flags(), flags...)...)
		assert.NotZero(t, result.Code)
		assert.Contains(t, result.Stderr, expected)
	}
	assert.True(t, bytes.Equal(stateFile, readFile(h.DataDir, "state.db")))
	h.Command("backup", "-key-file", "a.keys", "stopped")
	for _, backup := range []string{"running", "stopped"} {
		assert.NotContains(t, string(readFile(h.Dir, backup)), secret)
		assert.NotContains(t, string(readFile(h.Dir, backup)), "PRIVATE KEY")
	}

	h.DataDir = filepath.Join(h.Dir, "restored")
	h.CommandFails("give -key-file", "restore", "running")
	assert.NoDirExists(t, h.DataDir)
	h.Command("restore", "-key-file", "a.keys", "running")
	assert.False(t, bytes.Contains(readFile(h.DataDir, "state.db"), []byte(secret)))
	h.WriteModel("[") // So the application can come only from the backup.
	assert.Contains(t, h.Start("-key-file", "a.keys").Status().Applications, "web")
}

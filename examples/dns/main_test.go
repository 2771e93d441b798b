package main

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

func TestNameIsAddedPutBackAndRemoved(t *testing.T) {
	dir := t.TempDir()
	for range 2 {
		require.NoError(t, run(t.Context(), dir, true, "web.test"))
		files, err := filepath.Glob(filepath.Join(dir, "[^.]*"))
		require.NoError(t, err)
		require.Len(t, files, 1)
		line, err := os.ReadFile(files[0])
		require.NoError(t, err)
		require.Regexp(t, `^127\.[\d.]+ web\.test\n$`, string(line))
		require.NoError(t, os.WriteFile(files[0], []byte("edited"), 0o644))
	}
	require.NoError(t, run(t.Context(), dir, false, "web.test"))
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, left, 1, "the state file")
}

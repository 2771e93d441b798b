package modelfile

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func startWriting(t *testing.T, path string) *os.File {
	t.Helper()
	file, err := os.Create(path)
	require.NoError(t, err)
	t.Cleanup(func() { _ = file.Close() })
	_, err = file.WriteString("applications:\n")
	require.NoError(t, err)
	return file
}

func TestWriterThatCameFirstIsNamedAndAReaderIsNot(t *testing.T) {
	path := filepath.Join(t.TempDir(), "model")
	writer := startWriting(t, path)
	startWriting(t, filepath.Join(t.TempDir(), "model"))
	reader, err := os.Open(path)
	require.NoError(t, err)
	defer func() { _ = reader.Close() }()
	require.NoError(t, os.Symlink(path, path+".link"))

	writers := WatchWriters(path + ".link")
	defer writers.Close()
	assert.ErrorIs(t, writers.Check(), errors.NotYetAvailable)
	assert.ErrorContains(t, writers.Check(), fmt.Sprint("process ", os.Getpid()))
	require.NoError(t, writer.Close())
	assert.NoError(t, writers.Check())
}

// Events are all that is known of another user's process.
func TestEventsAloneShowAnUnfinishedSave(t *testing.T) {
	dir := t.TempDir()
	path, other := filepath.Join(dir, "model"), filepath.Join(dir, "other")
	var events fileEvents
	defer events.close()
	unclosed := func() bool {
		events.poll(path)
		return events.unclosed()
	}
	require.False(t, unclosed())

	for _, kind := range []string{"a new file", "an existing file"} {
		writer := startWriting(t, path)
		_, err := ReadFile(path)
		require.NoError(t, err)
		assert.True(t, unclosed(), kind)
		require.NoError(t, writer.Close())
		assert.False(t, unclosed(), kind)
	}

	require.NoError(t, os.Link(path, path+".link"))
	writer := startWriting(t, path+".link")
	assert.True(t, unclosed(), "under another name")
	require.NoError(t, writer.Close())

	writer = startWriting(t, other)
	assert.False(t, unclosed(), "another file")
	require.NoError(t, writer.Close())

	writer = startWriting(t, path)
	require.True(t, unclosed())
	require.NoError(t, os.Rename(other, path))
	_, err := writer.WriteString("more")
	require.NoError(t, err)
	assert.False(t, unclosed(), "a file that has been replaced")
}

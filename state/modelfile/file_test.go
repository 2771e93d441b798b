//go:build unix

package modelfile

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReadFileFollowsLinksAndReadsUpToTheLimit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "model")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	require.NoError(t, os.Truncate(path, maxFileSize))
	require.NoError(t, os.Symlink(path, path+".link"))
	data, err := ReadFile(path + ".link")
	require.NoError(t, err)
	assert.Equal(t, maxFileSize, len(data))
}

func TestReadFileRefusesWhatIsNoModelFile(t *testing.T) {
	dir := t.TempDir()
	pipe, large := filepath.Join(dir, "pipe"), filepath.Join(dir, "large")
	require.NoError(t, syscall.Mkfifo(pipe, 0o600))
	require.NoError(t, os.WriteFile(large, nil, 0o600))
	require.NoError(t, os.Truncate(large, maxFileSize+1))
	for path, cause := range map[string]string{dir: "is a directory", pipe: "regular file", large: "at most 16 MiB"} {
		_, err := ReadFile(path)
		assert.ErrorIs(t, err, errors.NotValid)
		assert.ErrorContains(t, err, path)
		assert.ErrorContains(t, err, cause)
	}

	_, err := ReadFile(filepath.Join(dir, "missing"))
	assert.ErrorIs(t, err, errors.NotFound)
	assert.ErrorIs(t, err, fs.ErrNotExist)
}

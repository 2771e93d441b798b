package metadirtest

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/state"
)

// Fill adds a tree of random files, of about size in all, to dir. It returns the [Checksum].
func Fill(t *testing.T, dir string, size state.Size) string {
	const files = 32
	tree := filepath.Join(dir, string(state.NewUID()))
	random, data := rand.NewChaCha8(sha256.Sum256([]byte(tree))), make([]byte, size/files)
	for i := range files {
		path := filepath.Join(tree, fmt.Sprint(i%4), fmt.Sprint(i))
		_, _ = random.Read(data)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, data[i:], 0o600))
	}
	return Checksum(t, dir)
}

// Checksum covers the names and contents of all the files under dir.
func Checksum(t *testing.T, dir string) string {
	sum, root := sha256.New(), os.DirFS(dir)
	require.NoError(t, fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(root, name)
		sum.Write([]byte(name))
		sum.Write(data)
		return err
	}))
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// Capacity returns the size that statfs gives for the filesystem at path.
func Capacity(t *testing.T, path string) state.Size {
	var stat unix.Statfs_t
	require.NoError(t, unix.Statfs(path, &stat))
	return state.Size(stat.Blocks) * state.Size(stat.Frsize)
}

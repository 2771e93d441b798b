package boltstore

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/juju/errors"
)

// ErrMoved is the kind of error for a write to a file that its path no longer
// leads to. Whoever next opened that path would not find the write.
const ErrMoved = errors.ConstError("was deleted, moved or replaced while open: put it back, or open the path again")

// absolute fixes what a relative path means, whatever the working directory
// becomes. It keeps symlinks, since the next Open will follow them afresh.
func absolute(path string) (string, error) {
	if runtime.GOOS == "windows" {
		return filepath.Abs(path)
	}
	if filepath.IsAbs(path) {
		return path, nil
	}
	// filepath.Abs would drop "link/..", which need not lead back to the start.
	dir, err := os.Getwd()
	return dir + "/" + path, err
}

// directoryOf is filepath.Dir for an absolute path, but keeps each "..". The
// result ends in a separator.
func directoryOf(path string) string {
	dir, _ := filepath.Split(path)
	return dir
}

// checkPath returns an error unless the path still leads to the open file.
func (b *fileBackend) checkPath() error {
	opened, err := b.file.Stat()
	if err != nil {
		return err
	}
	switch found, err := os.Stat(b.absolutePath); {
	case err == nil && os.SameFile(found, opened):
		return nil
	case errors.Is(err, fs.ErrPermission) && !isDeleted(opened):
		return nil // The process has dropped its privileges, and can tell no more.
	case err != nil:
		return fmt.Errorf("%w (%w)", ErrMoved, err)
	}
	return ErrMoved
}

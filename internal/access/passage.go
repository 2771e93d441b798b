//go:build linux || darwin

package access

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Grant is one user's permission to pass through directories, from Allow until Revoke.
type Grant struct {
	User        User
	directories map[inode]bool
}

type inode struct{ device, number uint64 }

// Inside reports whether path is top or is under it, once symbolic links are resolved.
func Inside(top, path string) bool { return len(listDirectories(top, path)) > 0 }

// listDirectories returns the resolved paths from top down to path, both included. It
// returns nil unless path is top or is under it.
func listDirectories(top, path string) []string {
	top, topErr := filepath.EvalSymlinks(top)
	path, err := filepath.EvalSymlinks(path)
	if topErr != nil || err != nil {
		return nil
	}
	relative, err := filepath.Rel(top, path)
	if err != nil || !filepath.IsLocal(relative) {
		return nil
	}
	paths := []string{top}
	for name := range strings.SplitSeq(relative, "/") {
		if name != "." {
			paths = append(paths, filepath.Join(paths[len(paths)-1], name))
		}
	}
	return paths
}

// isPublicPassage reports whether every user may pass through a directory but not list it,
// as with mode 0711.
func isPublicPassage(mode fs.FileMode) bool { return mode&0o017 == 0o011 }

// restrictEntries closes a directory's entries to those whom its mode keeps out, so that
// making it a passage exposes nothing.
func restrictEntries(dir string, mode fs.FileMode) error {
	mask := fs.FileMode(0o007)
	if mode&0o010 == 0 {
		mask = 0o077
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := closeTo(mask, filepath.Join(dir, entry.Name())); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// Guard closes a directory to all but its owner, if it is in a passage. It leaves one on
// a device that takes no write.
func Guard(dir string) error {
	parent := filepath.Dir(dir)
	info, err := os.Stat(parent)
	if err != nil || !isPublicPassage(info.Mode()) && !hasGrants(parent, info) {
		return err
	}
	if err := closeTo(0o077, dir); !errors.Is(err, syscall.EROFS) {
		return err
	}
	return nil
}

// closeTo takes the permissions of a mask from a path, unless they allow no more than passing.
func closeTo(mask fs.FileMode, path string) error {
	info, err := os.Lstat(path)
	switch {
	case err != nil || info.Mode()&fs.ModeSymlink != 0 || info.Mode()&mask&0o666 == 0:
		return err
	case !info.IsDir():
		return os.Chmod(path, info.Mode()&^mask)
	}
	return withWritable(path, func(dir *os.File) error { return dir.Chmod(info.Mode() &^ mask) })
}

//go:build linux || darwin

package metadir

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/juju/errors"
	"github.com/moby/sys/mountinfo"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state/atomicfile"
	"github.com/chandler-go/chandler/storage"
)

// Dir is a storage directory: an absolute path with no symlink in it.
type Dir string

// OpenDir makes a storage directory if need be.
func OpenDir(path string) (Dir, error) {
	path, err := filepath.Abs(path)
	if err == nil {
		err = os.MkdirAll(path, 0o700)
	}
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	return Dir(path), err
}

// Join returns a path under the directory.
func (d Dir) Join(parts ...string) string { return filepath.Join(string(d), filepath.Join(parts...)) }

// Make makes a directory and its parents, durably, and never through a symlink.
func (d Dir) Make(parts ...string) (string, error) {
	path := string(d)
	for _, part := range parts {
		parent := path
		path = filepath.Join(parent, part)
		err := os.Mkdir(path, 0o700)
		if err == nil {
			err = atomicfile.SyncDir(parent)
		} else if errors.Is(err, fs.ErrExist) {
			_, err = IsDir(path)
		}
		if err != nil {
			return "", err
		}
	}
	return path, nil
}

// IsDir reports whether path is a directory. Anything else there is NotValid.
func IsDir(path string) (bool, error) {
	info, err := os.Lstat(path)
	switch {
	case err != nil:
		return false, unlessMissing(err)
	case !info.IsDir():
		return false, invalid.Errorf("%s must be a directory, and not a file or a symlink", path)
	}
	return true, nil
}

// Target returns where a filesystem is to be attached, and makes nothing. A path
// that leaves the directory, or enters other storage, is NotValid, and so was
// never attached. The last part may be anything.
func (d Dir) Target(a storage.Attachment) (string, error) {
	id := string(ID(a.Item))
	path := cmp.Or(a.Path, id)
	if filepath.IsAbs(path) {
		path = d.relative(path)
	}
	parts := strings.Split(filepath.Clean(path), "/")
	if !filepath.IsLocal(path) || strings.HasPrefix(parts[0], ".") {
		return "", invalid.Errorf("path %q: must be inside %s, and not start with a dot there", a.Path, d)
	}
	if (parts[0] != id || len(parts) > 1) && d.isItem(parts[0]) {
		return "", invalid.Errorf("path %q: must not be inside other storage", a.Path)
	}
	for i := 1; i < len(parts); i++ {
		parent := d.Join(parts[:i]...)
		there, err := IsDir(parent)
		if err != nil {
			return "", fmt.Errorf("path %q: %w", a.Path, err)
		}
		if !there {
			break
		}
		if mounted, err := mountinfo.Mounted(parent); err != nil || mounted {
			return "", cmp.Or(err, invalid.Errorf("path %q: must not be inside the mount at %s", a.Path, parent))
		}
	}
	return d.Join(parts...), nil
}

// relative accepts any spelling of the directory itself, symlinks and all.
func (d Dir) relative(path string) string {
	path = filepath.Clean(path)
	inside := path
	for parent := filepath.Dir(path); parent != "/"; parent = filepath.Dir(parent) {
		if resolved, _ := filepath.EvalSymlinks(parent); resolved == string(d) {
			inside = path[len(parent)+1:]
		}
	}
	return inside
}

func (d Dir) isItem(name string) bool {
	providers, _ := os.ReadDir(d.Join(tagsDir))
	for _, provider := range providers {
		if _, err := os.Lstat(d.Join(tagsDir, provider.Name(), name)); err == nil {
			return true
		}
	}
	return false
}

// MakePath is Make for a path from Target, or for its parent.
func (d Dir) MakePath(path string) error {
	_, err := d.Make(strings.Split(strings.TrimPrefix(path, string(d)), "/")[1:]...)
	return err
}

// Mounts returns what is mounted at path or under it, oldest first.
func Mounts(path string) ([]*mountinfo.Info, error) {
	return mountinfo.GetMounts(mountinfo.PrefixFilter(path))
}

// MakeMountPoint makes path, from Target, an empty directory with nothing mounted
// on it. It is AlreadyExists if a mount there would hide something.
func (d Dir) MakeMountPoint(path string) error {
	if err := d.MakePath(path); err != nil {
		return err
	}
	if mounted, err := mountinfo.Mounted(path); err != nil || mounted {
		return cmp.Or(err, errors.NewAlreadyExists(nil, fmt.Sprintf("path %s is already mounted", path)))
	}
	if entries, err := os.ReadDir(path); err != nil || len(entries) > 0 {
		return cmp.Or(err, errors.NewAlreadyExists(nil, fmt.Sprintf("path %s is not empty, and a mount would hide its files: move them away", path)))
	}
	return nil
}

// RemoveMountPoint removes path only if it is an empty directory with nothing
// mounted on it.
func RemoveMountPoint(path string) { _ = syscall.Rmdir(path) }

// RemoveAll deletes path and all under it. It follows no symlink, and deletes
// nothing if anything is mounted there.
func (d Dir) RemoveAll(path string) error {
	switch mounts, err := Mounts(path); {
	case err != nil:
		return err
	case len(mounts) > 0:
		return fmt.Errorf("something is mounted at %s, so nothing is deleted", mounts[0].Mountpoint)
	}
	err := os.RemoveAll(path)
	if errors.Is(err, fs.ErrPermission) {
		// A unit may leave directories that its own user cannot write to.
		if root, err := os.OpenRoot(string(d)); err == nil {
			unlock(root, strings.TrimPrefix(path, string(d)+"/"))
			_ = root.Close()
		}
		err = os.RemoveAll(path)
	}
	if err != nil {
		return err
	}
	return unlessMissing(atomicfile.SyncDir(filepath.Dir(path)))
}

// unlock lets this user into a directory and all those under it. It does without
// package io/fs, which refuses names that are not UTF-8.
func unlock(parent *os.Root, name string) {
	if info, err := parent.Lstat(name); err != nil || !info.IsDir() {
		return
	}
	_ = parent.Chmod(name, 0o700)
	root, err := parent.OpenRoot(name)
	if err != nil {
		return
	}
	defer func() { _ = root.Close() }()
	dir, err := root.Open(".")
	if err != nil {
		return
	}
	names, _ := dir.Readdirnames(0)
	_ = dir.Close()
	for _, name := range names {
		unlock(root, name)
	}
}

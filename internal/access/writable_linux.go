package access

import (
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// withWritable opens a directory for a change to its metadata. If its mount is read-only,
// that is through a writable copy of the mount, which is attached nowhere and so is seen by
// nobody else. Where there can be none, the change fails with EROFS.
func withWritable(path string, change func(dir *os.File) error) error {
	from, name := unix.AT_FDCWD, path
	var stat unix.Statfs_t
	if unix.Statfs(path, &stat) == nil && stat.Flags&unix.ST_RDONLY != 0 {
		if tree, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC); err == nil {
			defer func() { _ = unix.Close(tree) }()
			_ = unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY})
			from, name = tree, "."
		}
	}
	dir, err := openDirectory(from, name, path)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	return change(dir)
}

// openDirectory opens a name under a descriptor. path is for errors.
func openDirectory(from int, name, path string) (*os.File, error) {
	fd, err := unix.Openat(from, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

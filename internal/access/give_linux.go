package access

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// CanGive says that [Give] works on this system.
const CanGive = true

// givenMark is an extended attribute of a directory that has been given away, wholly
// or in part. It tells that from one whose owner a program has changed for itself.
const givenMark = "user.chandler.given"

// maxDepth bounds the descriptors of a walk, which has two for each level.
const maxDepth = 256

// Give makes a user the owner of a directory and all under it, unless the user has the
// directory already. It calls begin if there is work to do. It needs root.
//
// The directory is the host's until the rest has changed hands, so the next call does all
// again after a crash, for whichever user. Symbolic links are not followed. Other mounts,
// devices, and files that also have a name outside the directory keep their owners, as
// does all on a device that takes no write.
func Give(ctx context.Context, path string, to User, begin func()) error {
	info, err := os.Stat(path)
	if err != nil || ownerOf(info) == to && (to != Host() || !isGiven(path)) {
		return err
	}
	begin()
	err = withWritable(path, func(dir *os.File) error {
		// Without extended attributes, only taking back is lost.
		_ = unix.Fsetxattr(int(dir.Fd()), givenMark, []byte("1"), 0)
		if err := cmp.Or(chown(dir, Host()), dir.Chmod(0o700)); err != nil {
			return err
		}
		w := walk{to: to, names: map[uint64]uint32{}}
		if err := w.directory(ctx, dir, 0); err != nil {
			return err
		}
		if to == Host() {
			_ = unix.Fremovexattr(int(dir.Fd()), givenMark) // A mark that stays costs another walk.
		}
		return chown(dir, to)
	})
	if errors.Is(err, unix.EROFS) {
		return nil
	}
	return err
}

// TakeBack gives a directory to the host's user, if [Give] has given it to another.
func TakeBack(ctx context.Context, path string, begin func()) error {
	if !isGiven(path) {
		return nil
	}
	return Give(ctx, path, Host(), begin)
}

func isGiven(path string) bool {
	_, err := unix.Getxattr(path, givenMark, nil)
	return err == nil
}

func chown(file *os.File, to User) error { return file.Chown(int(to.UID), int(to.GID)) }

// walk changes owners through descriptors, so a name that is replaced meanwhile cannot mislead it.
type walk struct {
	to User
	// names counts those that have been seen of each inode that has several.
	names map[uint64]uint32
}

func (w walk) directory(ctx context.Context, dir *os.File, depth int) error {
	if depth > maxDepth {
		return fmt.Errorf("its folders are more than %d deep", maxDepth)
	}
	var own unix.Statx_t
	if err := statx(int(dir.Fd()), &own); err != nil {
		return &fs.PathError{Op: "stat", Path: dir.Name(), Err: err}
	}
	for {
		names, err := dir.Readdirnames(1024)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, name := range names {
			if err := ctx.Err(); err != nil {
				return err
			}
			if err := w.entry(ctx, dir, &own, name, depth); err != nil {
				return err
			}
		}
	}
}

func (w walk) entry(ctx context.Context, dir *os.File, parent *unix.Statx_t, name string, depth int) error {
	path := dir.Name() + "/" + name
	fd, err := unix.Openat(int(dir.Fd()), name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return &fs.PathError{Op: "open", Path: path, Err: err}
	}
	defer func() { _ = unix.Close(fd) }()
	var stat unix.Statx_t
	if err := statx(fd, &stat); err != nil {
		return &fs.PathError{Op: "stat", Path: path, Err: err}
	}

	kind := stat.Mode & unix.S_IFMT
	mounted := stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 || stat.Dev_major != parent.Dev_major || stat.Dev_minor != parent.Dev_minor
	if mounted || kind == unix.S_IFBLK || kind == unix.S_IFCHR {
		return nil
	}
	if kind != unix.S_IFDIR && stat.Nlink > 1 {
		if w.names[stat.Ino]++; w.names[stat.Ino] < stat.Nlink {
			return nil
		}
	}
	if (User{stat.Uid, stat.Gid}) != w.to {
		if err := unix.Fchownat(fd, "", int(w.to.UID), int(w.to.GID), unix.AT_EMPTY_PATH); err != nil {
			return &fs.PathError{Op: "chown", Path: path, Err: err}
		}
	}
	if kind != unix.S_IFDIR {
		return nil
	}
	child, err := openDirectory(fd, ".", path)
	if err != nil {
		return err
	}
	defer func() { _ = child.Close() }()
	return w.directory(ctx, child, depth+1)
}

func statx(fd int, stat *unix.Statx_t) error {
	return unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS, stat)
}

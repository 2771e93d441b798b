package metadir

import (
	"strings"

	"github.com/juju/errors"
	"golang.org/x/sys/unix"
)

// A new mount is copied to each peer of the mount that it is put on, but a remount
// is not. So a read-only mount is made so while it is still attached nowhere.

// BindReadOnly is [Bind] for a mount that takes no write.
func BindReadOnly(source, target string) error {
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err == nil {
		defer func() { _ = unix.Close(tree) }()
		err = unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: readOnlyAttributes})
	}
	if err == nil {
		err = moveMount(tree, target)
	}
	if !unavailable(err) {
		return mountError(target, err)
	}
	if err := Bind(source, target); err != nil {
		return err
	}
	return Restrict(target, true)
}

// MountReadOnly is [Mount] for a mount that takes no write. It leaves the
// filesystem itself writable if it can, since all its mounts share that setting.
func MountReadOnly(device, target, kind, options string) error {
	err := mountReadOnly(device, target, kind, "rw,"+options)
	if err != nil {
		err = mountReadOnly(device, target, kind, "ro,"+options)
	}
	if !unavailable(err) {
		return mountError(target, err)
	}
	if Mount(device, target, kind, options, false) != nil {
		return Mount(device, target, kind, options, true)
	}
	return Restrict(target, true)
}

func mountReadOnly(device, target, kind, options string) error {
	filesystem, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(filesystem) }()
	if err := unix.FsconfigSetString(filesystem, "source", device); err != nil {
		return err
	}
	for option := range strings.SplitSeq(strings.TrimSuffix(options, ","), ",") {
		if key, value, hasValue := strings.Cut(option, "="); hasValue {
			err = unix.FsconfigSetString(filesystem, key, value)
		} else {
			err = unix.FsconfigSetFlag(filesystem, key)
		}
		if err != nil {
			return err
		}
	}
	if err := unix.FsconfigCreate(filesystem); err != nil {
		return err
	}
	tree, err := unix.Fsmount(filesystem, unix.FSMOUNT_CLOEXEC, readOnlyAttributes)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(tree) }()
	return moveMount(tree, target)
}

const readOnlyAttributes = unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV

func moveMount(tree int, target string) error {
	return unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

// unavailable reports whether the kernel is older than 5.12, or a seccomp filter
// knows only mount(2).
func unavailable(err error) bool { return errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) }

// IsReadOnly reports whether the mount at path takes no write.
func IsReadOnly(path string) (bool, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(path, &stat)
	return stat.Flags&unix.ST_RDONLY != 0, errors.Annotatef(err, "reading %s", path)
}

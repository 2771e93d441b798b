package metadir

import (
	"fmt"

	"github.com/juju/errors"
	"golang.org/x/sys/unix"
)

// CanMount returns a NotSupported error if this process cannot mount.
func CanMount(provider string) error {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	if err == nil && sets[0].Effective&(1<<unix.CAP_SYS_ADMIN) == 0 {
		return errors.WithType(fmt.Errorf("%s storage needs the right to mount: run as root, or with CAP_SYS_ADMIN", provider), errors.NotSupported)
	}
	return nil
}

// Mount is mount(2), with no set-user-ID programs and no devices.
func Mount(source, target, kind, options string, readOnly bool) error {
	return mount(source, target, kind, flags(readOnly), options)
}

// Bind shows the mount at source at target too.
func Bind(source, target string) error { return mount(source, target, "", unix.MS_BIND, "") }

// Restrict makes one mount read-only, or not. It leaves its filesystem's others,
// and also the copies of it that have propagated.
func Restrict(target string, readOnly bool) error {
	return mount("", target, "", unix.MS_REMOUNT|unix.MS_BIND|flags(readOnly), "")
}

// Unmount fails while the mount is in use.
func Unmount(target string) error {
	return errors.Annotatef(unix.Unmount(target, unix.UMOUNT_NOFOLLOW), "unmounting %s", target)
}

func flags(readOnly bool) uintptr {
	if readOnly {
		return unix.MS_NOSUID | unix.MS_NODEV | unix.MS_RDONLY
	}
	return unix.MS_NOSUID | unix.MS_NODEV
}

func mount(source, target, kind string, flags uintptr, options string) error {
	return mountError(target, unix.Mount(source, target, kind, flags, options))
}

func mountError(target string, err error) error {
	if errors.Is(err, unix.EPERM) {
		return fmt.Errorf("no right to mount at %s: %w", target, err)
	}
	return errors.Annotatef(err, "mounting at %s", target)
}

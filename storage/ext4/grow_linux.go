package ext4

import (
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// resizeRequest is EXT4_IOC_RESIZE_FS, _IOW('f', 16, __u64). The top bits say that it
// writes, and vary with the architecture.
const resizeRequest = unix.FS_IOC_SETFLAGS&0xe0000000 | 8<<16 | 'f'<<8 | 16

// resizeMounted asks the kernel itself, since resize2fs gives the cause of a refusal only as text.
func (d *disk) resizeMounted(path string, blocks int64) error {
	root, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	var mounted, device unix.Stat_t
	if unix.Fstat(int(root.Fd()), &mounted) != nil || unix.Fstat(int(d.Fd()), &device) != nil || mounted.Dev != device.Rdev {
		return fmt.Errorf("something else is mounted over %s, and is left there", path)
	}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, root.Fd(), resizeRequest, uintptr(unsafe.Pointer(&blocks))); errno != 0 {
		return fmt.Errorf("resizing the filesystem at %s: %w", path, errno)
	}
	return nil
}

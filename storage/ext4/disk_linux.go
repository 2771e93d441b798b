package ext4

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

func memoryFile() (*os.File, error) {
	fd, err := unix.MemfdCreate("ext4", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "ext4 image"), nil
}

// describe sets the sector size, the number and the kernel name.
func (d *disk) describe() error {
	var stat unix.Stat_t
	if err := unix.Fstat(int(d.Fd()), &stat); err != nil {
		return err
	}
	d.number = fmt.Sprintf("%d:%d", unix.Major(uint64(stat.Rdev)), unix.Minor(uint64(stat.Rdev))) //nolint:unconvert // Its width varies.
	if target, err := os.Readlink("/sys/dev/block/" + d.number); err == nil {
		d.kernelName = filepath.Base(target)
	}
	size, err := unix.IoctlGetUint32(int(d.Fd()), unix.BLKSSZGET)
	d.sectorSize = int(size)
	return err
}

func (d *disk) isReadOnly() bool {
	readOnly, err := unix.IoctlGetUint32(int(d.Fd()), unix.BLKROGET)
	return err == nil && readOnly != 0
}

// backingFile returns the file that a loop device shows from its first byte, or
// nil if there is none or it cannot be proved the same.
func (d *disk) backingFile() *os.File {
	name, err := os.ReadFile("/sys/dev/block/" + d.number + "/loop/backing_file")
	if err != nil {
		return nil
	}
	status, err := unix.IoctlLoopGetStatus64(int(d.Fd()))
	if err != nil || status.Offset != 0 {
		return nil
	}
	file, err := os.OpenFile(strings.TrimSuffix(string(name), "\n"), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	var stat unix.Stat_t
	err = unix.Fstat(int(file.Fd()), &stat)
	if err != nil || uint64(stat.Dev) != status.Device || stat.Ino != status.Inode || stat.Size < d.size { //nolint:unconvert // Its width varies.
		_ = file.Close()
		return nil
	}
	return file
}

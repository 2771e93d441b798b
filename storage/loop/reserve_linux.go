package loop

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/juju/errors"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/storage/internal/metadir"
)

// allocate allocates the first length bytes of file, and does not change its length.
func allocate(file *os.File, length int64) error {
	// Btrfs would use the allocation only for the first write to each block. It accepts
	// FS_NOCOW_FL only on an empty file, and other filesystems do not need it.
	const noCopyOnWrite = 0x00800000
	fd := int(file.Fd())
	if flags, err := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS); err == nil && flags&noCopyOnWrite == 0 {
		_ = unix.IoctlSetPointerInt(fd, unix.FS_IOC_SETFLAGS, int(flags|noCopyOnWrite))
	}
	err := error(unix.EINTR)
	for errors.Is(err, unix.EINTR) {
		err = unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, 0, length)
	}
	if err != nil {
		return err
	}
	// ZFS reports success and allocates nothing.
	info, err := file.Stat()
	if err == nil && metadir.CountUnallocated(info, length) > 0 {
		return unix.EOPNOTSUPP
	}
	return err
}

// disableDiscard keeps fstrim and blkdiscard from deallocating parts of a device's file. It
// has no effect where sysfs is read-only, and the monitor then allocates those parts again.
func disableDiscard(path string) {
	_ = os.WriteFile(filepath.Join(blockDevices, filepath.Base(path), "queue", "discard_max_bytes"), []byte("0"), 0o600)
}

// On some kernels disableDiscard lasts until the device is removed. So that it does not
// affect other programs, a volume gets a device that is added for it and removed afterwards.
const (
	devicePrefix      = "/dev/loop"
	firstDeviceNumber = 1000
)

// reservedNumbers has the numbers of the devices that this process is setting up.
var reservedNumbers sync.Map

// reserveDevice returns an unused device, which no other goroutine gets until release is
// called. path is empty if devices cannot be added, as in a container with a static /dev.
func reserveDevice() (path string, release func()) {
	for number := firstDeviceNumber; ; number++ {
		path := fmt.Sprint(devicePrefix, number)
		if _, reserved := reservedNumbers.LoadOrStore(number, true); reserved {
			continue
		}
		release := func() { reservedNumbers.Delete(number) }
		if name, _, _ := backingName(path); name != "" {
			release()
			continue
		}
		addErr := controlDevice(unix.LOOP_CTL_ADD, number)
		if _, err := os.Stat(path); err == nil && (addErr == nil || errors.Is(addErr, unix.EEXIST)) {
			return path, release
		}
		if addErr == nil {
			removeDevice(path)
		} else if errors.Is(addErr, unix.EEXIST) {
			// Another process is adding or removing this device.
			release()
			continue
		}
		return "", release
	}
}

// removeDevice removes a device from reserveDevice. The kernel refuses while it is in use,
// and reserveDevice then finds it later.
func removeDevice(path string) {
	if number, err := strconv.Atoi(strings.TrimPrefix(path, devicePrefix)); err == nil && number >= firstDeviceNumber {
		_ = controlDevice(unix.LOOP_CTL_REMOVE, number)
	}
}

func controlDevice(request uint, number int) error {
	file, err := os.OpenFile(control, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	return unix.IoctlSetInt(int(file.Fd()), request, number)
}

package loop

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/juju/errors"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/storage/internal/metadir"
)

const (
	control      = "/dev/loop-control"
	blockDevices = "/sys/block"
)

func supported() error {
	if err := cmp.Or(metadir.CanMount(Name), losetup.Check()); err != nil {
		return err
	}
	file, err := os.OpenFile(control, os.O_RDWR, 0)
	if err == nil {
		_ = file.Close()
		_, err = os.Stat(blockDevices)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.ENODEV) {
		return errors.WithType(fmt.Errorf("loop storage needs the use of loop devices: %w", err), errors.NotSupported)
	}
	return err
}

// devices returns those of file. It opens no device whose file has another name.
func devices(file string) (found []device, _ error) {
	entries, err := os.ReadDir(blockDevices)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), "loop") {
			continue
		}
		err := withDevice("/dev/"+entry.Name(), file, func(d device, _ int) error {
			found = append(found, d)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

// detach does without losetup, which goes by the device's number. That may have
// passed to someone else's file since it was looked up.
func (d device) detach(file string) error {
	return withDevice(d.path, file, func(now device, fd int) error {
		if now.leaving {
			return nil
		}
		return errors.Annotatef(unix.IoctlSetInt(fd, unix.LOOP_CLR_FD, 0), "detaching %s", d.path)
	})
}

// refresh has the device take the size that its file now has.
func (d device) refresh(file string) error {
	return withDevice(d.path, file, func(now device, fd int) error {
		if fd < 0 || now.deleted {
			return nil
		}
		return errors.Annotatef(unix.IoctlSetInt(fd, unix.LOOP_SET_CAPACITY, 0), "resizing %s", d.path)
	})
}

// withDevice calls use if the device at path is file's. It holds the device open,
// so that it stays so.
func withDevice(path, file string, use func(d device, fd int) error) error {
	if name, _, err := backingName(path); filepath.Base(name) != filepath.Base(file) {
		return err
	}
	handle, err := os.Open(path)
	if err != nil {
		if errors.Is(err, unix.ENXIO) {
			// It is on its way out, and is still listed.
			return use(device{path: path, leaving: true}, -1)
		}
		return cmp.Or(supported(), err)
	}
	defer func() { _ = handle.Close() }()
	name, deleted, err := backingName(path)
	if filepath.Base(name) != filepath.Base(file) {
		return err
	}
	status, err := unix.IoctlLoopGetStatus64(int(handle.Fd()))
	if errors.Is(err, unix.ENXIO) {
		return use(device{path: path, leaving: true}, -1)
	}
	if err != nil {
		return fmt.Errorf("reading the status of %s: %w", path, err)
	}
	var stat unix.Stat_t
	if err := unix.Lstat(file, &stat); err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR) {
		return &fs.PathError{Op: "lstat", Path: file, Err: err}
	}
	current := uint64(stat.Dev) == status.Device && stat.Ino == status.Inode //nolint:unconvert // Its width varies.
	if ours := current || deleted && wasAt(file, name, status.Device); !ours {
		return nil
	}
	return use(device{
		path: path, deleted: !current,
		readOnly: status.Flags&unix.LO_FLAGS_READ_ONLY != 0, leaving: status.Flags&unix.LO_FLAGS_AUTOCLEAR != 0,
	}, int(handle.Fd()))
}

// backingName returns the kernel's name for a device's file, if it has one.
func backingName(path string) (name string, deleted bool, _ error) {
	data, err := os.ReadFile(filepath.Join(blockDevices, filepath.Base(path), "loop", "backing_file"))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) {
		return "", false, nil
	}
	name, deleted = strings.CutSuffix(strings.TrimSuffix(string(data), "\n"), " (deleted)")
	return name, deleted, err
}

// wasAt reports whether a deleted file, known by the kernel's name for it and by its
// disk, was at file. If it was attached in a mount namespace that has gone, the name
// starts at the root of its mount. Any other path that ends in the name is a copy's.
func wasAt(file, name string, disk uint64) bool {
	root, ok := strings.CutSuffix(file, name)
	if !ok || root == "" {
		return ok
	}
	var stat unix.Stat_t
	mounted, _ := mountinfo.Mounted(root)
	return mounted && unix.Stat(root, &stat) == nil && uint64(stat.Dev) == disk //nolint:unconvert // Its width varies.
}

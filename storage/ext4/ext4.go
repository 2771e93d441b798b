//go:build linux || darwin

// Package ext4 is a [storage.Mounter] for any provider of block devices. It needs
// Linux, the right to mount, blkid from util-linux, and mkfs.ext4, debugfs and e2fsck
// from e2fsprogs. Without them its calls fail with NotSupported.
//
//	var disks storage.Provider // Yours, with Volumes set.
//	if disks.Mounter, err = ext4.New(ext4.Config{Dir: dir}); err != nil {
//		log.Fatal(err)
//	}
//
// It keeps these rules:
//
//   - A device is formatted only if blkid finds nothing and every byte is zero.
//     Of a loop device only the written parts of its file are read. Any other is
//     read whole, by Probe and again by Format, so allow for that in the
//     provisioner's Timeout.
//   - A format that a crash cut short is finished later. The filesystem is made in
//     memory, the same each time for one volume, and copied with its signature
//     last. So sectors that equal it count as blank, and nothing else does. The
//     version of e2fsprogs must not change in between.
//   - It is a [storage.FilesystemGrower], for which it needs resize2fs too. That and
//     e2fsck outlive a host that is killed, and until they end its calls fail with
//     NotYetAvailable. A growth that would move data is NotValid, which happens only
//     to a filesystem without meta_bg: beyond about 1,000 times its first size, or
//     32 GiB if that was below 512 MiB. Any other grows to at least 8 TiB.
//   - e2fsck makes only its safe repairs. A filesystem that needs more is not mounted
//     until it is repaired or, for a growth, its size is put back. On a full disk, the
//     check of a loop file that has holes waits for free space.
//   - A new filesystem is empty, with no lost+found, and belongs to this user.
//   - A path where anything else is mounted is refused with AlreadyExists, and is
//     never unmounted. A reader and a writer cannot share a path.
//   - A read-only mount is also read-only in each peer of a shared mount, from Linux 5.12.
//   - It is a [storage.Monitor] of the mounts that it has made or found. A filesystem
//     that has aborted is [storage.ErrAborted], and is checked before its next mount.
//     That mount waits for a paused application to resume, and for every process to
//     stop using a machine's storage.
package ext4

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/atomicfile"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/internal/metadir"
	"github.com/chandler-go/chandler/storage/internal/monitor"
	"github.com/chandler-go/chandler/worker/reconcile"
)

const kind = "ext4"

// minSize is the least that has room for a journal.
const minSize = 2 * state.MiB

var blkid = metadir.Program{Name: "blkid", Package: "util-linux"}

// Config configures the mounter.
type Config struct {
	// Dir is the storage directory, which is made if need be. Filesystems are
	// mounted inside it. Providers and models may share one.
	Dir string
}

// Validate returns a NotValid error that names the first bad field.
func (c Config) Validate() error {
	if c.Dir == "" {
		return invalid.Errorf("ext4: Dir must be set")
	}
	return nil
}

// New returns the mounter.
func New(config Config) (storage.Mounter, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	dir, err := metadir.OpenDir(config.Dir)
	if err != nil {
		return nil, fmt.Errorf("ext4: Dir: %w", err)
	}
	if lock, locked := metadir.TryLockDir(dir.Join(notes)); locked {
		defer lock.Release()
		atomicfile.RemoveAllTemporary(dir.Join(notes))
	}
	return mounter{dir, &monitor.Monitor{}}, nil
}

// Validate refuses a filesystem that is below 2MiB, or that this machine cannot
// make, and accepts any raw volume. A source of volumes calls it from its own
// Validate, so that no volume is made in vain.
func Validate(item storage.Item) error {
	if item.Request.Kind != state.Filesystem {
		return nil
	}
	return cmp.Or(validateSize(item.Request.Size), supported())
}

func validateSize(size state.Size) error {
	if size < minSize {
		return invalid.Errorf("size %s: must be at least %s for ext4", size, minSize)
	}
	return nil
}

func supported() error {
	return cmp.Or(metadir.CanMount(kind), blkid.Check(), mkfs.Check(), debugfs.Check(), e2fsck.Check())
}

type mounter struct {
	dir    metadir.Dir
	mounts *monitor.Monitor
}

func (m mounter) WatchItems(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return m.mounts.WatchItems(ctx, sink)
}

func (m mounter) Check(ctx context.Context, item storage.Item) error {
	return m.mounts.Check(ctx, item)
}

func (m mounter) Probe(ctx context.Context, d storage.Device) (storage.Content, error) {
	disk, err := lockDisk(ctx, d.Path)
	if err != nil {
		return "", err
	}
	defer disk.close()
	// blkid may not know a superblock that was left half written, and Mount repairs that.
	if _, found, err := m.unfinishedGrowth(disk); err != nil {
		return "", err
	} else if found {
		return storage.Mountable, nil
	}
	content, _, err := probe(ctx, disk, d.Attachment.Item)
	return content, err
}

// probe also returns, for a blank disk, the mkfs options with which to format it. They
// are those of the interrupted format, if there was one.
func probe(ctx context.Context, disk *disk, item storage.Item) (_ storage.Content, options []string, _ error) {
	if content, err := signature(ctx, disk.Name()); err != nil || content != storage.Blank {
		return content, nil, err
	}
	if blank, err := disk.holdsOnly(ctx, nil); err != nil {
		return "", nil, err
	} else if blank {
		return storage.Blank, disk.selectFormatOptions(), nil
	}
	if disk.size < int64(minSize) {
		return storage.Foreign, nil, nil
	}
	for _, options := range [][]string{disk.selectFormatOptions(), disk.selectReleasedFormatOptions()} {
		image, err := makeImage(ctx, disk, item, options)
		if err != nil {
			return "", nil, err
		}
		blank, err := disk.holdsOnly(ctx, image)
		_ = image.Close()
		if err != nil {
			return "", nil, err
		} else if blank {
			return storage.Blank, options, nil
		}
	}
	return storage.Foreign, nil, nil
}

// signature returns what blkid makes of a device. Its Blank is no proof: blkid
// says the same of data that it does not know, and of a device it cannot read.
func signature(ctx context.Context, path string) (storage.Content, error) {
	const nothing, ambivalent = 2, 8
	out, err := blkid.Run(ctx, nil, "--probe", "--output", "export", "--", path)
	var exit *exec.ExitError
	switch exited := errors.As(err, &exit); {
	case exited && exit.ExitCode() == nothing:
		return storage.Blank, nil
	case exited && exit.ExitCode() == ambivalent:
		return storage.Foreign, nil
	case err != nil:
		return "", err
	}
	lines := strings.Split(out, "\n")
	has := func(key string) bool {
		return slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(line, key+"=") })
	}
	switch {
	case has("PTTYPE"):
		return storage.Foreign, nil
	case slices.Contains(lines, "TYPE="+kind):
		return storage.Mountable, nil
	case has("TYPE"):
		return storage.Foreign, nil
	}
	return storage.Blank, nil // It told only of the partition that the device is.
}

// Format takes nobody's word that the device is blank. It looks again while it
// holds the device exclusively, which keeps out mounts and other formats.
func (mounter) Format(ctx context.Context, d storage.Device) error {
	var disk *disk
	err := whileBusy(ctx, func() (err error) {
		disk, err = openDisk(d.Path, os.O_RDWR|os.O_EXCL)
		return err
	})
	if err != nil {
		return err
	}
	defer disk.close()
	if err := validateSize(state.Size(disk.size)); err != nil {
		return err
	}
	content, options, err := probe(ctx, disk, d.Attachment.Item)
	if content != storage.Blank {
		return cmp.Or(err, invalid.Errorf("device %s is not blank, so it is not formatted", d.Path))
	}
	image, err := makeImage(ctx, disk, d.Attachment.Item, options)
	if err != nil {
		return err
	}
	defer func() { _ = image.Close() }()
	return copyImage(ctx, disk, image, disk.size)
}

//go:build linux || darwin

package ext4

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/juju/errors"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/internal/access"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/atomicfile"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/internal/metadir"
)

// notes holds a note for each path, named by a hash of that.
const notes = ".ext4"

// note says what was last mounted at a path. It is written first, because Unmount
// is given no device, and the recorded one may be another volume's after a reboot.
type note struct {
	Attachment state.UID `json:"attachment"`
	Device     string    `json:"device"`
	// Filesystem is the ID that statfs gives.
	Filesystem [2]int32 `json:"filesystem"`
}

func (m mounter) notePath(path string) string {
	return m.dir.Join(notes, fmt.Sprintf("%x", sha256.Sum256([]byte(strings.TrimPrefix(path, string(m.dir))))))
}

// lock keeps two filesystems that want one path from both finding it free. It is held
// during each write of a note, so a temporary file that exists without it is left from a crash.
func (m mounter) lock(ctx context.Context) (metadir.Lock, error) {
	dir, err := m.dir.Make(notes)
	if err != nil {
		return metadir.Lock{}, err
	}
	return metadir.LockDir(ctx, dir)
}

// readNote returns the zero note if there is none.
func (m mounter) readNote(path string) (n note, _ error) {
	data, err := os.ReadFile(m.notePath(path))
	if errors.Is(err, fs.ErrNotExist) {
		return n, nil
	}
	if err == nil {
		err = errors.Annotatef(json.Unmarshal(data, &n), "reading %s", m.notePath(path))
	}
	return n, err
}

func (m mounter) writeNote(path string, n note) error {
	data, err := json.Marshal(n)
	if err != nil {
		return err
	}
	// After a reboot the filesystem must be mounted even if the disk is full.
	return metadir.OverwriteIfFull(atomicfile.Write(m.notePath(path), data), m.notePath(path), n)
}

// noteFor reads the filesystem's UUID, which Linux folds in half to get its ID.
func noteFor(d storage.Device) (note, error) {
	disk, err := openDisk(d.Path, os.O_RDONLY)
	if err != nil {
		return note{}, err
	}
	defer disk.close()
	const uuidOffset = superblock + 0x68
	var id [16]byte
	_, err = disk.ReadAt(id[:], uuidOffset)
	folded := binary.LittleEndian.Uint64(id[:8]) ^ binary.LittleEndian.Uint64(id[8:])
	return note{Attachment: d.Attachment.UID, Device: disk.number, Filesystem: [2]int32{int32(folded), int32(folded >> 32)}}, err
}

// mountedAt reports whether the noted filesystem is at path. It fails if that is
// hidden under another mount.
func (n note) mountedAt(path string) (bool, error) {
	mounts, err := metadir.Mounts(path)
	mounts = slices.DeleteFunc(mounts, func(m *mountinfo.Info) bool { return m.Mountpoint != path })
	noted := func(m *mountinfo.Info) bool {
		return m.FSType == kind && fmt.Sprintf("%d:%d", m.Major, m.Minor) == n.Device
	}
	if err != nil || !slices.ContainsFunc(mounts, noted) {
		return false, err
	}
	if !noted(mounts[len(mounts)-1]) {
		return false, errors.NewAlreadyExists(nil, fmt.Sprintf("something else is mounted over %s, and is left there", path))
	}
	var stat unix.Statfs_t
	err = unix.Statfs(path, &stat)
	return err == nil && stat.Fsid.Val == n.Filesystem, errors.Annotatef(err, "reading %s", path)
}

func (m mounter) Mount(ctx context.Context, d storage.Device) (info state.AttachmentInfo, _ error) {
	disk, err := lockDisk(ctx, d.Path)
	if err != nil {
		return info, err
	}
	defer disk.close()
	if err := m.recoverGrowth(ctx, disk); err != nil {
		return info, err
	}
	if err := m.recoverFilesystem(ctx, disk); err != nil {
		return info, err
	}
	want, err := noteFor(d)
	if err != nil {
		return info, err
	}
	path, err := m.dir.Target(d.Attachment)
	if err != nil {
		return info, err
	}
	lock, err := m.lock(ctx)
	if err != nil {
		return info, err
	}
	defer lock.Release()
	noted, err := m.readNote(path)
	mounted := false
	if err == nil && noted == want {
		mounted, err = want.mountedAt(path)
	}
	if err == nil && !mounted {
		err = m.mount(ctx, disk, d.Attachment.ReadOnly, path, want)
	} else if err == nil {
		startTransaction(path)
	}
	abortProbe := disk.newAbortProbe(path)
	if err == nil {
		err = abortProbe()
	}
	if err == nil {
		err = metadir.Restrict(path, d.Attachment.ReadOnly)
	}
	if err == nil {
		err = access.Guard(path) // mkfs lets everyone read the root.
	}
	if err == nil {
		err = m.mounts.ExpectMount(d.Attachment.Item.Ref, string(d.Attachment.UID), path)
	}
	if err != nil {
		return info, err
	}
	m.mounts.Expect(d.Attachment.Item.Ref, nameAbortProbe(d.Attachment), abortProbe)
	return state.AttachmentInfo{Path: path, MountPoint: true, Device: d.Path, ReadOnly: d.Attachment.ReadOnly}, nil
}

func (m mounter) mount(ctx context.Context, disk *disk, readOnly bool, path string, n note) error {
	if err := m.dir.MakeMountPoint(path); err != nil {
		return err
	}
	if err := m.writeNote(path, n); err != nil {
		return err
	}
	// Damage aborts the filesystem, which has it checked.
	options := "errors=remount-ro"
	// A loop device writes zeros by deallocating that part of its file, which would lose
	// the file's reserved space. Unused inode tables are zeros there already.
	if backing := disk.backingFile(); backing != nil {
		_ = backing.Close()
		options += ",noinit_itable"
	}
	return whileBusy(ctx, func() error {
		if readOnly {
			return metadir.MountReadOnly(disk.Name(), path, kind, options)
		}
		return metadir.Mount(disk.Name(), path, kind, options, false)
	})
}

func (m mounter) Unmount(ctx context.Context, a storage.Attachment) error {
	m.mounts.Drop(a.Item.Ref, string(a.UID))
	m.mounts.Drop(a.Item.Ref, nameAbortProbe(a))
	path, err := m.dir.Target(a)
	if errors.Is(err, errors.NotValid) {
		return nil
	}
	if err != nil {
		return err
	}
	lock, err := m.lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Release()
	noted, err := m.readNote(path)
	if err != nil || noted == (note{}) || noted.Attachment != a.UID {
		return err
	}
	mounted, err := noted.mountedAt(path)
	if mounted {
		if err = metadir.CanMount(kind); err == nil {
			err = metadir.Unmount(path)
		}
	}
	if err != nil {
		return err
	}
	if err := os.Remove(m.notePath(path)); err != nil {
		return err
	}
	metadir.RemoveMountPoint(path)
	return nil
}

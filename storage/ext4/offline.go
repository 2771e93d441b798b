//go:build linux || darwin

package ext4

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state/atomicfile"
	"github.com/chandler-go/chandler/storage/internal/metadir"
)

// This file grows a filesystem that is not mounted. resize2fs has no journal, so it is left
// to finish whatever becomes of the host. In case it is stopped all the same, as by a power
// cut, a note is written first, and nothing is mounted until it has been checked again.

var resize2fs = metadir.Program{Name: "resize2fs", Package: "e2fsprogs"}

// growthNote says that a filesystem was sound when resize2fs was started on it.
type growthNote struct {
	// LastMount tells whether anything else has written to it since.
	LastMount string `json:"lastMount"`
	// Moves says that resize2fs had to move data or inodes, which only an earlier release
	// allowed. Otherwise it changed only counts, bitmaps and descriptors, which e2fsck
	// can rebuild from the inodes.
	Moves bool `json:"moves"`
	// Superblock is the one that resize2fs started from. Earlier releases omit it.
	Superblock []byte `json:"superblock,omitempty"`
}

func (m mounter) growthNotePath(l layout) string { return m.dir.Join(notes, "growing-"+l.uuid) }

// growthLogPath has the output of resize2fs for as long as the note exists.
func (m mounter) growthLogPath(l layout) string { return m.growthNotePath(l) + ".log" }

// growOffline grows the filesystem to size bytes.
func (m mounter) growOffline(ctx context.Context, disk *disk, size int64) error {
	if err := disk.needUnused(ctx); err != nil {
		return err
	}
	// A check that only reads would take a journal that awaits its replay for damage.
	if err := disk.replayJournal(ctx); err != nil {
		return err
	}
	if err := disk.check(ctx, safeRepairs); err != nil {
		return err
	}
	l, err := readLayout(disk)
	if err != nil {
		return err
	}
	original, err := disk.readSuperblock()
	if err != nil {
		return err
	}
	if err := m.writeGrowthNote(ctx, l, growthNote{LastMount: l.lastMount, Superblock: original}); err != nil {
		return err
	}
	output, err := os.OpenFile(m.growthLogPath(l), os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = output.Close() }()
	// It must be forced, since a check that only reads leaves no date in the superblock.
	args := []string{"-f", "--", disk.Name()}
	if size < disk.size {
		args = append(args, fmt.Sprint(size/l.blockSize))
	}
	if err := resize2fs.RunDetached(ctx, disk.File, output, args...); err != nil {
		return err
	}
	return m.removeGrowthNote(l)
}

// recoverGrowth makes a filesystem sound, at either size, if resize2fs was not seen to finish.
func (m mounter) recoverGrowth(ctx context.Context, disk *disk) error {
	note, found, err := m.unfinishedGrowth(disk)
	if !found {
		return err
	}
	l, err := readLayout(disk)
	if err != nil {
		return err
	}
	allowed := allRepairs
	if note.Moves || note.LastMount != l.lastMount {
		allowed = safeRepairs
	}
	restored := false
	if err = disk.needUnused(ctx); err == nil {
		restored, err = disk.restoreSuperblock(note.Superblock)
	}
	if err == nil && restored {
		err = disk.repair(ctx, allowed)
	} else if err == nil {
		err = disk.check(ctx, allowed)
	}
	if err != nil {
		return fmt.Errorf("after a growth that did not finish%s: %w", m.quoteGrowthLog(l), err)
	}
	return m.removeGrowthNote(l)
}

// quoteGrowthLog returns the output of resize2fs in parentheses, or "" if there is none.
func (m mounter) quoteGrowthLog(l layout) string {
	file, err := os.Open(m.growthLogPath(l))
	if err != nil {
		return ""
	}
	defer func() { _ = file.Close() }()
	if output := metadir.ReadTail(file); output != "" {
		return " (" + output + ")"
	}
	return ""
}

func (m mounter) unfinishedGrowth(disk *disk) (note growthNote, found bool, _ error) {
	var data []byte
	l, err := readLayout(disk)
	if err == nil {
		data, err = os.ReadFile(m.growthNotePath(l))
	}
	if errors.Is(err, errNoFilesystem) || errors.Is(err, fs.ErrNotExist) {
		return note, false, nil
	}
	if err == nil {
		err = errors.Annotatef(json.Unmarshal(data, &note), "reading %s", m.growthNotePath(l))
	}
	return note, err == nil, err
}

func (m mounter) writeGrowthNote(ctx context.Context, l layout, note growthNote) error {
	data, err := json.Marshal(note)
	if err != nil {
		return err
	}
	lock, err := m.lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Release()
	return atomicfile.Write(m.growthNotePath(l), data)
}

func (m mounter) removeGrowthNote(l layout) error {
	if err := cmp.Or(os.RemoveAll(m.growthLogPath(l)), os.Remove(m.growthNotePath(l))); err != nil {
		return err
	}
	return atomicfile.SyncDir(m.dir.Join(notes))
}

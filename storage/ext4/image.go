//go:build linux || darwin

package ext4

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/internal/metadir"
)

// An image must come out the same each time, so its programs see a stopped clock.
var (
	stoppedClock = []string{"E2FSPROGS_FAKE_TIME=1577836800", "SOURCE_DATE_EPOCH=1577836800"}

	mkfs    = metadir.Program{Name: "mkfs.ext4", Package: "e2fsprogs", Env: stoppedClock}
	debugfs = metadir.Program{Name: "debugfs", Package: "e2fsprogs", Env: stoppedClock}
)

// superblock is the offset of the sector that has the signature and the UUID.
const superblock = 1024

const (
	// minSizeFor4KiBBlocks is twice the smallest journal, which has 1,024 blocks.
	minSizeFor4KiBBlocks = 8 * state.MiB
	// smallSize is the size below which the journal takes a significant share.
	smallSize = 32 * state.MiB
)

// ComputeVolumeSize returns the size of volume to create for a filesystem of the given
// size. Below 32 MiB that is 3 MiB more, and at least 8 MiB, for 4 KiB blocks and their journal.
func ComputeVolumeSize(size state.Size) state.Size {
	if size >= smallSize {
		return size
	}
	return max(size+3*state.MiB, minSizeFor4KiBBlocks)
}

// selectFormatOptions returns the mkfs options of a filesystem that can grow without
// moving data, and then holds as many files as a new one of its size.
func (d *disk) selectFormatOptions() []string {
	// With meta_bg, the descriptors of new block groups are stored in those groups.
	const features = "meta_bg,^resize_inode"
	blockSize := fmt.Sprint(max(d.sectorSize, 4096))
	switch size := state.Size(d.size); {
	case size < minSizeFor4KiBBlocks:
		// Only smaller blocks leave space for a journal. large_dir lifts their limit on a directory's size.
		return []string{"-O", features + ",large_dir", "-b", fmt.Sprint(max(d.sectorSize, 1024))}
	case size < smallSize:
		// Each group that a growth adds has as many inodes as the first, so the groups are small.
		return []string{"-O", features, "-b", blockSize, "-g", "8192", "-i", "4096"}
	}
	return []string{"-O", features, "-b", blockSize}
}

// selectReleasedFormatOptions returns the mkfs options of the first two releases.
func (d *disk) selectReleasedFormatOptions() []string {
	return []string{"-b", fmt.Sprint(-max(d.sectorSize, 1024))}
}

// makeImage returns a sparse file in memory that holds the item's new filesystem.
func makeImage(ctx context.Context, disk *disk, item storage.Item, options []string) (*os.File, error) {
	image, err := memoryFile()
	if err != nil {
		return nil, fmt.Errorf("making a file in memory: %w", err)
	}
	const path = "/proc/self/fd/3"
	sum := sha256.Sum256([]byte(metadir.ID(item)))
	// Lazy initialisation keeps the image small, and is safe on a disk of zeros.
	extended := fmt.Sprintf("lazy_itable_init=1,lazy_journal_init=1,hash_seed=%s,root_owner=%d:%d", uuid(sum[16:]), os.Geteuid(), os.Getegid())
	if err = image.Truncate(disk.size); err == nil {
		_, err = mkfs.Run(ctx, image, slices.Concat(options, []string{"-q", "-m", "0", "-U", uuid(sum[:16]), "-E", extended, path})...)
	}
	if err == nil {
		// Databases refuse to start in a directory that is not empty.
		_, err = debugfs.Run(ctx, image, "-w", "-R", "rmdir lost+found", path)
	}
	if err != nil {
		_ = image.Close()
		return nil, err
	}
	return image, nil
}

func uuid(b []byte) string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:16])
}

// destination is where an image is copied to.
type destination interface {
	io.WriterAt
	Sync() error
}

// copyImage writes the signature once all else is durable, so that a filesystem
// which can be found is whole.
func copyImage(ctx context.Context, to destination, image *os.File, size int64) error {
	last := make([]byte, sector)
	if _, err := image.ReadAt(last, superblock); err != nil {
		return err
	}
	err := eachChunk(ctx, image, size, true, func(offset int64, data []byte) error {
		if at := superblock - offset; at >= 0 && at < int64(len(data)) {
			clear(data[at : at+sector])
		}
		_, err := to.WriteAt(data, offset)
		return err
	})
	if err == nil {
		err = to.Sync()
	}
	if err == nil {
		_, err = to.WriteAt(last, superblock)
	}
	if err != nil {
		return err
	}
	return to.Sync()
}

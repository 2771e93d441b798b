//go:build linux || darwin

package ext4

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"os"

	"github.com/juju/errors"
)

const errNoFilesystem = errors.ConstError("it holds no ext4 filesystem")

// layout is what growth and recovery need to know of a superblock. Its counts are of blocks.
type layout struct {
	uuid string
	// lastMount differs after each mount that can write.
	lastMount string
	hasErrors bool
	// errorCount is the number of errors that the kernel has found since the last check.
	errorCount int64
	// needsRecovery is set while the filesystem is mounted, and after a crash or an abort.
	needsRecovery bool
	// hasMetaGroups is the feature meta_bg.
	hasMetaGroups  bool
	inodesPerGroup int64

	blockSize, descriptorSize int64 // in bytes
	blocks, first, perGroup   int64
	// inodeTable is that of one group.
	inodeTable int64
	// reserved is the room that is kept for the descriptors of more groups.
	reserved int64
}

// readLayout does not verify the checksum, so it can read a superblock that is half written.
func readLayout(volume io.ReaderAt) (layout, error) {
	const magic, errorState, feature64Bit = 0xef53, 0x2, 0x80
	const featureRecover, featureMetaGroups = 0x4, 0x10
	data := make([]byte, sector)
	if _, err := volume.ReadAt(data, superblock); errors.Is(err, io.EOF) {
		return layout{}, errNoFilesystem
	} else if err != nil {
		return layout{}, fmt.Errorf("reading the superblock: %w", err)
	}
	u16 := func(offset int) int64 { return int64(binary.LittleEndian.Uint16(data[offset:])) }
	u32 := func(offset int) int64 { return int64(binary.LittleEndian.Uint32(data[offset:])) }
	l := layout{
		uuid:           uuid(data[0x68:0x78]),
		lastMount:      fmt.Sprintf("%d at %d", u16(0x34), u32(0x2c)),
		hasErrors:      u16(0x3a)&errorState != 0,
		errorCount:     u32(0x194),
		needsRecovery:  u32(0x60)&featureRecover != 0,
		hasMetaGroups:  u32(0x60)&featureMetaGroups != 0,
		inodesPerGroup: u32(0x28),
		blockSize:      1024 << min(u32(0x18), 6),
		descriptorSize: 32,
		blocks:         u32(0x4),
		first:          u32(0x14),
		perGroup:       u32(0x20),
		reserved:       u16(0xce),
	}
	if u16(0x38) != magic || l.perGroup == 0 {
		return layout{}, errNoFilesystem
	}
	if u32(0x60)&feature64Bit != 0 {
		l.blocks, l.descriptorSize = l.blocks|u32(0x150)<<32, u16(0xfe)
	}
	l.inodeTable = divideUp(l.inodesPerGroup*u16(0x58), l.blockSize)
	return l, nil
}

const superblockSize = 1024

func (d *disk) readSuperblock() ([]byte, error) {
	data := make([]byte, superblockSize)
	_, err := d.ReadAt(data, superblock)
	return data, errors.Annotate(err, "reading the superblock")
}

// hasValidChecksum is true for a superblock without the feature metadata_csum.
func hasValidChecksum(data []byte) bool {
	const featureChecksums, checksumOffset = 0x400, superblockSize - 4
	return binary.LittleEndian.Uint32(data[0x64:])&featureChecksums == 0 ||
		binary.LittleEndian.Uint32(data[checksumOffset:]) == ^crc32.Checksum(data[:checksumOffset], crc32.MakeTable(crc32.Castagnoli))
}

// restoreSuperblock writes saved over a superblock that is half written, and reports
// whether it did. A filesystem of one block group has no backup for e2fsck to use.
func (d *disk) restoreSuperblock(saved []byte) (restored bool, _ error) {
	current, err := d.readSuperblock()
	if err != nil || hasValidChecksum(current) || len(saved) != superblockSize || !hasValidChecksum(saved) {
		return false, err
	}
	writable, err := openDisk(d.Name(), os.O_RDWR)
	if err != nil {
		return false, err
	}
	defer writable.close()
	_, err = writable.WriteAt(saved, superblock)
	return true, errors.Annotate(cmp.Or(err, writable.Sync()), "restoring the superblock")
}

func divideUp(a, b int64) int64 { return (a + b - 1) / b }

// descriptors returns how many blocks describe the groups on a device of size bytes.
func (l layout) descriptors(size int64) int64 {
	return divideUp(divideUp(size/l.blockSize-l.first, l.perGroup)*l.descriptorSize, l.blockSize)
}

// fills reports whether the filesystem has all that it can use of size bytes. resize2fs
// leaves out a part of a page, and a last group with little room beside its own metadata.
func (l layout) fills(size int64) bool {
	const bitmapsAndSuperblock, leastData = 3, 50
	page := int64(os.Getpagesize())
	usable := size / page * page / l.blockSize
	// It counts all the descriptors even with meta_bg.
	metadata := bitmapsAndSuperblock + l.inodeTable + l.descriptors(size) + l.reserved
	if last := (usable - l.first) % l.perGroup; usable > l.perGroup && last < metadata+leastData {
		usable -= last
	}
	return (usable-l.blocks)*l.blockSize < page
}

// computeMaxSize returns the size in bytes up to which resize2fs succeeds and moves no data.
func (l layout) computeMaxSize() int64 {
	// resize2fs requires that the descriptors fit in one group, beside its other metadata.
	descriptorBlocks := l.perGroup / 2
	if !l.hasMetaGroups {
		// Further descriptors would displace the blocks after the reserved ones.
		descriptorBlocks = min(descriptorBlocks, l.descriptors(l.blocks*l.blockSize)+l.reserved)
	}
	groupCount := min(descriptorBlocks*(l.blockSize/max(l.descriptorSize, 32)), math.MaxUint32/max(l.inodesPerGroup, 1))
	blockCount := groupCount * l.perGroup
	if l.descriptorSize <= 32 {
		blockCount = min(blockCount, math.MaxUint32)
	}
	return blockCount * l.blockSize
}

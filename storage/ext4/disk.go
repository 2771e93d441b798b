//go:build linux || darwin

package ext4

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/juju/errors"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/storage/internal/metadir"
)

const (
	sector = 512 // the least that a disk writes at once
	chunk  = 1 << 20
)

// disk is an open block device.
type disk struct {
	*os.File
	size       int64
	sectorSize int
	// number is like "7:0".
	number string
	// kernelName is like "loop0", and empty without sysfs.
	kernelName string
}

func openDisk(path string, flag int) (*disk, error) {
	if err := supported(); err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return nil, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFBLK {
		return nil, invalid.Errorf("device %s: must be a block device", path)
	}
	file, err := os.OpenFile(path, flag, 0)
	if err != nil {
		return nil, err
	}
	d := &disk{File: file}
	if d.size, err = file.Seek(0, io.SeekEnd); err == nil {
		err = d.describe()
	}
	if err == nil && d.size == 0 {
		err = errors.New("nothing is attached to it")
	}
	if err != nil {
		d.close()
		return nil, fmt.Errorf("device %s: %w", path, err)
	}
	return d, nil
}

// close has no error to give, since every write is synced.
func (d *disk) close() { _ = d.Close() }

func whileBusy(ctx context.Context, try func() error) error {
	return metadir.Patiently(ctx, func() (bool, error) {
		err := try()
		return errors.Is(err, unix.EBUSY), err
	})
}

const errOtherData = errors.ConstError("other data")

// holdsOnly reports whether each sector is zeros or, if there is an image, is as
// the image has it.
func (d *disk) holdsOnly(ctx context.Context, image *os.File) (bool, error) {
	from, sparse := d.File, false
	if backing := d.backingFile(); backing != nil {
		defer func() { _ = backing.Close() }()
		// What was written to the device may not have reached its file yet.
		if err := d.Sync(); err != nil {
			return false, err
		}
		from, sparse = backing, true
	}
	zeros, want := make([]byte, sector), make([]byte, chunk)
	err := eachChunk(ctx, from, d.size, sparse, func(offset int64, data []byte) error {
		if image != nil {
			if _, err := image.ReadAt(want[:len(data)], offset); err != nil {
				return err
			}
		}
		for i := 0; i < len(data); i += sector {
			if got := data[i : i+sector]; !bytes.Equal(got, zeros) && !bytes.Equal(got, want[i:i+sector]) {
				return errOtherData
			}
		}
		return nil
	})
	if errors.Is(err, errOtherData) {
		return false, nil
	}
	return err == nil, err
}

// eachChunk visits the first size bytes of a file in whole sectors, and skips the
// holes of a sparse one.
func eachChunk(ctx context.Context, file *os.File, size int64, sparse bool, visit func(offset int64, data []byte) error) error {
	buffer := make([]byte, chunk)
	for start, end := int64(0), int64(0); start < size; {
		if err := ctx.Err(); err != nil {
			return err
		}
		if start == end {
			end = size
			if sparse {
				start, end = nextData(file, start, size)
				continue
			}
		}
		data := buffer[:min(chunk, end-start)]
		if _, err := file.ReadAt(data, start); err != nil {
			return fmt.Errorf("reading %s at byte %d: %w", file.Name(), start, err)
		}
		if err := visit(start, data); err != nil {
			return err
		}
		start += int64(len(data))
	}
	return nil
}

// nextData returns the next run that may hold data. If the file cannot tell, that
// is all the rest.
func nextData(file *os.File, from, size int64) (start, end int64) {
	start, err := file.Seek(from, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return size, size
	}
	if err == nil {
		end, err = file.Seek(start, unix.SEEK_HOLE)
	}
	if err != nil || end <= start {
		return from, size
	}
	return start / sector * sector, min(size, (end+sector-1)/sector*sector)
}

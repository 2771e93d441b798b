package logfile

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
)

// Position is a place in a log. It counts the bytes that this [File] has written, so what an
// earlier process wrote is at negative ones.
type Position int64

// Start is before all that is kept.
const Start Position = math.MinInt64 / 2

// End returns the position of the next write.
func (f *File) End() Position {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.end
}

// Read returns as much of a range as is still kept.
func (f *File) Read(from, to Position) (text []byte, err error) {
	parts, end, err := f.snapshot()
	for i := len(parts) - 1; i >= 0; i-- {
		part := parts[i]
		start := end - Position(part.size)
		if first, last := max(from, start), min(to, end); first < last && err == nil {
			var earlier []byte
			earlier, err = io.ReadAll(io.NewSectionReader(part, int64(first-start), int64(last-first)))
			text = append(earlier, text...)
		}
		_ = part.Close() // It was only read.
		end = start
	}
	return text, err
}

// Tail returns the last lines of a range, or all for a negative count.
func (f *File) Tail(from, to Position, lines int) ([]byte, error) {
	if lines < 0 {
		return f.Read(from, to)
	}
	for size := Position(16 << 10); ; size *= 8 {
		text, err := f.Read(max(from, to-size), to)
		cut := len(bytes.TrimSuffix(text, []byte("\n")))
		for n := 0; n < lines && cut >= 0; n++ {
			cut = bytes.LastIndexByte(text[:cut], '\n')
		}
		if err != nil || cut >= 0 || Position(len(text)) < size {
			return text[cut+1:], err
		}
	}
}

type part struct {
	*os.File
	size int64
}

// snapshot opens the files, oldest first, as they are at one position. They can then be read
// while the log is written and rotated.
func (f *File) snapshot() (parts []part, end Position, failure error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, path := range []string{f.path + ".1", f.path} {
		file, err := os.Open(path)
		if err == nil {
			var size int64
			size, err = file.Seek(0, io.SeekEnd)
			parts = append(parts, part{file, size})
		}
		if !errors.Is(err, fs.ErrNotExist) {
			failure = errors.Join(failure, err)
		}
	}
	return parts, f.end, failure
}

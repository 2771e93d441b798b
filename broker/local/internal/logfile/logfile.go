// Package logfile keeps the latest output of a program in bounded space.
package logfile

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// File is a log in two files: the newest output is at its path, and what came
// before at that path plus ".1". It is safe for concurrent use.
type File struct {
	path string
	half int64

	mu sync.Mutex
	// file is nil until the next write. info and size are those of file.
	file *os.File
	info os.FileInfo
	size int64
	end  Position
	// inLine says that the last byte written was no newline.
	inLine bool
}

// New returns a log whose two files together hold at most limit bytes, which
// must be at least 2. It makes nothing until it is written to.
func New(path string, limit int64) *File { return &File{path: path, half: limit / 2} }

// Path is the file with the newest output.
func (f *File) Path() string { return f.path }

// Write appends p. It changes files at the end of a line where it can.
func (f *File) Write(p []byte) (written int, _ error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.write(p)
}

// WriteLines ends the line that is in progress, if there is one, and appends text as whole lines.
func (f *File) WriteLines(text string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if text != "" && !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	if f.inLine {
		text = "\n" + text
	}
	_, err := f.write([]byte(text))
	return err
}

func (f *File) write(p []byte) (written int, _ error) {
	for written < len(p) {
		if err := f.open(); err != nil {
			return written, err
		}
		part := p[written:]
		room := max(f.half-f.size, 0)
		full := int64(len(part)) > room
		if full {
			part = part[:room]
			if end := bytes.LastIndexByte(part, '\n'); end >= 0 || f.size > 0 {
				part = part[:end+1]
			}
		}
		n, err := f.file.Write(part)
		written += n
		f.size += int64(n)
		f.end += Position(n)
		if n > 0 {
			f.inLine = part[n-1] != '\n'
		}
		if err == nil && full {
			err = f.rotate()
		}
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// Release closes the file, which a later write opens again.
func (f *File) Release() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.close()
}

func (f *File) close() {
	_ = f.file.Close() // A log is written as well as it can be.
	f.file = nil
}

// open makes file the one at the path, which a person may have deleted, moved or
// emptied since the last write.
func (f *File) open() error {
	if f.file != nil {
		if now, err := os.Stat(f.path); err == nil && os.SameFile(now, f.info) {
			f.size = now.Size()
			return nil
		}
		f.close()
	}
	if err := os.MkdirAll(filepath.Dir(f.path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		_ = file.Close()
		return err
	}
	f.file, f.info, f.size = file, info, info.Size()
	return nil
}

func (f *File) rotate() error {
	f.close()
	if err := os.Rename(f.path, f.path+".1"); err != nil && !os.IsNotExist(err) {
		return err
	}
	return nil
}

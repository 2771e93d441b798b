//go:build linux || darwin

package rootfs

import (
	"context"
	"fmt"
	"io/fs"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/backoff"
)

const (
	// A meter sleeps for a second after each filesPerSecond files of one class, so
	// more files make it later and not busier.
	filesPerSecond = 2000
	// roundPause is the time between two rounds of a class.
	roundPause = 2 * time.Second
	// mostSmallFiles is the most that a small filesystem has.
	mostSmallFiles = 1000
)

// class says how many files a filesystem has. Each class is measured apart, so that
// one with millions holds up no small one.
type class int

const (
	small class = iota
	large
)

// meter finds the filesystems that hold more than their size.
type meter struct {
	warn func(state.Ref, string)

	mu    sync.Mutex
	items map[state.Ref]metered
}

type metered struct {
	dir   string
	size  state.Size
	class class
}

func (m *meter) add(ref state.Ref, dir string, size state.Size) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.items == nil {
		m.items = map[state.Ref]metered{}
	}
	m.items[ref] = metered{dir, size, m.items[ref].class}
}

func (m *meter) forget(ref state.Ref) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.items, ref)
}

func (m *meter) sizeOf(ref state.Ref) state.Size {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.items[ref].size
}

func (m *meter) classify(ref state.Ref, c class) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if item, ok := m.items[ref]; ok {
		item.class = c
		m.items[ref] = item
	}
}

func (m *meter) list(c class) map[state.Ref]metered {
	m.mu.Lock()
	defer m.mu.Unlock()
	items := maps.Clone(m.items)
	maps.DeleteFunc(items, func(_ state.Ref, item metered) bool { return item.class != c })
	return items
}

// run measures one class, round after round, until ctx ends.
func (m *meter) run(ctx context.Context, c class) {
	for files := 0; backoff.Sleep(ctx, roundPause); {
		for ref, item := range m.list(c) {
			found, before := small, files
			over, known := exceeds(item.dir, item.size, func() bool {
				if files++; files-before > mostSmallFiles {
					found = large
				}
				return (files%filesPerSecond != 0 || backoff.Sleep(ctx, time.Second)) && found <= c
			})
			switch {
			case ctx.Err() != nil:
				return
			case m.sizeOf(ref) != item.size: // It has grown meanwhile.
			case over:
				m.warn(ref, fmt.Sprintf("holds more than its size of %s, which rootfs does not enforce", item.size))
			case known:
				m.warn(ref, "")
			}
			m.classify(ref, found)
		}
	}
}

// exceeds reports whether what is under dir takes more of the disk than size, as
// du -x counts. It gives up if proceed, which it calls for each file, returns false.
func exceeds(dir string, size state.Size, proceed func() bool) (over, known bool) {
	root, err := os.Lstat(dir)
	if !proceed() || err != nil {
		return false, false
	}
	var used state.Size
	linked := map[uint64]bool{} // by inode, the files with several names
	for pending := []string{dir}; len(pending) > 0; {
		parent := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		for info := range entries(parent) {
			if !proceed() {
				return false, false
			}
			stat := statOf(info)
			switch {
			case stat.Dev != statOf(root).Dev || linked[stat.Ino]:
				continue
			case info.IsDir():
				pending = append(pending, filepath.Join(parent, info.Name()))
			case stat.Nlink > 1:
				linked[stat.Ino] = true
			}
			if used += state.Size(stat.Blocks) * 512; used > size {
				return true, true
			}
		}
	}
	return false, true
}

func statOf(info fs.FileInfo) *syscall.Stat_t { return info.Sys().(*syscall.Stat_t) }

// entries yields what can be read of a directory, and holds little of it in memory.
func entries(path string) iter.Seq[fs.FileInfo] {
	return func(yield func(fs.FileInfo) bool) {
		dir, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
		if err != nil {
			return
		}
		defer func() { _ = dir.Close() }()
		for err == nil {
			var batch []fs.FileInfo
			batch, err = dir.Readdir(256)
			for _, info := range batch {
				if !yield(info) {
					return
				}
			}
		}
	}
}

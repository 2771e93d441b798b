package modelfile

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	writeEvents = unix.IN_MODIFY | unix.IN_CLOSE_WRITE
	// nameEvents give a name to another file, or to none.
	nameEvents = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO
)

// fileEvents follows a file's writes and closes with inotify, which reports those of
// every user and container. If inotify is not to be had, it knows of none.
type fileEvents struct {
	// inotify is a descriptor, if started.
	inotify int
	started bool
	// The directory's watch sees the first writes to a new file. The file's own sees
	// those made under another name, as through a bind mount.
	dir, file watch
}

type watch struct {
	// id is not above zero if there is no watch.
	id int
	// name is the file's in a directory, and empty in a watch of the file itself.
	name string
	// unclosed says that the last event was a write.
	unclosed bool
	// isWritten says that there has been a write since the name last changed files.
	isWritten bool
	// isRenamed says that the last such change was a rename to the name.
	isRenamed bool
}

func (e *fileEvents) observedRename() bool { return e.dir.isRenamed }
func (e *fileEvents) observedWrite() bool  { return e.dir.isWritten || e.file.isWritten }

func (e *fileEvents) unclosed() bool { return e.dir.unclosed || e.file.unclosed }

func (e *fileEvents) poll(path string) {
	if !e.started {
		fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
		if err != nil {
			return
		}
		e.inotify, e.started = fd, true
	}
	// While the file is missing, it is expected back where it was.
	if target, err := filepath.EvalSymlinks(path); err == nil || e.dir.id <= 0 {
		target = cmp.Or(target, path)
		e.aim(&e.dir, filepath.Dir(target), filepath.Base(target), writeEvents|nameEvents|unix.IN_EXCL_UNLINK)
	}
	e.aim(&e.file, path, "", writeEvents)

	// A busy directory never runs out of events, so the reads are counted. They are
	// enough for a full queue.
	var buffer [16 << 10]byte
	for range 256 {
		n, err := unix.Read(e.inotify, buffer[:])
		if err != nil {
			return
		}
		e.take(buffer[:n])
	}
}

// aim moves a watch to what path names now, if that is something else.
func (e *fileEvents) aim(w *watch, path, name string, events uint32) {
	id, _ := unix.InotifyAddWatch(e.inotify, path, events) // It is -1 after an error.
	if id != w.id && w.id > 0 {
		_, _ = unix.InotifyRmWatch(e.inotify, uint32(w.id)) // It may have gone with its file.
	}
	if id != w.id || name != w.name {
		*w = watch{id: id, name: name}
	}
}

func (e *fileEvents) take(events []byte) {
	for {
		var event unix.InotifyEvent
		size, err := binary.Decode(events, binary.NativeEndian, &event)
		if err != nil {
			return
		}
		end := size + int(event.Len)
		name := string(bytes.TrimRight(events[size:end], "\x00"))
		for _, w := range []*watch{&e.dir, &e.file} {
			if int(event.Wd) == w.id && name == w.name {
				w.unclosed = event.Mask&unix.IN_MODIFY != 0
				w.isWritten = w.unclosed || w.isWritten && event.Mask&nameEvents == 0
				w.isRenamed = event.Mask&unix.IN_MOVED_TO != 0 || w.isRenamed && event.Mask&nameEvents == 0
			}
		}
		events = events[end:]
	}
}

func (e *fileEvents) close() {
	if e.started {
		_ = unix.Close(e.inotify)
	}
	*e = fileEvents{}
}

package modelfile

import (
	"fmt"

	"github.com/juju/errors"
)

// Writers tells whether a program has a file open for writing, in which case the
// file may be a good model that lacks its last applications. It never delays a
// writer, and cannot see every one, so also wait for the content to stop changing.
//
// Make one with [WatchWriters]. It is for one goroutine at a time.
type Writers struct {
	path   string
	events fileEvents
}

// WatchWriters returns the Writers of a file, which need not exist. Close it after use.
func WatchWriters(path string) *Writers { return &Writers{path: path} }

// Poll takes in what has happened to the file. Call it a few times a second: a
// process that this one may not inspect is known only by the writes that it makes
// after the first call.
func (w *Writers) Poll() { w.events.poll(w.path) }

// Check returns a NotYetAvailable error if the file is known to be open for writing.
// It looks at every process, so it costs far more than Poll.
func (w *Writers) Check() error {
	var err error
	w.Poll()
	if p, found := findWriter(w.path); found {
		err = fmt.Errorf("%s: waiting for process %s (%s), which has it open for writing, to close it", w.path, p.id, p.name)
	} else if w.events.unclosed() {
		err = fmt.Errorf("%s: waiting for the program that is writing it to close it; if there is none, touch the file", w.path)
	}
	return errors.WithType(err, errors.NotYetAvailable)
}

// ObservedWrite reports whether Poll has seen a write to the file since it came to be at
// its path. It is false for a file that was complete when it was renamed there, and on
// systems other than Linux.
func (w *Writers) ObservedWrite() bool { return w.events.observedWrite() }

// ObservedRename reports whether Poll has seen the file arrive at its path by a rename. It
// is false on systems other than Linux.
func (w *Writers) ObservedRename() bool { return w.events.observedRename() }

// Close stops watching.
func (w *Writers) Close() { w.events.close() }

type process struct{ id, name string }

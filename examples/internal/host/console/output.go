package console

import (
	"bytes"
	"fmt"
	"io"
	"sync"
	"syscall"
	"time"

	"github.com/juju/errors"
)

const (
	// maxBacklog is how many bytes may wait for a reader.
	maxBacklog = 4 << 20
	// flushTimeout is how long a process that is ending waits for a reader.
	flushTimeout = time.Second
)

// Output passes lines on to a writer that may block for ever, such as a pipe that
// nobody reads. It drops the lines that exceed maxBacklog, and writes their count instead.
type Output struct {
	w io.Writer

	mu sync.Mutex
	// backlog starts with the line that is being written. size is its bytes.
	backlog []pendingLine
	size    int
	// drained is closed when the backlog is empty, and is nil before the first line.
	drained chan struct{}
	dropped int
}

// NewOutput returns an Output that writes to w.
func NewOutput(w io.Writer) *Output { return &Output{w: w} }

// pendingLine is a line, and how many were dropped right after it.
type pendingLine struct {
	text    []byte
	dropped int
}

// Write takes one line. It never blocks or fails.
func (o *Output) Write(line []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case len(o.backlog) == 0:
		o.drained = make(chan struct{})
		go o.drain()
	case o.size+len(line) > maxBacklog:
		o.backlog[len(o.backlog)-1].dropped++
		o.dropped++
		return len(line), nil
	}
	o.backlog = append(o.backlog, pendingLine{text: bytes.Clone(line)})
	o.size += len(line)
	return len(line), nil
}

// drain runs for as long as there is a backlog.
func (o *Output) drain() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.backlog) > 0 {
		text := o.backlog[0].text
		o.mu.Unlock()
		_, err := o.w.Write(text)
		o.mu.Lock()

		// A reader that has closed its pipe, as head does, needs no further lines.
		if err != nil && !errors.Is(err, syscall.EPIPE) {
			o.dropped++
		}
		o.size -= len(text)
		dropped := o.backlog[0].dropped
		if o.backlog[0] = (pendingLine{}); dropped == 0 {
			o.backlog = o.backlog[1:]
			continue
		}
		o.backlog[0].text = fmt.Appendf(nil, "%d lines were dropped here, since the output was not read in time\n", dropped)
		o.size += len(o.backlog[0].text)
	}
	close(o.drained)
}

// DroppedLineCount counts the lines that did not fit, or could not be written.
func (o *Output) DroppedLineCount() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.dropped
}

// Flush waits up to flushTimeout for the backlog, and returns the total count of lines that were lost.
func (o *Output) Flush() (missed int) {
	o.mu.Lock()
	drained := o.drained
	o.mu.Unlock()
	if drained != nil {
		select {
		case <-drained:
		case <-time.After(flushTimeout):
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.dropped + len(o.backlog)
}

// Streams are a host's standard output and standard error.
type Streams struct{ Stdout, Stderr *Output }

// Flush says on standard error what standard output has lost.
func (s Streams) Flush(program string) {
	if missed := s.Stdout.Flush(); missed > 0 {
		fmt.Fprintf(s.Stderr, "%s: %d lines of standard output were dropped, since it was not read or could not be written\n", program, missed)
	}
	s.Stderr.Flush()
}

package console

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// newBlockedOutput returns an output that writes to w once it is resumed.
func newBlockedOutput(w io.Writer) (_ *Output, resume func()) {
	resumed := make(chan struct{})
	return &Output{w: writerFunc(func(p []byte) (int, error) {
		<-resumed
		return w.Write(p)
	})}, func() { close(resumed) }
}

func TestUnreadOutputKeepsWhatFitsAndSaysWhatItDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var read bytes.Buffer
		out, resume := newBlockedOutput(&read)
		const fit = 64
		line := strings.Repeat("x", maxBacklog/fit-1) + "\n"
		for range fit + 7 {
			fmt.Fprint(out, line)
		}
		assert.Equal(t, 7, out.DroppedLineCount())

		resume()
		synctest.Wait()
		fmt.Fprintln(out, "later")
		assert.Equal(t, 7, out.Flush())
		assert.Equal(t, fit, strings.Count(read.String(), line))
		assert.Equal(t, "7 lines were dropped here, since the output was not read in time\nlater\n", strings.ReplaceAll(read.String(), line, ""))
		assert.Zero(t, out.size)
	})
}

func TestExitWaitIsBoundedAndSaysWhatIsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stderr bytes.Buffer
		stdout, resume := newBlockedOutput(io.Discard)
		defer resume()
		fmt.Fprintln(stdout, "one")
		fmt.Fprintln(stdout, "two")
		began := time.Now()
		Streams{stdout, &Output{w: &stderr}}.Flush("host")
		assert.Equal(t, flushTimeout, time.Since(began))
		assert.Contains(t, stderr.String(), "host: 2 lines of standard output were dropped")
	})
}

func TestFailedWriteCountsAsDroppedUnlessTheReaderHasLeft(t *testing.T) {
	for failure, want := range map[error]int{syscall.ENOSPC: 1, syscall.EPIPE: 0} {
		synctest.Test(t, func(t *testing.T) {
			out := &Output{w: writerFunc(func([]byte) (int, error) { return 0, failure })}
			fmt.Fprintln(out, "line")
			assert.Equal(t, want, out.Flush(), failure)
		})
	}
}

func TestControlCharactersAreReplaced(t *testing.T) {
	var printed strings.Builder
	New(&printed).Printf("%s", "one\ntwo\x1b[2J")
	assert.Regexp(t, `^[\d:]{8} one two \[2J\n$`, printed.String())
}

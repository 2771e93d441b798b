package logs

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/broker"
)

// This file splits the kubelet's streams into lines, and makes no request.

const (
	// errKubelet marks an error message that the kubelet writes into a stream, after status 200.
	errKubelet     = errors.ConstError("kubelet error")
	errInterrupted = errors.ConstError("the log stream was interrupted")
)

// cursor is how far one container's log has been delivered, over all of its runs.
type cursor struct {
	// timestamp is that of the latest delivered line.
	timestamp time.Time
	// lineCount is how many lines, or fragments of long lines, had exactly that timestamp.
	lineCount int
}

// readNewLines calls handleText for each line of stream after the cursor, and advances the cursor.
func (c *cursor) readNewLines(stream io.Reader, handleText func(string) error) error {
	delivered := *c
	err := readLines(stream, func(timestamp time.Time, text []byte) error {
		switch {
		case timestamp.Before(delivered.timestamp):
			return nil
		case timestamp.Equal(delivered.timestamp) && delivered.lineCount > 0:
			delivered.lineCount--
			return nil
		case timestamp.After(c.timestamp):
			*c = cursor{timestamp: timestamp, lineCount: 1}
		case timestamp.Equal(c.timestamp):
			c.lineCount++
		}
		return handleText(string(text))
	})
	if err == nil {
		// A tail may have omitted earlier lines with this timestamp, so the next stream skips them all.
		c.lineCount = math.MaxInt
	}
	return err
}

// readLines calls handleLine for each line, and for each fragment of a line that is longer
// than broker.MaxLogLine. If stream fails it discards an incomplete fragment, so that the
// next stream can deliver the whole fragment.
func readLines(stream io.Reader, handleLine func(timestamp time.Time, text []byte) error) error {
	reader := bufio.NewReader(stream)
	var (
		pending                 []byte
		timestamp               time.Time
		isMidLine, hasTimestamp bool
	)
	for {
		chunk, err := reader.ReadSlice('\n')
		isEOF, isBufferFull := errors.Is(err, io.EOF), errors.Is(err, bufio.ErrBufferFull)
		if err != nil && !isEOF && !isBufferFull {
			return fmt.Errorf("%w: %w", errInterrupted, err)
		}
		if !isMidLine {
			if len(chunk) == 0 {
				return nil
			}
			prefix, rest, _ := bytes.Cut(chunk, []byte(" "))
			// A stream that starts inside a long line has no timestamp for the rest of that line.
			hasTimestamp = timestamp.UnmarshalText(prefix) == nil
			if !hasTimestamp && isEOF {
				return fmt.Errorf("%w: %.200q", errKubelet, chunk)
			}
			chunk = rest
		}
		isMidLine = isBufferFull
		if hasTimestamp {
			pending = append(pending, bytes.TrimSuffix(chunk, []byte("\n"))...)
			pending, err = flushFragments(pending, !isMidLine, func(fragment []byte) error { return handleLine(timestamp, fragment) })
			if err != nil {
				return err
			}
		}
		if isEOF {
			return nil
		}
	}
}

// flushFragments delivers each full fragment of text, and the remainder too if isEndOfLine.
// It returns what it has not delivered.
func flushFragments(text []byte, isEndOfLine bool, handleFragment func([]byte) error) (remainder []byte, _ error) {
	for ; len(text) > broker.MaxLogLine; text = text[broker.MaxLogLine:] {
		if err := handleFragment(text[:broker.MaxLogLine]); err != nil {
			return nil, err
		}
	}
	if !isEndOfLine {
		return text, nil
	}
	return text[:0], handleFragment(text)
}

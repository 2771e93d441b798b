// Package console writes the output of the reference hosts, and never blocks on a reader.
package console

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"time"
	"unicode"
)

// Console writes whole lines, each with the time. Give it an [Output], so that it
// never blocks.
type Console struct {
	mu sync.Mutex
	w  io.Writer
}

// New returns a Console that writes to w.
func New(w io.Writer) *Console { return &Console{w: w} }

// Printf prints one line, with control characters replaced.
func (c *Console) Printf(format string, args ...any) {
	line := ToOneLine(fmt.Sprintf(format, args...))
	c.mu.Lock()
	defer c.mu.Unlock()
	fmt.Fprintln(c.w, time.Now().Format(time.TimeOnly), line)
}

// NewLogger returns a logger that prints records of level and above.
func (c *Console) NewLogger(level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(c, &slog.HandlerOptions{Level: level, ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}}))
}

// Write prints one line.
func (c *Console) Write(line []byte) (int, error) {
	c.Printf("%s", bytes.TrimSpace(line))
	return len(line), nil
}

// ToOneLine replaces control characters, so that untrusted text can neither break the
// line nor send escape sequences to the terminal.
func ToOneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

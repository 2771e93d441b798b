//go:build linux || darwin

package main

import (
	"net/http"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/examples/internal/hosttest"
)

// fullPipe returns a pipe that takes no more, and that nobody reads.
func fullPipe(t *testing.T) *os.File {
	t.Helper()
	r, w, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	require.NoError(t, w.SetWriteDeadline(time.Now().Add(time.Second)))
	_, err = w.Write(make([]byte, 4<<20))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	return w
}

func TestUnreadOutputHoldsUpNeitherEditsNorShutdown(t *testing.T) {
	t.Parallel()
	for name, verbose := range map[string]bool{"standard output": false, "standard error too": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h, port, listen := example.New(t), hosttest.FreePort(t), hosttest.FreePort(t)
			flags := append(h.Flags(), "-listen", listen.String())
			if h.Stdout = fullPipe(t); verbose {
				h.Stderr, flags = h.Stdout, append(flags, "-verbose")
			}
			h.WriteModel(header + server("web", 1, "hello", on(port)))
			running := &hosttest.Running{Process: h.Launch(flags...), URL: "http://" + listen.String() + "/"}
			h.Eventually("the host serves", func() bool {
				_, _, err := hosttest.Client{}.Do(running.URL)
				return err == nil
			})
			running.WaitConverged()
			assert.Equal(t, allHello[:1], answers(t, port.String()))

			running.Apply(header + server("web", 1, "hello", "false"))
			assert.True(t, hosttest.IsFree(port))
			code, metrics := running.Get("metrics")
			assert.Equal(t, http.StatusOK, code)
			assert.Contains(t, metrics, `chandler_host_dropped_lines_total{stream="stdout"} 0`)

			running.Signal(syscall.SIGTERM)
			result := running.Wait()
			assert.Zero(t, result.Code)
			if !verbose {
				assert.Regexp(t, `^chandler: \d+ lines of standard output were dropped`, result.Stderr)
			}
		})
	}
}

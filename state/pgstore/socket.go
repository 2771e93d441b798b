package pgstore

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"
)

// writeChunkBytes is how much of a large request counts as one step of progress.
const writeChunkBytes = 64 << 10

var errSilent = errors.New("the server has not answered")

// socket distinguishes a silent server from a slow one, by whether any bytes move.
type socket struct {
	net.Conn
	monitor *outageMonitor

	mu sync.Mutex
	// timer closes the socket after timeout. It is nil between calls.
	timer   *time.Timer
	timeout time.Duration
}

func (s *socket) abort() { _ = s.Close() }

// watch runs a call, and closes the socket if ctx ends or no bytes move for timeout.
func (s *socket) watch(ctx context.Context, timeout time.Duration, call func() error) error {
	defer context.AfterFunc(ctx, s.abort)()
	s.monitor.startWaiting()
	s.mu.Lock()
	s.timer, s.timeout = time.AfterFunc(timeout, s.abort), timeout
	s.mu.Unlock()

	err := call()

	s.mu.Lock()
	defer s.mu.Unlock()
	timedOut := !s.timer.Stop()
	s.timer = nil
	switch {
	case err == nil:
		s.monitor.stopWaiting()
	case ctx.Err() != nil:
		return ctx.Err()
	case timedOut:
		return fmt.Errorf("%w for %v", errSilent, timeout)
	}
	return err
}

func (s *socket) recordProgress() {
	s.monitor.recordProgress()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer != nil {
		s.timer.Reset(s.timeout)
	}
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if n > 0 {
		s.recordProgress()
	}
	return n, err
}

func (s *socket) Write(p []byte) (written int, _ error) {
	for chunk := range slices.Chunk(p, writeChunkBytes) {
		n, err := s.Conn.Write(chunk)
		if written += n; err != nil {
			return written, err
		}
		// A small request fits in the kernel's buffer even if the server is gone.
		if len(p) > writeChunkBytes {
			s.recordProgress()
		}
	}
	return written, nil
}

//go:build linux || darwin

package proxy

import (
	"maps"
	"net"
	"slices"
	"time"
)

// checksPerTimeout is how often connections are checked in one HalfClosedTimeout.
const checksPerTimeout = 30

// activity is what the kernel knows of a connection. The copying goroutines know
// less: one that is blocked in a write, or waits for a backend, sees no close,
// and a write to a slow peer can block for long while bytes flow.
type activity struct {
	// closing says that either end has closed, at least for writing.
	closing bool
	// bytes counts both directions.
	bytes uint64
}

func activityOf(conn *net.TCPConn) (a activity) {
	raw, err := conn.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { a = socketActivity(int(fd)) })
	}
	a.closing = a.closing || err != nil
	return a
}

func (s *session) activity() activity {
	a := activityOf(s.client)
	if r := s.relay.Load(); r != nil {
		server := activityOf(r.server)
		a.closing = a.closing || server.closing || r.backend.closed.Err() != nil
		a.bytes += server.bytes
	}
	return a
}

// silence measures how long a connection has been half-closed with no traffic.
type silence struct {
	last   activity
	checks int
}

// expired takes in one check. The first to see a change may come a whole
// interval after it, so that interval counts towards the timeout. One more is
// left for a check that runs late.
func (s *silence) expired(now activity) bool {
	if !now.closing || now != s.last {
		s.last, s.checks = now, 0
	}
	s.checks++
	return s.checks >= checksPerTimeout-1
}

// expireHalfClosed cuts silent half-closed connections until the port closes.
func (l *Listener) expireHalfClosed() {
	ticker := time.NewTicker(l.config.HalfClosedTimeout / checksPerTimeout)
	defer ticker.Stop()
	for {
		select {
		case <-l.closing:
			return
		case <-ticker.C:
		}
		l.mu.Lock()
		sessions := slices.Collect(maps.Keys(l.sessions))
		l.mu.Unlock()
		for _, s := range sessions {
			if s.silence.expired(s.activity()) {
				s.cut()
			}
		}
	}
}

//go:build linux || darwin

package proxy

import (
	"container/list"
	"context"
	"net"
	"net/netip"
	"sync/atomic"
	"time"
)

// session is a client's connection. It outlasts its backend if it moves.
type session struct {
	client *net.TCPConn
	from   netip.Addr
	ctx    context.Context
	cancel context.CancelFunc
	// unsent is what the client sent just as the session moved.
	unsent []byte
	// relay is nil while the session has no backend.
	relay atomic.Pointer[relay]
	// silence belongs to the listener's expireHalfClosed.
	silence silence
	// entry is the session's place in its share, and nil once it has none. The
	// budget's mutex guards it.
	entry *list.Element
}

func newSession(client *net.TCPConn, from netip.Addr) *session {
	s := &session{client: client, from: from}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// cut ends the session. Once it has returned, no byte reaches the client, and
// only a dial in flight still has a descriptor.
func (s *session) cut() {
	reset(s.client)
	if r := s.relay.Load(); r != nil {
		reset(r.server)
	}
	s.cancel()
}

func (s *session) run(connect func(*session) *relay) {
	defer s.cancel()
	defer func() { _ = s.client.Close() }()
	for {
		if r := connect(s); r == nil || !r.run() {
			return
		}
		_ = s.client.SetReadDeadline(time.Time{})
	}
}

//go:build linux || darwin

package proxy

import (
	"context"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// dialTimeout is for a server whose backlog is full.
const dialTimeout = 2 * time.Second

// Backend is one server, for as long as its process lives. Its methods may be
// called more than once and in any order, and none waits for a client.
type Backend struct {
	// address gives the server's address for a route, if it serves that route.
	address func(Route) (netip.AddrPort, bool)

	draining, closed context.Context
	drain, close     context.CancelFunc
	// dials counts the dials in flight. Draining cancels them, and allows no more.
	dials sync.WaitGroup

	// mu may be taken with a relay's mutex held, and not the other way round.
	mu sync.Mutex
	// relays does not grow once the backend is draining.
	relays map[*relay]struct{}
	// users counts the relays that still need the server. idle is closed when it
	// is zero and the backend is draining.
	users int
	idle  chan struct{}
}

// NewBackend returns a backend. Address says where it serves a route, if it
// does, and must not block.
func NewBackend(address func(Route) (netip.AddrPort, bool)) *Backend {
	b := &Backend{address: address, relays: map[*relay]struct{}{}, idle: make(chan struct{})}
	b.draining, b.drain = context.WithCancel(context.Background())
	b.closed, b.close = context.WithCancel(context.Background())
	return b
}

// Drain gives the backend no more connections, and moves those that can move.
// The channel is closed once it has none.
func (b *Backend) Drain() <-chan struct{} {
	b.advance(draining)
	return b.idle
}

// Cut drains the backend, and closes every connection that cannot move. The
// server's side of each is closed when it returns. A client still gets what has
// been read from the server.
func (b *Backend) Cut() { b.advance(cuttingAll) }

// CutAllButRequests is like Cut, but a connection that is in the middle of an
// HTTP/1.x exchange moves or is closed only when that ends.
func (b *Backend) CutAllButRequests() { b.advance(cuttingAllButRequests) }

// Close says that the server has gone. Its connections end once they have
// passed on what it sent.
func (b *Backend) Close() {
	b.Drain()
	b.close()
}

func (b *Backend) advance(to stage) {
	b.mu.Lock()
	if b.draining.Err() == nil {
		b.drain()
		if b.users == 0 {
			close(b.idle)
		}
	}
	relays := slices.Collect(maps.Keys(b.relays))
	b.mu.Unlock()

	for _, r := range relays {
		r.advance(to)
	}
	b.dials.Wait()
}

// dial connects a session to the server. It returns nil if the server does not
// serve the route, does not answer, or is draining.
func (b *Backend) dial(ctx context.Context, route Route, s *session) *relay {
	address, ok := b.address(route)
	if !ok || !b.beginDial() {
		return nil
	}
	defer b.dials.Done()
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	defer context.AfterFunc(b.draining, cancel)()
	server, err := new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, address)
	if err != nil {
		return nil
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if b.draining.Err() != nil {
		_ = server.Close()
		return nil
	}
	r := newRelay(s, b, address, server)
	b.relays[r] = struct{}{}
	b.users++
	return r
}

func (b *Backend) beginDial() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.draining.Err() != nil {
		return false
	}
	b.dials.Add(1)
	return true
}

func (b *Backend) remove(r *relay) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.relays, r)
}

func (b *Backend) release() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.users--; b.users == 0 && b.draining.Err() != nil {
		close(b.idle)
	}
}

//go:build linux || darwin

package proxy

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"
)

// relay is the time that a session spends on one backend.
type relay struct {
	*session
	backend *Backend
	// address is the one of the backend that server is connected to.
	address netip.AddrPort
	server  *net.TCPConn
	// release lets a drain end without this relay. It may be repeated.
	release func()

	// Bytes are tracked before they are passed on, and not at all once moved is
	// set. So a request goes whole to this backend, or whole to the next.
	mu    sync.Mutex
	http  tracker
	stage stage
	moved bool
	// pinned is set when either side has ended or been closed, after which nothing moves.
	pinned bool
}

// stage is how far a backend has got in ridding itself of a connection. At every
// stage after serving, a connection that can move does so.
type stage uint8

const (
	serving stage = iota
	draining
	cuttingAllButRequests
	cuttingAll
)

// newRelay counts what the session has not yet sent as the start of a request.
func newRelay(s *session, backend *Backend, address netip.AddrPort, server *net.TCPConn) *relay {
	r := &relay{session: s, backend: backend, address: address, server: server, release: sync.OnceFunc(backend.release)}
	r.http.request(s.unsent)
	return r
}

var buffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// longAgo, as a deadline, interrupts a read.
var longAgo = time.Unix(1, 0)

// run passes bytes both ways until both sides have ended or the session must move.
func (r *relay) run() (moved bool) {
	defer r.relay.Store(nil)
	defer r.backend.remove(r)
	defer r.release()
	defer func() { _ = r.server.Close() }()
	defer context.AfterFunc(r.ctx, func() { reset(r.server) })()

	first := r.unsent
	r.unsent = nil
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		r.send(first)
	}()
	if moved = r.receive(); !moved {
		// The client may still send, but not to a server that has gone.
		defer context.AfterFunc(r.backend.closed, func() { _ = r.client.SetReadDeadline(longAgo) })()
	}
	<-sent
	return moved
}

// track calls note, unless the session has moved, and then moves or cuts it if
// its stage says so. It never waits for either peer.
func (r *relay) track(note func()) (noted bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.moved {
		return false
	}
	note()
	r.moved = r.stage >= draining && !r.pinned && r.http.idle()
	cut := r.stage == cuttingAll || r.stage == cuttingAllButRequests && !r.http.busy()
	if r.moved || cut {
		r.pinned = true
		_ = r.client.SetReadDeadline(longAgo)
		_ = r.server.Close()
		r.release()
	}
	return true
}

func (r *relay) advance(to stage) { r.track(func() { r.stage = max(r.stage, to) }) }

func (r *relay) pin() bool { return r.track(func() { r.pinned = true }) }

// send copies from the client to the server.
func (r *relay) send(data []byte) {
	buffer := buffers.Get().(*[32 << 10]byte)
	defer buffers.Put(buffer)
	for {
		if len(data) > 0 {
			if _, err := r.server.Write(data); err != nil {
				// What the server said before it stopped listening still counts.
				r.pin()
				return
			}
		}
		n, err := r.client.Read(buffer[:])
		switch data = buffer[:n]; {
		case n > 0 && r.track(func() { r.http.request(data) }):
			continue
		case n > 0:
			r.unsent = slices.Clone(data)
		case !r.pin(), errors.Is(err, os.ErrDeadlineExceeded):
		case errors.Is(err, io.EOF):
			_ = r.server.CloseWrite()
		default:
			r.cut()
		}
		return
	}
}

// receive copies from the server to the client.
func (r *relay) receive() (moved bool) {
	buffer := buffers.Get().(*[32 << 10]byte)
	defer buffers.Put(buffer)
	for {
		n, err := r.server.Read(buffer[:])
		if n == 0 {
			return r.serverEnded(err)
		}
		if !r.track(func() { r.http.response(buffer[:n]) }) {
			return true
		}
		if _, err := r.client.Write(buffer[:n]); err != nil {
			r.cut()
		}
	}
}

func (r *relay) serverEnded(err error) (moved bool) {
	var isHTTP bool
	switch {
	case !r.track(func() { r.pinned, isHTTP = true, r.http.answered }):
		return true
	case errors.Is(err, net.ErrClosed):
		// The backend cut it. A reset would drop what is on its way to the client.
	case !errors.Is(err, io.EOF):
		r.cut()
		return false
	case isHTTP:
		// The server has no more to do, however long the client takes to notice.
		r.release()
	}
	_ = r.client.CloseWrite()
	return false
}

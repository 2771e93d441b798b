package httpserver

import (
	"bufio"
	"context"
	"maps"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
)

// hijackedConns tracks the hijacked connections, which an http.Server neither waits for
// nor closes. One may outlive its handler, so it counts until it is closed.
//
// The kernel's sockets can be asked whether they are closed, so handlers get those
// unwrapped, with their concrete types. Only other connections are wrapped.
type hijackedConns struct {
	mu sync.Mutex
	// conns maps each connection to a function that reports whether it is closed.
	conns map[net.Conn]func() bool
	// pruneAt is the size of conns at which closed connections are next removed.
	pruneAt int
	// closed says that closeAll has been called.
	closed bool
}

// needsWrapperKey marks the context of a connection that is not a socket.
type needsWrapperKey struct{}

// install adds the tracking to the server's hooks and handler.
func (h *hijackedConns) install(server *http.Server) {
	h.conns = map[net.Conn]func() bool{}
	connState, connContext, handler := server.ConnState, server.ConnContext, server.Handler
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		if state == http.StateHijacked {
			if socket := findSocket(conn); socket != nil {
				h.add(conn, func() bool { return socket.Control(func(uintptr) {}) != nil })
			}
		}
		if connState != nil {
			connState(conn, state)
		}
	}
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		if connContext != nil {
			ctx = connContext(ctx, conn)
		}
		return context.WithValue(ctx, needsWrapperKey{}, findSocket(conn) == nil)
	}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if writer, ok := w.(hijackableWriter); ok && r.Context().Value(needsWrapperKey{}) == true {
			w = trackingWriter{writer, h}
		}
		handler.ServeHTTP(w, r)
	})
}

// findTransport returns the connection below any layers of TLS.
func findTransport(conn net.Conn) net.Conn {
	for {
		layer, ok := conn.(interface{ NetConn() net.Conn })
		if !ok {
			return conn
		}
		conn = layer.NetConn()
	}
}

// findSocket returns nil if conn is not a socket.
func findSocket(conn net.Conn) syscall.RawConn {
	if transport, ok := findTransport(conn).(syscall.Conn); ok {
		if socket, err := transport.SyscallConn(); err == nil {
			return socket
		}
	}
	return nil
}

func (h *hijackedConns) add(conn net.Conn, isClosed func() bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		_ = findTransport(conn).Close()
		return
	}
	if len(h.conns) >= h.pruneAt {
		h.prune()
	}
	h.conns[conn] = isClosed
}

// prune requires mu.
func (h *hijackedConns) prune() {
	maps.DeleteFunc(h.conns, func(_ net.Conn, isClosed func() bool) bool { return isClosed() })
	h.pruneAt = 2 * len(h.conns)
}

func (h *hijackedConns) countOpen() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.prune()
	return len(h.conns)
}

// closeAll also closes any connection that is hijacked later. It closes the transports,
// because closing a TLS connection waits for a peer that may not be reading.
func (h *hijackedConns) closeAll() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
	for conn := range h.conns {
		_ = findTransport(conn).Close()
	}
	clear(h.conns)
}

// hijackableWriter is the ResponseWriter of an HTTP/1 request.
type hijackableWriter interface {
	http.ResponseWriter
	http.Hijacker
	http.Flusher
	FlushError() error
}

// trackingWriter wraps the connection that Hijack returns, to observe its Close.
type trackingWriter struct {
	hijackableWriter
	hijacked *hijackedConns
}

func (w trackingWriter) Unwrap() http.ResponseWriter { return w.hijackableWriter }

func (w trackingWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffer, err := w.hijackableWriter.Hijack()
	if err != nil {
		return nil, nil, err
	}
	tracked := &trackedConn{Conn: conn}
	w.hijacked.add(tracked, tracked.closed.Load)
	return tracked, buffer, nil
}

type trackedConn struct {
	net.Conn
	closed atomic.Bool
}

// NetConn returns the underlying connection, as the method of tls.Conn does.
func (c *trackedConn) NetConn() net.Conn { return c.Conn }

func (c *trackedConn) Close() error {
	defer c.closed.Store(true)
	return c.Conn.Close()
}

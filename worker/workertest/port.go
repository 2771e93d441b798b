package workertest

import (
	"context"
	"errors"
	"net"
	"sync"
)

// Port stands in for a TCP port, in memory. A real socket keeps the time of a
// testing/synctest bubble from passing, and a Port does not. The zero value works.
type Port struct {
	mu       sync.Mutex
	listener *listener // the latest, which may be closed
}

var (
	errRefused = errors.New("workertest: nothing listens on the port")
	errInUse   = errors.New("workertest: the port is in use")
)

// Listen fails while an earlier listener is open. It suits httpserver.Config.Listen.
func (p *Port) Listen(context.Context) (net.Listener, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener != nil {
		select {
		case <-p.listener.closed:
		default:
			return nil, errInUse
		}
	}
	p.listener = &listener{conns: make(chan net.Conn), closed: make(chan struct{})}
	return p.listener, nil
}

// Dial connects to the open listener, whatever the network and address, and fails if
// there is none. It suits http.Transport.DialContext.
func (p *Port) Dial(ctx context.Context, _, _ string) (net.Conn, error) {
	p.mu.Lock()
	l := p.listener
	p.mu.Unlock()
	if l == nil {
		return nil, errRefused
	}
	client, server := net.Pipe()
	select {
	case l.conns <- server:
		return client, nil
	case <-l.closed:
		return nil, errRefused
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

type listener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *listener) Addr() net.Addr { return &net.UnixAddr{Net: "memory", Name: "memory"} }

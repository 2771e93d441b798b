package pgtest

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/chandler-go/chandler/internal/fault"
)

// Fault is what a [Proxy] does to its connections.
type Fault int32

// The faults. Each of the last three happens once, to the next commit.
const (
	None        Fault = iota
	Refuse            // every connection is closed as soon as it is used
	Silence           // nothing is passed on, and nothing is closed
	Slow              // about 1.5 MB a second is passed on
	LoseCommit        // the connection is closed, and the commit does not arrive
	LoseReply         // the commit arrives, and the connection is closed in place of its reply
	StallCommit       // the commit arrives but for its end, and the server is never told why
)

// commitText is how a request to commit ends its statement, on a connection without TLS.
var commitText = []byte("COMMIT\x00")

// Proxy is a network that can fail, between clients and a database.
type Proxy struct {
	fault.Tracker
	// URL leads to the database through the proxy.
	URL string

	target   string
	listener net.Listener
	fault    atomic.Int32
	// markFired belongs to the last fault that was injected.
	markFired atomic.Pointer[func()]
	running   sync.WaitGroup

	mu sync.Mutex
	// epoch ends on Cut, and with it the connections that were made during it.
	epoch  context.Context
	cut    context.CancelFunc
	closed bool
}

// NewProxy returns one with no fault.
func NewProxy(database string) (*Proxy, error) {
	listener, err := listen()
	if err != nil {
		return nil, err
	}
	p := &Proxy{listener: listener}
	p.URL = edit(database, func(u *url.URL) { p.target, u.Host = u.Host, listener.Addr().String() })
	p.epoch, p.cut = context.WithCancel(context.Background())
	p.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.running.Go(func() { p.serve(client) })
		}
	})
	return p, nil
}

// Inject sets the fault.
func (p *Proxy) Inject(injected Fault) {
	if injected != None {
		p.markFired.Store(new(p.Track(fmt.Sprint("pgtest.Fault ", injected))))
	}
	p.fault.Store(int32(injected))
}

// hasFault reports whether the fault is the one that is injected, and if so marks it as fired.
func (p *Proxy) hasFault(expected Fault) bool {
	found := p.Fault() == expected
	if found {
		(*p.markFired.Load())()
	}
	return found
}

// Fault returns the fault, which is None once a fault that happens once has happened.
func (p *Proxy) Fault() Fault { return Fault(p.fault.Load()) }

// Cut closes the connections that there are now.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cut(); !p.closed {
		p.epoch, p.cut = context.WithCancel(context.Background())
	}
}

// Close ends the proxy and its connections.
func (p *Proxy) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	_ = p.listener.Close()
	p.Cut()
	p.running.Wait()
}

func (p *Proxy) serve(client net.Conn) {
	defer func() { _ = client.Close() }()
	p.mu.Lock()
	ctx, end := context.WithCancel(p.epoch)
	p.mu.Unlock()
	defer end()
	server, err := net.Dial("tcp", p.target)
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()

	var loseReply atomic.Bool
	p.running.Go(func() {
		defer end()
		p.pass(ctx, server, client, func([]byte) bool { return !loseReply.Load() })
	})
	p.running.Go(func() {
		defer end()
		p.pass(ctx, client, server, func(data []byte) bool {
			injected, markFired := p.Fault(), p.markFired.Load()
			if injected < LoseCommit || !bytes.Contains(data, commitText) || !p.fault.CompareAndSwap(int32(injected), int32(None)) {
				return true
			}
			(*markFired)()
			if injected == StallCommit {
				_, _ = server.Write(data[:bytes.Index(data, commitText)])
				<-ctx.Done()
			}
			loseReply.Store(true)
			return injected == LoseReply
		})
	})
	<-ctx.Done()
}

// pass copies for as long as allow says so.
func (p *Proxy) pass(ctx context.Context, from, to net.Conn, allow func([]byte) bool) {
	for buffer := make([]byte, 32<<10); ; {
		n, err := from.Read(buffer)
		for p.hasFault(Silence) && ctx.Err() == nil {
			time.Sleep(5 * time.Millisecond)
		}
		if p.hasFault(Slow) {
			time.Sleep(time.Duration(n) * time.Second / 1_500_000)
		}
		if err != nil || ctx.Err() != nil || p.hasFault(Refuse) || !allow(buffer[:n]) {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}

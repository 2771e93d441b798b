//go:build linux || darwin

package proxy

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/chandler-go/chandler/worker/backoff"
)

// Route says which of a service's ports a listener leads to.
type Route struct {
	// Target is that port in the service as it is now.
	Target uint16
	// Asked is the target that was asked for, or zero for the default. With
	// Number, the listener's own, it is for backends that have other ports.
	Asked, Number uint16
	// Exposure names the exposure that the listener belongs to, if any.
	Exposure string
}

// Rule says who may use a listener, and where they go.
type Rule struct {
	Pool  *Pool
	Route Route
	// Sources are the addresses that may connect. Empty means all.
	Sources []netip.Prefix
}

func (r Rule) allows(client netip.Addr) bool {
	client = client.Unmap().WithZone("")
	return len(r.Sources) == 0 || slices.ContainsFunc(r.Sources, func(p netip.Prefix) bool { return p.Contains(client) })
}

// keepsRelay reports whether a relay that previous allowed may stay under r. It may if the
// target is unchanged or a default, or if r selects the same port of the relay's backend.
func (r Rule) keepsRelay(previous Rule, relay *relay) bool {
	if r.Route.Target == previous.Route.Target || r.Route.Asked == previous.Route.Asked {
		return true
	}
	address, isServed := relay.backend.address(r.Route)
	return isServed && address == relay.address
}

// Config configures a [Listener]. Every field is required.
type Config struct {
	Address netip.AddrPort
	// Hold is how long a connection may wait for a backend.
	Hold time.Duration
	// HalfClosedTimeout is the longest that a connection is kept with no traffic
	// once either side has closed. A connection that is fully open has no timeout.
	HalfClosedTimeout time.Duration
	// Share bounds the connections of all the listeners that have it.
	Share  *Share
	Logger *slog.Logger
}

// Listener is one open port.
type Listener struct {
	config  Config
	socket  *net.TCPListener
	turn    atomic.Uint32
	closing chan struct{}
	// release gives the listener's own descriptors back to the budget.
	release func()
	// running counts the two loops and the sessions.
	running sync.WaitGroup

	mu sync.Mutex
	// rule has no pool until SetRule. sessions are those that it allows.
	rule     Rule
	sessions map[*session]struct{}
	refusing bool
}

// Listen opens a port. It accepts nothing until SetRule.
func Listen(config Config) (*Listener, error) {
	network := "tcp"
	if config.Address.Addr().Is4() {
		network = "tcp4" // Else 0.0.0.0 would open IPv6 too.
	}
	socket, err := net.ListenTCP(network, net.TCPAddrFromAddrPort(config.Address))
	if err != nil {
		return nil, err
	}
	return &Listener{
		config: config, socket: socket, closing: make(chan struct{}), sessions: map[*session]struct{}{},
		release: config.Share.budget.Reserve(descriptorsPerListener),
	}, nil
}

// Addr is the address that the listener has.
func (l *Listener) Addr() netip.AddrPort { return l.socket.Addr().(*net.TCPAddr).AddrPort() }

// SetRule replaces the rule, and cuts the connections that the new one would not
// have made. It must not be called after Refuse or Close.
func (l *Listener) SetRule(rule Rule) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.rule.Pool == nil {
		l.running.Go(l.accept)
		l.running.Go(l.expireHalfClosed)
	}
	for s := range l.sessions {
		if r := s.relay.Load(); rule.Pool != l.rule.Pool || !rule.allows(s.from) || r != nil && !rule.keepsRelay(l.rule, r) {
			s.cut()
		}
	}
	l.rule = rule
}

// Refuse closes the port, and leaves the open connections.
func (l *Listener) Refuse() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.refusing {
		l.refusing = true
		close(l.closing)
		closeSocket(l.socket)
		l.release()
	}
}

// closeSocket frees the port at once on Linux. After a plain close, a child process that is
// between its fork and its exec would keep the socket listening.
func closeSocket(socket *net.TCPListener) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(descriptor uintptr) { _ = syscall.Shutdown(int(descriptor), syscall.SHUT_RD) })
	}
	_ = socket.Close()
}

// Close closes the port, gives the open connections until ctx ends to finish,
// and cuts the rest. Nothing of the listener runs once it returns.
func (l *Listener) Close(ctx context.Context) {
	l.Refuse()
	defer context.AfterFunc(ctx, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		for s := range l.sessions {
			s.cut()
		}
	})()
	l.running.Wait()
}

func (l *Listener) isRefusing() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.refusing
}

func (l *Listener) accept() {
	retry := backoff.Policy{Min: 5 * time.Millisecond, Max: time.Second}
	for failures := 0; ; {
		client, err := l.socket.AcceptTCP()
		switch {
		case err == nil:
			failures = 0
			l.admit(client)
			continue
		case l.isRefusing():
			return
		}
		// Running out of files passes.
		if failures++; failures == 1 {
			l.config.Logger.Warn("cannot accept a connection", "address", l.config.Address, "error", err)
		}
		select {
		case <-l.closing:
			return
		case <-time.After(retry.Delay(failures)):
		}
	}
}

func (l *Listener) admit(client *net.TCPConn) {
	remote, _ := client.RemoteAddr().(*net.TCPAddr)
	from := remote.AddrPort().Addr()
	l.mu.Lock()
	defer l.mu.Unlock()
	s := newSession(client, from)
	if l.refusing || !l.rule.allows(from) || !l.config.Share.admit(s) {
		s.cut()
		return
	}
	l.sessions[s] = struct{}{}
	l.running.Go(func() {
		s.run(l.connect)
		l.config.Share.leave(s)
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.sessions, s)
	})
}

// redial is the pause after every backend has refused.
const redial = 50 * time.Millisecond

// connect dials the backends in turn until one answers. It returns nil if none
// does and none is expected in time.
func (l *Listener) connect(s *session) *relay {
	ctx, cancel := context.WithTimeout(s.ctx, l.config.Hold)
	defer cancel()
	turn := uint(l.turn.Add(1))
	for {
		l.mu.Lock()
		rule := l.rule
		l.mu.Unlock()
		backends, expected, changed := rule.Pool.snapshot()
		var again <-chan time.Time
		for i := range uint(len(backends)) {
			b := backends[(turn+i)%uint(len(backends))]
			// Hold does not limit the dial, which would then fail on a busy machine.
			if r := b.dial(s.ctx, rule.Route, s); r != nil {
				l.attachRelay(r, rule)
				return r
			}
			if ctx.Err() != nil {
				return nil
			}
			again = time.After(redial)
		}
		if !expected && again == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		case <-again:
		}
	}
}

// attachRelay makes r visible to SetRule, which may have replaced dialRule during the dial.
func (l *Listener) attachRelay(r *relay, dialRule Rule) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r.relay.Store(r)
	if !l.rule.keepsRelay(dialRule, r) {
		r.cut()
	}
}

// reset closes a connection so that its peer cannot take it for a clean end.
func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}

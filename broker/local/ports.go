//go:build linux || darwin

package local

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// portMap gives a unit's private port for each number that its spec declares.
// It is never changed once made.
type portMap map[uint16]uint16

func (m portMap) address(declared uint16) netip.AddrPort {
	return netip.AddrPortFrom(loopback, m[declared])
}

// portRegistry knows which private ports belong to a unit. The kernel does not,
// before the unit listens or while it is down.
type portRegistry struct {
	mu    sync.Mutex
	taken map[uint16]bool
}

// renew returns ports for a unit that is about to start: those that it had, but
// for any that someone else now has. With strict, a port that only the last
// process's closed connections linger on is given up too, since a program that
// does not set SO_REUSEADDR cannot listen there. After an error the unit still
// has its old ports.
func (r *portRegistry) renew(declared []state.Port, old portMap, strict bool) (portMap, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.taken == nil {
		r.taken = map[uint16]bool{}
	}
	ports := make(portMap, len(declared))
	for _, port := range declared {
		if ports[port.Number] != 0 {
			continue // One variable serves the number, in every protocol.
		}
		udp := slices.Contains(declared, state.Port{Number: port.Number, Protocol: state.UDP})
		private := old[port.Number]
		if private == 0 || !isFree(private, udp, strict) {
			var err error
			if private, err = r.pick(udp); err != nil {
				r.exchange(ports, old)
				return old, fmt.Errorf("finding a free port: %w", rootCause(err))
			}
		}
		ports[port.Number], r.taken[private] = private, true
	}
	r.exchange(old, ports)
	return ports, nil
}

func (r *portRegistry) release(ports portMap) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.exchange(ports, nil)
}

func (r *portRegistry) exchange(drop, keep portMap) {
	for declared, private := range drop {
		if keep[declared] != private {
			delete(r.taken, private)
		}
	}
}

func (r *portRegistry) has(port uint16) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.taken[port]
}

// pick leaves the choice to the kernel, whose range is clear of the ports that
// people ask for by number.
func (r *portRegistry) pick(udp bool) (uint16, error) {
	for range 100 {
		port, err := tryBind(syscall.SOCK_STREAM, 0, false)
		if err != nil {
			return 0, err
		}
		if !r.taken[port] && (!udp || isFree(port, udp, true)) {
			return port, nil
		}
	}
	return 0, errors.New("all are taken")
}

func isFree(port uint16, udp, strict bool) bool {
	_, err := tryBind(syscall.SOCK_STREAM, port, !strict)
	if err == nil && udp {
		_, err = tryBind(syscall.SOCK_DGRAM, port, false)
	}
	return err == nil
}

// tryBind binds a loopback port and lets it go again. It keeps the host from
// forking meanwhile: a child would have the socket until its exec, and the unit
// might find its port in use.
func tryBind(kind int, port uint16, reuse bool) (uint16, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Socket(syscall.AF_INET, kind, 0)
	if err != nil {
		return 0, err
	}
	defer func() { _ = syscall.Close(fd) }()
	if reuse {
		if err := syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1); err != nil {
			return 0, err
		}
	}
	if err := syscall.Bind(fd, &syscall.SockaddrInet4{Addr: loopback.As4(), Port: int(port)}); err != nil {
		return 0, err
	}
	bound, err := syscall.Getsockname(fd)
	if err != nil {
		return 0, err
	}
	return uint16(bound.(*syscall.SockaddrInet4).Port), nil
}

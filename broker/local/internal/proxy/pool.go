//go:build linux || darwin

// Package proxy passes TCP connections on to a changing set of backends.
//
// A [Listener] gives each connection to a [Backend] of its [Pool]. When that
// backend drains, a connection that speaks HTTP/1.1 moves to another between two
// requests, unseen by its client. Any other connection stays until it ends or
// is cut.
package proxy

import (
	"slices"
	"sync"
)

// Pool is the backends of one service. The zero value is empty.
type Pool struct {
	mu       sync.Mutex
	backends []*Backend
	expected bool
	// changed is made by the first that waits, and closed by Set.
	changed chan struct{}
}

// Set replaces the backends, and keeps the slice. Expected says that one is
// likely to be there soon, so that a connection which finds none should wait.
func (p *Pool) Set(backends []*Backend, expected bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.expected == expected && slices.Equal(p.backends, backends) {
		return
	}
	p.backends, p.expected = backends, expected
	if p.changed != nil {
		close(p.changed)
		p.changed = nil
	}
}

func (p *Pool) snapshot() (backends []*Backend, expected bool, changed <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.changed == nil {
		p.changed = make(chan struct{})
	}
	return p.backends, p.expected, p.changed
}

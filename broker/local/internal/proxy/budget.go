//go:build linux || darwin

package proxy

import (
	"container/list"
	"log/slog"
	"sync"
	"time"
)

const (
	// A connection has a socket to its client and one to its server.
	descriptorsPerConnection = 2
	// A listener has its own socket, and the one that it is about to refuse.
	descriptorsPerListener = 2
	// warningReset is how long a share must lose no connection before it is
	// warned about again.
	warningReset = time.Minute
)

// Budget divides file descriptors between applications. One application may use
// all that are free. When none is, a new connection takes the place of the newest
// of the application that has most, if that makes them more equal, and is
// otherwise refused.
type Budget struct {
	limit func() int

	mu       sync.Mutex
	reserved int
	// shares are those that have connections, and connections is their sum.
	shares      map[*Share]struct{}
	connections int
}

// NewBudget returns a budget of as many descriptors as limit says at the time.
func NewBudget(limit func() int) *Budget {
	return &Budget{limit: limit, shares: map[*Share]struct{}{}}
}

// Share is one application's connections, on all its listeners.
type Share struct {
	budget *Budget
	logger *slog.Logger

	// The budget's mutex guards these. sessions has the oldest first.
	sessions list.List
	lastLoss time.Time
}

// NewShare returns a share for an application. It needs no closing.
func (b *Budget) NewShare(application string, logger *slog.Logger) *Share {
	return &Share{budget: b, logger: logger.With("application", application)}
}

// Reserve keeps n descriptors from connections until release is called, and cuts
// the connections that no longer fit.
func (b *Budget) Reserve(n int) (release func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.reserved += n
	for capacity := b.capacity(); b.connections > capacity; {
		b.largest().evict()
	}
	return sync.OnceFunc(func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.reserved -= n
	})
}

// capacity is how many connections fit. It needs the mutex.
func (b *Budget) capacity() int {
	return max(0, b.limit()-b.reserved) / descriptorsPerConnection
}

// largest returns nil if there is no connection. It needs the mutex.
func (b *Budget) largest() (largest *Share) {
	for share := range b.shares {
		if largest == nil || share.sessions.Len() > largest.sessions.Len() {
			largest = share
		}
	}
	return largest
}

// admit counts a session until leave, if there is room or room can be made.
func (sh *Share) admit(s *session) bool {
	b := sh.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.connections >= b.capacity() {
		largest := b.largest()
		if largest == nil || largest.sessions.Len() <= sh.sessions.Len()+1 {
			sh.warn()
			return false
		}
		largest.evict()
	}
	s.entry = sh.sessions.PushBack(s)
	b.shares[sh] = struct{}{}
	b.connections++
	return true
}

func (sh *Share) leave(s *session) {
	sh.budget.mu.Lock()
	defer sh.budget.mu.Unlock()
	if s.entry != nil {
		sh.remove(s)
	}
}

// evict cuts the newest connection, so that those from before a flood outlast it.
// It needs the budget's mutex, as do remove and warn.
func (sh *Share) evict() {
	sh.warn()
	s := sh.sessions.Back().Value.(*session)
	sh.remove(s)
	s.cut()
}

func (sh *Share) remove(s *session) {
	sh.sessions.Remove(s.entry)
	s.entry = nil
	sh.budget.connections--
	if sh.sessions.Len() == 0 {
		delete(sh.budget.shares, sh)
	}
}

func (sh *Share) warn() {
	if time.Since(sh.lastLoss) >= warningReset {
		sh.logger.Warn("too many connections, so the newest are reset; raise ulimit -n to allow more",
			"connections", sh.sessions.Len(), "capacity", sh.budget.capacity())
	}
	sh.lastLoss = time.Now()
}

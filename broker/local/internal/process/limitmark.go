//go:build linux || darwin

package process

import "sync"

// limitMark identifies a family by its soft RLIMIT_LOCKS, a limit that Linux has not enforced
// since 2.4.25. Every descendant inherits it, whatever its session, environment, descriptors
// and user, and setting it takes no privilege. Zero is no mark.
//
// From the top, its bits are 01, which no real limit has, then 40 that identify the runner's
// directory, then the family's index.
type limitMark uint64

const (
	familyIndexBits = 22 // Linux has at most this many bits in a PID.
	familyIndexMask = 1<<familyIndexBits - 1
)

func newLimitMarkPrefix(hash uint64) limitMark {
	return limitMark(1<<62|hash>>2) &^ familyIndexMask
}

func (m limitMark) prefix() limitMark { return m &^ familyIndexMask }

// limitMarkPool gives each live family of a runner a different mark.
type limitMarkPool struct {
	prefix limitMark

	mu        sync.Mutex
	lastIndex limitMark
	inUse     map[limitMark]bool
}

func (p *limitMarkPool) acquire() limitMark {
	p.mu.Lock()
	defer p.mu.Unlock()
	for {
		p.lastIndex = (p.lastIndex + 1) & familyIndexMask
		if mark := p.prefix | p.lastIndex; !p.inUse[mark] {
			p.inUse[mark] = true
			return mark
		}
	}
}

func (p *limitMarkPool) release(mark limitMark) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.inUse, mark)
}

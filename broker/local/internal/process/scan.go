//go:build linux || darwin

package process

import (
	"bytes"
	"fmt"
	"sync"
	"sync/atomic"
)

// entry is one of the machine's processes.
type entry struct {
	pid, parent, session int
	// started is in the system's own unit, and tells apart two uses of a pid.
	started uint64
	// ignored has bit n-1 set if signal n is ignored.
	ignored       uint64
	zombie, owner bool
	// mark reads the environment, once.
	mark func() string
	// limitMark reads the limits, once.
	limitMark func() limitMark
}

// scanner lists the machine's processes. Callers that ask together share one
// listing, so stopping many families costs little more than stopping one.
type scanner struct {
	// begun counts listings. It only changes under mu.
	begun atomic.Uint64

	mu      sync.Mutex
	entries []entry
	err     error
}

// scan returns a listing that began after the call. Callers must not change it.
func (s *scanner) scan() ([]entry, error) {
	asked := s.begun.Load()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.begun.Load() != asked {
		return s.entries, s.err
	}
	s.begun.Add(1)
	if s.entries, s.err = list(); s.err != nil {
		s.err = fmt.Errorf("listing processes: %w", s.err)
	}
	for i, e := range s.entries {
		s.entries[i].mark = sync.OnceValue(func() string { return markIn(environment(e.pid)) })
		s.entries[i].limitMark = sync.OnceValue(func() limitMark { return readLimitMark(e.pid) })
	}
	return s.entries, s.err
}

// markIn finds the mark in variables that NULs keep apart.
func markIn(env []byte) string {
	for variable := range bytes.SplitSeq(env, []byte{0}) {
		if mark, ok := bytes.CutPrefix(variable, []byte(MarkVariable+"=")); ok {
			return string(mark)
		}
	}
	return ""
}

// withDescendants returns the processes that pick chooses, and their descendants.
func withDescendants(all []entry, pick func(entry) bool) (found []entry) {
	others := map[int][]entry{} // by parent
	for _, e := range all {
		if pick(e) {
			found = append(found, e)
		} else {
			others[e.parent] = append(others[e.parent], e)
		}
	}
	for i := 0; i < len(found); i++ {
		found = append(found, others[found[i].pid]...)
	}
	return found
}

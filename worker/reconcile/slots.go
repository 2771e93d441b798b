package reconcile

import (
	"container/list"

	"github.com/chandler-go/chandler/worker/internal/queue"
)

// slots limits how many calls run at once, and how many of them may be for
// failing keys or for resyncs.
type slots[K comparable] struct {
	size int // Config.Concurrency
	// used counts the runners that have a slot. Of those, failing counts the ones whose key failed
	// last time, and resyncs the others whose key was ready only for a resync.
	used, failing, resyncs int
	// suspended has each *runner[K] that has released its slot and is not overdue, earliest first.
	suspended list.List
	// liveWaiters and backgroundWaiters have each *runner[K] that is in Reacquire.
	liveWaiters, backgroundWaiters list.List
}

func (s *slots[K]) free() int { return s.size - s.used }

// skip returns the work that may not have another slot.
func (s *slots[K]) skip() queue.Skip {
	return queue.Skip{
		Failing: s.failing >= max(1, s.size/2),
		// More would crowd a live change out of the CPU and the host's locks. Once
		// a resync has one slot, it also leaves the last one free.
		Resyncs: s.resyncs >= max(4, s.size/16) || s.resyncs > 0 && s.free() == 1,
	}
}

func (s *slots[K]) acquire(r *runner[K]) {
	r.hasSlot = true
	s.addToCounts(r, +1)
}

// release frees the slot of r, or ends its suspension.
func (s *slots[K]) release(r *runner[K]) {
	if r.hasSlot {
		r.hasSlot = false
		s.addToCounts(r, -1)
	}
	if r.suspension != nil {
		s.suspended.Remove(r.suspension)
		r.suspension = nil
	}
}

func (s *slots[K]) addToCounts(r *runner[K], delta int) {
	s.used += delta
	if r.failures > 0 {
		s.failing += delta
	} else if r.reason == queue.Resync {
		s.resyncs += delta
	}
}

package reconcile

import (
	"slices"
	"time"

	"github.com/chandler-go/chandler/internal/shrink"
)

const (
	maxResyncTicks = 64
	minResyncTick  = time.Millisecond
)

// resyncTicks returns the number of ticks that a resync is spread over.
func resyncTicks(period time.Duration) int {
	return int(max(1, min(period/minResyncTick, maxResyncTicks)))
}

// resyncEntry is a known key. The zero value is one that has been removed.
type resyncEntry[K comparable] struct {
	key      K
	deadline uint64 // the tick by which it must be resynced
}

func (e *resyncEntry[K]) removed() bool { return e.deadline == 0 }

// resyncOrder visits each known key once in a period, at an even pace.
type resyncOrder[K comparable] struct {
	// entries is in order of deadline. A removed entry stays until it reaches
	// the front, or until most entries are removed ones.
	entries []*resyncEntry[K]
	count   int // of the entries that are not removed

	period int    // in ticks; at least 1
	now    uint64 // in ticks
	// credit grows by count with each tick, and a resync costs period of it.
	// That spreads out keys which were listed together.
	credit int
}

func (r *resyncOrder[K]) add(e *resyncEntry[K]) {
	r.count++
	r.pushBack(e)
}

func (r *resyncOrder[K]) pushBack(e *resyncEntry[K]) {
	e.deadline = r.now + uint64(r.period)
	r.entries = append(r.entries, e)
}

func (r *resyncOrder[K]) remove(e *resyncEntry[K]) {
	*e = resyncEntry[K]{}
	r.count--
	if len(r.entries) > 2*r.count {
		r.entries = shrink.Slice(slices.DeleteFunc(r.entries, (*resyncEntry[K]).removed))
	}
}

func (r *resyncOrder[K]) tick() {
	r.now++
	r.credit += r.count
}

// visit passes to resync one batch of the keys whose turn has come.
func (r *resyncOrder[K]) visit(resync func(K)) (more bool) {
	for range batch {
		if r.count == 0 {
			r.credit = 0
			return false
		}
		e := r.entries[0]
		if r.credit < r.period && e.deadline > r.now {
			return false
		}
		r.entries[0], r.entries = nil, r.entries[1:]
		if !e.removed() {
			r.credit = max(0, r.credit-r.period)
			r.pushBack(e)
			resync(e.key)
		}
	}
	return true
}

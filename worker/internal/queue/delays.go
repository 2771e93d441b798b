package queue

import (
	"container/heap"
	"math"
	"time"

	"github.com/chandler-go/chandler/internal/shrink"
)

// promoteBatch bounds the work of one Promote, and so how long others wait for
// the owner's lock.
const promoteBatch = 128

const notDelayed = -1

// Promote makes ready some of the keys whose delay has ended, as far as the limit
// on retries allows. If it reports more, the owner must call it again, and should
// unlock in between.
func (q *Queue[K]) Promote() (more bool) {
	if len(q.delayed) == 0 && q.Held() == 0 {
		return false
	}
	now := q.now()
	for n := 0; len(q.delayed) > 0 && q.delayed[0].dueAt <= now; n++ {
		if n == promoteBatch {
			return true
		}
		e, why := q.delayed[0], Due
		if e.failure != nil && e.failure.changed {
			why = Changed
		}
		q.markDirty(e, why)
	}
	if q.armedAt <= now {
		q.armed = false
	}
	q.release()
	return false
}

// Stop stops the timer for good.
func (q *Queue[K]) Stop() {
	q.stopped = true
	q.arm()
}

func (q *Queue[K]) now() time.Duration { return time.Since(q.epoch) }

func (q *Queue[K]) after(d time.Duration) time.Duration {
	now := q.now()
	return now + min(d, math.MaxInt64-now)
}

// delay has e become dirty at the given time, unless it is to be so sooner.
func (q *Queue[K]) delay(e *entry[K], at time.Duration) {
	if !e.dirty.Background() {
		return
	}
	if e.failure != nil {
		if e.failure.retry == retryHeld {
			return
		}
		at = max(at, e.failure.notBefore)
	}
	q.delays++
	if e.delayIndex == notDelayed {
		e.dueAt, e.delayOrder = at, q.delays
		heap.Push(&q.delayed, e)
	} else if at < e.dueAt {
		e.dueAt, e.delayOrder = at, q.delays
		heap.Fix(&q.delayed, int(e.delayIndex))
	}
	q.arm()
}

func (q *Queue[K]) undelay(e *entry[K]) {
	if e.delayIndex != notDelayed {
		heap.Remove(&q.delayed, int(e.delayIndex))
		q.arm()
	}
}

// arm makes sure that the timer fires no later than the earliest delay ends, or an
// awaited token comes. Firing early is harmless, and cheaper than moving the timer
// each time.
func (q *Queue[K]) arm() {
	at, needed := q.limit.tokenAt, q.limit.tokenAt != 0
	if len(q.delayed) > 0 && (!needed || q.delayed[0].dueAt < at) {
		at, needed = q.delayed[0].dueAt, true
	}
	switch {
	case !needed || q.stopped:
		if q.armed {
			q.timer.Stop()
			q.armed = false
		}
	case !q.armed || at < q.armedAt:
		q.armed, q.armedAt = true, at
		if wait := q.armedAt - q.now(); q.timer == nil {
			q.timer = time.AfterFunc(wait, q.config.Wake)
		} else {
			q.timer.Reset(wait)
		}
	}
}

// delayHeap is a [heap.Interface], earliest first, and then in the order that the
// delays were set. It keeps each entry's delayIndex up to date.
type delayHeap[K comparable] []*entry[K]

func (h *delayHeap[K]) Len() int { return len(*h) }

func (h *delayHeap[K]) Less(i, j int) bool {
	a, b := (*h)[i], (*h)[j]
	return a.dueAt < b.dueAt || a.dueAt == b.dueAt && int32(a.delayOrder-b.delayOrder) < 0
}

func (h *delayHeap[K]) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	s[i].delayIndex, s[j].delayIndex = int32(i), int32(j)
}

func (h *delayHeap[K]) Push(x any) {
	e := x.(*entry[K])
	e.delayIndex = int32(len(*h))
	*h = append(*h, e)
}

func (h *delayHeap[K]) Pop() any {
	s, last := *h, len(*h)-1
	e := s[last]
	e.delayIndex, s[last] = notDelayed, nil
	*h = shrink.Slice(s[:last])
	return e
}

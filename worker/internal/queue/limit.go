package queue

import (
	"cmp"
	"container/heap"
	"math"
	"time"

	"golang.org/x/time/rate"

	"github.com/chandler-go/chandler/internal/shrink"
)

// This file limits, across keys, the retries that fail.
//
// A retry whose backoff has ended is held until it can be paid for, and only then is
// ready. It is paid for with a token, which come at Config.RetryRate, or with credit,
// which retries earn by succeeding. So failures are limited, and a backlog drains at
// full speed once its cause has gone.
//
// Tokens go in turn to the retry that has been held longest, so that every key is
// reached, and to the key that began to fail most recently, so that it does not wait
// behind thousands that fail for good. Each of the two has its own credit, so that
// those keys cannot use up what another group's recovery earns.

const (
	defaultRetryRate = 100
	// fewKeys is how many keys may fail with no limit, however short their backoff.
	fewKeys = 10
	// successCredit pays a retry back, and pays for one more. A backlog then drains
	// even if nearly half of it still fails.
	successCredit = 2
	maxBurst      = 1 << 20
)

// pick is a way to choose among held retries.
type pick uint8

const (
	longestHeld pick = iota
	newestFailing
	picks // how many there are
)

// retryState is where a failing key stands with the limit.
type retryState uint8

const (
	retryIdle     retryState = iota // not due, not limited, or processing
	retryHeld                       // in both of the limit's lists, and neither dirty nor delayed
	retryReleased                   // in Queue.ready, and counted by limit.released
)

type limit[K comparable] struct {
	tokens *rate.Limiter // nil if there is no limit
	turn   pick          // gets the next token
	credit [picks]int    // each at most the burst

	keys int // whose failure is limited
	// released is at most the burst, or busy consumers would let retries collect
	// and then fail all at once.
	released int

	// Both of these have every held retry.
	byWait    fifo[K]
	byFailure newestHeap[K]
	holds     uint64 // begun so far

	// tokenAt is when the next token comes, if a retry waits for one, and else zero.
	tokenAt time.Duration
}

// newTokens returns a bucket that holds a second's worth, or nil for no limit.
func newTokens(perSecond float64) *rate.Limiter {
	if perSecond < 0 || math.IsInf(perSecond, 1) {
		return nil
	}
	if !(perSecond > 0) {
		perSecond = defaultRetryRate
	}
	return rate.NewLimiter(rate.Limit(perSecond), int(min(max(perSecond, successCredit), maxBurst)))
}

// Held returns the number of retries that are due, and wait for the limit.
func (q *Queue[K]) Held() int { return len(q.limit.byFailure) }

// hold has the retry of e, which is due and neither dirty nor processing, wait for
// the limit.
func (q *Queue[K]) hold(e *entry[K]) {
	l, f := &q.limit, e.failure
	if f.retry == retryHeld {
		return
	}
	q.undelay(e)
	l.holds++
	f.retry, f.holdOrder, e.readyAt = retryHeld, l.holds, q.now()
	l.byWait.push(e)
	heap.Push(&l.byFailure, e)
	q.release()
}

// leave takes the retry of e, which is failing, out of the limit's lists and counts.
// The caller must then call release.
func (l *limit[K]) leave(e *entry[K]) {
	switch f := e.failure; f.retry {
	case retryHeld:
		l.byWait.remove(e)
		heap.Remove(&l.byFailure, f.holdIndex)
	case retryReleased:
		l.released--
	case retryIdle:
	}
	e.failure.retry = retryIdle
}

// release makes ready the held retries that can be paid for.
func (q *Queue[K]) release() {
	l := &q.limit
	l.tokenAt = 0
	for q.Held() > 0 {
		by, paid := longestHeld, l.keys > fewKeys
		if paid {
			if l.released >= l.tokens.Burst() {
				break
			}
			var ok bool
			if by, ok = l.pay(); !ok {
				l.tokenAt = q.after(l.untilToken())
				break
			}
		}
		e := l.byWait.front
		if by == newestFailing {
			e = l.byFailure[0]
		}
		l.leave(e)
		l.released++
		e.failure.retry, e.failure.paid, e.failure.paidBy = retryReleased, paid, by
		e.dirty = Due
		q.ready.push(e)
	}
	q.arm()
}

// pay spends credit or else a token, and says whose it was.
func (l *limit[K]) pay() (by pick, ok bool) {
	for by := range picks {
		if l.credit[by] > 0 {
			l.credit[by]--
			return by, true
		}
	}
	if !l.tokens.Allow() {
		return 0, false
	}
	by, l.turn = l.turn, (l.turn+1)%picks
	return by, true
}

// untilToken is at least a millisecond, so that rounding cannot make the timer spin.
func (l *limit[K]) untilToken() time.Duration {
	seconds := (1 - l.tokens.Tokens()) / float64(l.tokens.Limit())
	return max(time.Millisecond, time.Duration(math.Ceil(min(seconds, time.Hour.Seconds())*float64(time.Second))))
}

// succeeded earns credit for a retry that was paid for.
func (l *limit[K]) succeeded(f *failure) {
	if f.paid {
		l.credit[f.paidBy] = min(l.credit[f.paidBy]+successCredit, l.tokens.Burst())
	}
}

// setLimited says whether the retries of f are limited. The caller must then call
// release.
func (l *limit[K]) setLimited(f *failure, limited bool) {
	if f.limited {
		l.keys--
	}
	if f.limited = limited && l.tokens != nil; f.limited {
		l.keys++
	}
	if l.keys == 0 {
		l.credit = [picks]int{} // The next outage starts afresh.
	}
}

// newestHeap is a [heap.Interface] of failing entries: those that began to fail last
// come first, and then those held first. It keeps each holdIndex up to date.
type newestHeap[K comparable] []*entry[K]

func (h *newestHeap[K]) Len() int { return len(*h) }

func (h *newestHeap[K]) Less(i, j int) bool {
	a, b := (*h)[i].failure, (*h)[j].failure
	return cmp.Or(cmp.Compare(b.since, a.since), cmp.Compare(a.holdOrder, b.holdOrder)) < 0
}

func (h *newestHeap[K]) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	s[i].failure.holdIndex, s[j].failure.holdIndex = i, j
}

func (h *newestHeap[K]) Push(x any) {
	e := x.(*entry[K])
	e.failure.holdIndex = len(*h)
	*h = append(*h, e)
}

func (h *newestHeap[K]) Pop() any {
	s, last := *h, len(*h)-1
	e := s[last]
	s[last] = nil
	*h = shrink.Slice(s[:last])
	return e
}

// Package queue decides which key is worked on next. It is the state behind both
// schedule.Queue and reconcile.Loop, which add the lock and the consumers.
//
// A Queue is not safe for concurrent use. It starts no goroutine and has one
// timer.
package queue

import (
	"container/list"
	"time"

	"github.com/chandler-go/chandler/worker/backoff"
)

// maxFree bounds the entries kept for reuse.
const maxFree = 1024

// Config configures a [Queue].
type Config struct {
	Backoff backoff.Policy

	// RetryRate is how many retries may fail in a second. Zero is the default of
	// 100, and a negative rate is no limit.
	RetryRate float64

	// Wake is called on a goroutine of its own when a delay ends, or a held retry
	// can go. It must take the owner's lock and call [Queue.Promote].
	Wake func()

	// Prioritize puts live changes ahead of other work, and notes when each key
	// became ready. Without it keys leave in the order that they became ready.
	Prioritize bool
}

// Reason is why a key needs processing. A stronger one replaces a weaker.
type Reason uint8

// The reasons, weakest first.
const (
	clean   Reason = iota // it needs none
	Resync                // nothing is known to have changed
	Listed                // it may have changed unseen
	Due                   // a delay has ended
	Changed               // a live change
)

// Background reports whether the work may wait for long. Such work never shortens
// a backoff.
func (r Reason) Background() bool { return r < Due }

// entry is all that is kept for a key.
type entry[K comparable] struct {
	key   K
	chain *entry[K] // the next in its bucket of Queue.entries
	hash  uint32    // of key

	// dirty is why the key needs processing, and processing says that a consumer
	// has it. It is in Queue.ready exactly while it is dirty and not processing.
	dirty      Reason
	processing bool
	// cancelled is set only while processing, and has the outcome ignored.
	cancelled bool

	// delayIndex is the key's place in Queue.delayed, or notDelayed. A key that
	// is dirty for more than a background reason is never delayed.
	delayIndex int32
	delayOrder uint32        // Queue.delays when dueAt was set; it breaks ties
	dueAt      time.Duration // when the delay ends

	readyAt    time.Duration // when it was last held or, with Config.Prioritize, became ready
	prev, next *entry[K]     // its neighbours while it is ready or held

	failure *failure // nil unless the last attempt failed or asked for a poll
}

// Queue is a set of keys, each ready, delayed, held by the limit on retries,
// processing, or failed and waiting for a change.
type Queue[K comparable] struct {
	config Config
	// epoch is the origin of every time kept here, so that each is 8 bytes.
	epoch time.Time

	// entries has every key that is dirty, processing, delayed or failing, and
	// no other.
	entries table[K]
	// ready has the entries that wait for a consumer.
	ready ready[K]
	// delayed has the entries that become dirty at their dueAt.
	delayed delayHeap[K]
	delays  uint32 // set so far; it may wrap around
	// failing has each *entry[K] that has a failure, longest failing first.
	failing list.List
	// limit has the failing entries whose retry is held.
	limit limit[K]
	// free has unused entries, so that a steady flow of keys allocates nothing.
	free []*entry[K]
	// latest is the entry that Get last gave, while it is processing. It is often
	// the next to be done, which then needs no look-up.
	latest *entry[K]

	// timer is armed while any key is delayed or waits for a token, until the
	// queue is stopped.
	timer   *time.Timer
	armed   bool
	armedAt time.Duration // never after the earliest dueAt
	stopped bool
}

// New returns an empty queue.
func New[K comparable](config Config) *Queue[K] {
	return &Queue[K]{
		config: config,
		epoch:  time.Now(),
		ready:  ready[K]{prioritize: config.Prioritize},
		limit:  limit[K]{tokens: newTokens(config.RetryRate)},
	}
}

// Ready returns the number of keys that wait for a consumer.
func (q *Queue[K]) Ready() int { return q.ready.count }

// HasLiveChange reports whether a key that is not failing is ready because it has changed.
func (q *Queue[K]) HasLiveChange() bool { return q.ready.changed.front != nil }

// Add makes key ready now, or as soon as [backoff.After] allows. For a background
// reason it does nothing to a key that is waiting out a backoff.
func (q *Queue[K]) Add(key K, why Reason) { q.request(q.entry(key), why) }

// AddAfter makes key ready after d, unless it is to be ready sooner.
func (q *Queue[K]) AddAfter(key K, d time.Duration) {
	if d <= 0 {
		q.Add(key, Due)
		return
	}
	q.delay(q.entry(key), q.after(d))
}

// Cancel forgets key. If it is processing, it stays so, and its outcome is ignored.
func (q *Queue[K]) Cancel(key K) {
	e, _ := q.entries.find(key)
	if e == nil {
		return
	}
	if e.dirty != clean && !e.processing {
		q.ready.remove(e)
	}
	e.dirty, e.cancelled = clean, e.processing
	q.undelay(e)
	q.clearFailure(e)
	q.dropIfIdle(e)
}

// Item stands for a key that is processing. It is valid until [Queue.Done].
type Item[K comparable] struct{ entry *entry[K] }

// Key returns the item's key.
func (i Item[K]) Key() K { return i.entry.key }

// Get marks the next ready key as processing, and says why it was ready. It fails
// if there is none but those to skip.
func (q *Queue[K]) Get(skip Skip) (_ Item[K], why Reason, ok bool) {
	e := q.ready.pop(skip)
	if e == nil {
		return Item[K]{}, clean, false
	}
	why = e.dirty
	e.dirty, e.processing = clean, true
	q.undelay(e)
	if e.failure != nil {
		q.limit.leave(e)
		q.release()
	}
	q.latest = e
	return Item[K]{e}, why, true
}

// Processing returns the item of key, if it is processing.
func (q *Queue[K]) Processing(key K) (Item[K], bool) {
	e := q.latest
	if e == nil || e.key != key {
		e, _ = q.entries.find(key)
	}
	return Item[K]{e}, e != nil && e.processing
}

// ReadyAt returns when the item's key became ready. It needs Config.Prioritize.
func (q *Queue[K]) ReadyAt(i Item[K]) time.Time { return q.epoch.Add(i.entry.readyAt) }

// Done ends the processing of a key. If the key became dirty meanwhile, it is
// ready again as soon as the outcome allows.
func (q *Queue[K]) Done(i Item[K], outcome Outcome) {
	e := i.entry
	if q.latest == e {
		q.latest = nil
	}
	dirty, cancelled := e.dirty, e.cancelled
	e.dirty, e.processing, e.cancelled = clean, false, false

	switch {
	case outcome.Failed && !cancelled:
		q.fail(e, outcome)
	case outcome.Poll && !cancelled:
		q.schedulePoll(e, outcome.RetryAfter)
	case e.failure != nil:
		q.limit.succeeded(e.failure)
		q.clearFailure(e)
	}
	if dirty != clean {
		q.request(e, dirty)
	}
	q.dropIfIdle(e)
}

// Requeue ends the processing of a key that is not failing, without an outcome. The key is
// ready again for reason why, ahead of the others of its priority.
func (q *Queue[K]) Requeue(i Item[K], why Reason) {
	e := i.entry
	q.clearFailure(e) // It may record a poll.
	e.dirty, e.processing, e.cancelled, e.readyAt = max(e.dirty, why), false, false, q.now()
	q.ready.pushFront(e)
}

// request marks e dirty, as far as its last failure allows.
func (q *Queue[K]) request(e *entry[K], why Reason) {
	if f := e.failure; f != nil && !e.processing {
		if why.Background() && !f.permanent {
			return
		}
		if f.interruptible && why == Changed {
			f.notBefore = 0
		}
		if f.notBefore > 0 && f.notBefore > q.now() {
			f.changed = f.changed || why == Changed
			q.delay(e, f.notBefore)
			return
		}
	}
	q.markDirty(e, why)
}

func (q *Queue[K]) markDirty(e *entry[K], why Reason) {
	if why <= e.dirty {
		return
	}
	if f := e.failure; f != nil && f.limited && e.dirty == clean && !e.processing {
		if why != Changed {
			q.hold(e)
			return
		}
		q.limit.leave(e)
		q.release()
	}
	// Background work may wait for longer than the delay, which therefore stays.
	if !why.Background() {
		q.undelay(e)
	}
	switch {
	case e.processing:
		e.dirty = why
	case e.dirty != clean:
		q.ready.raise(e, why)
	default:
		e.dirty = why
		if q.config.Prioritize {
			e.readyAt = q.now()
		}
		q.ready.push(e)
	}
}

// entry finds or makes the entry for key. The caller must leave it not idle.
func (q *Queue[K]) entry(key K) *entry[K] {
	e, hash := q.entries.find(key)
	if e != nil {
		return e
	}
	if last := len(q.free) - 1; last >= 0 {
		e, q.free[last] = q.free[last], nil
		q.free = q.free[:last]
	} else {
		e = new(entry[K])
	}
	e.key, e.delayIndex = key, notDelayed
	q.entries.insert(e, hash)
	return e
}

func (q *Queue[K]) dropIfIdle(e *entry[K]) {
	if e.dirty != clean || e.processing || e.delayIndex != notDelayed || e.failure != nil {
		return
	}
	q.entries.delete(e)
	if len(q.free) < maxFree {
		var none K
		e.key = none
		q.free = append(q.free, e)
	}
}

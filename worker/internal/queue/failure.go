package queue

import (
	"container/list"
	"time"

	"github.com/chandler-go/chandler/worker/backoff"
)

// Outcome is how an attempt ended. The zero value is success.
//
// It has four fields, the most with which the compiler keeps a struct in registers.
type Outcome struct {
	Failed bool
	Marks
	// RetryAfter is the least that the key must wait, however it is added. With
	// Interruptible or Poll, a live change ends that wait.
	RetryAfter time.Duration
	// Cause is kept for [Failure], and not interpreted.
	Cause string
}

// Marks say how the next attempt is scheduled.
type Marks struct {
	// These are the marks of package backoff on an error.
	Permanent, Urgent, Interruptible bool
	// Poll is for a success. The next attempt is due after RetryAfter, and is subject
	// to the limit on retries.
	Poll bool
}

// OutcomeOf reads the marks on err. It leaves Cause empty. Since it runs the
// error's own methods, call it with no lock held.
func OutcomeOf(err error) Outcome {
	if err == nil {
		return Outcome{}
	}
	marks := Marks{Permanent: backoff.IsPermanent(err), Urgent: backoff.IsUrgent(err), Interruptible: backoff.IsInterruptible(err)}
	return Outcome{Failed: true, Marks: marks, RetryAfter: backoff.RetryAfter(err)}
}

// failure is what is kept of a key's last attempt, if that failed or asked for a poll.
type failure struct {
	element   *list.Element // the key's element of Queue.failing, or nil for a poll
	cause     string
	attempts  int           // that have failed in a row
	since     time.Duration // when the first of them did
	notBefore time.Duration // zero without a RetryAfter
	permanent bool
	changed   bool // a live change is waiting for notBefore
	// interruptible says that a live change does not wait for notBefore.
	interruptible bool

	// The rest is for the limit on retries.
	limited   bool
	retry     retryState
	paid      bool // the retry was released on a token or on credit
	paidBy    pick
	holdIndex int    // the key's place in limit.byFailure, while it is held
	holdOrder uint64 // limit.holds when it was held; it breaks ties
}

// isFailing reports whether the last attempt of e failed.
func (e *entry[K]) isFailing() bool { return e.failure != nil && e.failure.element != nil }

// Failure describes a key whose last attempt failed.
type Failure[K comparable] struct {
	Key      K
	Cause    string
	Attempts int
	// NextRetry is zero after a permanent error, and in the past once the key
	// is held, ready or processing.
	NextRetry time.Time
}

// Failing returns the number of keys whose last attempt failed.
func (q *Queue[K]) Failing() int { return q.failing.Len() }

// Failures describes the keys that have been failing longest, up to limit.
func (q *Queue[K]) Failures(limit int) []Failure[K] {
	all := make([]Failure[K], 0, min(limit, q.failing.Len()))
	for element := q.failing.Front(); element != nil && len(all) < limit; element = element.Next() {
		e := element.Value.(*entry[K])
		one := Failure[K]{Key: e.key, Cause: e.failure.cause, Attempts: e.failure.attempts}
		switch {
		case e.failure.permanent:
		case e.delayIndex != notDelayed:
			one.NextRetry = q.epoch.Add(e.dueAt)
		default:
			one.NextRetry = q.epoch.Add(e.readyAt)
		}
		all = append(all, one)
	}
	return all
}

// Failures returns how many attempts in a row had failed before this one, and
// the cause of the last.
func (i Item[K]) Failures() (attempts int, cause string) {
	if f := i.entry.failure; f != nil {
		return f.attempts, f.cause
	}
	return 0, ""
}

// fail records a failure of e, which is neither processing nor dirty, and
// arranges the retry.
func (q *Queue[K]) fail(e *entry[K], outcome Outcome) {
	if !e.isFailing() {
		q.clearFailure(e)
		e.failure = &failure{element: q.failing.PushBack(e), since: q.now()}
	}
	f := e.failure
	f.attempts++
	f.cause, f.permanent, f.interruptible = outcome.Cause, outcome.Permanent, outcome.Interruptible
	f.notBefore, f.changed, f.paid = 0, false, false
	// What follows a permanent failure is a new request, and no retry.
	q.limit.setLimited(f, !outcome.Permanent && !outcome.Urgent)
	q.release()

	if outcome.RetryAfter > 0 {
		f.notBefore = q.after(outcome.RetryAfter)
		// A delay that was set during the attempt must not end sooner either.
		if e.delayIndex != notDelayed && e.dueAt < f.notBefore {
			q.undelay(e)
			q.delay(e, f.notBefore)
		}
	}
	if outcome.Permanent {
		return
	}
	if wait := q.config.Backoff.Delay(f.attempts); wait > 0 {
		q.delay(e, q.after(wait))
	} else {
		q.request(e, Due)
	}
}

// schedulePoll makes e, which is neither processing nor dirty, due after interval. The
// limit treats the poll as a retry, but e does not count as failing.
func (q *Queue[K]) schedulePoll(e *entry[K], interval time.Duration) {
	if e.isFailing() {
		q.limit.succeeded(e.failure)
		q.clearFailure(e)
	}
	if e.failure == nil {
		e.failure = &failure{since: q.now()}
	}
	e.failure.paid = false
	q.limit.setLimited(e.failure, true)
	q.release()
	q.delay(e, q.after(interval))
}

func (q *Queue[K]) clearFailure(e *entry[K]) {
	if e.failure != nil {
		q.limit.leave(e)
		q.limit.setLimited(e.failure, false)
		if e.isFailing() {
			q.failing.Remove(e.failure.element)
		}
		e.failure = nil
		q.release()
	}
}

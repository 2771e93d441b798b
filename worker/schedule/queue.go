package schedule

import (
	"context"
	"math"
	"runtime"
	"sync"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/internal/queue"
)

// ErrClosed is what [Queue.Get] returns once the queue is closed.
const ErrClosed = errors.ConstError("queue is closed")

// Config configures a [Queue]. The zero value works.
type Config struct {
	// Backoff spaces the retries of each key.
	Backoff backoff.Policy

	// RetryRate is how many retries may fail in a second, across all keys, once
	// more than ten keys are failing. Retries that succeed do not count. It does
	// not hold back [Queue.Add], or the retry of a [backoff.Urgent] error. Default
	// 100; negative for no limit.
	RetryRate float64
}

// Validate returns a NotValid error that names the first bad field.
func (c Config) Validate() error {
	if math.IsNaN(c.RetryRate) {
		return errors.NewNotValid(nil, "RetryRate must be a number")
	}
	return errors.Annotate(c.Backoff.Validate(), "Backoff")
}

// Queue is a work queue of keys. Make one with [NewQueue]. All its methods are safe
// for concurrent use. A key is processing from the [Queue.Get] that returns it until
// [Queue.Done]. The queue promises:
//
//   - A key is in the queue once, however often it is added, and two consumers never
//     have it at once. One that is added while processing is ready again after Done.
//   - Keys leave in the order that they became ready, and those that are due at the
//     same instant in the order that they were added.
//   - A key has one delay, and the earliest wins. Only [Queue.Cancel] ends the wait
//     that [backoff.After] asks for.
//   - Retries that fail are limited across keys, as package reconcile describes. See
//     [Config.RetryRate].
//   - Nothing is kept for a key that is done, and memory is given back as a backlog
//     drains. The queue has one timer and no goroutine, and a steady flow of up to
//     1,024 keys allocates nothing.
type Queue[K comparable] struct {
	// wake holds a token while a key is ready and a consumer waits, unless a
	// consumer that has the token is on its way: that one passes it on. It is sent
	// on and closed only under mu.
	wake chan struct{}

	mu      sync.Mutex
	keys    *queue.Queue[K] // nil once closed
	waiting int             // consumers in Get
}

// NewQueue returns an empty queue. A field that [Config.Validate] would refuse
// counts as unset.
func NewQueue[K comparable](config Config) *Queue[K] {
	q := &Queue[K]{wake: make(chan struct{}, 1)}
	q.keys = queue.New[K](queue.Config{Backoff: config.Backoff, RetryRate: config.RetryRate, Wake: q.promote})
	return q
}

// Add makes key ready now. That cuts short a delay or a backoff, and keeps the
// count of failures.
func (q *Queue[K]) Add(key K) {
	q.mu.Lock()
	defer q.unlock()
	if q.keys != nil {
		q.keys.Add(key, queue.Changed)
	}
}

// AddAfter makes key ready after d, unless it is ready now or due sooner. For a key
// that is waiting to be retried, that counts as the retry.
func (q *Queue[K]) AddAfter(key K, d time.Duration) {
	q.mu.Lock()
	defer q.unlock()
	if q.keys != nil {
		q.keys.AddAfter(key, d)
	}
}

// Cancel forgets key: its place, its delay and its failures. A key that is
// processing still needs its Done, which will not retry it.
func (q *Queue[K]) Cancel(key K) {
	q.mu.Lock()
	defer q.unlock()
	if q.keys != nil {
		q.keys.Cancel(key)
	}
}

// Get waits for a ready key, which the caller must pass to Done. Even if keys
// are ready, it returns the error of a context that has ended, and [ErrClosed]
// after Close.
func (q *Queue[K]) Get(ctx context.Context) (K, error) {
	var none K
	err := ctx.Err()
	q.mu.Lock()
	defer q.unlock()
	for err == nil {
		if q.keys == nil {
			return none, ErrClosed
		}
		if item, _, ok := q.keys.Get(queue.Skip{}); ok {
			return item.Key(), nil
		}
		err = q.wait(ctx)
	}
	return none, err
}

// wait gives up mu until it is worth looking again.
func (q *Queue[K]) wait(ctx context.Context) error {
	q.waiting++
	q.mu.Unlock()
	defer func() {
		q.mu.Lock()
		q.waiting--
	}()
	select {
	case <-q.wake:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// Done ends the processing of key, and ignores one that is not processing. A nil
// error forgets the key's failures. After a [backoff.Permanent] error the key waits
// to be added again, and after any other it is retried with backoff.
func (q *Queue[K]) Done(key K, err error) {
	outcome := queue.OutcomeOf(err)
	q.mu.Lock()
	defer q.unlock()
	if q.keys == nil {
		return
	}
	if item, ok := q.keys.Processing(key); ok {
		q.keys.Done(item, outcome)
	}
}

// Len returns the number of ready keys.
func (q *Queue[K]) Len() int {
	// A key is ready when its time comes, though the timer may lag.
	q.promote()
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.keys == nil {
		return 0
	}
	return q.keys.Ready()
}

// Close drops every key and ends every Get. Later calls of any method do
// nothing.
func (q *Queue[K]) Close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.keys != nil {
		q.keys.Stop()
		q.keys = nil
		close(q.wake)
	}
}

func (q *Queue[K]) promote() {
	for {
		q.mu.Lock()
		more := q.keys != nil && q.keys.Promote()
		q.unlock()
		if !more {
			return
		}
		runtime.Gosched()
	}
}

// unlock gives up mu, and first wakes a consumer if there is work for one.
func (q *Queue[K]) unlock() {
	if q.waiting > 0 && q.keys != nil && q.keys.Ready() > 0 {
		select {
		case q.wake <- struct{}{}:
		default:
		}
	}
	q.mu.Unlock()
}

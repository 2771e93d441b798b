package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/workerpath"
	"github.com/chandler-go/chandler/worker/backoff"
)

const (
	defaultConcurrency = 8
	defaultTimeout     = time.Minute
	defaultListTimeout = 2 * time.Minute
	defaultResync      = 10 * time.Minute
)

// Result is what a call that succeeded asks for. It is ignored after an error.
type Result struct {
	// After, if positive, says that the key is fine for now and is to be looked
	// at again then. An earlier call for the key cancels that.
	After time.Duration
	// Poll subjects the call that After asks for to [Config.RetryRate], as if it were a
	// retry. The key does not count as failing. Set it while waiting for slow work.
	Poll bool
}

// Config configures a [Loop]. Only Reconcile is required.
type Config[K comparable] struct {
	// Watches name the keys. One that returns or panics is opened again with backoff,
	// even after a permanent error. Its backoff starts afresh once it has stayed open
	// for 10 seconds after a listing.
	Watches []Watch[K]

	// Reconcile brings one key in line. It is called for different keys at once.
	// An error is retried with backoff, or as [backoff.Permanent] and
	// [backoff.After] say. A panic or runtime.Goexit is an error.
	Reconcile func(context.Context, K) (Result, error)

	// Concurrency is the number of slots for calls. Keys whose last attempt failed may
	// hold half of them, or one if that is more. Resyncs may hold a sixteenth, or four
	// if that is more, and once they have one they leave the last free slot to other
	// work. Default 8.
	Concurrency int

	// Timeout ends the context of each call. A call that is still running a tenth of
	// the timeout later, or 50ms if that is less, is overdue. It loses its slot and
	// keeps its key, so calls for one key never overlap. Default 1 minute; negative
	// for none.
	Timeout time.Duration

	// ListTimeout is how long a watch's listing may go without progress: a Listed, a
	// Synced or a call of [Progress]. Live changes are not progress. The watch then
	// fails with a Timeout error, and is opened again. One that ignores its context is
	// left running beside the new one, and [Loop.Wait] waits for both. Default 2
	// minutes; negative for none.
	ListTimeout time.Duration

	// Resync is how often every known key is reconciled again, spread out and
	// behind live changes. Default 10 minutes; negative for never.
	Resync time.Duration

	// Backoff spaces the retries of each key and of each watch.
	Backoff backoff.Policy

	// RetryRate is how many retries may fail in a second, across all keys, once
	// more than ten keys are failing. Retries that succeed do not count. It does
	// not hold back a live change, or the retry of a [backoff.Urgent] error.
	// Default 100; negative for no limit.
	RetryRate float64

	// Logger hears of a failure when its cause changes, and of recovery. Each line
	// has its attributes, which tell one loop from another. Default: its owner's,
	// with its path, as from [worker.Logger].
	Logger *slog.Logger
}

// Validate returns a NotValid error that names the first bad field.
func (c Config[K]) Validate() error {
	var rule string
	switch missing := slices.IndexFunc(c.Watches, func(w Watch[K]) bool { return w == nil }); {
	case missing >= 0:
		rule = fmt.Sprintf("Watches[%d] must not be nil", missing)
	case c.Reconcile == nil:
		rule = "Reconcile must be set"
	case c.Concurrency < 0:
		rule = "Concurrency must not be negative"
	case math.IsNaN(c.RetryRate):
		rule = "RetryRate must be a number"
	default:
		return errors.Annotate(c.Backoff.Validate(), "Backoff")
	}
	return errors.NewNotValid(nil, rule)
}

func (c Config[K]) withDefaults(node *workerpath.Node) Config[K] {
	c.Concurrency = cmp.Or(c.Concurrency, defaultConcurrency)
	c.Timeout = cmp.Or(c.Timeout, defaultTimeout)
	c.ListTimeout = cmp.Or(c.ListTimeout, defaultListTimeout)
	c.Resync = cmp.Or(c.Resync, defaultResync)
	c.Logger = cmp.Or(c.Logger, node.Logger())
	return c
}

package schedule

import (
	"context"
	"log/slog"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/worker/backoff"
)

// JobConfig configures a [Job]. Only Times and Run are required.
type JobConfig struct {
	// Times says when to run.
	Times Times

	// Run does the work once. Its context has the values of the one given to
	// [Job.Run]. A panic or runtime.Goexit is an error.
	Run func(context.Context) error

	// RunAtStart adds a first run at once, without jitter. That is once for each Job, and
	// so for each process: a restart of the child does not repeat it.
	RunAtStart bool

	// Jitter delays each of the times by a random amount below it, so that many
	// hosts do not run together. Keep it shorter than the gap between times.
	// Default none.
	Jitter time.Duration

	// Timeout ends the context of each run. Default, or if negative, none.
	Timeout time.Duration

	// Retries is how often a failed run is tried again before the next of the
	// times. A [backoff.Permanent] error is not retried, and [backoff.After] holds
	// back both retries and scheduled runs. Default none.
	Retries int

	// Backoff spaces the retries.
	Backoff backoff.Policy

	// History stores the job's last run, so that a restart of the process neither repeats
	// nor misses a time. It needs a Name. Default: that of [WithHistory], which under a
	// term of package store is State, or else none.
	History History

	// Name identifies the job's record in its History. Default: the job's [worker.Path]
	// below the term or the call of [WithHistory], which is usually its child's name.
	Name string

	// Logger hears of a failure when its cause changes, of recovery, and of a run
	// that is overdue. Default: [worker.Logger].
	Logger *slog.Logger
}

// Validate returns a NotValid error that names the first bad field.
func (c JobConfig) Validate() error {
	if times, ok := c.Times.(interface{ validate() error }); ok {
		if err := times.validate(); err != nil {
			return errors.Annotate(err, "Times")
		}
	}
	switch {
	case invalid.IsNil(c.Times):
		return invalid.Errorf("Times must be set")
	case c.History != nil && invalid.IsNil(c.History):
		return invalid.Errorf("History must not be a nil %T", c.History)
	case c.History != nil && c.Name == "":
		return invalid.Errorf("Name must be set if History is")
	case c.Run == nil:
		return invalid.Errorf("Run must be set")
	case c.Jitter < 0:
		return invalid.Errorf("Jitter must not be negative")
	case c.Retries < 0:
		return invalid.Errorf("Retries must not be negative")
	}
	return errors.Annotate(c.Backoff.Validate(), "Backoff")
}

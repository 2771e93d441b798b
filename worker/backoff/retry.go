package backoff

import (
	"context"
	"errors"
	"fmt"
	"time"
)

type permanentError struct{ error }

func (e *permanentError) Unwrap() error { return e.error }

type afterError struct {
	error
	delay time.Duration
}

func (e *afterError) Unwrap() error { return e.error }

type urgentError struct{ error }

func (e *urgentError) Unwrap() error { return e.error }

type interruptibleError struct{ error }

func (e *interruptibleError) Unwrap() error { return e.error }

// Permanent marks err as not worth retrying until the input changes.
// Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &permanentError{err}
}

// After marks err as not to be retried sooner than d, even if the work is asked
// for again meanwhile. After(nil, d) is nil.
func After(err error, d time.Duration) error {
	if err == nil {
		return nil
	}
	return &afterError{err, max(d, 0)}
}

// Interruptible marks err so that a live change of its key ends the delay of [After].
// Without a change, the retry still waits for that delay. Interruptible(nil) is nil.
func Interruptible(err error) error {
	if err == nil {
		return nil
	}
	return &interruptibleError{err}
}

// IsInterruptible reports whether err, or an error that it wraps, was marked by
// [Interruptible].
func IsInterruptible(err error) bool {
	var interruptible *interruptibleError
	return errors.As(err, &interruptible)
}

// Urgent marks err as one whose retry waits for its own backoff alone, and never for
// a limit that it shares with other keys. It is for failures that leave something
// unsafe, such as a port that should be closed. Urgent(nil) is nil.
func Urgent(err error) error {
	if err == nil {
		return nil
	}
	return &urgentError{err}
}

// IsUrgent reports whether err, or an error that it wraps, was marked by [Urgent].
// Joined errors are urgent if any of them is.
func IsUrgent(err error) bool {
	var urgent *urgentError
	return errors.As(err, &urgent)
}

// IsPermanent reports whether err, or an error that it wraps, was marked by
// [Permanent]. Joined errors are permanent only if all of them are, since
// retrying may still repair the others.
func IsPermanent(err error) bool {
	switch e := err.(type) { //nolint:errorlint // This walks the tree itself.
	case *permanentError:
		return true
	case interface{ Unwrap() error }:
		return IsPermanent(e.Unwrap())
	case interface{ Unwrap() []error }:
		members := e.Unwrap()
		for _, member := range members {
			if !IsPermanent(member) {
				return false
			}
		}
		return len(members) > 0
	}
	return false
}

// RetryAfter returns the longest delay that [After] put on err or on an error
// that it wraps, or zero.
func RetryAfter(err error) time.Duration {
	var longest time.Duration
	switch e := err.(type) { //nolint:errorlint // This walks the tree itself.
	case *afterError:
		longest = max(e.delay, RetryAfter(e.error))
	case interface{ Unwrap() error }:
		longest = RetryAfter(e.Unwrap())
	case interface{ Unwrap() []error }:
		for _, member := range e.Unwrap() {
			longest = max(longest, RetryAfter(member))
		}
	}
	return longest
}

// Retry calls try until it succeeds, fails permanently or ctx ends. When ctx ends, the
// error wraps both the context's error and the last failure. A worker that is killed
// inside Retry and returns that error has stopped cleanly.
func Retry(ctx context.Context, p Policy, try func(context.Context) error) error {
	if err := p.Validate(); err != nil {
		return fmt.Errorf("backoff policy: %w", err)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	for failures := 1; ; failures++ {
		err := try(ctx)
		if err == nil || IsPermanent(err) {
			return err
		}
		if !Sleep(ctx, max(p.Delay(failures), RetryAfter(err))) {
			return &abandonedError{cause: ctx.Err(), last: err}
		}
	}
}

// abandonedError matches the last failure under errors.Is and errors.As, but
// unwraps to the context's error alone: a worker that is killed in the middle
// of Retry has stopped cleanly.
type abandonedError struct{ cause, last error }

func (e *abandonedError) Error() string {
	return fmt.Sprintf("%v (last attempt: %v)", e.cause, e.last)
}
func (e *abandonedError) Unwrap() error        { return e.cause }
func (e *abandonedError) Is(target error) bool { return errors.Is(e.last, target) }
func (e *abandonedError) As(target any) bool   { return errors.As(e.last, target) }

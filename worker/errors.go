package worker

import (
	"context"
	stderrors "errors"
	"fmt"
	"slices"
	"strings"

	"github.com/juju/errors"
	"gopkg.in/tomb.v2"

	"github.com/chandler-go/chandler/internal/workerpath"
)

// ErrStopped is returned by a [Supervisor] or [Group] that is asked to take on
// work after it has begun to stop. Like a cancellation, it is a clean result
// for a worker that has been killed.
const ErrStopped = errors.ConstError("worker is stopping or has stopped")

// ErrRestart is what a child returns, wrapped or not, to be started again at once,
// as after a change to its configuration. That is no failure: there is no backoff,
// and none of the Budget is spent. Its dependants restart with it. A real error
// joined to it is still a failure, and so is ErrRestart under [RestartNever].
//
// A child that asks more than ten times in a row, each within a second of its
// start, is from then on started once a second, which is logged once.
const ErrRestart = errors.ConstError("worker asks to be restarted")

// StuckError says that workers did not stop in time, and may still be running.
// Its kind is Timeout.
type StuckError struct {
	// Paths names each one from the supervisor down, as in "cloud/units". They
	// are sorted.
	Paths []string

	others error // what else went wrong in the same shutdown
}

func (e *StuckError) Error() string {
	text := "did not stop in time: " + strings.Join(e.Paths, ", ")
	if e.others != nil {
		return e.others.Error() + "\n" + text
	}
	return text
}

// Is gives the error its kind.
func (e *StuckError) Is(target error) bool { return target == errors.Timeout }

// Unwrap returns the other failures of the same shutdown, if there were any.
func (e *StuckError) Unwrap() error { return e.others }

// killError is a panic in a worker's Kill.
type killError struct{ cause error }

func (e *killError) Error() string { return "killing worker: " + e.cause.Error() }
func (e *killError) Unwrap() error { return e.cause }

// abandoned reports whether err leaves something behind that may still run.
func abandoned(err error) bool {
	_, stuck := stderrors.AsType[*StuckError](err)
	_, unkilled := stderrors.AsType[*killError](err)
	return stuck || unkilled
}

// unaskedError is a cancellation from a worker that nobody had killed. It stays
// a failure however many owners it passes through. It also keeps tomb's own
// errors out of a tomb, which would panic on them.
type unaskedError struct{ cause error }

func (e *unaskedError) Error() string { return e.cause.Error() }
func (e *unaskedError) Unwrap() error { return e.cause }

// outcome is the result of a worker that ended with err.
func outcome(err error, killed bool) error {
	switch {
	case err == nil:
		return nil
	case err == tomb.ErrStillAlive: //nolint:errorlint // Tomb compares this way.
		return &unaskedError{err}
	case !isCancellation(err):
		return err
	case killed:
		return nil
	}
	return &unaskedError{err}
}

// isCancellation reports whether err is a cancellation and nothing else.
func isCancellation(err error) bool { return isOnly(err, isCancellationCause) }

// isOnly reports whether every cause of err matches, which errors.Is cannot tell
// of joined errors.
func isOnly(err error, matches func(cause error) bool) bool {
	switch e := err.(type) { //nolint:errorlint // This walks the tree itself.
	case *unaskedError:
		return false
	case interface{ Unwrap() error }:
		if inner := e.Unwrap(); inner != nil {
			return isOnly(inner, matches)
		}
	case interface{ Unwrap() []error }:
		members := e.Unwrap()
		return len(members) > 0 && !slices.ContainsFunc(members, func(member error) bool {
			return member != nil && !isOnly(member, matches)
		})
	}
	return matches(err)
}

func isCancellationCause(err error) bool {
	if err == context.Canceled || err == tomb.ErrDying || err == ErrStopped { //nolint:errorlint // It wraps nothing.
		return true
	}
	e, ok := err.(interface{ Is(error) bool })
	return ok && e.Is(context.Canceled)
}

func isCancellationOrRestart(err error) bool {
	return err == ErrRestart || isCancellationCause(err) //nolint:errorlint // It wraps nothing.
}

// failures gathers what went wrong with an owner's workers into one error.
type failures struct {
	errs  []error
	stuck []string
}

// add records the error of the named worker, or of the owner itself if there is
// no name. Stuck workers below it get the name put in front of their paths.
func (f *failures) add(name string, err error) {
	if stuck, ok := stderrors.AsType[*StuckError](err); ok {
		for _, path := range stuck.Paths {
			f.stuck = append(f.stuck, workerpath.Join(name, path))
		}
		if err == error(stuck) { //nolint:errorlint // A wrapper may say more, and is kept.
			err = stuck.others
		}
	}
	if err == nil {
		return
	}
	if name != "" {
		err = fmt.Errorf("worker %q: %w", name, err)
	}
	f.errs = append(f.errs, err)
}

func (f *failures) err() error {
	var err error
	if len(f.errs) == 1 {
		err = f.errs[0]
	} else {
		err = stderrors.Join(f.errs...)
	}
	if len(f.stuck) == 0 {
		return err
	}
	return &StuckError{Paths: slices.Compact(slices.Sorted(slices.Values(f.stuck))), others: err}
}

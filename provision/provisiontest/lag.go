package provisiontest

import (
	"reflect"
	"sync/atomic"
	"time"

	"github.com/juju/errors"
)

// readLag hides a new object from the reads that found nothing shortly before it was
// written. Faults.step guards the fields that are not atomic.
type readLag struct {
	hasReads     atomic.Bool
	emptyResults map[readKey]emptyResult
	// suspendedUntil is when the last write that lands late has settled.
	suspendedUntil time.Time
}

type readKey struct {
	method, key string
	resultType  reflect.Type
}

// emptyResult is the last result of a read that found nothing.
type emptyResult struct {
	err                 error
	readAt, repeatUntil time.Time
}

// start begins a lag. No result is then more than three quarters of settle out of date.
func (l *readLag) start(settle time.Duration) {
	if time.Now().Before(l.suspendedUntil) {
		return
	}
	for key, result := range l.emptyResults {
		if time.Since(result.readAt) <= settle/4 {
			result.repeatUntil = time.Now().Add(settle / 2)
			l.emptyResults[key] = result
		}
	}
}

// suspend ends every lag, and starts none for settle. A write that landed late and then
// lagged would be invisible for longer than any provisioner has to allow for.
func (l *readLag) suspend(settle time.Duration) {
	l.emptyResults, l.suspendedUntil = nil, time.Now().Add(settle)
}

// wrapRead returns an effect that repeats an empty result during a lag.
func (l *readLag) wrapRead[R any](method, key string, read func() (R, error)) func() (R, error) {
	l.hasReads.Store(true)
	id := readKey{method, key, reflect.TypeFor[R]()}
	return func() (R, error) {
		if previous := l.emptyResults[id]; time.Now().Before(previous.repeatUntil) {
			return *new(R), previous.err
		}
		value, err := read()
		if delete(l.emptyResults, id); errors.Is(err, errors.NotFound) || err == nil && isEmpty(value) {
			if l.emptyResults == nil {
				l.emptyResults = map[readKey]emptyResult{}
			}
			l.emptyResults[id] = emptyResult{err: err, readAt: time.Now()}
		}
		return value, err
	}
}

func isEmpty[R any](result R) bool {
	if m, isMaybe := any(result).(interface{ isFound() bool }); isMaybe {
		return !m.isFound()
	}
	value := reflect.ValueOf(&result).Elem()
	return value.IsZero() || (value.Kind() == reflect.Slice || value.Kind() == reflect.Map) && value.Len() == 0
}

func (m maybe[R]) isFound() bool { return m.found }

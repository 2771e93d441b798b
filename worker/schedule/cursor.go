package schedule

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/safe"
)

const errNoMoreTimes = errors.ConstError("no more times")

// maxSkips bounds how many missed times are skipped one by one. That keeps the phase
// of a Times that counts from its argument.
const maxSkips = 10_000

// cursor is a job's position in its Times. Its times have no monotonic reading, because
// the monotonic clock stops while the machine is suspended.
type cursor struct {
	times  Times
	jitter time.Duration

	// through is the latest time that has been run or skipped.
	through time.Time
	// scheduled is the first time after through, and next is scheduled plus its jitter.
	scheduled, next time.Time
	// end, once set, is why there is no next time. scheduled and next are then zero.
	end error
}

// seek positions c at the first time after through.
func (c *cursor) seek(through time.Time) {
	c.through = through
	c.scheduled, c.end = findNextTime(c.times, through)
	c.next = c.scheduled
	if c.end == nil && c.jitter > 0 {
		c.next = c.scheduled.Add(rand.N(c.jitter))
	}
}

// skipTo advances c until the next time is not before earliest.
func (c *cursor) skipTo(earliest time.Time) {
	for skips := 0; c.end == nil && c.next.Before(earliest); skips++ {
		if skips == maxSkips {
			c.scheduled = earliest.Add(-time.Nanosecond)
		}
		c.seek(c.scheduled)
	}
}

// skipPast advances c until the next time is after now.
func (c *cursor) skipPast(now time.Time) { c.skipTo(now.Add(time.Nanosecond)) }

func findNextTime(times Times, after time.Time) (time.Time, error) {
	var next time.Time
	// A Times may use the location of its argument, which a History does not preserve.
	switch err := safe.Call(func() error { next = times.Next(after.Local()).Round(0); return nil }); {
	case err != nil:
		return time.Time{}, fmt.Errorf("calling Times.Next: %w", err)
	case next.IsZero():
		return time.Time{}, errNoMoreTimes
	case !next.After(after):
		return time.Time{}, invalid.Errorf("Times.Next(%s) returned %s, which is not later",
			after.Format(time.RFC3339Nano), next.Format(time.RFC3339Nano))
	}
	return next, nil
}

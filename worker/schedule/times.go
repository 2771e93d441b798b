package schedule

import (
	"time"

	"github.com/chandler-go/chandler/internal/invalid"
)

// Times says when a [Job] runs. [Every] and [Daily] return one. A Schedule of
// github.com/robfig/cron/v3 is one too, but use that in UTC only: it skips or repeats
// a local time when daylight saving time starts or ends.
type Times interface {
	// Next returns the first time that is later than the given one, or the zero
	// time if there is none.
	Next(time.Time) time.Time
}

// Every returns the multiples of period on the wall clock, as [time.Time.Truncate]
// counts them: Every(time.Hour) is on the hour, and Every(24*time.Hour) at midnight
// UTC. They do not depend on when the process started, or on how long a run takes.
// [NewJob] refuses a period that is not positive.
func Every(period time.Duration) Times { return every(period) }

type every time.Duration

func (e every) Next(after time.Time) time.Time {
	return after.Truncate(time.Duration(e)).Add(time.Duration(e))
}

func (e every) validate() error {
	if e <= 0 {
		return invalid.Errorf("the period of Every must be positive, not %v", time.Duration(e))
	}
	return nil
}

// Daily returns one time on each calendar day of location: the first instant at which
// its clocks show hour:minute or later. So a time that daylight saving time repeats
// runs at its first occurrence, and a time that it skips runs at the end of the gap.
// [NewJob] refuses an hour outside 0 to 23, a minute outside 0 to 59 and a nil location.
func Daily(hour, minute int, location *time.Location) Times {
	return daily{hour: hour, minute: minute, location: location}
}

type daily struct {
	hour, minute int
	location     *time.Location
}

func (d daily) Next(after time.Time) time.Time {
	year, month, day := after.In(d.location).Date()
	for ; ; day++ {
		wallClock := time.Date(year, month, day, d.hour, d.minute, 0, 0, time.UTC)
		if next := findFirstInstant(wallClock, d.location); next.After(after) {
			return next
		}
	}
}

func (d daily) validate() error {
	switch {
	case d.hour < 0 || d.hour > 23:
		return invalid.Errorf("the hour of Daily must be from 0 to 23, not %d", d.hour)
	case d.minute < 0 || d.minute > 59:
		return invalid.Errorf("the minute of Daily must be from 0 to 59, not %d", d.minute)
	case d.location == nil:
		return invalid.Errorf("the location of Daily must not be nil")
	}
	return nil
}

// findFirstInstant returns the first instant at which the clocks of location show
// wallClock or later. wallClock has the local date and time, expressed in UTC.
// time.Date does not specify its result for a skipped or repeated time.
func findFirstInstant(wallClock time.Time, location *time.Location) time.Time {
	const maxZoneOffset = 26 * time.Hour
	for start := wallClock.Add(-maxZoneOffset).In(location); ; {
		_, offsetSeconds := start.Zone()
		_, zoneEnd := start.ZoneBounds()
		instant := wallClock.Add(-time.Duration(offsetSeconds) * time.Second).In(location)
		switch {
		case instant.Before(start):
			return start
		case !zoneEnd.After(start) || instant.Before(zoneEnd):
			return instant
		}
		start = zoneEnd
	}
}

package schedule

import "time"

// SetWallClock replaces the clock that j reads, and leaves its timers on the monotonic one.
func (j *Job) SetWallClock(now func() time.Time) { j.now = now }

package schedule_test

import (
	"sync/atomic"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/schedule"
)

func loadLocation(t *testing.T, name string) *time.Location {
	location, err := time.LoadLocation(name)
	require.NoError(t, err)
	return location
}

func TestEveryDoesNotDependOnWhenTheProcessStarted(t *testing.T) {
	config := schedule.JobConfig{Times: schedule.Every(24 * time.Hour)}
	withJob(t, config, func(t *testing.T, r *jobFixture) {
		time.Sleep(5 * time.Hour)
		var expected []time.Duration
		for day := range 10 {
			r.restartProcess()
			r.runFor(24*time.Hour - time.Minute)
			time.Sleep(time.Minute)
			expected = append(expected, time.Duration(day+1)*24*time.Hour)
		}
		require.Equal(t, expected, r.starts)
	})
}

func TestEveryReturnsWallClockTimes(t *testing.T) {
	next := schedule.Every(time.Hour).Next(time.Now())
	require.Equal(t, next.Round(0).String(), next.String(), "a monotonic reading stops during a suspend")
	require.Zero(t, next.UnixNano()%int64(time.Hour))
}

func TestJobFollowsStepsOfTheWallClock(t *testing.T) {
	for name, c := range map[string]struct {
		step     time.Duration
		expected []time.Duration // on the monotonic clock
	}{
		"suspend over three times": {200 * time.Minute, minutes(60, 71, 100, 160)},
		"suspend over no time":     {20 * time.Minute, minutes(60, 100, 160)},
		"small step back":          {-30 * time.Minute, minutes(60, 150)},
		"large step back":          {-(1000*time.Hour + 30*time.Minute), minutes(60, 90, 150)},
	} {
		t.Run(name, func(t *testing.T) {
			withJob(t, schedule.JobConfig{}, func(t *testing.T, r *jobFixture) {
				var offset atomic.Int64
				r.SetWallClock(func() time.Time { return time.Now().Add(time.Duration(offset.Load())) })
				w := worker.Go(r.Run)
				time.Sleep(70*time.Minute + time.Second)
				offset.Store(int64(c.step))
				time.Sleep(100 * time.Minute)
				require.NoError(t, worker.Stop(w))
				require.Equal(t, c.expected, r.starts)
			})
		})
	}
}

func TestDailyAtChangesOfOffset(t *testing.T) {
	for _, c := range []struct {
		zone         string
		hour, minute int
		after        string
		expected     [2]string
	}{
		{"Europe/Berlin", 2, 30, "2026-03-28T12:00:00Z", [2]string{"2026-03-29T03:00:00+02:00", "2026-03-30T02:30:00+02:00"}},
		{"Europe/Berlin", 2, 30, "2026-10-24T12:00:00Z", [2]string{"2026-10-25T02:30:00+02:00", "2026-10-26T02:30:00+01:00"}},
		{"Europe/Berlin", 2, 30, "2026-10-25T02:10:00+01:00", [2]string{"2026-10-26T02:30:00+01:00", "2026-10-27T02:30:00+01:00"}},
		{"America/New_York", 1, 30, "2026-10-31T12:00:00Z", [2]string{"2026-11-01T01:30:00-04:00", "2026-11-02T01:30:00-05:00"}},
		{"America/Sao_Paulo", 0, 0, "2018-11-03T12:00:00Z", [2]string{"2018-11-04T01:00:00-02:00", "2018-11-05T00:00:00-02:00"}},
		// Samoa skipped 30 December.
		{"Pacific/Apia", 0, 0, "2011-12-29T12:00:00-10:00", [2]string{"2011-12-31T00:00:00+14:00", "2012-01-01T00:00:00+14:00"}},
	} {
		times := schedule.Daily(c.hour, c.minute, loadLocation(t, c.zone))
		next, err := time.Parse(time.RFC3339, c.after)
		require.NoError(t, err)
		for _, expected := range c.expected {
			next = times.Next(next)
			require.Equal(t, expected, next.Format(time.RFC3339), c.zone)
		}
	}
}

// The years include the end of the zones' tables of transitions, and a leap year after it.
func TestDailyReturnsOneTimeOnEachCalendarDay(t *testing.T) {
	for _, zone := range []string{"UTC", "Europe/Berlin", "Europe/Dublin", "America/Havana", "America/Santiago", "Australia/Lord_Howe", "Africa/Casablanca", "Pacific/Chatham"} {
		location := loadLocation(t, zone)
		for _, hour := range []int{0, 2, 23} {
			times := schedule.Daily(hour, 15, location)
			day := time.Date(2037, 1, 1, hour, 15, 0, 0, time.UTC)
			next := time.Date(2037, 1, 1, 0, 0, 0, 0, location)
			for ; day.Year() < 2042; day = day.AddDate(0, 0, 1) {
				next = times.Next(next)
				expected := day.Format(time.DateTime)
				if actual, before := next.Format(time.DateTime), next.Add(-time.Second).Format(time.DateTime); actual < expected || before >= expected {
					t.Fatalf("%s: expected the first instant from %s, got %s", zone, expected, next)
				}
			}
		}
	}
}

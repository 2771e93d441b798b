package schedule_test

import (
	"context"
	"testing"
	"time"

	"github.com/robfig/cron/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/chandler-go/chandler/worker/schedule"
)

func TestJobKeepsItsPromisesThroughRestarts(t *testing.T) {
	onTheHour, err := cron.ParseStandard("CRON_TZ=UTC 0 * * * *")
	require.NoError(t, err)
	rapid.Check(t, func(rt *rapid.T) {
		draw := func(label string, count, most int) []time.Duration {
			return minutes(rapid.SliceOfN(rapid.IntRange(0, most), count, count).Draw(rt, label)...)
		}
		lengths, ups, downs := draw("runs", 7, 150), draw("ups", 8, 200), draw("downs", 8, 200)
		fails := rapid.SliceOfN(rapid.Bool(), 5, 5).Draw(rt, "fails")
		config := schedule.JobConfig{
			Times:   rapid.SampledFrom([]schedule.Times{hourly, onTheHour}).Draw(rt, "times"),
			Retries: rapid.IntRange(0, 2).Draw(rt, "retries"),
		}
		var (
			runs    int
			running bool
			// extra says, for each run, that it may be a retry or a repeat.
			extra = []bool{false}
		)
		config.Run = func(ctx context.Context) error {
			assert.False(rt, running, "runs overlap")
			runs, running = runs+1, true
			err := takes(lengths[runs%len(lengths)], map[bool]error{true: errBoom}[fails[runs%len(fails)]])(ctx)
			running, extra = false, append(extra, err != nil && (config.Retries > 0 || ctx.Err() != nil))
			return err
		}

		withJob(t, config, func(_ *testing.T, r *jobFixture) {
			resumed, owed := map[time.Duration]bool{}, []time.Duration{}
			for i, up := range ups {
				// The odd second keeps stops and restarts apart from everything else.
				resumed[time.Since(r.origin)] = true
				r.runFor(up + time.Second)
				time.Sleep(downs[i])
				if next := r.Report().Job.NextRun; next.Before(time.Now()) && i+1 < len(ups) {
					owed = append(owed, time.Since(r.origin))
				}
			}
			assert.Subset(rt, r.starts, owed, "missed runs are made up")
			inHour, extraInHour := map[time.Duration]int{}, map[time.Duration]int{}
			for i, start := range r.starts {
				hour := start / time.Hour
				if extra[i] {
					extraInHour[hour]++
					assert.LessOrEqual(rt, extraInHour[hour], 2*(config.Retries+1), "retries and repeats are bounded")
					continue
				}
				inHour[hour]++
				assert.Equal(rt, 1, inHour[hour], "missed runs pile up at %v", start)
				assert.True(rt, start%time.Hour == 0 || resumed[start], "a run at %v is off its schedule", start)
			}
		})
	})
}

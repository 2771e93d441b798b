package schedule_test

import (
	"context"
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/schedule"
)

var hourly = schedule.Every(time.Hour)

type timesFunc func(time.Time) time.Time

func (f timesFunc) Next(after time.Time) time.Time { return f(after) }

// jobFixture is a job in a bubble, with a record of when its runs began.
type jobFixture struct {
	*schedule.Job
	t      *testing.T
	config schedule.JobConfig
	origin time.Time
	starts []time.Duration
	log    strings.Builder
}

// withJob makes the job hourly and successful, unless config says otherwise.
func withJob(t *testing.T, config schedule.JobConfig, test func(*testing.T, *jobFixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r, run := &jobFixture{t: t, origin: time.Now()}, config.Run
		if config.Times == nil {
			config.Times = hourly
		}
		config.Logger = slog.New(slog.NewTextHandler(&r.log, nil))
		config.Run = func(ctx context.Context) error {
			if r.starts = append(r.starts, time.Since(r.origin)); run == nil {
				return nil
			}
			return run(ctx)
		}
		r.config = config
		r.restartProcess()
		test(t, r)
	})
}

// restartProcess replaces the job with one that has no memory of earlier runs.
func (r *jobFixture) restartProcess() {
	var err error
	r.Job, err = schedule.NewJob(r.config)
	require.NoError(r.t, err)
}

// runFor is one life of the job's child.
func (r *jobFixture) runFor(d time.Duration) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), d)
	defer cancel()
	require.NoError(r.t, r.Run(ctx))
}

func (r *jobFixture) logged(text string) int { return strings.Count(r.log.String(), text) }

func minutes(counts ...int) (all []time.Duration) {
	for _, n := range counts {
		all = append(all, time.Duration(n)*time.Minute)
	}
	return all
}

func takes(d time.Duration, err error) func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case <-time.After(d):
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func TestJobRunsAtItsTimesWhateverItsRunsDo(t *testing.T) {
	slowly := backoff.Policy{Min: 10 * time.Minute, Max: time.Hour, Jitter: backoff.NoJitter}
	for name, c := range map[string]struct {
		config schedule.JobConfig
		want   []time.Duration
	}{
		"at start":        {schedule.JobConfig{RunAtStart: true}, minutes(0, 60, 120, 180)},
		"slow":            {schedule.JobConfig{Run: takes(10*time.Minute, nil)}, minutes(60, 120, 180)},
		"a period long":   {schedule.JobConfig{Run: takes(time.Hour, nil)}, minutes(60, 120, 180)},
		"too long":        {schedule.JobConfig{RunAtStart: true, Run: takes(130*time.Minute, nil)}, minutes(0, 180)},
		"timed out":       {schedule.JobConfig{Timeout: time.Minute, Run: takes(9*time.Hour, nil)}, minutes(60, 120, 180)},
		"failing":         {schedule.JobConfig{Run: takes(0, errBoom)}, minutes(60, 120, 180)},
		"panicking":       {schedule.JobConfig{Run: func(context.Context) error { panic("boom") }}, minutes(60, 120, 180)},
		"exiting":         {schedule.JobConfig{Run: func(context.Context) error { runtime.Goexit(); return nil }}, minutes(60, 120, 180)},
		"unprintable":     {schedule.JobConfig{Run: takes(0, (*worker.StuckError)(nil))}, minutes(60, 120, 180)},
		"one retry":       {schedule.JobConfig{Retries: 1, Backoff: slowly, Run: takes(0, errBoom)}, minutes(60, 70, 120, 130, 180, 190)},
		"many retries":    {schedule.JobConfig{Retries: 9, Backoff: slowly, Run: takes(0, errBoom)}, minutes(60, 70, 90, 120, 130, 150, 180, 190)},
		"permanent":       {schedule.JobConfig{Retries: 9, Run: takes(0, backoff.Permanent(errBoom))}, minutes(60, 120, 180)},
		"told to wait":    {schedule.JobConfig{Run: takes(0, backoff.After(errBoom, 90*time.Minute))}, minutes(60, 180)},
		"retry must wait": {schedule.JobConfig{Retries: 1, Run: takes(0, backoff.After(errBoom, 25*time.Minute))}, minutes(60, 85, 120, 145, 180)},
	} {
		t.Run(name, func(t *testing.T) {
			withJob(t, c.config, func(t *testing.T, r *jobFixture) {
				r.runFor(200 * time.Minute)
				require.Equal(t, c.want, r.starts)
			})
		})
	}
}

func TestNextTimeOutlivesRestarts(t *testing.T) {
	withJob(t, schedule.JobConfig{RunAtStart: true}, func(t *testing.T, r *jobFixture) {
		for range 5 {
			r.runFor(50 * time.Minute)
		}
		require.Equal(t, minutes(0, 60, 120, 180, 240), r.starts)
	})
}

func TestOneRunMakesUpForTimesMissedWhileDown(t *testing.T) {
	for down, want := range map[time.Duration][]time.Duration{
		270 * time.Minute: minutes(280, 300),
		290 * time.Minute: minutes(300),
		50000 * time.Hour: minutes(50000*60 + 10),
	} {
		withJob(t, schedule.JobConfig{}, func(t *testing.T, r *jobFixture) {
			r.runFor(10 * time.Minute)
			time.Sleep(down)
			r.runFor(30 * time.Minute)
			require.Equal(t, want, r.starts)
		})
	}
}

func TestRunCutShortByAStopIsMadeAgainOnce(t *testing.T) {
	withJob(t, schedule.JobConfig{RunAtStart: true, Run: takes(20*time.Minute, nil)}, func(t *testing.T, r *jobFixture) {
		r.runFor(5 * time.Minute)
		require.Zero(t, r.Report().Job.Failed)
		r.runFor(5 * time.Minute)
		require.EqualValues(t, 1, r.Report().Job.Failed)
		r.runFor(55 * time.Minute)
		r.runFor(30 * time.Minute)
		require.Equal(t, minutes(0, 5, 60, 65), r.starts)
		require.EqualValues(t, 1, r.Report().Job.Succeeded)
	})
}

func TestJitterDelaysEachRunWithoutDrift(t *testing.T) {
	withJob(t, schedule.JobConfig{Jitter: 10 * time.Minute}, func(t *testing.T, r *jobFixture) {
		r.runFor(50*time.Hour + 30*time.Minute)
		require.Len(t, r.starts, 50)
		delays := map[time.Duration]bool{}
		for i, start := range r.starts {
			delay := start - time.Duration(i+1)*time.Hour
			require.True(t, delay >= 0 && delay < 10*time.Minute, delay)
			delays[delay] = true
		}
		require.Greater(t, len(delays), 25)
	})
}

func TestOverdueRunIsLoggedOnceAndNeverOverlapped(t *testing.T) {
	for timeout, message := range map[time.Duration]string{0: "still running at its next time", time.Minute: "ignores its timeout"} {
		deaf := func(context.Context) error { time.Sleep(5 * time.Hour); return nil }
		withJob(t, schedule.JobConfig{RunAtStart: true, Timeout: timeout, Run: deaf}, func(t *testing.T, r *jobFixture) {
			w := worker.Go(r.Run)
			time.Sleep(3 * time.Hour)
			require.True(t, r.Report().Job.Overdue)
			w.Kill()
			synctest.Wait()
			require.ErrorIs(t, r.Run(t.Context()), errors.AlreadyExists)
			require.NoError(t, w.Wait())
			require.Equal(t, minutes(0), r.starts)
			require.Equal(t, 1, r.logged(message))
			require.False(t, r.Report().Job.Overdue)
		})
	}
}

func TestOwnersReportHasTheRunsAndLogHasEachNewCause(t *testing.T) {
	runs := []func(context.Context) error{takes(time.Second, errBoom), takes(time.Second, errBoom), takes(time.Hour, nil), takes(0, nil)}
	run := func(ctx context.Context) error {
		defer func() { runs = runs[1:] }()
		return runs[0](ctx)
	}
	withJob(t, schedule.JobConfig{Timeout: time.Minute, Run: run}, func(t *testing.T, r *jobFixture) {
		w := worker.Go(r.Run)
		time.Sleep(150 * time.Minute)
		require.Equal(t, &worker.JobReport{
			LastRun: r.origin.Add(2 * time.Hour), NextRun: r.origin.Add(3 * time.Hour),
			LastDuration: time.Second, LastError: "boom", Failures: 2, Failed: 2,
		}, w.(worker.Reporter).Report().Job)

		time.Sleep(2 * time.Hour)
		report := w.(worker.Reporter).Report()
		require.Empty(t, report.Job.LastError)
		require.Equal(t, "timed out after 1m0s: context deadline exceeded", report.LastError)
		require.NoError(t, worker.Stop(w))
		require.Equal(t, 2, r.logged("job failed"))
		require.Equal(t, 1, r.logged(`"job recovered" failures=3`))
	})
}

func TestRunsSeeTheValuesOfTheJobsContext(t *testing.T) {
	type key struct{}
	var seen any
	run := func(ctx context.Context) error { seen = ctx.Value(key{}); return nil }
	withJob(t, schedule.JobConfig{RunAtStart: true, Run: run}, func(t *testing.T, r *jobFixture) {
		ctx, cancel := context.WithTimeout(context.WithValue(t.Context(), key{}, "handle"), time.Minute)
		defer cancel()
		require.NoError(t, r.Run(ctx))
		require.Equal(t, "handle", seen)
	})
}

func TestJobFinishesAfterItsLastTimeAndItsRetries(t *testing.T) {
	asked := 0
	once := timesFunc(func(after time.Time) time.Time {
		if asked++; asked > 1 {
			return time.Time{}
		}
		return after.Add(time.Hour)
	})
	withJob(t, schedule.JobConfig{Times: once, Retries: 2, Backoff: exact, Run: takes(0, errBoom)}, func(t *testing.T, r *jobFixture) {
		require.NoError(t, r.Run(t.Context()))
		require.NoError(t, r.Run(t.Context()))
		require.Equal(t, []time.Duration{time.Hour, time.Hour + time.Second, time.Hour + 3*time.Second}, r.starts)
		require.Zero(t, r.Report().Job.NextRun)
	})
}

func TestBrokenTimesEndTheJobForGood(t *testing.T) {
	for want, times := range map[string]timesFunc{
		"gives no time":           func(time.Time) time.Time { return time.Time{} },
		"which is not later":      func(after time.Time) time.Time { return after },
		"returned 1999-":          func(after time.Time) time.Time { return after.AddDate(0, -1, 0) },
		"Times.Next: panic: boom": func(time.Time) time.Time { panic("boom") },
	} {
		withJob(t, schedule.JobConfig{Times: times}, func(t *testing.T, r *jobFixture) {
			err := r.Run(t.Context())
			require.ErrorContains(t, err, want)
			require.True(t, backoff.IsPermanent(err))
			require.Equal(t, !strings.Contains(want, "panic"), errors.Is(err, errors.NotValid))
			require.Equal(t, worker.Failed, r.Report().State)
			require.Empty(t, r.starts)
		})
	}
}

func TestBadJobConfigIsRefusedByField(t *testing.T) {
	run := takes(0, nil)
	for want, config := range map[string]schedule.JobConfig{
		"Times must be set":            {Run: run},
		"must be positive, not 0s":     {Times: schedule.Every(0), Run: run},
		"must be positive, not -1s":    {Times: schedule.Every(-time.Second), Run: run},
		"hour of Daily":                {Times: schedule.Daily(24, 0, time.UTC), Run: run},
		"minute of Daily":              {Times: schedule.Daily(0, -1, time.UTC), Run: run},
		"location of Daily":            {Times: schedule.Daily(0, 0, nil), Run: run},
		"Name must be set":             {Times: hourly, Run: run, History: newMemoryHistory()},
		"History must not be a nil":    {Times: hourly, Run: run, History: (*memoryHistory)(nil), Name: "backup"},
		"Run must be set":              {Times: hourly},
		"Jitter must not be negative":  {Times: hourly, Run: run, Jitter: -1},
		"Retries must not be negative": {Times: hourly, Run: run, Retries: -1},
		"Backoff: Min":                 {Times: hourly, Run: run, Backoff: backoff.Policy{Min: -1}},
	} {
		_, err := schedule.NewJob(config)
		require.ErrorIs(t, err, errors.NotValid)
		require.ErrorContains(t, err, want)
	}
	require.ErrorIs(t, new(schedule.Job).Run(t.Context()), errors.NotValid)
}

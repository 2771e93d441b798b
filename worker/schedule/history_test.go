package schedule_test

import (
	"context"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/schedule"
)

const errUnavailable = errors.ConstError("history is unavailable")

type memoryHistory struct {
	mu      sync.Mutex
	records map[string]schedule.Record
	// loadErr and saveErr fail the calls. With savesApply, a save fails after its effect.
	loadErr, saveErr error
	savesApply       bool
}

func newMemoryHistory() *memoryHistory { return &memoryHistory{records: map[string]schedule.Record{}} }

func (h *memoryHistory) LoadRecord(_ context.Context, job string) (schedule.Record, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.records[job], h.loadErr
}

func (h *memoryHistory) SaveRecord(_ context.Context, job string, record schedule.Record) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.saveErr == nil || h.savesApply {
		h.records[job] = record
	}
	return h.saveErr
}

func (h *memoryHistory) setErrors(loadErr, saveErr error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.loadErr, h.saveErr = loadErr, saveErr
}

// withStoredJob is withJob for a job that has a History of its own.
func withStoredJob(t *testing.T, config schedule.JobConfig, test func(*testing.T, *jobFixture, *memoryHistory)) {
	t.Helper()
	history := newMemoryHistory()
	config.History, config.Name = history, "backup"
	withJob(t, config, func(t *testing.T, r *jobFixture) { test(t, r, history) })
}

var tenMinuteBackoff = backoff.Policy{Min: 10 * time.Minute, Max: 10 * time.Minute, Jitter: backoff.NoJitter}

func TestNewProcessContinuesFromTheHistory(t *testing.T) {
	for name, c := range map[string]struct {
		config           schedule.JobConfig
		uptime, downtime int
		expected         []time.Duration
	}{
		"first time missed": {schedule.JobConfig{}, 50, 20, minutes(70, 120)},
		"many times missed": {schedule.JobConfig{}, 70, 200, minutes(60, 270, 300)},
		"no time missed":    {schedule.JobConfig{}, 61, 1, minutes(60, 120)},
		"at start, missed":  {schedule.JobConfig{RunAtStart: true}, 50, 20, minutes(0, 70, 120)},
		"interrupted":       {schedule.JobConfig{Run: takes(10*time.Minute, nil)}, 65, 2, minutes(60, 67, 120)},
		"retries remaining": {schedule.JobConfig{Retries: 2, Backoff: tenMinuteBackoff, Run: takes(0, errBoom)}, 72, 2, minutes(60, 70, 80, 120, 130)},
		"backoff.After":     {schedule.JobConfig{Run: takes(0, backoff.After(errBoom, 90*time.Minute))}, 70, 55, minutes(60, 180)},
	} {
		t.Run(name, func(t *testing.T) {
			withStoredJob(t, c.config, func(t *testing.T, r *jobFixture, _ *memoryHistory) {
				r.runFor(time.Duration(c.uptime) * time.Minute)
				time.Sleep(time.Duration(c.downtime) * time.Minute)
				r.restartProcess()
				r.runFor(59 * time.Minute)
				require.Equal(t, c.expected, r.starts)
			})
		})
	}
}

func TestRunWithNoRecordedResultCountsAsFailed(t *testing.T) {
	for name, c := range map[string]struct {
		retries     int
		sameProcess bool
		expected    []time.Duration
		failed      int
	}{
		"no retries":   {0, false, minutes(60), 1},
		"one retry":    {1, false, minutes(60, 80), 1},
		"same process": {1, true, minutes(60), 0},
	} {
		t.Run(name, func(t *testing.T) {
			config := schedule.JobConfig{Retries: c.retries, Backoff: tenMinuteBackoff, Run: takes(5*time.Minute, nil)}
			withStoredJob(t, config, func(t *testing.T, r *jobFixture, history *memoryHistory) {
				time.AfterFunc(61*time.Minute, func() { history.setErrors(nil, errUnavailable) })
				r.runFor(70 * time.Minute)
				require.Equal(t, 1, r.logged("job stopped without saving its record"))
				history.setErrors(nil, nil)
				if !c.sameProcess {
					r.restartProcess()
				}
				r.runFor(40 * time.Minute)
				require.Equal(t, c.expected, r.starts)
				require.EqualValues(t, c.failed, r.Report().Job.Failed)
				require.Equal(t, c.failed, r.logged("the result of the last run is unknown"))
			})
		})
	}
}

func TestJobWaitsForItsHistoryAndReportsWhy(t *testing.T) {
	for name, c := range map[string]struct {
		loadErr, saveErr error
		savesApply       bool
	}{
		"load":                  {loadErr: errUnavailable},
		"save":                  {saveErr: errUnavailable},
		"save after its effect": {saveErr: errUnavailable, savesApply: true},
	} {
		t.Run(name, func(t *testing.T) {
			withStoredJob(t, schedule.JobConfig{}, func(t *testing.T, r *jobFixture, history *memoryHistory) {
				r.runFor(time.Minute)
				history.savesApply = c.savesApply
				history.setErrors(c.loadErr, c.saveErr)
				w := worker.Go(r.Run)
				synctest.Sleep(80 * time.Minute)
				require.Zero(t, r.Report().Job.LastRun)
				require.Contains(t, r.Report().Job.LastError, `the record of job "backup": history is unavailable`)

				history.setErrors(nil, nil)
				synctest.Sleep(time.Minute)
				require.Empty(t, r.Report().Job.LastError)
				require.NoError(t, worker.Stop(w))
				require.Len(t, r.starts, 1)
				require.Equal(t, 1, r.logged("job is waiting for its history"))
			})
		})
	}
}

// A supervisor starts its children before it is given to its owner.
func TestJobInheritsTheHistoryOfAnOwnerThatAdoptsItLate(t *testing.T) {
	history := newMemoryHistory()
	withJob(t, schedule.JobConfig{}, func(t *testing.T, r *jobFixture) {
		supervise := func(job *schedule.Job, duration time.Duration) {
			supervisor, err := worker.NewSupervisor(worker.SupervisorConfig{Name: "ignored"})
			require.NoError(t, err)
			require.NoError(t, supervisor.Add(worker.Child{Name: "backup", Run: job.Run}))
			ctx, cancel := context.WithTimeout(schedule.WithHistory(t.Context(), history), duration)
			defer cancel()
			time.Sleep(time.Second)
			require.NoError(t, worker.Run(ctx, supervisor))
		}
		first := r.Job
		r.restartProcess()
		supervise(first, 50*time.Minute)
		time.Sleep(20 * time.Minute)
		supervise(r.Job, 20*time.Minute)
		supervise(first, 20*time.Minute)
		require.Len(t, r.starts, 1)
		require.Equal(t, 70*time.Minute, r.starts[0].Truncate(time.Minute))
		require.Equal(t, []string{"backup"}, slices.Collect(maps.Keys(history.records)))
	})
}

func TestJobsWithOneNameGetSeparateRecords(t *testing.T) {
	history := newMemoryHistory()
	withJob(t, schedule.JobConfig{}, func(t *testing.T, r *jobFixture) {
		ctx, cancel := context.WithTimeout(schedule.WithHistory(t.Context(), history), time.Minute)
		defer cancel()
		var jobs sync.WaitGroup
		for range 2 {
			r.restartProcess()
			jobs.Go(func() { _ = r.Run(ctx) })
			synctest.Wait()
		}
		jobs.Wait()
		require.Equal(t, []string{"job", "job#2"}, slices.Sorted(maps.Keys(history.records)))
		require.Equal(t, 1, r.logged("set a distinct JobConfig.Name"))
	})
}

func TestNilHistoryRemovesTheInheritedOne(t *testing.T) {
	history := newMemoryHistory()
	withJob(t, schedule.JobConfig{}, func(t *testing.T, r *jobFixture) {
		ctx, cancel := context.WithTimeout(schedule.WithHistory(t.Context(), history), 90*time.Minute)
		defer cancel()
		require.NoError(t, r.Run(schedule.WithHistory(ctx, nil)))
		require.Equal(t, minutes(60), r.starts)
		require.Empty(t, history.records)
	})
}

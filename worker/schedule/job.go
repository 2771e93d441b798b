package schedule

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

const (
	// clockCheckInterval is the longest that a job sleeps without reading the clock.
	// Timers do not notice that the clock was set, or that the machine was suspended.
	clockCheckInterval = time.Minute
	// maxClockRollback is the largest backward step of the clock that a job waits out. A
	// larger step is a correction, after which waiting could stop the job for years.
	maxClockRollback = 3 * time.Hour
	// ownerTimeout is how long a job polls for an inherited History after it starts.
	ownerTimeout = time.Minute
)

// Job calls a function at set times. Make one with [NewJob], and make its Run that
// of a [worker.Child]. It promises:
//
//   - Runs never overlap. Times that pass during a run are skipped.
//   - A failed run is logged and reported, and does not end the job. It is tried
//     again only as [JobConfig.Retries] allows.
//   - If times pass while the child is down or the machine is suspended, one run makes
//     up for all of them.
//   - A run that fails because the child is being stopped is made again, once,
//     when the child is back.
//   - No time runs twice when the clock is set back by up to three hours. After a larger
//     step the job continues from the new time.
//
// With a [History], which is the default under a term of package store, these hold across
// processes too. A run starts only once it is recorded. If its result is never recorded,
// because the process ended or lost the lead, it counts as a failed run.
type Job struct {
	config JobConfig
	// now reads the wall clock.
	now func() time.Time

	// The one call of Run that is active owns these.
	progress progress
	binding  binding
	// startRunDue says that the run of RunAtStart has not started.
	startRunDue bool
	// inheritedHistory says that a call of Run has been under WithHistory.
	inheritedHistory bool

	mu           sync.Mutex
	report       worker.Report // its Job is nil
	runs         worker.JobReport
	historyError string // empty unless the job is waiting for its History
}

// NewJob returns a job that does nothing until [Job.Run] is called. Make it once,
// outside the child that runs it: without a [History], only the job knows its last run.
func NewJob(config JobConfig) (*Job, error) {
	if err := config.Validate(); err != nil {
		return nil, backoff.Permanent(errors.Annotate(err, "job"))
	}
	return &Job{
		config:      config,
		now:         func() time.Time { return time.Now().Round(0) },
		progress:    progress{cursor: cursor{times: config.Times, jitter: config.Jitter}},
		startRunDue: config.RunAtStart,
		report:      worker.Report{State: worker.Stopped, Since: time.Now()},
	}, nil
}

// Run runs the job until ctx ends or Times has no more times, waits for a run that
// is under way, and returns nil. It may then be called again, and goes on where it
// left off. Meanwhile the job shows in the report of the child that was given ctx.
//
// It fails with AlreadyExists while another call is active. It fails permanently if
// Times panics, and with NotValid if Times gives no time at all, or one that is not
// later than the time it was asked about.
func (j *Job) Run(ctx context.Context) error {
	if j == nil || j.config.Run == nil {
		return backoff.Permanent(invalid.Errorf("a Job must be made by NewJob"))
	}
	if !j.claim() {
		return errors.NewAlreadyExists(nil, "the job is already running")
	}
	// The runs need the values of ctx, so the worker's own context is not used.
	w := worker.Go(func(context.Context) error { return j.runAtEachTime(ctx) })
	err := worker.Run(ctx, struct {
		worker.Worker
		worker.Reporter
	}{w, j})
	j.release(err)
	return err
}

// Report describes the job and its runs. Its LastError is the latest failure, and
// is kept after a run that succeeds.
func (j *Job) Report() worker.Report {
	j.mu.Lock()
	defer j.mu.Unlock()
	report := j.report
	report.Job = new(j.runs)
	report.Job.LastError = cmp.Or(j.historyError, j.runs.LastError)
	return report
}

func (j *Job) claim() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.report.State == worker.Running {
		return false
	}
	j.report.State, j.report.Since = worker.Running, time.Now()
	return true
}

func (j *Job) release(err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.report.State, j.report.Since = worker.Stopped, time.Now()
	j.historyError = ""
	if err != nil {
		j.report.State, j.report.LastError = worker.Failed, err.Error()
	}
}

func (j *Job) updateRuns(change func(*worker.JobReport)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	change(&j.runs)
}

func (j *Job) logger(ctx context.Context) *slog.Logger {
	return cmp.Or(j.config.Logger, worker.Logger(ctx))
}

func (j *Job) runAtEachTime(ctx context.Context) error {
	defer j.releaseHistory()
	if j.progress.Updated.IsZero() {
		j.restartSchedule()
	}
	for started := time.Now(); ctx.Err() == nil; {
		j.findHistory(ctx)
		sleepLimit := clockCheckInterval
		if elapsed := time.Since(started); j.binding.scope == nil && elapsed < ownerTimeout {
			sleepLimit = max(elapsed, time.Millisecond)
			if j.inheritedHistory {
				// Another process may have run the time that is due according to memory.
				backoff.Sleep(ctx, sleepLimit)
				continue
			}
		}
		switch finished, err := j.runOrSleep(ctx, sleepLimit); {
		case err != nil:
			j.waitForHistory(ctx, err)
		case finished:
			return j.finish(ctx)
		}
	}
	j.saveBeforeStopping(ctx)
	j.updateRuns(func(r *worker.JobReport) { r.NextRun = j.nextRun(j.now()) })
	return nil
}

// runOrSleep makes the run that is due, or else sleeps for at most sleepLimit. It reports
// whether the job has no next run. The error is the History's.
func (j *Job) runOrSleep(ctx context.Context, sleepLimit time.Duration) (finished bool, _ error) {
	if err := j.syncHistory(ctx); err != nil {
		return false, err
	}
	now := j.now()
	if rollback := j.progress.Updated.Sub(now); rollback > maxClockRollback {
		j.logger(ctx).WarnContext(ctx, "the clock was set back; the job continues from the new time", "by", rollback.Round(time.Second))
		j.restartSchedule()
		return false, nil
	}
	next := j.nextRun(now)
	j.updateRuns(func(r *worker.JobReport) { r.NextRun = next })
	if !next.IsZero() && !next.After(now) {
		return false, j.runOnce(ctx, now)
	}
	j.clearHistoryError(ctx)
	if !next.IsZero() {
		backoff.Sleep(ctx, min(next.Sub(now), sleepLimit))
	}
	return next.IsZero(), nil
}

// restartSchedule makes the first time after the present the next one.
func (j *Job) restartSchedule() {
	j.progress.Record = Record{Updated: j.now()}
	j.progress.cursor.seek(j.progress.Updated)
}

// nextRun returns the zero time if there will be no run.
func (j *Job) nextRun(now time.Time) time.Time {
	next, retryAt := j.progress.cursor.next, j.progress.RetryAt
	switch {
	case j.startRunDue:
		return now
	case retryAt.IsZero() || !next.IsZero() && next.Before(retryAt):
		return next
	}
	return retryAt
}

// finish returns the result of a job that has no next run.
func (j *Job) finish(ctx context.Context) error {
	switch err := j.progress.cursor.end; {
	case !errors.Is(err, errNoMoreTimes):
		return backoff.Permanent(fmt.Errorf("job: %w", err))
	case j.Report().Job.LastRun.IsZero():
		return backoff.Permanent(invalid.Errorf("job: Times gives no time to run at"))
	}
	j.logger(ctx).InfoContext(ctx, "job has no more times to run at")
	return nil
}

package schedule

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/chandler-go/chandler/internal/safe"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

// This file is one run of a job, and what follows from its result.

// overdueGrace is how long a run has to return after its timeout or its successor's
// time, before it is called overdue.
const overdueGrace = time.Second

// runOnce records the start of a run, and then makes it. The error is the History's, and
// means that nothing ran.
func (j *Job) runOnce(ctx context.Context, now time.Time) error {
	claimed := j.progress
	if claimed.cursor.end == nil && !now.Before(claimed.cursor.next) {
		claimed.cursor.skipPast(now)
		claimed.Retries, claimed.Interrupted = 0, false
	}
	claimed.Updated, claimed.Started, claimed.Running, claimed.RetryAt = now, now, true, time.Time{}
	if err := j.saveProgress(ctx, claimed); err != nil {
		return err
	}
	j.clearHistoryError(ctx)
	j.progress, j.startRunDue = claimed, false
	j.updateRuns(func(r *worker.JobReport) { r.Running, r.LastRun, r.NextRun = true, now, claimed.cursor.next })

	began := time.Now()
	err := j.await(ctx, j.call(ctx))
	j.updateRuns(func(r *worker.JobReport) { r.Running, r.Overdue, r.LastDuration = false, false, time.Since(began) })
	j.recordResult(ctx, err)
	return nil
}

func (j *Job) recordResult(ctx context.Context, err error) {
	ended := j.now()
	j.progress.Running = false
	if ended.After(j.progress.Updated) {
		j.progress.Updated = ended
	}
	_, panicked := errors.AsType[*safe.PanicError](err)
	if err != nil && !panicked && ctx.Err() != nil && !j.progress.Interrupted {
		// Only once, since it may be the run that brings down what the child needs.
		j.progress.RetryAt, j.progress.Interrupted = ended, true
		return
	}
	j.progress.cursor.skipTo(ended.Add(backoff.RetryAfter(err)))
	if err == nil {
		j.recordSuccess(ctx)
		return
	}
	j.scheduleRetry(err, ended)
	j.recordFailure(ctx, err)
}

// scheduleRetry sets RetryAt after a failed run, if the configuration allows a retry.
func (j *Job) scheduleRetry(err error, ended time.Time) {
	if j.progress.Retries < j.config.Retries && !backoff.IsPermanent(err) {
		j.progress.Retries++
		j.progress.RetryAt = ended.Add(max(j.config.Backoff.Delay(j.progress.Retries), backoff.RetryAfter(err)))
	}
}

// call starts the host's function on a goroutine that runtime.Goexit may take.
func (j *Job) call(ctx context.Context) <-chan error {
	result := make(chan error, 1)
	go func() {
		var err error
		returned := false
		defer func() {
			if !returned {
				err = safe.Recovered(recover())
			}
			result <- err
		}()
		if err = j.callWithTimeout(ctx); err != nil {
			_ = err.Error() // An error that cannot be printed is a panic of the run's.
		}
		returned = true
	}()
	return result
}

func (j *Job) callWithTimeout(ctx context.Context) error {
	if j.config.Timeout <= 0 {
		return j.config.Run(ctx)
	}
	limited, cancel := context.WithTimeout(ctx, j.config.Timeout)
	defer cancel()
	err := j.config.Run(limited)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return fmt.Errorf("timed out after %v: %w", j.config.Timeout, err)
	}
	return err
}

// await waits for a run however long it takes, and says so if that is too long.
func (j *Job) await(ctx context.Context, result <-chan error) error {
	began := j.now()
	limit, message := j.progress.cursor.next, "job is still running at its next time"
	if timeout := j.config.Timeout; timeout > 0 && (limit.IsZero() || timeout <= limit.Sub(began)) {
		limit, message = began.Add(timeout), "job ignores its timeout"
	}
	if limit.IsZero() {
		return <-result
	}
	select {
	case err := <-result:
		return err
	case <-time.After(limit.Add(overdueGrace).Sub(began)):
	}
	j.updateRuns(func(r *worker.JobReport) { r.Overdue = true })
	j.logger(ctx).WarnContext(ctx, message, "started", began)
	return <-result
}

func (j *Job) recordSuccess(ctx context.Context) {
	var failures int
	j.updateRuns(func(r *worker.JobReport) {
		failures = r.Failures
		r.Succeeded++
		r.Failures, r.LastError = 0, ""
	})
	if failures > 0 {
		j.logger(ctx).InfoContext(ctx, "job recovered", "failures", failures)
	}
}

func (j *Job) recordFailure(ctx context.Context, err error) {
	cause := err.Error()
	j.mu.Lock()
	j.runs.Failed++
	j.runs.Failures++
	failures, isNew := j.runs.Failures, j.runs.Failures == 1 || cause != j.runs.LastError
	j.runs.LastError, j.report.LastError = cause, cause
	j.mu.Unlock()
	if !isNew {
		return
	}
	if panicked, ok := errors.AsType[*safe.PanicError](err); ok {
		j.logger(ctx).ErrorContext(ctx, "job failed", "attempts", failures, "error", cause, "stack", panicked.Stack)
		return
	}
	j.logger(ctx).WarnContext(ctx, "job failed", "attempts", failures, "error", cause)
}

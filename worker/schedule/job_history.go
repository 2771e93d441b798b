package schedule

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/chandler-go/chandler/internal/safe"
	"github.com/chandler-go/chandler/internal/workerpath"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

// This file loads and saves a job's progress.

// historyTimeout bounds each call to a History.
const historyTimeout = 30 * time.Second

// finalSaveTimeout bounds the save of a run's result while the job is being stopped.
const finalSaveTimeout = 5 * time.Second

var errResultUnknown = errors.New("the result of the last run is unknown: its process ended, or lost the lead, before it was recorded")

// progress is the state of a job that a Record stores.
type progress struct {
	cursor cursor
	// Record.Through is unused, since cursor has it.
	Record
}

func (p progress) toRecord() Record {
	p.Through = p.cursor.through
	return p.Record
}

// binding is the History of one call of Job.Run.
type binding struct {
	// scope is nil until it is found.
	scope *historyScope
	name  string
	// loaded says that the job's progress has been merged with the stored record.
	loaded bool
	// saved is the stored record.
	saved Record
	// failures counts the consecutive calls that failed.
	failures int
}

func (b *binding) hasHistory() bool { return b.scope != nil && b.scope.history != nil }

// findHistory looks for the job's History, unless it has been found. An inherited one
// can appear at any time, because a supervisor starts its children before it has an owner.
func (j *Job) findHistory(ctx context.Context) {
	if j.binding.scope != nil {
		return
	}
	if j.config.History != nil {
		j.binding = binding{scope: &historyScope{history: j.config.History}, name: j.config.Name}
		return
	}
	scope, path, found := workerpath.FindValue[*historyScope](ctx)
	if !found {
		return
	}
	name := cmp.Or(j.config.Name, path, defaultJobName)
	j.binding, j.inheritedHistory = binding{scope: scope, name: scope.reserveName(name)}, true
	if j.binding.name != name && scope.history != nil {
		j.logger(ctx).WarnContext(ctx, "another job has the same name; set a distinct JobConfig.Name", "name", name, "using", j.binding.name)
	}
}

func (j *Job) releaseHistory() {
	if j.binding.scope != nil {
		j.binding.scope.activeNames.Delete(j.binding.name)
	}
	j.binding = binding{}
}

// syncHistory loads the stored record if it has not been loaded, and saves the job's
// progress if that has changed.
func (j *Job) syncHistory(ctx context.Context) error {
	if j.binding.hasHistory() && !j.binding.loaded {
		var stored Record
		if err := callHistory(ctx, func(ctx context.Context) (err error) {
			stored, err = j.binding.scope.history.LoadRecord(ctx, j.binding.name)
			return err
		}); err != nil {
			return fmt.Errorf("loading the record of job %q: %w", j.binding.name, err)
		}
		j.binding.loaded, j.binding.saved = true, stored
		j.restoreProgress(ctx, stored)
	}
	return j.saveProgress(ctx, j.progress)
}

// restoreProgress continues from stored, unless the job's memory is at least as recent.
func (j *Job) restoreProgress(ctx context.Context, stored Record) {
	ownStart := j.progress.Started
	if stored.Through.IsZero() ||
		!ownStart.IsZero() && (ownStart.Equal(stored.Started) || stored.Started.Before(ownStart) && stored.Through.Before(j.progress.cursor.through)) {
		return
	}
	j.progress.Record = stored
	j.progress.cursor.seek(stored.Through)
	j.updateRuns(func(r *worker.JobReport) { r.LastRun = stored.Started })
	if stored.Running {
		// The run may have completed, so it is repeated only if the host allows retries.
		j.progress.Running = false
		j.scheduleRetry(errResultUnknown, j.now())
		j.recordFailure(ctx, errResultUnknown)
	}
}

func (j *Job) saveProgress(ctx context.Context, p progress) error {
	record := p.toRecord()
	if !j.binding.hasHistory() || record == j.binding.saved {
		return nil
	}
	// A save that fails may still have been stored.
	j.binding.saved = Record{}
	if err := callHistory(ctx, func(ctx context.Context) error {
		return j.binding.scope.history.SaveRecord(ctx, j.binding.name, record)
	}); err != nil {
		return fmt.Errorf("saving the record of job %q: %w", j.binding.name, err)
	}
	j.binding.saved = record
	return nil
}

// saveBeforeStopping records the last result for the job's successor, after ctx has ended.
func (j *Job) saveBeforeStopping(ctx context.Context) {
	if !j.binding.loaded {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finalSaveTimeout)
	defer cancel()
	if err := j.saveProgress(ctx, j.progress); err != nil {
		j.logger(ctx).WarnContext(ctx, "job stopped without saving its record", "error", err)
	}
}

func callHistory(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, historyTimeout)
	defer cancel()
	return safe.Call(func() error { return call(ctx) })
}

// waitForHistory reports a failure of the History, and waits until the next attempt.
func (j *Job) waitForHistory(ctx context.Context, err error) {
	if ctx.Err() != nil {
		return
	}
	j.binding.failures++
	if j.binding.failures == 1 {
		j.logger(ctx).WarnContext(ctx, "job is waiting for its history", "error", err)
	}
	j.mu.Lock()
	j.historyError, j.report.LastError = err.Error(), err.Error()
	j.mu.Unlock()
	backoff.Sleep(ctx, historyBackoff.Delay(j.binding.failures))
}

// historyBackoff is independent of JobConfig.Backoff, which may be hours long.
var historyBackoff = backoff.Policy{Min: 100 * time.Millisecond, Max: 10 * time.Second}

func (j *Job) clearHistoryError(ctx context.Context) {
	if j.binding.failures > 0 {
		j.logger(ctx).InfoContext(ctx, "job's history is available again", "failures", j.binding.failures)
	}
	j.binding.failures = 0
	j.mu.Lock()
	j.historyError = ""
	j.mu.Unlock()
}

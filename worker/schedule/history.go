package schedule

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/workerpath"
)

// Record is what a [Job] must know to continue in another process. A [History] stores
// every field, for example as JSON.
type Record struct {
	// Through is the latest scheduled time that has been started or skipped.
	Through time.Time `json:"through"`
	// Updated is when the record last changed.
	Updated time.Time `json:"updated"`

	// Started is when the last run started, and is zero if none has.
	Started time.Time `json:"started,omitzero"`
	// Running says that the result of that run has not been recorded.
	Running bool `json:"running,omitzero"`

	// RetryAt is when a failed or interrupted run is next attempted, or else zero.
	RetryAt time.Time `json:"retryAt,omitzero"`
	// Retries counts the retries since the last scheduled run.
	Retries int `json:"retries,omitzero"`
	// Interrupted says that a stop has interrupted a run since the last scheduled one.
	Interrupted bool `json:"interrupted,omitzero"`
}

// History stores the [Record] of each job, by the job's name. Set it as
// [JobConfig.History], or for many jobs with [WithHistory]. Different jobs call it
// concurrently. A call that fails is retried with backoff, and the job does not run
// until it succeeds.
//
// A job loads its record when [Job.Run] starts, and saves it before and after each run.
// So one process at a time may run a job of a given name, and a History that processes
// share must refuse the saves of all others, as that of a store's term does.
type History interface {
	// LoadRecord returns the last record that was saved, or the zero Record if none was.
	LoadRecord(ctx context.Context, job string) (Record, error)
	// SaveRecord returns nil once the record is durable.
	SaveRecord(ctx context.Context, job string, record Record) error
}

// WithHistory returns a context that makes history the default for each [Job] that runs
// with it, or under a supervisor or group that it owns (see [worker.Run]). The Lead of
// package store does this for each term. A nil history removes an inherited default, so
// that the jobs keep their records in memory only.
func WithHistory(ctx context.Context, history History) context.Context {
	if invalid.IsNil(history) {
		history = nil
	}
	return workerpath.WithValue(ctx, &historyScope{history: history})
}

// historyScope is one call of WithHistory.
type historyScope struct {
	history History
	// activeNames is the set of the names of the jobs that are running.
	activeNames sync.Map
}

// defaultJobName names a job that has neither a Name nor a path below its scope.
const defaultJobName = "job"

// reserveName returns name, with a numeric suffix if a running job already has it. Two
// jobs with one record would suppress each other's runs.
func (s *historyScope) reserveName(name string) string {
	name = strings.ToValidUTF8(name, "\uFFFD")
	for candidate, suffix := name, 2; ; suffix++ {
		if _, inUse := s.activeNames.LoadOrStore(candidate, nil); !inUse {
			return candidate
		}
		candidate = fmt.Sprintf("%s#%d", name, suffix)
	}
}

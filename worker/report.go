package worker

import "time"

// Reporter is a Worker that can describe itself. A [Supervisor] or [Group]
// includes the report of each child that is one.
type Reporter interface {
	// Report returns a snapshot that the caller owns. It is safe to call at
	// any time, also after the worker has stopped, and never waits for work.
	Report() Report
}

// State is where a worker is in its life.
type State string

// The states of a worker.
const (
	Waiting    State = "waiting"    // for the children that it needs
	Starting   State = "starting"   // started, and not yet ready
	Running    State = "running"    // ready
	Restarting State = "restarting" // ended, and waiting out its backoff
	Stopping   State = "stopping"   // killed, and not yet ended
	Stopped    State = "stopped"    // ended cleanly, for good
	Failed     State = "failed"     // ended with an error, for good
)

// Report describes a worker and everything under it.
type Report struct {
	// Name is what the worker's owner calls it; it is empty at the root.
	Name string `json:"name,omitempty"`
	// Dynamic says that the worker comes and goes with the host's data. Readiness
	// does not wait for it or those under it, and metrics give them no label.
	Dynamic bool  `json:"dynamic,omitempty"`
	State   State `json:"state"`
	// Since is when the worker entered State.
	Since    time.Time `json:"since,omitzero"`
	Restarts int       `json:"restarts,omitempty"`
	// LastError is the latest failure. It is kept after a restart.
	LastError string `json:"lastError,omitempty"`
	// NextStart is set while the worker is Restarting.
	NextStart time.Time `json:"nextStart,omitzero"`
	// StopBy is set by a worker that is stopping and knows when it will be done,
	// such as at the end of a grace period. See SupervisorConfig.StopTimeout.
	StopBy time.Time `json:"stopBy,omitzero"`
	// WaitingFor names the children that a Waiting worker lacks.
	WaitingFor []string `json:"waitingFor,omitempty"`
	// HeldUpBy names the dependants that must stop before the worker can be
	// stopped or started again.
	HeldUpBy []string `json:"heldUpBy,omitempty"`
	// Stall says what the worker waits for, once it has been Waiting, Starting or
	// Stopping for SupervisorConfig.StallAfter. It may name a need that no child
	// provides, say that the worker has not called [Ready], or say whom the worker
	// holds up by not stopping.
	Stall string `json:"stall,omitempty"`
	// Lead is set by workers that act in only one of several processes.
	Lead *LeadReport `json:"lead,omitempty"`
	// Job is set by workers that run at set times.
	Job *JobReport `json:"job,omitempty"`
	// Work is set by workers that reconcile keys.
	Work     *WorkReport `json:"work,omitempty"`
	Children []Report    `json:"children,omitempty"`
}

// WorkReport describes a worker that reconciles keys.
type WorkReport struct {
	// Synced is true once every watch has finished a first listing.
	Synced  bool          `json:"synced"`
	Watches []WatchReport `json:"watches,omitempty"`

	// Known keys are those that a watch has named and not removed. Ready keys
	// wait for a slot, and Active ones are being reconciled.
	Known  int `json:"known"`
	Ready  int `json:"ready"`
	Active int `json:"active"`

	// Failing counts the keys whose last attempt failed. Failures describes
	// them in order of key, up to 1,000.
	Failing  int          `json:"failing"`
	Failures []KeyFailure `json:"failures,omitempty"`
	// Limited counts the failing keys whose retry is due, and waits for the limit
	// on retries across keys.
	Limited int `json:"limited,omitempty"`
	// Overdue lists the calls that have outlived their timeout.
	Overdue []OverdueCall `json:"overdue,omitempty"`

	// Started is when the counts began. A restarted worker has a new one.
	Started time.Time `json:"started,omitzero"`
	// Succeeded and Failed count attempts since then.
	Succeeded uint64 `json:"succeeded"`
	Failed    uint64 `json:"failed"`
	// QueueWait is how long ready keys waited, and Duration how long attempts
	// took.
	QueueWait Histogram `json:"queueWait"`
	Duration  Histogram `json:"duration"`
}

// LeadReport says which of several processes leads.
type LeadReport struct {
	// Leader is its name, and empty if none is known.
	Leader string `json:"leader"`
	// Self says that it is this process.
	Self bool `json:"self"`
	// Term counts the leaders so far.
	Term int64 `json:"term"`
	// WaitingFor is what keeps this process from leading.
	WaitingFor string `json:"waitingFor,omitempty"`
}

// JobReport describes a worker that runs at set times.
type JobReport struct {
	// LastRun is when the latest run began, and Running says that it has not ended.
	LastRun time.Time `json:"lastRun,omitzero"`
	Running bool      `json:"running,omitempty"`
	// Overdue says that it has outlived its timeout, or the time of the next run.
	Overdue bool `json:"overdue,omitempty"`
	// NextRun is zero if there will be none. It may be a retry.
	NextRun time.Time `json:"nextRun,omitzero"`

	// LastDuration and LastError are those of the latest run that has ended.
	LastDuration time.Duration `json:"lastDuration,omitempty"`
	LastError    string        `json:"lastError,omitempty"`
	// Failures counts the runs that have failed in a row.
	Failures int `json:"failures,omitempty"`
	// Succeeded and Failed count all runs.
	Succeeded uint64 `json:"succeeded"`
	Failed    uint64 `json:"failed"`
}

// WatchReport describes one source of keys.
type WatchReport struct {
	// Synced is true while the watch is open and has finished its listing.
	Synced    bool   `json:"synced"`
	Restarts  int    `json:"restarts,omitempty"`
	LastError string `json:"lastError,omitempty"`
}

// KeyFailure describes a key whose last attempt failed.
type KeyFailure struct {
	Key   string `json:"key"`
	Error string `json:"error"`
	// Attempts counts failures in a row.
	Attempts int `json:"attempts"`
	// NextRetry is zero after a permanent error, which waits for a change.
	NextRetry time.Time `json:"nextRetry,omitzero"`
}

// OverdueCall describes an attempt that has ignored its timeout.
type OverdueCall struct {
	Key     string    `json:"key"`
	Started time.Time `json:"started"`
}

// Histogram is a distribution of durations.
type Histogram struct {
	Count uint64        `json:"count"`
	Sum   time.Duration `json:"sum"`
	// Buckets are in rising order, with the same bounds in every report.
	Buckets []Bucket `json:"buckets,omitempty"`
}

// Bucket counts the durations of a [Histogram] that were at most UpTo.
type Bucket struct {
	UpTo  time.Duration `json:"upTo"`
	Count uint64        `json:"count"`
}

package reconcile

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/chandler-go/chandler/worker"
)

const maxReportedFailures = 1000

// Report describes the loop. If more than 1,000 keys are failing, it lists those that
// have failed for longest. Keys are printed with fmt, so give a key type a String
// method.
func (l *Loop[K]) Report() worker.Report {
	l.mu.Lock()
	work := &worker.WorkReport{
		Synced:    l.unsynced == 0,
		Known:     l.known.count(),
		Ready:     l.queue.Ready(),
		Active:    l.runners.Len(),
		Failing:   l.queue.Failing(),
		Limited:   l.queue.Held(),
		Started:   l.started,
		Succeeded: l.succeeded,
		Failed:    l.failed,
		QueueWait: l.queueWait.report(),
		Duration:  l.duration.report(),
	}
	report := worker.Report{State: l.state, Since: l.since, Work: work}
	for _, s := range l.sources {
		work.Watches = append(work.Watches, s.report)
	}
	failures := l.queue.Failures(maxReportedFailures)
	var overdue []runner[K]
	for r := range l.runners.All() {
		if r.isOverdue {
			overdue = append(overdue, *r)
		}
	}
	l.mu.Unlock()

	for _, f := range failures {
		work.Failures = append(work.Failures, worker.KeyFailure{
			Key: fmt.Sprint(f.Key), Error: f.Cause, Attempts: f.Attempts, NextRetry: f.NextRetry,
		})
	}
	for _, r := range overdue {
		work.Overdue = append(work.Overdue, worker.OverdueCall{Key: fmt.Sprint(r.key), Started: r.started})
	}
	slices.SortFunc(work.Failures, func(a, b worker.KeyFailure) int { return cmp.Compare(a.Key, b.Key) })
	slices.SortFunc(work.Overdue, func(a, b worker.OverdueCall) int { return cmp.Compare(a.Key, b.Key) })
	return report
}

var bucketBounds = [...]time.Duration{
	100 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 5 * time.Millisecond, 10 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 5 * time.Second, 10 * time.Second, 30 * time.Second,
	time.Minute, 5 * time.Minute,
}

type histogram struct {
	// counts has one more element than bucketBounds, for longer durations.
	counts [len(bucketBounds) + 1]uint64
	sum    time.Duration
}

func (h *histogram) observe(d time.Duration) {
	i, _ := slices.BinarySearch(bucketBounds[:], d)
	h.counts[i]++
	h.sum = max(h.sum, h.sum+d) // A million keys that wait for hours overflow it.
}

func (h *histogram) report() worker.Histogram {
	report := worker.Histogram{Sum: h.sum, Buckets: make([]worker.Bucket, len(bucketBounds))}
	for i, bound := range bucketBounds {
		report.Count += h.counts[i]
		report.Buckets[i] = worker.Bucket{UpTo: bound, Count: report.Count}
	}
	report.Count += h.counts[len(bucketBounds)]
	return report
}

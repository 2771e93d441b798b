// Package reconcile runs a control loop, like that of a Kubernetes controller, over
// any source of change. A [Watch] names keys. A [Loop] queues them and calls your
// function, which reads what should be and what is, and acts on the difference. This
// loop polls a table of revisions:
//
//	loop, err := reconcile.New(reconcile.Config[string]{
//		Watches: []reconcile.Watch[string]{
//			reconcile.Poll(reconcile.PollConfig[string, int]{List: revisions, Interval: time.Second}),
//		},
//		Reconcile: func(_ context.Context, name string) (reconcile.Result, error) {
//			deployed <- name
//			return reconcile.Result{}, nil
//		},
//	})
//
// [Poll], [Hub], [FromKeyWatcher] and [FromNotifyWatcher] make a Watch from a query,
// from a map in memory and from Juju's watchers. The loop promises:
//
//   - A key that is named is reconciled afterwards, and by one call at a time. One
//     that is named during its call gets one more.
//   - One key's error, panic or hang affects no other key, and never ends the loop.
//   - A watch that ends, or whose listing stalls, is opened again, and what changed
//     meanwhile is reconciled, removals too. No watch waits for another.
//   - Nothing is kept for a key that was removed and then reconciled. An idle loop has
//     one goroutine, and one more for each watch.
//
// A key is queued by a live change, which is [Sink.Changed], [Sink.Removed] or
// [Loop.Add], or in the background: by a watch's listing, a resync, a retry or
// [Result.After]. It is known, and so resynced, while any watch has it.
//
// # Retries
//
// A key whose call fails is retried after its backoff, also if it has been removed. A
// live change cuts that wait short, and keeps the count of failures. A listing or a
// resync does not cut it short. Marks on the error change this:
//
//   - After [backoff.After], the retry waits for the longer of that delay and the
//     backoff. A live change waits for the delay too, unless the error is also
//     [backoff.Interruptible].
//   - After [backoff.Permanent] there is no retry. The key waits for a live change, a
//     listing or a resync. If no watch has it, it is tried once in each resync period.
//   - After [backoff.Urgent], the limit on retries does not apply.
//
// # The limit on retries
//
// When a service is down, every key fails. So once more than ten keys are being
// retried, a retry whose backoff has ended also waits for its share of
// [Config.RetryRate], with a burst of one second's worth. The loop logs that once, and
// [worker.WorkReport.Limited] counts the keys that wait.
//
// Only failures count. A retry that succeeds pays for itself and for one more, so when
// the outage ends the backlog drains as fast as the slots allow. Half of the rate goes
// to the retries that have waited longest, so every key is reached. The other half
// goes to the keys that began to fail most recently, so a new failure does not wait
// behind keys that fail for good. A call that asks for [Result.Poll] counts towards the
// limit as a failure does.
//
// # Who goes first
//
// Each call takes one of [Config.Concurrency] slots. Live changes go first, but while
// background work waits, it gets every fourth free slot. Its four kinds take turns at
// that share. Within each kind, keys that are due at the same instant go in the order
// that they were added. So a live change waits for other live changes, or for a
// running call to end, and never for the whole backlog.
package reconcile

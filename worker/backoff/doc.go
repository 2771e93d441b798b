// Package backoff says how long to wait before trying again, and lets an error say
// whether and when its operation should be retried.
//
//	err := backoff.Retry(context.Background(), backoff.Policy{Min: time.Millisecond}, func(context.Context) error {
//		if tries++; tries < 3 {
//			return errors.New("connection refused")
//		}
//		return backoff.Permanent(errors.New("no such image"))
//	})
//
// A [Policy] is a plain value that holds no state: the caller counts failures.
// [Permanent], [After], [Interruptible] and [Urgent] mark an error without changing its
// text or its kinds. Supervisors, loops and jobs read those marks too.
package backoff

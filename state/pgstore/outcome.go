package pgstore

import (
	"context"
	"fmt"
	"time"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/worker/backoff"
)

const (
	// defaultOutcomeTimeout is how long the outcome of a commit is sought, beyond the stall limit.
	defaultOutcomeTimeout = 3 * time.Second
	outcomeRetryInterval  = 100 * time.Millisecond

	findCommit = `SELECT EXISTS (SELECT FROM chandler_commits WHERE model = $1 AND revision = $2 AND token = $3),
		coalesce((SELECT min(revision) FROM chandler_commits WHERE model = $1) > $2, false)`
)

// commitLookup is what the history says of one position.
type commitLookup struct {
	// isTrimmed says that the history no longer reaches back to the position.
	isPresent, isTrimmed bool
}

func (m *model) lookUpCommit(position backend.Position, result *commitLookup) statement {
	return statement{findCommit, m.positionArguments(position), func(row [][]byte) {
		*result = commitLookup{fromBoolean(row[0]), fromBoolean(row[1])}
	}}
}

// findOutcome returns nil if a commit whose reply was lost is present and replicated. Once
// it has the lock, the commit's own transaction has ended one way or the other.
func (m *model) findOutcome(ctx context.Context, position backend.Position, cause error) error {
	ctx, cancel := context.WithTimeout(ctx, m.outcomeTimeout+m.stallLimit)
	defer cancel()
	for lastErr := cause; ; {
		var r reading
		var lookup commitLookup
		err := m.lock(ctx, &r, nil, m.lookUpCommit(position, &lookup))
		if err == nil {
			t := m.hold(r.Position, r.format)
			if !lookup.isPresent {
				if t.Rollback(ctx); lookup.isTrimmed {
					return newUnknownError(cause)
				}
				return unavailable(cause)
			}
			// A restart or a terminated backend makes a commit visible that the standby lacks.
			if _, err = t.sendCommit(ctx, nil); err == nil {
				return nil
			}
		}
		if ctx.Err() == nil {
			lastErr = fmt.Errorf("%w; then: %w", cause, err)
		}
		if !backoff.Sleep(ctx, outcomeRetryInterval) {
			return newUnknownError(lastErr)
		}
	}
}

package pgstore

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"math"
	"strconv"
	"time"
)

var (
	// Whatever the server's default, a statement after the lock must get a new snapshot.
	begin    = statement{sql: "BEGIN ISOLATION LEVEL READ COMMITTED"}
	commit   = statement{sql: "COMMIT"}
	rollback = statement{sql: "ROLLBACK"}
)

const (
	// maxLockWait bounds the wait for holders that make progress.
	maxLockWait = time.Minute
	// firstLockWait is how long a link waits for a lock without a slot among the pool's lockWaiters.
	firstLockWait = 20 * time.Millisecond
)

// takeLock also overrides the settings with which a commit would not wait for the standby's
// disk, or would not report an interrupted wait. The idle timeout frees the lock of a silent
// client that no replica has permission to terminate.
const takeLock = `SELECT chandler_lock($1, $2, $3), current_setting('synchronous_standby_names') <> '',
	set_config('synchronous_commit', CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, true),
	set_config('client_min_messages', 'warning', true), set_config('idle_in_transaction_session_timeout', $4, true),
	set_config('lock_timeout', '3s', true)`

// lockKey may be the same for two models, which then merely take turns.
func (m *model) lockKey() []byte { return bigint(int64(crc32.ChecksumIEEE([]byte(m.name)) >> 1)) }

func formatMilliseconds(d time.Duration) []byte {
	return strconv.AppendInt(nil, min(d.Milliseconds()+1, math.MaxInt32), 10)
}

// lock begins a transaction, takes the model's lock, reads its position and then runs the
// statements, all in one round trip unless it has long to wait. It then calls read, which may be
// nil. It may do all that more than once. If it succeeds, the caller must release the link.
func (m *model) lock(ctx context.Context, r *reading, read func() error, then ...statement) error {
	startedAt := time.Now()
	lockErr := m.tryLock(ctx, r, firstLockWait, read, then)
	for isModelLockTimeout(lockErr) {
		if waited := time.Since(startedAt); waited > maxLockWait+m.stallLimit {
			return fmt.Errorf("other sessions have had the lock of model %q for %v: %w", m.name, waited.Round(time.Second), lockErr)
		}
		wait := max(min(m.stallLimit/8, m.pool.controlLink.silenceTimeout/2, outageTimeout/4), 2*firstLockWait)
		if m.idleLinks == m.pool.control { // That link is not one of those that lockWaiters protects.
			lockErr = m.tryLock(ctx, r, wait, read, then)
			continue
		}
		select {
		case m.pool.lockWaiters <- struct{}{}:
			lockErr = m.tryLock(ctx, r, wait, read, then)
			<-m.pool.lockWaiters
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return lockErr
}

// tryLock releases the link if it fails, so that other models get their turn during a long wait.
func (m *model) tryLock(ctx context.Context, r *reading, wait time.Duration, read func() error, then []statement) (err error) {
	if m.link == nil {
		if m.link, err = m.pool.acquire(ctx, m.idleLinks); err != nil {
			return err
		}
	}
	take := statement{takeLock, [][]byte{[]byte(m.name), m.lockKey(), formatMilliseconds(wait), formatMilliseconds(m.idleTimeout)}, func(row [][]byte) {
		r.addPosition(row)
		m.hasStandby = fromBoolean(row[1])
	}}
	err = m.link.repeatable(ctx, func() error {
		switch err := m.link.send(ctx, append([]statement{begin, take}, then...)...); {
		case isModelLockTimeout(err) && wait > firstLockWait:
			return cmp.Or(m.checkHolder(ctx), err)
		case err != nil || read == nil:
			return err
		}
		return read()
	})
	if err != nil {
		m.releaseLink()
	}
	return err
}

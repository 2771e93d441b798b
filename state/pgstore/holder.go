package pgstore

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"time"
)

const (
	// findLock runs as the current role, which may be the only one that can resolve the table's name.
	findLock = `SELECT l.classid, coalesce(a.usename = session_user, false) FROM pg_locks l JOIN pg_stat_activity a USING (pid)
		WHERE l.locktype = 'advisory' AND l.granted AND l.database = a.datid AND a.datname = current_database()
		AND l.classid = 'chandler_commits'::regclass AND l.objid = $1::bigint::oid AND l.objsubid = 2`

	// holderActivity has one row for the lock's holder. Its fingerprint changes with each
	// statement, and with each transaction, since a pooler gives one backend to many clients.
	holderActivity = ` FROM pg_locks l JOIN pg_stat_activity a USING (pid),
			concat_ws(' ', pid, l.virtualtransaction, extract(epoch FROM a.state_change)) fingerprint
		WHERE l.locktype = 'advisory' AND l.granted AND l.database = a.datid AND a.datname = current_database()
		AND l.classid = $1 AND l.objid = $2::bigint::oid AND l.objsubid = 2`

	// A session that waits for its disk or a standby has not stalled.
	waitsForClient = `a.wait_event_type = 'Client' AND a.state_change IS NOT NULL`

	inspectHolder = `SELECT fingerprint, a.wait_event, coalesce(` + waitsForClient + `, false),
		coalesce(a.state_change < clock_timestamp() - $3::bigint * interval '1 microsecond', false)` + holderActivity

	terminateHolder = `SELECT pg_terminate_backend(pid)` + holderActivity + ` AND fingerprint = $3 AND ` + waitsForClient

	// A session is visible to its login role, and not to the role that SET ROLE has chosen.
	useLoginRole = `SELECT set_config('role', 'none', true) WHERE $1`
)

// holderObservation says since when, by the monotonic clock, a lock's holder has shown no progress.
type holderObservation struct {
	fingerprint string
	since       time.Time
}

// checkHolder terminates the holder of the model's lock if its client has stalled. It returns
// an error if the holder has made no progress for outageTimeout for any other reason.
func (m *model) checkHolder(ctx context.Context) error {
	var tableOID, hasSameLogin []byte
	if err := m.link.send(ctx, statement{findLock, [][]byte{m.lockKey()}, func(row [][]byte) {
		tableOID, hasSameLogin = bytes.Clone(row[0]), bytes.Clone(row[1])
	}}); err != nil || tableOID == nil {
		return err
	}
	switchRole := statement{sql: useLoginRole, args: [][]byte{hasSameLogin}}

	var fingerprint, waitEvent string
	var isWaitingForClient, exceedsStallLimit bool
	if err := m.link.send(ctx, switchRole, statement{inspectHolder, [][]byte{tableOID, m.lockKey(), bigint(m.stallLimit.Microseconds())}, func(row [][]byte) {
		fingerprint, waitEvent, isWaitingForClient, exceedsStallLimit = string(row[0]), string(row[1]), fromBoolean(row[2]), fromBoolean(row[3])
	}}); err != nil || fingerprint == "" {
		return err
	}
	if fingerprint != m.holder.fingerprint {
		m.holder = holderObservation{fingerprint, time.Now()}
	}

	// The server's clock can step back, so this process times the stall too.
	switch unchangedFor := time.Since(m.holder.since); {
	case isWaitingForClient && (exceedsStallLimit || unchangedFor > m.stallLimit):
		if err := m.link.send(ctx, switchRole, statement{sql: terminateHolder, args: [][]byte{tableOID, m.lockKey(), []byte(fingerprint)}}); err != nil {
			return fmt.Errorf("terminating the session of a stalled writer: %w", err)
		}
	case isWaitingForClient || unchangedFor < outageTimeout:
	case waitEvent == "SyncRep":
		m.isStandbySuspect.Store(true)
		return fmt.Errorf("a commit of model %q has waited %v for a synchronous standby", m.name, unchangedFor.Round(time.Second))
	default:
		return fmt.Errorf("another session has had the lock of model %q for %v with no visible progress (wait event: %s)",
			m.name, unchangedFor.Round(time.Second), cmp.Or(waitEvent, "none visible"))
	}
	return nil
}

const findBlockedCommit = `SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'SyncRep'
	AND state_change < clock_timestamp() - $1::bigint * interval '1 microsecond' LIMIT 1`

// checkStandby fails while a commit is still blocked by the synchronous standby. Each further
// commit would block a server process too, even after its client has disconnected, so writes to
// many models would use up the server's connections.
func (d *database) checkStandby(ctx context.Context) error {
	if !d.isStandbySuspect.Load() {
		return nil
	}
	var isBlocked bool
	if err := d.pool.run(ctx, d.pool.models, func(l *link) error {
		return l.send(ctx, statement{findBlockedCommit, [][]byte{bigint(outageTimeout.Microseconds())}, func([][]byte) { isBlocked = true }})
	}); err != nil {
		return err
	}
	if isBlocked {
		return fmt.Errorf("a commit has waited over %v for a synchronous standby", outageTimeout)
	}
	d.isStandbySuspect.Store(false)
	return nil
}

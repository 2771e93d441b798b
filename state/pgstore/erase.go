package pgstore

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/worker/backoff"
)

// An UPDATE leaves the previous version of a row, and of its TOAST data, in the table's files.
// A plain VACUUM only marks that space as free. VACUUM FULL writes new files, but copies into
// them every version that an open transaction may still read, so it must wait for those first.

const (
	olderTransactionTimeout = 30 * time.Second
	// vacuumTimeout replaces the silence timeout, because VACUUM sends nothing while it works.
	vacuumTimeout = 10 * time.Minute

	checkVacuumPermission = `SELECT pg_has_role(c.relowner, 'USAGE') OR pg_has_role(d.datdba, 'USAGE')
			OR CASE WHEN current_setting('server_version_num')::int >= 170000 THEN has_table_privilege(c.oid, 'MAINTAIN') ELSE false END,
			current_user::text, pg_get_userbyid(c.relowner)::text
		FROM pg_class c, pg_database d WHERE c.oid = 'chandler_records'::regclass AND d.datname = current_database()`

	recordsLocks = `pg_locks WHERE relation = 'chandler_records'::regclass
		AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`

	// markPresent returns a new transaction ID, and the transactions that have locked the table.
	markPresent = `SELECT pg_current_xact_id()::xid::text, ARRAY(SELECT virtualtransaction FROM ` + recordsLocks + `)::text`

	// findOlderTransaction takes the results of markPresent. A writer in any database holds back
	// the snapshot of VACUUM itself. A lock holder would make every reader queue behind VACUUM.
	findOlderTransaction = `WITH mark (age) AS (SELECT age($1::text::xid))
		SELECT 'process ' || pid FROM pg_stat_activity, mark WHERE pid <> pg_backend_pid() AND (age(backend_xid) > mark.age
			OR age(backend_xmin) > mark.age AND coalesce(datname = current_database(), true))
		UNION ALL SELECT 'replication slot ' || slot_name FROM pg_replication_slots s, mark WHERE age(s.xmin) > mark.age
		UNION ALL SELECT 'prepared transaction ' || gid FROM pg_prepared_xacts, mark WHERE age(transaction) > mark.age
		UNION ALL SELECT 'process ' || coalesce(pid, 0) FROM ` + recordsLocks + ` AND virtualtransaction = ANY ($2::text::text[])
		LIMIT 1`

	findStatistics = `SELECT FROM pg_stats WHERE schemaname = current_schema() AND tablename = 'chandler_records' AND attname = 'value'`
)

// erasures lets the models that are encrypted at the same time share one rewrite of the table.
type erasures struct {
	startedCount atomic.Int64
	// mu is held during an erasure, and guards the number and the result of the last one.
	mu         sync.Mutex
	lastNumber int64
	lastErr    error
}

// CheckErase implements backend.Eraser.
func (d *database) CheckErase(ctx context.Context) error {
	var refusal error
	err := d.sendRepeatable(ctx, statement{sql: checkVacuumPermission, row: func(row [][]byte) {
		if !fromBoolean(row[0]) {
			refusal = fmt.Errorf("role %q may not VACUUM chandler_records, which erases the previous records: open the model once as role %q", row[1], row[2])
		}
	}})
	if err != nil {
		return unavailable(err)
	}
	return errors.WithType(refusal, errors.Forbidden)
}

// Erase implements backend.Eraser, for every model in the tables.
func (d *database) Erase(ctx context.Context) error {
	e := &d.erasures
	startedBefore := e.startedCount.Load()
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.lastNumber > startedBefore {
		return e.lastErr
	}
	number := e.startedCount.Add(1)
	err := unavailable(d.rewriteRecords(ctx))
	if ctx.Err() == nil {
		e.lastNumber, e.lastErr = number, err
	}
	return err
}

func (d *database) rewriteRecords(ctx context.Context) error {
	table := string(d.pool.controlLink.searchPath) + ".chandler_records"
	warning, err := d.vacuumFull(ctx, table)
	if err == nil && warning != "" {
		err = fmt.Errorf("VACUUM gave a warning: %s", warning)
	}
	hasStatistics := false
	if err == nil {
		err = d.sendRepeatable(ctx, statement{sql: findStatistics, row: func([][]byte) { hasStatistics = true }})
	}
	if err != nil || !hasStatistics {
		return err
	}
	// The planner's statistics have samples of the previous values. For a role that does not own
	// the database, VACUUM skips their catalog with a warning.
	if _, err = d.runMaintenance(ctx, "ANALYZE "+table); err == nil {
		_, err = d.vacuumFull(ctx, "pg_catalog.pg_statistic")
	}
	return err
}

func (d *database) vacuumFull(ctx context.Context, table string) (warning string, _ error) {
	if err := d.waitForOlderTransactions(ctx); err != nil {
		return "", err
	}
	return d.runMaintenance(ctx, "VACUUM FULL "+table)
}

func (d *database) waitForOlderTransactions(ctx context.Context) error {
	var mark [][]byte
	if err := d.sendRepeatable(ctx, statement{sql: markPresent, row: func(row [][]byte) {
		mark = [][]byte{bytes.Clone(row[0]), bytes.Clone(row[1])}
	}}); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, olderTransactionTimeout)
	defer cancel()
	for lastHolder := ""; ; backoff.Sleep(ctx, 50*time.Millisecond) {
		holder := ""
		switch err := d.sendRepeatable(ctx, statement{findOlderTransaction, mark, func(row [][]byte) { holder = string(row[0]) }}); {
		case ctx.Err() != nil && lastHolder != "":
			return fmt.Errorf("PostgreSQL keeps them until %s ends its transaction or releases its snapshot: %w", lastHolder, ctx.Err())
		case err != nil || holder == "":
			return err
		}
		lastHolder = holder
	}
}

func (d *database) sendRepeatable(ctx context.Context, s statement) error {
	return d.pool.run(ctx, d.pool.models, func(l *link) error { return l.send(ctx, s) })
}

// runMaintenance runs a command outside any transaction, as VACUUM requires.
func (d *database) runMaintenance(ctx context.Context, sql string) (warning string, _ error) {
	err := d.pool.run(ctx, d.pool.models, func(l *link) error {
		l.lastWarning = ""
		err := l.socket.watch(ctx, vacuumTimeout, func() error { return l.conn.Exec(context.Background(), sql).Close() })
		if warning = l.lastWarning; err != nil {
			l.drop()
		}
		return err
	})
	return warning, err
}

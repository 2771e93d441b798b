package pgstore

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// minSilenceTimeout is the least time for which a server may send and accept no bytes during a call.
const minSilenceTimeout = 5 * time.Second

// statement is unnamed, so it leaves nothing in the session. Arguments and results
// are in binary, and nil is NULL.
type statement struct {
	sql  string
	args [][]byte
	// row, if set, is given each row of the result, which is good only during the call.
	row func([][]byte)
}

var inBinary = []int16{1}

func bigint(n int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(n)) }

func fromBigint(b []byte) int64 { return int64(binary.BigEndian.Uint64(b)) }

// postgresEpoch is the Unix time from which the server counts microseconds.
const postgresEpoch = 946_684_800 * time.Second

func fromTimestamp(b []byte) time.Time { return time.UnixMicro(fromBigint(b)).Add(postgresEpoch) }

func fromBoolean(b []byte) bool { return b[0] != 0 }

// link is one connection to a writable primary, which is made again when it breaks. It
// serves one call at a time.
type link struct {
	*endpoint
	monitor outageMonitor
	// connectedIndex is that of the connection's host in the URL's host list.
	connectedIndex int64
	isClosed       bool
	// lastWarning is the message of the server's latest warning.
	lastWarning string

	// These are nil while there is no connection.
	conn   *pgconn.PgConn
	socket *socket
}

func newLink(shared *endpoint) *link { return &link{endpoint: shared} }

// repeatable runs a call that does no harm if it runs twice. It connects if it must, and
// tries once more if the connection that it found turns out to be broken.
func (l *link) repeatable(ctx context.Context, call func() error) error {
	if l.isClosed {
		return errClosed
	}
	if l.conn != nil {
		if err := call(); err == nil || l.conn != nil || ctx.Err() != nil {
			return err
		}
	}
	if err := l.connect(ctx); err != nil {
		return err
	}
	return call()
}

var (
	errClosed   = errors.New("the pool is closed")
	errBroken   = errors.New("the connection is broken")
	errReadOnly = errors.New("the server is a standby, or has default_transaction_read_only set")
)

// startTransaction runs first in every transaction, since a pooler can move a connection to
// another server between any two. A standby or a fenced primary may have stale records.
const startTransaction = `SELECT current_setting('transaction_read_only')::boolean,
	set_config('search_path', coalesce($1, current_setting('search_path')), true)`

// send runs statements in one round trip. After an error no transaction is open, and
// there is still a connection only if a writable primary refused a statement.
func (l *link) send(ctx context.Context, statements ...statement) error {
	if l.conn == nil {
		return errBroken
	}
	var isReadOnly bool
	if l.conn.TxStatus() == 'I' {
		index := 0
		if len(statements) > 0 && statements[0].sql == begin.sql {
			index = 1
		}
		start := statement{startTransaction, [][]byte{l.searchPath}, func(row [][]byte) { isReadOnly = fromBoolean(row[0]) }}
		statements = slices.Insert(slices.Clip(statements), index, start)
	}
	err := l.roundTrip(ctx, statements)
	if isReadOnly {
		err = errReadOnly
	}
	if err == nil {
		return nil
	}
	if errors.Is(err, errSilent) {
		l.hostIndex.CompareAndSwap(l.connectedIndex, l.connectedIndex+1)
	}
	refused := !l.conn.IsClosed() && sqlState(err) != "" && sqlState(err) != protocolViolation
	if !refused || l.conn.TxStatus() != 'I' && l.roundTrip(ctx, []statement{rollback}) != nil {
		l.drop()
	}
	return err
}

// lostReplyError is the error of a connection that broke after COMMIT may have been sent.
type lostReplyError struct{ error }

// commit runs the last statements of a transaction, and commits it.
func (l *link) commit(ctx context.Context, statements ...statement) error {
	clearWarning := statement{sql: "SELECT", row: func([][]byte) { l.lastWarning = "" }}
	switch err := l.send(ctx, append(statements, clearWarning, commit)...); {
	case err != nil && l.conn == nil:
		return lostReplyError{err}
	case err != nil:
		return unavailable(err)
	}
	return l.checkCommitWarning()
}

// checkCommitWarning detects a cancelled wait for the standby, which succeeds with a warning whose
// text is localized.
func (l *link) checkCommitWarning() error {
	if l.lastWarning != "" {
		return newUnknownError(fmt.Errorf("COMMIT gave a warning: %s", l.lastWarning))
	}
	return nil
}

func (l *link) roundTrip(ctx context.Context, statements []statement) error {
	var batch pgconn.Batch
	for _, s := range statements {
		batch.ExecParams(s.sql, s.args, nil, inBinary, inBinary)
	}
	return l.socket.watch(ctx, l.silenceTimeout, func() error {
		results := l.conn.ExecBatch(context.Background(), &batch)
		for i := 0; i < len(statements) && results.NextResult(); i++ {
			rows := results.ResultReader()
			for rows.NextRow() {
				if row := statements[i].row; row != nil {
					row(rows.Values())
				}
			}
			_, _ = rows.Close() // The batch has the same error.
		}
		return results.Close()
	})
}

// drop ends the connection without waiting for the server.
func (l *link) drop() {
	if l.conn != nil {
		_ = l.socket.Close()
		l.close()
	}
}

func (l *link) close() {
	if l.conn == nil {
		return
	}
	timer := time.AfterFunc(l.silenceTimeout, l.socket.abort)
	defer timer.Stop()
	_ = l.conn.Close(context.Background())
	<-l.conn.CleanupDone()
	l.conn, l.socket = nil, nil
}

package pgstore

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/chandler-go/chandler/internal/backend"
)

// A large commit is sent in parts, each of which shows progress to those who wait.
const (
	partRecords = 2000
	partBytes   = 512 << 10
)

// tx is an open transaction that has the model's lock.
type tx struct {
	*model
	from         backend.Position
	storedFormat int64

	// mu keeps a ping from the connection while the transaction ends, and after.
	mu     sync.Mutex
	pinger *time.Timer
	ended  bool
	// lost is why the transaction is no longer open.
	lost error
}

// hold shows that this process is alive, for as long as the store keeps the lock.
func (m *model) hold(from backend.Position, storedFormat int64) *tx {
	t, interval := &tx{model: m, from: from, storedFormat: storedFormat}, m.stallLimit/5
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pinger = time.AfterFunc(interval, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.ended {
			return
		}
		if t.lost = m.link.send(context.Background(), statement{sql: "SELECT"}); t.lost == nil {
			t.pinger.Reset(interval)
		}
	})
	return t
}

// stopPinging returns an error if the transaction has been lost.
func (t *tx) stopPinging() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ended = true
	t.pinger.Stop()
	return t.lost
}

func (t *tx) Rollback(ctx context.Context) {
	if t.stopPinging() == nil {
		_ = t.link.send(ctx, rollback) // A failure ends the transaction too.
	}
	t.releaseLink()
}

func (t *tx) Commit(ctx context.Context, changes []backend.Record) (backend.Position, error) {
	defer t.releaseLink()
	to, err := t.sendCommit(ctx, changes)
	if lost, ok := errors.AsType[lostReplyError](err); ok {
		err = t.findOutcome(ctx, to, lost.error)
	}
	if err != nil {
		return backend.Position{}, err
	}
	return to, nil
}

// sendCommit returns the commit's position, even with an error. With no changes it still
// commits if t.from may be unreplicated: the standby confirms the log up to each commit.
func (t *tx) sendCommit(ctx context.Context, changes []backend.Record) (backend.Position, error) {
	if len(changes) == 0 && (!t.hasStandby || t.from == t.replicated) {
		t.Rollback(ctx)
		return t.from, nil
	}
	to := backend.Position{Revision: t.from.Revision + 1, Token: rand.Int64()}
	last := append(t.trim(to.Revision), t.indexCommit(to, changes)...)
	err := t.stopPinging()
	for n := partLength(changes); err == nil && n < len(changes); n = partLength(changes) {
		err = t.link.send(ctx, t.write(to.Revision, nil, changes[:n]))
		changes = changes[n:]
	}
	if err != nil {
		return to, unavailable(err)
	}

	last = append(last, t.write(to.Revision, bigint(to.Token), changes))
	if t.storedFormat < format {
		last = append([]statement{raiseFormat}, last...)
	}
	if err := t.link.commit(ctx, last...); err != nil {
		return to, err
	}
	if t.hasStandby {
		t.replicated = to
	}
	return to, nil
}

// partLength returns how many of the changes go in the next part.
func partLength(changes []backend.Record) int {
	size := 0
	for i, r := range changes {
		if i == partRecords || size >= partBytes {
			return i
		}
		size += len(r.ID) + len(r.Value)
	}
	return len(changes)
}

func (m *model) write(revision backend.Revision, token []byte, changes []backend.Record) statement {
	return statement{sql: "SELECT chandler_write($1, $2, $3, $4, $5, $6)", args: [][]byte{
		[]byte(m.name), bigint(int64(revision)), token,
		encodeColumn(changes, func(r *backend.Record) (backend.Kind, bool) { return r.Kind, true }),
		encodeColumn(changes, func(r *backend.Record) (string, bool) { return r.ID, true }),
		encodeColumn(changes, func(r *backend.Record) ([]byte, bool) { return r.Value, r.Value != nil }),
	}}
}

// encodeColumn returns one field of each record as a bytea[] in the binary format of array_send.
func encodeColumn[T ~string | ~[]byte](records []backend.Record, getField func(*backend.Record) (_ T, isPresent bool)) []byte {
	const dimensionCount, hasNulls, byteaOID, lowerBound, nullLength = 1, 1, 17, 1, math.MaxUint32
	header := []uint32{dimensionCount, hasNulls, byteaOID, uint32(len(records)), lowerBound}
	size := 4 * (len(header) + len(records))
	for i := range records {
		field, _ := getField(&records[i])
		size += len(field)
	}
	array, _ := binary.Append(make([]byte, 0, size), binary.BigEndian, header) // It supports []uint32.
	for i := range records {
		if field, isPresent := getField(&records[i]); isPresent {
			array = append(binary.BigEndian.AppendUint32(array, uint32(len(field))), field...)
		} else {
			array = binary.BigEndian.AppendUint32(array, nullLength)
		}
	}
	return array
}

// trim forgets, now and then, the oldest commits and the deletions that only a reader
// at one of them would need.
func (m *model) trim(revision backend.Revision) []statement {
	if revision <= m.history || revision%max(m.history/100, 1) != 0 {
		return nil
	}
	args := [][]byte{[]byte(m.name), bigint(int64(revision - m.history))}
	return []statement{
		{args: args, sql: `DELETE FROM chandler_records WHERE model = $1 AND value IS NULL
			AND revision BETWEEN (SELECT min(revision) FROM chandler_commits WHERE model = $1) AND $2`},
		{args: args, sql: "DELETE FROM chandler_commits WHERE model = $1 AND revision < $2"},
	}
}

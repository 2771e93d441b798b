package pgstore

import (
	"bytes"
	"context"
	"fmt"

	"github.com/chandler-go/chandler/internal/backend"
)

// model is the [backend.Shared] of one model.
type model struct {
	*database
	name string
	// idleLinks is the part of the pool that the model uses.
	idleLinks chan *link
	// link is set from a successful lock until releaseLink.
	link *link

	// hasStandby says that the server had synchronous_standby_names at the last lock.
	hasStandby bool
	// replicated is the last commit of this client that waited for a synchronous standby.
	replicated backend.Position
	holder     holderObservation
}

func (d *database) newModel(name string, idleLinks chan *link) *model {
	return &model{database: d, name: name, idleLinks: idleLinks}
}

func (m *model) releaseLink() {
	if m.link != nil {
		m.idleLinks <- m.link
		m.link = nil
	}
}

const (
	readPosition = "SELECT chandler_position($1)"
	readChanges  = "SELECT * FROM chandler_read($1, $2, $3)"
	// pageRows bounds a result that is read under the lock. The server shows the progress
	// of a session only between statements, so a long one would be taken for a stall.
	pageRows = 256
)

var readPage = fmt.Sprint("FETCH ", pageRows, " FROM changes")

// reading gathers a model's position, and what has changed since an earlier one.
type reading struct {
	backend.Update
	format int64
	rows   int
}

func fromPosition(b []byte) backend.Position {
	return backend.Position{Revision: backend.Revision(fromBigint(b)), Token: fromBigint(b[8:])}
}

// start empties r, and reads a result of chandler_position.
func (r *reading) start(position []byte) {
	*r = reading{format: fromBigint(position)}
	r.Position = fromPosition(position[8:])
	r.Now, r.Whole = fromTimestamp(position[24:]), r.Revision == 0
}

func (r *reading) addPosition(row [][]byte) { r.start(row[0]) }

// addChange reads a row of chandler_read.
func (r *reading) addChange(row [][]byte) {
	if row[0] == nil {
		r.start(row[2])
		r.Whole = fromBoolean(row[3])
	} else {
		r.Records = append(r.Records, backend.Record{Kind: backend.Kind(row[0]), ID: string(row[1]), Value: bytes.Clone(row[2])})
	}
	r.rows++
}

// hasChanges is false in an unknown format, whose tables may differ.
func (r *reading) hasChanges(since backend.Position) bool {
	return checkFormat(r.format) == nil && r.Position != since
}

func (m *model) positionArguments(position backend.Position) [][]byte {
	return [][]byte{[]byte(m.name), bigint(int64(position.Revision)), bigint(position.Token)}
}

func (m *model) Read(ctx context.Context, since backend.Position) (backend.Update, error) {
	var r reading
	if err := m.pool.run(ctx, m.idleLinks, func(l *link) error {
		if err := l.send(ctx, statement{readPosition, [][]byte{[]byte(m.name)}, r.addPosition}); err != nil || !r.hasChanges(since) {
			return err
		}
		if err := l.send(ctx, statement{readChanges, m.positionArguments(since), r.addChange}); err != nil {
			return err
		}
		return m.detectDivergence(ctx, l, &r, since)
	}); err != nil {
		return backend.Update{}, unavailable(err)
	}
	return r.Update, checkFormat(r.format)
}

func (m *model) Begin(ctx context.Context, since backend.Position) (backend.Tx, backend.Update, error) {
	if err := m.checkStandby(ctx); err != nil {
		return nil, backend.Update{}, unavailable(err)
	}
	var r reading
	if err := m.lock(ctx, &r, func() error {
		if !r.hasChanges(since) {
			return nil
		}
		if err := m.readInPages(ctx, &r, since); err != nil {
			return err
		}
		return m.detectDivergence(ctx, m.link, &r, since)
	}); err != nil {
		return nil, backend.Update{}, unavailable(err)
	}
	t := m.hold(r.Position, r.format)
	if err := checkFormat(r.format); err != nil {
		t.Rollback(ctx)
		return nil, backend.Update{}, err
	}
	return t, r.Update, nil
}

// detectDivergence distinguishes a position that the history has lost from one that it has trimmed.
func (m *model) detectDivergence(ctx context.Context, l *link, r *reading, since backend.Position) error {
	if !r.Whole || since.Revision == 0 {
		return nil
	}
	var lookup commitLookup
	err := l.send(ctx, m.lookUpCommit(since, &lookup))
	r.Diverged = !lookup.isTrimmed
	return err
}

func (m *model) readInPages(ctx context.Context, r *reading, since backend.Position) error {
	page := statement{sql: readPage, row: r.addChange}
	err := m.link.send(ctx, statement{sql: "DECLARE changes NO SCROLL CURSOR FOR " + readChanges, args: m.positionArguments(since)}, page)
	for asked := pageRows; err == nil && r.rows == asked; asked += pageRows {
		err = m.link.send(ctx, page)
	}
	return err
}

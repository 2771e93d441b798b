package pgstore

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/state"
)

// chandler_records has rows about the models and the replicas too, under reserved names that no
// model can have. So tables that an earlier release made need no migration or new permission.
const (
	// feedModel has a row for each model. Its value is the model's position, and its revision is
	// the ID of the transaction that last wrote the model. See poll.go.
	feedModel = "/feed"
	// catalogModel has a row for each model, whose value is the ID of the model's root record.
	catalogModel = "/catalog"
	// replicasModel has each replica's heartbeat. See heartbeat.go.
	replicasModel = "/replicas"
)

// rootKind is the kind of the record that has a model's identity. Its ID is the model's UUID.
const rootKind = "model"

const (
	// listNames skips through the index of chandler_commits, with one lookup for each model.
	listNames = `WITH RECURSIVE names (name) AS (
			SELECT (SELECT min(model) FROM chandler_commits WHERE model > $1)
			UNION ALL SELECT (SELECT min(model) FROM chandler_commits WHERE model > name) FROM names WHERE name IS NOT NULL
		), page AS (SELECT name FROM names WHERE name IS NOT NULL LIMIT $2::bigint) SELECT name`

	// rootColumn scans a model's records only if an earlier release last wrote its root.
	rootColumn = `, coalesce(
		(SELECT value FROM chandler_records WHERE model = name AND digest = sha256(int4send(length('` + rootKind + `')) || '` + rootKind + `'::bytea ||
			(SELECT value FROM chandler_records WHERE model = '` + catalogModel + `' AND digest = sha256(int4send(0) || convert_to(name, 'UTF8'))))),
		(SELECT value FROM chandler_records WHERE model = name AND kind = '` + rootKind + `' AND value IS NOT NULL LIMIT 1))`

	// preferIndexes keeps a plan good when the tables' statistics are missing or old.
	preferIndexes = "SELECT set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true), set_config('lock_timeout', '3s', true)"

	listingPageSize = 500
)

// writeIndexRow writes the model's row under a reserved name. The row's kind is empty.
func (m *model) writeIndexRow(reservedName string, value []byte) statement {
	return statement{
		sql:  "SELECT chandler_write($1, pg_current_xact_id()::text::bigint, NULL, ARRAY[''::bytea], ARRAY[$2::bytea], ARRAY[$3::bytea])",
		args: [][]byte{[]byte(reservedName), []byte(m.name), value},
	}
}

// indexCommit returns the statements that enter a commit in the feed and the catalog.
func (m *model) indexCommit(position backend.Position, changes []backend.Record) []statement {
	statements := []statement{m.writeIndexRow(feedModel, slices.Concat(bigint(int64(position.Revision)), bigint(position.Token)))}
	if index := slices.IndexFunc(changes, func(r backend.Record) bool { return r.Kind == rootKind && r.Value != nil }); index >= 0 {
		statements = append(statements, m.writeIndexRow(catalogModel, []byte(changes[index].ID)))
	}
	return statements
}

// listPages passes each row of the listing to addRow, in the order of the models' names.
func (d *database) listPages(ctx context.Context, columns string, addRow func(name string, row [][]byte)) error {
	for lastName, rowCount := "", listingPageSize; rowCount == listingPageSize; {
		// A retry continues after the last row that has arrived.
		if err := d.pool.run(ctx, d.pool.models, func(l *link) error {
			rowCount = 0
			return l.send(ctx, statement{sql: preferIndexes}, statement{listNames + columns + " FROM page ORDER BY name", [][]byte{[]byte(lastName), bigint(listingPageSize)}, func(row [][]byte) {
				lastName = string(row[0])
				rowCount++
				addRow(lastName, row)
			}})
		}); err != nil {
			return fmt.Errorf("listing the models: %w", unavailable(err))
		}
	}
	return nil
}

func (d *database) ListNames(ctx context.Context) (names []string, err error) {
	err = d.listPages(ctx, "", func(name string, _ [][]byte) { names = append(names, name) })
	return names, err
}

func (d *database) listModels(ctx context.Context) (models []state.Model, err error) {
	err = d.listPages(ctx, rootColumn, func(name string, row [][]byte) {
		var identity state.Model
		if json.Unmarshal(row[1], &identity) != nil || identity.Name != name {
			identity = state.Model{Name: name}
		}
		models = append(models, identity)
	})
	if err != nil {
		return nil, err
	}
	return models, nil
}

const (
	findRoot = `SELECT FROM chandler_records WHERE model = $1 AND value IS NOT NULL
		AND digest = sha256(int4send(length('` + rootKind + `')) || '` + rootKind + `'::bytea || $2::bytea)`

	// deleteRecords deletes one batch, so that the server is never silent for long.
	deleteRecords = `WITH deleted AS (DELETE FROM chandler_records
		WHERE ctid = ANY (ARRAY(SELECT ctid FROM chandler_records WHERE model = $1 LIMIT $2::bigint)) RETURNING 1) SELECT count(*) FROM deleted`
	deleteBatchSize = 20_000

	// The feed's row of a dropped model has the zero position, and then the time of the drop. Each
	// replica lists the models every minute, so it needs no older row.
	markDropped = `SELECT chandler_write('` + feedModel + `', pg_current_xact_id()::text::bigint, NULL,
		ARRAY[''::bytea], ARRAY[$1::bytea], ARRAY[int8send(0) || int8send(0) || timestamptz_send(now())])`
	purgeDropped = `DELETE FROM chandler_records WHERE ctid = ANY (ARRAY(SELECT ctid FROM chandler_records
		WHERE model = '` + feedModel + `' AND value < int8send(0) || int8send(0) || timestamptz_send(now() - interval '10 minutes') FOR UPDATE SKIP LOCKED))`
	deleteCatalogRow = `DELETE FROM chandler_records WHERE model = '` + catalogModel + `' AND digest = sha256(int4send(0) || $1::bytea)`
)

func (d *database) DeleteModel(ctx context.Context, name, uuid string) error {
	var isPresent bool
	return d.deleteModel(ctx, name, func(backend.Position) error {
		if !isPresent {
			return errors.NotFoundf("model %s", uuid)
		}
		return nil
	}, statement{findRoot, [][]byte{[]byte(name), []byte(uuid)}, func([][]byte) { isPresent = true }})
}

func (d *database) DeleteModelAt(ctx context.Context, name string, position backend.Position) error {
	return d.deleteModel(ctx, name, func(current backend.Position) error {
		if current != position {
			return fmt.Errorf("%w: the model is at revision %d, and was checked at %d", backend.ErrConflict, current.Revision, position.Revision)
		}
		return nil
	})
}

// deleteModel runs queries and then check under the model's lock, and deletes the model if check returns nil.
func (d *database) deleteModel(ctx context.Context, name string, check func(backend.Position) error, queries ...statement) error {
	m, arguments := d.newModel(name, d.pool.models), [][]byte{[]byte(name)}
	var r reading
	if err := m.lock(ctx, &r, nil, append([]statement{{sql: preferIndexes}}, queries...)...); err != nil {
		return unavailable(err)
	}
	defer m.releaseLink()
	if err := cmp.Or(checkFormat(r.format), check(r.Position)); err != nil {
		_ = m.link.send(ctx, rollback) // A failure ends the transaction too.
		return err
	}
	for deletedCount := int64(deleteBatchSize); deletedCount == deleteBatchSize; {
		if err := m.link.send(ctx, statement{deleteRecords, [][]byte{[]byte(name), bigint(deleteBatchSize)}, func(row [][]byte) { deletedCount = fromBigint(row[0]) }}); err != nil {
			return unavailable(err)
		}
	}
	err := m.link.commit(context.WithoutCancel(ctx),
		statement{sql: "DELETE FROM chandler_commits WHERE model = $1", args: arguments},
		statement{sql: deleteCatalogRow, args: arguments}, statement{sql: markDropped, args: arguments}, statement{sql: purgeDropped})
	if lost, ok := errors.AsType[lostReplyError](err); ok {
		return newUnknownError(lost.error)
	}
	return err
}

package pgstore

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"strings"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state/store"
)

// format numbers the tables and the records in them. schema.sql records it.
const format = 3

// oldestFormat has the same tables, and a subset of the kinds of record.
const oldestFormat = 2

// raiseFormat is part of each commit to tables of an older format, so that older programs
// refuse them from then on. A role that may not update chandler_format still commits.
var raiseFormat = statement{sql: fmt.Sprintf(`DO $$ BEGIN IF has_table_privilege('chandler_format', 'UPDATE') THEN
	UPDATE chandler_format SET format = %[1]d WHERE format < %[1]d; END IF; END $$`, format)}

//go:embed schema.sql
var schema string

const (
	// findTables returns the schemas on the search path that have the tables, in its order. It
	// reads the catalogue with the statement's snapshot, as the session's cache of names may
	// not yet know of a table that was made during a wait for a lock.
	findTables = `SELECT quote_ident(n.nspname) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE c.relname = 'chandler_format' AND n.nspname = ANY (current_schemas(false))
		ORDER BY array_position(current_schemas(false), n.nspname)`

	missingPermissions = `SELECT p || ' on ' || t, current_user::text
		FROM (VALUES ('chandler_commits', '{SELECT,INSERT,DELETE}'::text[]), ('chandler_records', '{SELECT,INSERT,UPDATE,DELETE}')) v (t, ps), unnest(ps) p
		WHERE NOT has_table_privilege(t, p)`

	// schemaLock is "chandler" in ASCII.
	schemaLock = 0x6368616e646c6572
)

// prepareTables makes the tables in the current schema if they are missing, confines the link to
// that schema, and checks that this role can use the tables.
func prepareTables(ctx context.Context, l *link, c store.Config) error {
	var currentSchema, tablesSchema string
	if err := l.repeatable(ctx, func() error {
		return l.send(ctx,
			statement{sql: "SELECT quote_ident(current_schema())", row: func(row [][]byte) { currentSchema = string(row[0]) }},
			statement{sql: findTables, row: func(row [][]byte) { tablesSchema = cmp.Or(tablesSchema, string(row[0])) }})
	}); err != nil {
		return err
	}
	switch {
	case tablesSchema != "" && tablesSchema != currentSchema:
		// Earlier releases used those tables, so new ones would hide their models.
		return invalid.Errorf("search_path has Chandler's tables in schema %[1]s, and not in the current schema %[2]s: "+
			"set search_path to %[1]s to use those tables, or to %[2]s alone to have separate ones", tablesSchema, currentSchema)
	case tablesSchema == "" && c.MustExist:
		return errors.NotFoundf("model %q", cmp.Or(c.Model.Name, store.DefaultModel))
	case currentSchema != "":
		l.searchPath = []byte(currentSchema)
	}
	if tablesSchema == "" {
		// One round trip, so that a process which stalls does not keep the others out.
		create := fmt.Sprintf("DO $do$ BEGIN PERFORM pg_advisory_xact_lock(%d); IF NOT EXISTS (%s) THEN EXECUTE $schema$%s$schema$; END IF; END $do$",
			schemaLock, findTables, schema)
		if err := l.send(ctx, begin, statement{sql: create}, commit); err != nil {
			return fmt.Errorf("making the tables: %w", err)
		}
	}
	return checkTables(ctx, l)
}

func checkTables(ctx context.Context, l *link) error {
	// The format comes alone, as another may have other tables.
	var stored int64
	if err := l.send(ctx, statement{
		sql: "SELECT coalesce(max(format), 0)::bigint FROM chandler_format",
		row: func(row [][]byte) { stored = fromBigint(row[0]) },
	}); err != nil {
		return err
	}
	if err := checkFormat(stored); err != nil {
		return err
	}
	var missing []string
	var role string
	err := l.send(ctx, statement{sql: missingPermissions, row: func(row [][]byte) { missing, role = append(missing, string(row[0])), string(row[1]) }})
	if err == nil && len(missing) > 0 {
		return errors.WithType(fmt.Errorf("role %q lacks permission: grant it %s", role, strings.Join(missing, ", ")), errors.Forbidden)
	}
	return err
}

func checkFormat(stored int64) error {
	switch {
	case stored > format:
		return errors.WithType(fmt.Errorf("the tables have format %d, which is newer than this program's %d: upgrade the program", stored, format), errors.NotSupported)
	case stored < oldestFormat:
		return errors.WithType(fmt.Errorf("the tables have the unknown format %d", stored), errors.NotSupported)
	}
	return nil
}

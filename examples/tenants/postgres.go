package main

import (
	"context"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/chandler-go/chandler/state"
)

// postgres tags a role with its comment. It needs a superuser, to compare passwords.
type postgres struct{ pool *pgxpool.Pool }

const tagPrefix = "chandler:"

// parseTag returns "" for text that is not a tag.
func parseTag(text string) state.UID {
	if uid, isTag := strings.CutPrefix(text, tagPrefix); isTag {
		return state.UID(uid)
	}
	return ""
}

func quoteName(name string) string { return pgx.Identifier{name}.Sanitize() }

// formatOwnerName is never the name of a login, since no tenant's name has an underscore.
func formatOwnerName(database string) string { return database + "_owner" }

// execute runs all the statements of a text in one transaction.
func (p postgres) execute(ctx context.Context, format string, args ...any) error {
	_, err := p.pool.Exec(ctx, fmt.Sprintf(format, args...))
	return err
}

// computeVerifier returns the SCRAM form of a password, which keeps that out of the server's log.
// The salt is the record's UID, so that the result can be compared with the stored one.
func computeVerifier(password state.Secret, salt state.UID) (string, error) {
	const iterations = 4096
	key, err := pbkdf2.Key(sha256.New, password.Reveal(), []byte(salt), iterations, sha256.Size)
	sign := func(text string) []byte {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(text))
		return mac.Sum(nil)
	}
	storedKey, encode := sha256.Sum256(sign("Client Key")), base64.StdEncoding.EncodeToString
	return fmt.Sprintf("SCRAM-SHA-256$%d:%s$%s:%s", iterations, encode([]byte(salt)), encode(storedKey[:]), encode(sign("Server Key"))), err
}

func (p postgres) readAccount(ctx context.Context, login Login, tag state.UID) (account accountState, _ error) {
	verifier, err := computeVerifier(login.Password, tag)
	if err != nil {
		return account, err
	}
	var comment string
	err = p.pool.QueryRow(ctx, `
		SELECT r.oid IS NOT NULL, coalesce(shobj_description(r.oid, 'pg_authid'), ''), coalesce(r.rolcanlogin AND r.rolpassword = $2, false)
		FROM (SELECT) AS one LEFT JOIN pg_authid r ON r.rolname = $1`,
		login.User, verifier).Scan(&account.exists, &comment, &account.acceptsLogin)
	account.tag = parseTag(comment)
	return account, err
}

// writeRole creates a role if there is none, and sets its options and its tag, in one transaction.
func (p postgres) writeRole(ctx context.Context, name, options string, tag state.UID) error {
	return p.execute(ctx, `
		DO $$ BEGIN CREATE ROLE %[1]s; EXCEPTION WHEN duplicate_object THEN END $$;
		ALTER ROLE %[1]s %[2]s;
		COMMENT ON ROLE %[1]s IS '%[3]s'`, quoteName(name), options, tagPrefix+tag)
}

func (p postgres) writeAccount(ctx context.Context, login Login, tag state.UID) error {
	verifier, err := computeVerifier(login.Password, tag)
	if err != nil {
		return err
	}
	return p.writeRole(ctx, login.User, "LOGIN PASSWORD '"+verifier+"'", tag)
}

// deleteAccount also ends the role's sessions, which could still use a retained database.
func (p postgres) deleteAccount(ctx context.Context, user string) error {
	if _, err := p.pool.Exec(ctx, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = $1", user); err != nil {
		return err
	}
	return p.execute(ctx, "DROP ROLE IF EXISTS %s", quoteName(user))
}

func (p postgres) getAddress(name string) Address {
	config := p.pool.Config().ConnConfig
	return Address{config.Host, strconv.Itoa(int(config.Port)), name}
}

func (p postgres) readDatabase(ctx context.Context, name, user string) (database databaseState, _ error) {
	var comment string
	err := p.pool.QueryRow(ctx, `
		SELECT o.oid IS NOT NULL, d.oid IS NOT NULL, coalesce(shobj_description(o.oid, 'pg_authid'), ''), coalesce(d.datdba = o.oid, false),
			coalesce(EXISTS (SELECT FROM pg_auth_members WHERE roleid = o.oid AND member = u.oid)
				AND EXISTS (SELECT FROM pg_db_role_setting WHERE setdatabase = d.oid AND setrole = u.oid)
				AND has_database_privilege(o.oid, d.oid, 'CONNECT') AND NOT has_database_privilege('public', d.oid, 'CONNECT'), false)
		FROM (SELECT) AS one
		LEFT JOIN pg_database d ON d.datname = $1 LEFT JOIN pg_roles o ON o.rolname = $2 LEFT JOIN pg_roles u ON u.rolname = $3`,
		name, formatOwnerName(name), user).Scan(&database.hasOwner, &database.exists, &comment, &database.isOwned, &database.isGranted)
	database.tag = parseTag(comment)
	return database, err
}

func (p postgres) writeOwner(ctx context.Context, name string, tag state.UID) error {
	return p.writeRole(ctx, formatOwnerName(name), "NOLOGIN", tag)
}

func (p postgres) createDatabase(ctx context.Context, name string) error {
	return p.execute(ctx, "CREATE DATABASE %s OWNER %s", quoteName(name), quoteName(formatOwnerName(name)))
}

func (p postgres) grantDatabase(ctx context.Context, name, user string) error {
	return p.execute(ctx, `
		REVOKE ALL ON DATABASE %[1]s FROM PUBLIC;
		GRANT ALL ON DATABASE %[1]s TO %[2]s;
		GRANT %[2]s TO %[3]s;
		ALTER ROLE %[3]s IN DATABASE %[1]s SET role TO %[2]s`, quoteName(name), quoteName(formatOwnerName(name)), quoteName(user))
}

func (p postgres) dropDatabase(ctx context.Context, name string) error {
	return p.execute(ctx, "DROP DATABASE IF EXISTS %s WITH (FORCE)", quoteName(name))
}

func (p postgres) dropOwner(ctx context.Context, name string) error {
	return p.execute(ctx, "DROP ROLE IF EXISTS %s", quoteName(formatOwnerName(name)))
}

package pgstore

import (
	stderrors "errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/invalid"
)

// PostgreSQL's error codes.
const (
	protocolViolation     = "08P01"
	invalidParameterValue = "22023"
	invalidAuthorization  = "28000"
	invalidPassword       = "28P01"
	noSuchDatabase        = "3D000"
	noSchemaToCreateIn    = "3F000"
	insufficientPrivilege = "42501"
	syntaxError           = "42601"
	undefinedObject       = "42704"
	cannotChangeParameter = "55P02"
	lockNotAvailable      = "55P03"
)

// sqlState is empty unless the error is the server's.
func sqlState(err error) string {
	if server, ok := stderrors.AsType[*pgconn.PgError](err); ok {
		return server.Code
	}
	return ""
}

// isModelLockTimeout is false for a timeout on a locked table, which no replica can free.
func isModelLockTimeout(err error) bool {
	server, ok := stderrors.AsType[*pgconn.PgError](err)
	return ok && server.Code == lockNotAvailable && strings.Contains(server.Where, "pg_advisory_xact_lock")
}

// isPoolerError has only text to go by, as PgBouncer gives every error the same code.
func isPoolerError(err error, text string) bool {
	return sqlState(err) == protocolViolation && strings.Contains(err.Error(), text)
}

// classifyOpenError gives a kind to an error of opening. Once a store is open, the same
// errors are all ErrUnavailable, so that it outlasts an administrator's mistake.
func classifyOpenError(err error) error {
	_, isConnectError := stderrors.AsType[*pgconn.ConnectError](err)
	switch code := sqlState(err); {
	case code == invalidPassword, code == invalidAuthorization, isPoolerError(err, "authentication failed"):
		return errors.WithType(err, errors.Unauthorized)
	case code == insufficientPrivilege, code == noSchemaToCreateIn:
		return errors.WithType(err, errors.Forbidden)
	case code == noSuchDatabase, isPoolerError(err, "no such database"):
		return errors.WithType(err, errors.NotFound)
	case isConnectError && slices.Contains([]string{invalidParameterValue, syntaxError, undefinedObject, cannotChangeParameter}, code),
		isPoolerError(err, "unsupported startup parameter"):
		return invalid.Errorf("the server rejects a setting in the URL's parameters or options: %w", err)
	case errors.Is(err, errors.NotFound), errors.Is(err, errors.Forbidden), errors.Is(err, errors.NotValid):
		return err
	}
	return unavailable(err)
}

// unavailable is the error of a call that did nothing.
func unavailable(err error) error {
	if err == nil || errors.Is(err, errors.NotSupported) {
		return err
	}
	return fmt.Errorf("%w: %w", backend.ErrUnavailable, err)
}

// newUnknownError drops the cause's kinds, each of which would imply that nothing was written.
func newUnknownError(cause error) error {
	return fmt.Errorf("%w: %s", backend.ErrUnknown, cause.Error())
}

package remote

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// ErrFenced is the kind of error for every call of a [Client] once a later process has opened a
// session under the same agent's name. That client never connects again.
const ErrFenced = store.ErrFenced

type errorKind struct {
	name  string
	value error
	// status is that of a request which is refused with this kind. Default: 503.
	status int
}

// errorKinds are the kinds that cross the transport.
var errorKinds = []errorKind{
	{"unauthorized", errors.Unauthorized, http.StatusUnauthorized},
	{"forbidden", errors.Forbidden, http.StatusForbidden},
	{"quotaLimitExceeded", errors.QuotaLimitExceeded, http.StatusTooManyRequests},
	{"fenced", store.ErrFenced, http.StatusConflict},
	{"sessionEnded", store.ErrSessionEnded, http.StatusGone},
	{"notValid", errors.NotValid, http.StatusBadRequest},
	{"notSupported", errors.NotSupported, http.StatusNotImplemented},
	{name: "notFound", value: errors.NotFound},
	{name: "alreadyExists", value: errors.AlreadyExists},
	{name: "notYetAvailable", value: errors.NotYetAvailable},
	{name: "timeout", value: errors.Timeout},
	{name: "notAlive", value: state.ErrNotAlive},
	{name: "closed", value: store.ErrClosed},
	{name: "dropped", value: store.ErrDropped},
	{name: "notLeader", value: store.ErrNotLeader},
	{name: "rolledBack", value: store.ErrRolledBack},
	{name: "unavailable", value: store.ErrUnavailable},
	{name: "unknown", value: store.ErrUnknown},
	{name: "conflict", value: backend.ErrConflict},
	{name: "noRoom", value: backend.ErrNoRoom},
}

// wireError is an error as it is sent. It has the kinds of the original under errors.Is.
type wireError struct {
	Message string   `json:"message"`
	Kinds   []string `json:"kinds"`
}

// encodeError returns nil for nil.
func encodeError(err error) *wireError {
	if err == nil {
		return nil
	}
	encoded := &wireError{Message: err.Error()}
	for _, kind := range errorKinds {
		if errors.Is(err, kind.value) {
			encoded.Kinds = append(encoded.Kinds, kind.name)
		}
	}
	return encoded
}

func (e *wireError) Error() string { return e.Message }

func (e *wireError) Is(target error) bool {
	return slices.ContainsFunc(errorKinds, func(kind errorKind) bool { return target == kind.value && slices.Contains(e.Kinds, kind.name) })
}

func getHTTPStatus(err error) int {
	for _, kind := range errorKinds {
		if kind.status != 0 && errors.Is(err, kind.value) {
			return kind.status
		}
	}
	return http.StatusServiceUnavailable
}

// newError returns an error of a kind whose text is not part of the message.
func newError(kind errors.ConstError, format string, args ...any) error {
	return errors.WithType(fmt.Errorf(format, args...), kind)
}

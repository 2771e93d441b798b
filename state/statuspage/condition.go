package statuspage

import (
	"strings"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/introspect"
)

// Condition is a status value and its message.
type Condition struct {
	Status  state.StatusValue `json:"status"`
	Message string            `json:"message"`
}

// NewCondition returns the value and the message of status.
func NewCondition(status state.Status) Condition {
	return Condition{Status: status.Value, Message: status.Message}
}

// Summary returns both as one line. It is not named String, because the types that embed
// a Condition would then print only that.
func (c Condition) Summary() string {
	if strings.HasPrefix(c.Message, string(c.Status)+" ") {
		return c.Message // This avoids "waiting: waiting for ...".
	}
	return state.Status{Value: c.Status, Message: c.Message}.String()
}

// Level returns the level of a row that shows the condition.
func (c Condition) Level() introspect.Level {
	switch c.Status {
	case state.StatusError, state.StatusBlocked:
		return introspect.Failing
	case state.StatusActive, state.StatusRunning, state.StatusAttached, state.StatusDetached, StatusReleased:
		return introspect.Fine
	}
	return introspect.Pending
}

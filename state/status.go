package state

import (
	"maps"
	"strconv"
	"strings"
	"time"
)

// StatusValue is a status in one word. It is empty until something is reported.
type StatusValue string

// Statuses of an application, its exposure and the operators.
const (
	StatusActive  StatusValue = "active"  // as the record says
	StatusWaiting StatusValue = "waiting" // on the way
	StatusBlocked StatusValue = "blocked" // lacks something that a person must give
	StatusError   StatusValue = "error"   // failing; the message has the cause
)

// Statuses of a unit or an operator, beside StatusBlocked and StatusError.
const (
	StatusAllocating  StatusValue = "allocating"  // not yet placed or started
	StatusMaintenance StatusValue = "maintenance" // started, and not ready
	StatusRunning     StatusValue = "running"     // ready
	StatusTerminated  StatusValue = "terminated"  // going, or gone
)

// Statuses of storage, beside StatusError.
const (
	StatusPending   StatusValue = "pending" // not yet made
	StatusAttaching StatusValue = "attaching"
	StatusAttached  StatusValue = "attached"
	StatusDetaching StatusValue = "detaching"
	StatusDetached  StatusValue = "detached"

	// Storage that has yet to grow can be used as it is. It is StatusBlocked if it never can.
	StatusGrowing         StatusValue = "growing"
	StatusAwaitingRestart StatusValue = "awaiting-restart" // it can grow once its unit has stopped
)

// Status is what a provisioner last saw of something.
type Status struct {
	Value   StatusValue       `json:"value,omitempty"`
	Message string            `json:"message,omitempty"`
	Data    map[string]string `json:"data,omitempty"`
	// Since is when the other fields last changed. Provisioners set it;
	// brokers need not.
	Since time.Time `json:"since,omitzero"`
}

// Equal compares everything but the time.
func (s Status) Equal(other Status) bool {
	return s.Value == other.Value && s.Message == other.Message && maps.Equal(s.Data, other.Data)
}

// String returns the value, and the message if there is one.
func (s Status) String() string {
	if s.Message == "" {
		return string(s.Value)
	}
	return string(s.Value) + ": " + s.Message
}

// maxMessage bounds what a cloud's error can put in every write of a record.
const maxMessage = 2048

// Clean returns the status with its message as one line of at most 2 KiB of valid
// text. Any State can store that unchanged, so it does not look new on every pass.
func (s Status) Clean() Status {
	if len(s.Message) > maxMessage {
		s.Message = s.Message[:maxMessage-3] + "..."
	}
	s.Message = strings.ReplaceAll(strings.TrimSpace(s.Message), "\n", "; ")
	s.Message = strings.ToValidUTF8(strings.ReplaceAll(s.Message, "\x00", ""), "?")
	return s
}

// Following returns the status with the time at which it began: now, unless it is
// the same as the one before.
func (s Status) Following(before Status, now time.Time) Status {
	switch {
	case s.Value == "":
		s.Since = time.Time{}
	case s.Equal(before) && !before.Since.IsZero():
		s.Since = before.Since
	default:
		s.Since = now.UTC()
	}
	return s
}

// Waiting returns a waiting status.
func Waiting(message string) Status { return Status{Value: StatusWaiting, Message: message} }

// WaitingFor returns a waiting status that names the first few of some things.
func WaitingFor(things []string) Status {
	const shown = 5
	if len(things) > shown {
		things = append(things[:shown-1:shown-1], strconv.Itoa(len(things)-shown+1)+" more")
	}
	last := len(things) - 1
	if last < 1 {
		return Waiting("waiting for " + strings.Join(things, ""))
	}
	return Waiting("waiting for " + strings.Join(things[:last], ", ") + " and " + things[last])
}

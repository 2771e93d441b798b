package broker

import (
	"context"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
)

// LogReader is a broker that has its units' output. That may hold secrets.
type LogReader interface {
	// Logs calls each with the lines of every unit of an application, and of its init
	// commands and operator, one line at a time and in order for each unit. A job's
	// lines stay after it has succeeded. If the function each fails, Logs returns that
	// error.
	//
	// It fails with NotFound if there is no such workload or unit, and for Previous if no
	// unit has had an earlier run. With Follow it goes on through restarts and new units,
	// and returns nil when ctx ends or the workload has gone.
	Logs(ctx context.Context, app state.Ref, options LogOptions, each func(LogLine) error) error
}

// LogOptions picks lines. The zero value asks for the last [DefaultTail] of each unit.
type LogOptions struct {
	// Unit is the ID of one unit. Default: all.
	Unit string `json:"unit,omitempty"`
	// Tail is how many of each unit's last lines to start with. Negative means all that
	// have been kept.
	Tail int `json:"tail,omitempty"`
	// Previous asks for the last run that has ended, as by a crash, and for no other.
	Previous bool `json:"previous,omitempty"`
	Follow   bool `json:"follow,omitempty"`
}

const (
	// DefaultTail is the default for LogOptions.Tail.
	DefaultTail = 100
	// MaxLogLine is the most bytes in a [LogLine]. A longer line comes in parts.
	MaxLogLine = 64 << 10
)

// Validate returns a NotValid error if the options cannot go together.
func (o LogOptions) Validate() error {
	if o.Previous && o.Follow {
		return invalid.Errorf("logs: a run that has ended cannot be followed")
	}
	return nil
}

// LogLine is one line of a unit's output, without its end. It may be any bytes.
type LogLine struct {
	Unit string
	Text string
}

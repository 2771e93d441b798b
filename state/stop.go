package state

import (
	"cmp"
	"slices"
	"time"

	"github.com/chandler-go/chandler/internal/invalid"
)

const (
	// DefaultGrace is the time that a unit has to stop, unless its spec or its
	// broker's configuration gives another.
	DefaultGrace = 10 * time.Second
	// MaxGrace is the longest that a spec can ask for.
	MaxGrace = 24 * time.Hour
)

// Stop says how a unit is asked to stop.
type Stop struct {
	// Signal is sent to the unit's main process. Default: TERM, or the one that
	// the unit's image names.
	Signal Signal `json:"signal,omitempty"`
	// Grace is the time from the signal until the unit is killed. A broker may
	// round it up to whole seconds. Default [DefaultGrace].
	Grace time.Duration `json:"grace,omitempty"`
}

// Signal is the name of a Unix signal, without "SIG". Its number differs between
// systems.
type Signal string

// The signals that can stop a unit.
const (
	SignalTerm  Signal = "TERM"
	SignalInt   Signal = "INT"
	SignalQuit  Signal = "QUIT"
	SignalHup   Signal = "HUP"
	SignalUsr1  Signal = "USR1"
	SignalUsr2  Signal = "USR2"
	SignalWinch Signal = "WINCH"
)

var stopSignals = []Signal{SignalTerm, SignalInt, SignalQuit, SignalHup, SignalUsr1, SignalUsr2, SignalWinch}

// OrTerm returns s, or TERM if s is empty.
func (s Signal) OrTerm() Signal { return cmp.Or(s, SignalTerm) }

func (s Stop) validate() error {
	switch {
	case !slices.Contains(stopSignals, s.Signal.OrTerm()):
		return invalid.Errorf("signal %q: must be one of %v", clip(string(s.Signal)), stopSignals)
	case s.Grace < 0 || s.Grace > MaxGrace:
		return invalid.Errorf("grace %v: must be from 0 to %.0fh", s.Grace, MaxGrace.Hours())
	}
	return nil
}

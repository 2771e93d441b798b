package state

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/chandler-go/chandler/internal/execlimit"
	"github.com/chandler-go/chandler/internal/invalid"
)

// This file has the parts of a spec that say when, and as whom, its units start.

const (
	// MaxNeeds is the most applications that one can need.
	MaxNeeds = 100
	// MaxInit is the most commands that can run before a unit's own.
	MaxInit = 20
	// MaxMinReady is the longest that a spec can ask a new unit to last.
	MaxMinReady = 24 * time.Hour
)

// User is who a unit runs as. The IDs are numbers, since a name means nothing outside
// one machine or image.
type User struct {
	UID uint32 `json:"uid"`
	GID uint32 `json:"gid"`
	// PrimaryGroup asks for the primary group of UID's account, in place of GID. GID must then
	// equal UID. It applies if there is no account, or the broker cannot read it, as in an image.
	PrimaryGroup bool `json:"primaryGroup,omitempty"`
}

// String returns the user as in "101:103", or as in "101" with PrimaryGroup.
func (u User) String() string {
	if u.PrimaryGroup {
		return fmt.Sprint(u.UID)
	}
	return fmt.Sprintf("%d:%d", u.UID, u.GID)
}

// UpdateOrder says whether an old unit stops before or after its successor starts.
// Empty means StartFirst, unless the spec has storage.
type UpdateOrder string

const (
	// StartFirst stops an old unit once its successor is running.
	StartFirst UpdateOrder = "start-first"
	// StopFirst starts a new unit once the one that it replaces has gone, so there are
	// never more than the scale.
	StopFirst UpdateOrder = "stop-first"
)

// StopsFirst reports whether an old unit must have gone before its successor starts.
func (s Spec) StopsFirst() bool { return s.Update == StopFirst || s.Job || len(s.Storage) > 0 }

// ValidateWith returns a NotValid error if a spec cannot have a scale, or be exposed.
func (s Spec) ValidateWith(scale int, exposed bool) error {
	switch {
	case s.Job && scale > 1:
		return invalid.Errorf("scale %d: must be 0 or 1 for a job", scale)
	case s.Job && exposed:
		return invalid.Errorf("a job cannot be exposed, since it ends")
	}
	return nil
}

func (s Spec) validateNeeds() error {
	if len(s.Needs) > MaxNeeds {
		return invalid.Errorf("needs: must have at most %d entries", MaxNeeds)
	}
	listed := make(map[string]bool, len(s.Needs))
	for _, need := range s.Needs {
		if err := ValidateApplicationName(need); err != nil {
			return within("needs", err)
		}
		if listed[need] {
			return invalid.Errorf("needs: %q must be listed once", need)
		}
		listed[need] = true
		if storage, found := s.findStorageWithVariableOf(need); found {
			return invalid.Errorf("needs: %q and the storage %q would both set %s; rename one", need, storage, StorageVariable(storage))
		}
	}
	return nil
}

// findStorageWithVariableOf returns the storage whose variable is also one of the need's.
// Valid names map to variables one to one, so the names can be compared directly.
func (s Spec) findStorageWithVariableOf(need string) (name string, found bool) {
	rest, isPrefixed := strings.CutPrefix(need+"-", "storage-")
	if !isPrefixed {
		return "", false
	}
	for _, name := range []string{rest + "host", rest + "port"} {
		if _, found := s.Storage[name]; found {
			return name, true
		}
	}
	return "", false
}

func (s Spec) validateInit() error {
	if len(s.Init) > MaxInit {
		return invalid.Errorf("init: must have at most %d commands", MaxInit)
	}
	if len(s.Init) == 0 {
		return nil
	}
	envSize := execlimit.MeasureEnv(s.Env, s.SecretEnv)
	for i, command := range s.Init {
		err := cmp.Or(validateCommand(command), execlimit.ValidateTotal(command, envSize))
		if len(command) == 0 {
			err = invalid.Errorf("command: must not be empty")
		}
		if err != nil {
			return fmt.Errorf("init %d: %w", i+1, err)
		}
	}
	return nil
}

func (u *User) validate() error {
	if u != nil && max(u.UID, u.GID) > math.MaxInt32 {
		return invalid.Errorf("user %s: each ID must be from 0 to %d", u, math.MaxInt32)
	}
	if u != nil && u.PrimaryGroup && u.GID != u.UID {
		return invalid.Errorf("user %d: with PrimaryGroup, GID must equal UID, and is %d", u.UID, u.GID)
	}
	return nil
}

func (s Spec) validateRollout() error {
	switch {
	case s.Update != "" && s.Update != StartFirst && s.Update != StopFirst:
		return invalid.Errorf("update %q: must be %s or %s", clip(string(s.Update)), StartFirst, StopFirst)
	case s.Update == StartFirst && s.StopsFirst():
		return invalid.Errorf("update: must not be %s with storage or for a job, where two copies must never overlap", StartFirst)
	case s.MinReady < 0 || s.MinReady > MaxMinReady:
		return invalid.Errorf("min-ready %v: must be from 0 to %.0fh", s.MinReady, MaxMinReady.Hours())
	case s.Job && (s.MinReady > 0 || s.Readiness != nil):
		return invalid.Errorf("a job must have no readiness or min-ready, since its exit status decides")
	}
	return nil
}

//go:build linux || darwin

package local

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/chandler-go/chandler/broker/local/internal/process"
	"github.com/chandler-go/chandler/internal/access"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
)

// preflightInterval is the time between two checks of a preflight.
const preflightInterval = time.Second

// runPreflight is the main loop of a unit that starts no process. It checks the storage and
// the programs of a stop-first successor, so that the predecessor does not stop in vain.
func (u *unit) runPreflight() {
	for u.ctx.Err() == nil {
		mounts, ok := u.awaitStorage()
		if !ok {
			return
		}
		err := u.checkPrograms(mounts)
		u.update(func(s *unitState) {
			s.status, s.phase, s.passed = state.Status{Value: state.StatusAllocating}, worker.Starting, err == nil
			if err != nil {
				s.status, s.lastError = state.Status{Value: state.StatusError, Message: err.Error()}, err.Error()
			}
		})
		select {
		case <-u.ctx.Done():
		case <-time.After(preflightInterval):
		}
	}
}

// checkPrograms changes no owner, since the old unit is still using the storage.
func (u *unit) checkPrograms(mounts []state.Mount) error {
	spec, command, err := u.prepare(nil, mounts)
	if err != nil {
		return err
	}
	if err := u.grantAccess(command.User, mounts); err != nil {
		return err
	}
	_, ownPath := spec.Env["PATH"]
	check := func(args []string, afterInit bool) error {
		c := command
		c.Args = args
		// An init command may yet make a program, though hardly on the host's own PATH.
		if afterInit && (ownPath || strings.Contains(args[0], "/")) {
			return nil
		}
		err := process.Check(c)
		closed, isClosed := errors.AsType[*access.ClosedError](err)
		if isClosed && slices.ContainsFunc(mounts, func(m state.Mount) bool { return access.Inside(m.Attachment.Path, closed.Path) }) {
			c.User = nil // The storage will be the user's by then.
			return process.Check(c)
		}
		return err
	}

	for i, args := range spec.Init {
		if err := check(args, i > 0); err != nil {
			return fmt.Errorf("init %d: %w", i+1, err)
		}
	}
	if err := check(spec.Command, len(spec.Init) > 0); err != nil {
		return err
	}
	for _, probe := range []*state.Probe{spec.Readiness, spec.Liveness} {
		if probe == nil || len(probe.Command) == 0 {
			continue
		}
		if err := check(probe.Command, len(spec.Init) > 0); err != nil {
			return fmt.Errorf("probe: %w", err)
		}
	}
	return nil
}

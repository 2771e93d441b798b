//go:build linux || darwin

package local

import (
	"fmt"
	"time"

	"github.com/chandler-go/chandler/broker/local/internal/process"
)

// runInit runs the spec's init commands in order. It is not ok if one fails, or the unit
// is retired. What a command leaves running is stopped before the next starts.
func (a *attempt) runInit() (_ ending, ok bool) {
	u := a.unit
	for i, args := range a.spec.Init {
		if u.ctx.Err() != nil {
			break
		}
		activity := fmt.Sprintf("running init %d of %d (%s)", i+1, len(a.spec.Init), args[0])
		a.announce(activity)
		command := a.command
		command.Args = args
		p, err := u.broker.runner.Start(command)
		if err != nil {
			return ending{cause: fmt.Sprintf("init %d: %v", i+1, err)}, false
		}
		err = u.awaitInit(p, activity)
		u.end(p, func() {})
		if err != nil {
			return ending{cause: fmt.Sprintf("init %d (%s): %v", i+1, args[0], err), started: true, status: p.Status()}, false
		}
	}
	return ending{}, u.ctx.Err() == nil
}

// awaitInit returns the result of an init command, or nil if the unit is retired first. After
// StartTimeout the unit shows an error, and the command runs on.
func (u *unit) awaitInit(p *process.Process, activity string) error {
	timeout := u.broker.config.StartTimeout
	for expired := time.After(timeout); ; {
		select {
		case <-p.Exited():
			return p.Err()
		case <-u.ctx.Done():
			return nil
		case <-expired:
			status := u.newErrorStatus(fmt.Sprintf("after %v, still %s", timeout, activity))
			u.update(func(s *unitState) { s.status = status })
		}
	}
}

package host

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/statuspage"
	"github.com/chandler-go/chandler/state/store"
)

// Operator is the status of the model's agent.
type Operator struct {
	Condition
	// Address is where the agent serves its health.
	Address string `json:"address"`
	// Data is what else the broker says, such as a process ID.
	Data map[string]string `json:"data,omitempty"`
	// APIAddresses are those at which the agent must log in.
	APIAddresses []string `json:"apiAddresses"`
	// Authenticated says that an agent with those addresses has recently logged in to
	// this process or another replica, with a password that is still accepted.
	Authenticated bool `json:"authenticated"`
	// Logins and FailedLogins count from the start of this process.
	Logins       int `json:"logins"`
	FailedLogins int `json:"failedLogins"`

	stale bool
}

func (o *Operator) isLive() bool { return o.Status == state.StatusRunning && o.Authenticated }

// describeWait returns "" if the agent is live, or there is none.
func (o *Operator) describeWait() string {
	switch {
	case o == nil || o.isLive():
		return ""
	case o.Status == state.StatusRunning:
		return "model operator: " + o.describeLogin()
	}
	return "model operator: " + o.Summary()
}

func (op *operator) getStatus(ctx context.Context) (*Operator, error) {
	record, _, err := op.records.ModelOperator().ModelOperator(ctx)
	if err != nil {
		return nil, err
	}
	logins := op.logins.read()
	shown := &Operator{APIAddresses: getAdvertised(record), Logins: logins.successCount, FailedLogins: logins.failureCount}
	if !logins.at.IsZero() && time.Since(logins.at) < loginValidity && slices.Equal(logins.addresses, shown.APIAddresses) {
		// This comes after the record, so a finished rotation needs the new password.
		if shown.Authenticated, err = op.records.ModelOperator().CheckPassword(ctx, logins.password); err != nil && !errors.Is(err, store.ErrRolledBack) {
			return nil, err
		}
	}
	if op.shared && !shown.Authenticated {
		last, err := storedLogin.Get(ctx, op.records)
		if err != nil {
			return nil, err
		}
		shown.Authenticated = last.confirms(record, loginValidity)
	}

	if report := record.Report; report.Stale || report.Generation != record.Generation {
		shown.Condition, shown.stale = Condition{Status: state.StatusWaiting, Message: "waiting for the operator provisioner"}, report.Stale
	} else {
		shown.Condition, shown.Address, shown.Data = statuspage.NewCondition(report.Status), report.Address, report.Status.Data
	}
	return shown, nil
}

// describeLogin says whether the agent has logged in.
func (o *Operator) describeLogin() string {
	if o.Authenticated {
		return "logged in"
	}
	return "waiting for a login at " + strings.Join(o.APIAddresses, ", ")
}

// diffOperator returns the lines of current that previous lacks.
func diffOperator(previous, current *Operator) []string {
	previousLines := previous.formatLines()
	return slices.DeleteFunc(current.formatLines(), func(line string) bool { return slices.Contains(previousLines, line) })
}

func (o *Operator) formatLines() []string {
	if o == nil {
		return nil
	}
	lines := []string{formatUnit(Unit{ID: "model operator", Condition: o.Condition, Address: o.Address, Data: o.Data})}
	if o.Status == state.StatusRunning {
		lines = append(lines, "model operator: "+o.describeLogin())
	}
	return lines
}

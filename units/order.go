package units

import (
	"context"
	"slices"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
)

// This file has the waits for other applications. State says what they are for.

// awaitNeeds holds back only a first start, so a need that fails later changes nothing.
func (d driver) awaitNeeds(ctx context.Context, p *pass) (provision.Action, error) {
	have, _, err := d.find(ctx, p)
	started := succeeded(p) || isCurrentRun(p.Spec, have.Succeeded) ||
		slices.ContainsFunc(have.Units, func(unit state.Unit) bool { return unit.Status.Value != state.StatusTerminated })
	if err != nil || started {
		return provision.Ensure, err
	}
	observe(p, have)
	return wait(p, state.WaitingFor(p.Spec.StartAfter)), nil
}

func (d driver) awaitDependants(ctx context.Context, p *pass) (provision.Action, error) {
	have, _, err := d.find(ctx, p)
	if err != nil {
		return provision.Skip, err
	}
	observe(p, have)
	return wait(p, state.Waiting(state.WaitingFor(p.Spec.StopAfter).Message+" to stop")), nil
}

func wait(p *pass, status state.Status) provision.Action {
	keepApplied(p)
	if p.Status = status; p.Report.Stale || !status.Equal(p.Report.Status) {
		p.Logger().Info(status.Message, "application", p.Ref.Name)
	}
	return provision.Wait
}

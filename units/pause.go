package units

import (
	"context"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
)

// pause is what is remembered of a paused application.
type pause struct {
	// restoring lasts until the units that were missing are running.
	restoring bool
	// seen says that this provisioner has looked at the application during the pause.
	seen bool
}

// leftAlone reports whether a paused application needs only its report, which it then sets.
//
// A workload that is missing at the first look has ended with an earlier process, or was
// never made. It is brought up, as is a unit that is waiting for its storage to be made or grown.
func (d driver) leftAlone(ctx context.Context, p *pass) (bool, error) {
	if !p.Spec.Paused {
		if p.Remembers() {
			*provision.Remember[pause](p) = pause{}
		}
		return false, nil
	}
	have, found, err := d.find(ctx, p)
	if err != nil {
		return false, err
	}
	memory, report := provision.Remember[pause](p), p.Report
	switch {
	case !memory.seen && (!found || awaitsStorage(p, have)), len(p.Spec.Suspended) > 0:
		memory.restoring = true
	case report.Generation == p.Generation && report.Status.Value == state.StatusActive && !report.Stale:
		memory.restoring = false
	}
	if memory.seen = true; memory.restoring {
		return false, nil
	}
	if observe(p, have); !found && !succeeded(p) {
		p.Status = state.Waiting("the workload has gone, and is not made again while it is paused")
	} else if found && have.Generation != p.Generation && p.Status.Value == state.StatusWaiting {
		p.Status = state.Waiting("changes are waiting, since it is paused")
	}
	if settling := p.Settling(); settling > 0 {
		keepApplied(p)
		p.RequeueAfter(settling)
	}
	return true, nil
}

// awaitsStorage reports whether a unit is missing, and cannot start until it is given its mounts.
func awaitsStorage(p *pass, have broker.WorkloadStatus) bool {
	return len(have.Units) < p.Spec.Scale && len(p.Spec.Mounts) < p.Spec.Scale*len(p.Spec.Spec.Storage)
}

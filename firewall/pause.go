package firewall

import (
	"context"

	"github.com/chandler-go/chandler/state"
)

// leftAlone reports whether a paused application needs only its report, which it then sets.
// An exposure that has not been made as the record says is never left alone, since that may
// narrow it, or while a wider call may yet land. Nor is one that is missing at the first
// look, as it has ended with an earlier process.
func (d driver) leftAlone(ctx context.Context, p *pass) (bool, error) {
	memory, report := remembered(p), p.Report
	gone := report.Status.Equal(goneWhilePaused)
	if !p.Spec.Paused || report.Generation != p.Generation || report.Status.Value != state.StatusActive && !gone || !memory.lateUntil.IsZero() {
		return false, nil
	}
	exposed, err := d.Exists(d.withFootprint(ctx, p), p.Ref)
	switch first := !memory.looked && memory.tried == nil; {
	case err != nil:
		return false, err
	case exposed && gone, !exposed && first:
		return false, nil
	case exposed:
		p.Status = report.Status
	default:
		p.Status, p.Observed.endpoints = goneWhilePaused, nil
	}
	memory.looked = true
	return true, nil
}

var goneWhilePaused = state.Waiting("the exposure has gone, and is not made again while it is paused")

package firewall

import (
	"cmp"
	"context"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
)

// This file keeps footprints for a broker that is a Planner.

func hasFootprint(o observed) bool { return o.footprint != "" && o.footprint != state.NoFootprint }

// footprint is what State was last given, or none for a record that no provisioner
// has acted on.
func (d driver) footprint(p *pass) state.Footprint {
	if d.planner == nil {
		return "" // Another broker's footprint would not cover what this one makes.
	}
	footprint := cmp.Or(p.Observed.footprint, remembered(p).footprint)
	if footprint == "" && len(p.Holds) == 0 && p.Report.Status.Value == "" {
		return state.NoFootprint
	}
	return footprint
}

// planFootprint has the footprint of the calls that follow stored before the hold,
// since a hold with no footprint may stand for anything.
func (d driver) planFootprint(ctx context.Context, p *pass) {
	if p.Observed.footprint = d.footprint(p); d.planner == nil {
		return
	}
	kept, record := remembered(p), p.Spec
	record.Report.Footprint = p.Observed.footprint
	p.Observed.footprint = d.planner.ExposureFootprint(ctx, p.Ref, record, p.Settling() == 0)
	// A State that drops it must not be written on every pass.
	p.Report.Observed.footprint = cmp.Or(p.Report.Observed.footprint, kept.footprint)
}

// withFootprint is for a call that follows the plan, whose footprint is stored.
func (d driver) withFootprint(ctx context.Context, p *pass) context.Context {
	if d.planner == nil {
		return ctx
	}
	kept := remembered(p)
	kept.footprint = d.footprint(p)
	return broker.WithFootprint(ctx, kept.footprint)
}

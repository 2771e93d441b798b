//go:build linux || darwin

package local

import (
	"cmp"
	"context"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/internal/features"
	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// WatchWorkloads names each application, and again when its status changes.
func (b *Broker) WatchWorkloads(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return b.workloadEvents.Watch(ctx, sink, func() []state.Ref {
		return refs(b, b.applications, func(a *application) state.Ref { return a.ref })
	})
}

// Workload describes an application's processes.
func (b *Broker) Workload(ctx context.Context, ref state.Ref) (_ broker.WorkloadStatus, found bool, _ error) {
	if err := b.enter(ctx); err != nil {
		return broker.WorkloadStatus{}, false, err
	}
	defer b.mu.Unlock()
	app := b.applications[ref.Name]
	if app == nil || app.ref != ref {
		return broker.WorkloadStatus{}, false, nil
	}
	return app.status(), true, nil
}

// Supports implements broker.Supporter.
func (b *Broker) Supports(feature broker.Feature) bool {
	return features.IsKnown(feature)
}

// EnsureWorkload starts, stops and replaces units until they match, and does not
// wait for them. A spec or an operator with no command is NotSupported, as are a
// scale above MaxUnits, a need whose first or referenced port is not TCP, and a user other than the
// host's unless that is root on Linux. A scale that only fits once other applications
// shrink is QuotaLimitExceeded.
func (b *Broker) EnsureWorkload(ctx context.Context, w broker.Workload) error {
	if err := b.checkWorkload(w); err != nil {
		return err
	}
	if w.Stable != nil && !canRollBack(w) {
		w.Stable = nil
	}
	if err := b.enter(ctx); err != nil {
		return err
	}
	defer b.mu.Unlock()

	app, others := b.applications[w.Application.Name], b.wanted
	if app != nil {
		if app.ref != w.Application || app.removed {
			return kindErrorf(errors.NotYetAvailable, "an earlier application named %q has not gone yet", app.ref.Name)
		}
		others -= app.scale
	}
	if others+w.Scale > b.config.MaxUnits {
		return kindErrorf(errors.QuotaLimitExceeded,
			"scale %d: this machine runs at most %d units, and other applications have %d", w.Scale, b.config.MaxUnits, others)
	}
	if err := b.checkNumberedPorts(w.Spec); err != nil {
		return err
	}
	var stableNeeds needAddresses
	needs, err := b.openNeeds(w.Spec, w.Needs)
	if err == nil && w.Stable != nil {
		stableNeeds, err = b.openNeeds(w.Stable.Spec, w.Stable.Needs)
	}
	if err != nil {
		b.needs.closeUnused()
		return err
	}
	if app == nil {
		if err := b.claimLogs(w.Application); err != nil {
			// Units can run without logs, as they must on a full disk.
			b.config.Logger.Warn("cannot prepare logs", "application", w.Application.Name, "error", err)
		}
		app = newApplication(b, w.Application)
		b.applications[app.ref.Name] = app
		b.routeNeed(app.ref.Name)
	}
	b.wanted = others + w.Scale
	app.applyWorkload(w, needs, stableNeeds)
	return nil
}

func (b *Broker) checkWorkload(w broker.Workload) error {
	if err := w.Validate(); err != nil {
		return err
	}
	switch {
	case len(w.Spec.Command) == 0:
		return kindErrorf(errors.NotSupported, "spec: must have a command, since the local broker runs no images")
	case w.Spec.Operator != nil && len(w.Spec.Operator.Command) == 0:
		return kindErrorf(errors.NotSupported, "operator: must have a command, since the local broker runs no images")
	case w.Scale > b.config.MaxUnits:
		return kindErrorf(errors.NotSupported, "scale %d: this machine runs at most %d units", w.Scale, b.config.MaxUnits)
	case w.Spec.Job && w.Run == 0:
		return invalid.Errorf("a job must have a Run")
	}
	return cmp.Or(checkNeeds(w.Needs), checkUser(w.Spec.User))
}

// canRollBack reports whether this broker can run w.Stable beside w.Spec. A stable revision
// that it cannot run must not block the edit that replaces it.
func canRollBack(w broker.Workload) bool {
	stable := w.Stable.Spec
	return !w.Spec.Job && !stable.Job && len(stable.Command) > 0 && checkNeeds(w.Stable.Needs) == nil && checkUser(stable.User) == nil
}

// DeleteWorkload drains and stops an application's processes. It says gone once
// they have all exited and the logs are removed.
func (b *Broker) DeleteWorkload(ctx context.Context, ref state.Ref) (gone bool, _ error) {
	if err := b.enter(ctx); err != nil {
		return false, err
	}
	defer b.mu.Unlock()
	if app := b.applications[ref.Name]; app != nil && app.ref == ref {
		b.wanted -= app.scale
		app.remove()
		if b.applications[ref.Name] != nil {
			return false, nil
		}
	}
	// There may be logs and needs from before a restart of the host.
	if b.applications[ref.Name] == nil {
		b.needs.setDependant(ref.Name, nil)
	}
	b.routes.removeService(ref)
	err := b.removeLogs(ref)
	return err == nil, err
}

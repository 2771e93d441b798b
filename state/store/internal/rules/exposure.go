package rules

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/chandler-go/chandler/state"
)

// ExposureEdit is a desired exposure that may not apply yet. It is never modified in place.
type ExposureEdit struct {
	Exposure *state.Exposure `json:"exposure,omitempty"`
}

// DesiredExposure returns the exposure that the host last wrote.
func (app *Application) DesiredExposure() *state.Exposure {
	if edit := cmp.Or(app.Paused, app.Deferred); edit != nil {
		return edit.Exposure
	}
	return app.Exposure
}

// isExposureDeferred reports whether the desired exposure may be meant for other ports than
// the broker has, so that applying it could open a private port.
func (app *Application) isExposureDeferred() bool {
	return app.Pending != nil || len(app.WorkloadHolds) > 0 && app.LastWorkloadReport().Applied < app.PortsChangedAt
}

// setExposure records desired in a copy of a row that already has its desired revision. While
// the row is paused or the exposure is deferred, only what narrows the exposure applies.
func (app *Application) setExposure(desired *state.Exposure) {
	next, desiredSpec := desired, app.Desired().Spec
	app.Deferred = nil
	switch {
	case app.Paused != nil:
		app.Paused = &ExposureEdit{desired}
	case app.isExposureDeferred() && !app.Exposure.Equal(desired):
		app.Deferred = &ExposureEdit{desired}
	}
	if app.Paused != nil || app.Deferred != nil {
		next = intersectExposures(app.Exposure, desired, app.Spec, desiredSpec)
		if next != nil && !next.Equal(desired) && !hasSamePorts(app.Spec, desiredSpec) {
			pinTargets(next, app.Spec)
		}
	}
	app.applyExposure(next)
}

func (app *Application) applyExposure(next *state.Exposure) {
	if !app.Exposure.Equal(next) {
		app.ExposureGeneration++
		app.Exposure = next
	}
}

// updateExposure closes an application whose removal is pending, and applies a deferred
// exposure once it may.
func (app *Application) updateExposure() {
	if app.RemovalPending {
		app.setExposure(nil)
	}
	if app.Deferred != nil && (!app.isExposureDeferred() || app.Exposure.Equal(app.Deferred.Exposure)) {
		app.applyExposure(app.Deferred.Exposure)
		app.Deferred = nil
	}
}

// isWaitingForFirewall reports whether the pending revision changes the ports while the cloud
// may still have an earlier exposure, whose default targets would then move to the new ports.
func (app *Application) isWaitingForFirewall() bool {
	report := app.LastFirewallReport()
	isApplied := report.Generation == app.ExposureGeneration && (app.Exposure != nil || report.Status.Value == "")
	return len(app.FirewallHolds) > 0 && len(app.WorkloadHolds) > 0 && app.ExposureGeneration > 1 && !isApplied && !hasSamePorts(app.Spec, app.Pending.Spec)
}

// hasSamePorts is true if either spec is nil, because no unit has run a nil spec.
func hasSamePorts(a, b *state.Spec) bool {
	return a == nil || b == nil || slices.Equal(a.Ports, b.Ports)
}

// pinTargets makes e, which is a copy, name the ports of spec that its defaults lead to.
func pinTargets(e *state.Exposure, spec *state.Spec) {
	if e.Hostname != "" {
		e.Target = resolveTarget(e, state.ExposedPort{Target: e.Target}, spec)
		return
	}
	ports := slices.Clone(listOpenPorts(e, spec))
	for i, port := range ports {
		ports[i].Target = resolveTarget(e, port, spec)
	}
	e.Ports = ports
}

// deferFormat2Exposure is for a row of format 2, which applied an exposure ahead of its revision.
// It leaves open only the ports that lead to the same target in both revisions.
func (app *Application) deferFormat2Exposure() {
	desired, pendingSpec := app.Exposure, app.Pending.Spec
	if desired != nil && !hasSamePorts(app.Spec, pendingSpec) && (app.ExposureAhead || !opensAllPorts(desired)) {
		pinned := *desired
		pinTargets(&pinned, pendingSpec)
		app.Deferred = &ExposureEdit{desired}
		app.applyExposure(intersectExposures(desired, &pinned, app.Spec, pendingSpec))
	}
	app.ExposureAhead = false
}

// intersectExposures returns what both exposures allow, or nil if that is nothing. Annotations,
// options and the certificate come from desired, because any of them may be a restriction.
func intersectExposures(current, desired *state.Exposure, currentSpec, desiredSpec *state.Spec) *state.Exposure {
	if current == nil || desired == nil || current.Service != desired.Service ||
		current.Target != desired.Target && !isDropped(current, state.ExposedPort{Target: current.Target}, currentSpec, desiredSpec) {
		return nil
	}
	both := *current
	both.Annotations, both.Options, both.TLSSecret = desired.Annotations, desired.Options, cmp.Or(desired.TLSSecret, current.TLSSecret)
	var overlaps [4]bool
	both.Hostname, overlaps[0] = selectNarrower(current.Hostname, desired.Hostname, coversHostname)
	both.Path, overlaps[1] = selectNarrower(current.Path, desired.Path, coversPath)
	both.Sources, overlaps[2] = intersectSources(current.Sources, desired.Sources)
	both.Ports, overlaps[3] = intersectPorts(current, listOpenPorts(current, currentSpec), listOpenPorts(desired, desiredSpec), currentSpec, desiredSpec)
	if slices.Contains(overlaps[:], false) {
		return nil
	}
	return &both
}

func selectNarrower[T any](current, desired T, covers func(outer, inner T) bool) (_ T, overlap bool) {
	if covers(desired, current) {
		return current, true
	}
	return desired, covers(current, desired)
}

func coversHostname(outer, inner string) bool {
	_, parent, _ := strings.Cut(inner, ".")
	return outer == inner || outer == "*."+parent
}

func coversPath(outer, inner string) bool {
	return strings.HasPrefix(inner+"/", strings.TrimSuffix(outer, "/")+"/")
}

func coversRange(outer, inner netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
}

func intersectSources(current, desired []netip.Prefix) (both []netip.Prefix, overlap bool) {
	if len(current) == 0 || len(desired) == 0 {
		return slices.Concat(current, desired), true
	}
	for _, a := range current {
		for _, b := range desired {
			if common, overlap := selectNarrower(a, b, coversRange); overlap && !slices.Contains(both, common) {
				both = append(both, common)
			}
		}
	}
	return both, len(both) > 0
}

// opensAllPorts reports whether e, which may be nil, takes its ports from the spec.
func opensAllPorts(e *state.Exposure) bool {
	return e != nil && len(e.Ports) == 0 && e.Hostname == "" && e.Service == ""
}

// listOpenPorts returns nil for a hostname, and for ports that are unknown.
func listOpenPorts(e *state.Exposure, spec *state.Spec) []state.ExposedPort {
	if !opensAllPorts(e) || spec == nil {
		return e.Ports
	}
	ports := []state.ExposedPort{}
	for _, port := range spec.Ports {
		ports = append(ports, state.ExposedPort{Number: port.Number, Protocol: port.Protocol})
	}
	return ports
}

// resolveTarget returns the port that an exposed port forwards to, or zero if that is unknown.
func resolveTarget(e *state.Exposure, port state.ExposedPort, spec *state.Spec) (target uint16) {
	if port.Target != 0 || e.Service != "" || spec == nil {
		return port.Target
	}
	for _, own := range spec.Ports {
		if own.Protocol.OrTCP() == port.Protocol.OrTCP() && (target == 0 || own.Number == port.Number) {
			target = own.Number
		}
	}
	return target
}

// isDropped reports whether port leads to one that the desired spec no longer has. A new target
// then follows that port's move and makes nothing private, so the old units stay reachable.
func isDropped(e *state.Exposure, port state.ExposedPort, running, desired *state.Spec) bool {
	target := resolveTarget(e, port, running)
	return e.Service == "" && desired != nil && !slices.ContainsFunc(desired.Ports, func(p state.Port) bool { return p.Number == target })
}

// intersectPorts returns the Ports for an exposure of the running spec.
func intersectPorts(e *state.Exposure, current, desired []state.ExposedPort, running, desiredSpec *state.Spec) (both []state.ExposedPort, overlap bool) {
	switch {
	case desired == nil:
		return e.Ports, true
	case current == nil:
		return desired, true
	}
	both = slices.DeleteFunc(slices.Clone(current), func(a state.ExposedPort) bool {
		return !slices.ContainsFunc(desired, func(b state.ExposedPort) bool {
			return a.Number == b.Number && a.Protocol.OrTCP() == b.Protocol.OrTCP() &&
				(resolveTarget(e, a, running) == resolveTarget(e, b, running) || isDropped(e, a, running, desiredSpec))
		})
	})
	if len(both) == len(current) {
		return e.Ports, true
	}
	return both, len(both) > 0
}

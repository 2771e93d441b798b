//go:build linux || darwin

package local

import (
	"maps"
	"slices"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/local/internal/proxy"
	"github.com/chandler-go/chandler/state"
)

// This file decides which of a unit's ports a listener leads to. An exposure is written for
// the current revision, so its defaults must not select a private port of an earlier one.

// firstPortRoute leads to whichever port each unit declares first, so a change of that
// port changes nothing for a dependant.
var firstPortRoute = proxy.Route{}

// supersededRoutes is the routing of a template whose ports differ from the current
// revision's. It is never modified in place.
type supersededRoutes struct {
	currentPorts []state.Port
	// byExposure has what each exposure led to when the template's ports were last current.
	byExposure map[string]portTargets
}

func declaresTCP(ports []state.Port, number uint16) bool {
	return slices.Contains(ports, state.Port{Number: number, Protocol: state.TCP})
}

// resolveRoute returns the declared port at which units of t serve route, or zero if they
// do not. It must not take the broker's mutex, which is held while a listener closes.
func (t *template) resolveRoute(route proxy.Route) (declared uint16) {
	ports := t.spec.Ports
	if route == firstPortRoute {
		if len(ports) == 0 || ports[0].Protocol != state.TCP {
			return 0
		}
		return ports[0].Number
	}
	exposure := state.Exposure{Ports: []state.ExposedPort{{Number: route.Number, Target: route.Asked}}}
	if resolved, err := broker.ResolvePorts(exposure, ports); err == nil {
		declared = resolved[0].Target
	}
	superseded := t.superseded.Load()
	if superseded == nil {
		return declared
	}
	exposed := superseded.byExposure[route.Exposure]
	switch previous := exposed[route.Number]; {
	case slices.Contains(slices.Collect(maps.Values(exposed)), declared):
		return declared
	case previous != 0 && !declaresTCP(superseded.currentPorts, previous):
		return previous // The port has been renumbered.
	case declaresTCP(ports, route.Target):
		return route.Target
	}
	return 0
}

// updateRoutes is called when the current or the stable revision changes. It needs the mutex.
func (a *application) updateRoutes() {
	currentPorts := a.template.spec.Ports
	templates := a.listTemplates()
	a.broker.routes.supersede(a.ref, currentPorts, func(ports []state.Port) bool {
		return slices.ContainsFunc(templates, func(t *template) bool { return slices.Equal(t.spec.Ports, ports) })
	})
	for _, t := range templates {
		if slices.Equal(t.spec.Ports, currentPorts) {
			t.superseded.Store(nil)
		} else {
			t.superseded.Store(&supersededRoutes{currentPorts, a.broker.routes.findSuperseded(a.ref, t.spec.Ports)})
		}
	}
}

// resolveExposure returns the ports that e opens for the application. Until a rollout completes,
// a port that only the stable revision declares stays open if it was open. It needs the mutex.
func (a *application) resolveExposure(e *exposure) ([]state.ExposedPort, error) {
	ports, err := broker.ResolvePorts(e.want, a.template.spec.Ports)
	if a.stable == nil || a.stable.superseded.Load() == nil {
		return ports, err
	}
	exposed := a.stable.superseded.Load().byExposure[e.ref.Name]
	wasClosed := func(port state.ExposedPort) bool { return exposed[port.Number] != port.Target }
	stablePorts, stableErr := broker.ResolvePorts(e.want, a.stable.spec.Ports)
	switch {
	case err != nil && stableErr == nil && !slices.ContainsFunc(stablePorts, wasClosed):
		return stablePorts, nil
	case err == nil && len(e.want.Ports) == 0:
		for _, port := range stablePorts {
			if port.Protocol == state.TCP && !wasClosed(port) && !declaresTCP(a.template.spec.Ports, port.Number) {
				ports = append(ports, port)
			}
		}
	}
	return ports, err
}

package broker

import (
	"slices"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
)

// ResolvePorts fills in the defaults of an exposure's ports from those of its
// service. For a hostname it returns one port, with only Protocol and Target.
// The error is NotValid if the service has no port to match.
func ResolvePorts(e state.Exposure, service []state.Port) ([]state.ExposedPort, error) {
	ports := slices.Clone(e.Ports)
	switch {
	case e.Hostname != "":
		ports = []state.ExposedPort{{Target: e.Target}}
	case len(ports) == 0 && len(service) == 0:
		return nil, invalid.Errorf("exposure: the service has no ports")
	case len(ports) == 0:
		for _, p := range service {
			ports = append(ports, state.ExposedPort{Number: p.Number, Protocol: p.Protocol})
		}
	}
	for i := range ports {
		p := &ports[i]
		p.Protocol = p.Protocol.OrTCP()
		var offered []uint16
		for _, s := range service {
			if s.Protocol.OrTCP() == p.Protocol {
				offered = append(offered, s.Number)
			}
		}
		switch {
		case len(offered) == 0:
			return nil, invalid.Errorf("exposure: the service has no %s port", p.Protocol)
		case p.Target == 0 && slices.Contains(offered, p.Number):
			p.Target = p.Number
		case p.Target == 0:
			p.Target = offered[0]
		case !slices.Contains(offered, p.Target):
			return nil, invalid.Errorf("exposure: target %d/%s: must be one of the service's ports", p.Target, p.Protocol)
		}
	}
	return ports, nil
}

//go:build linux || darwin

package local

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/broker/local/internal/proxy"
	"github.com/chandler-go/chandler/state"
)

// This file gives each need a loopback port. Its methods need the broker's mutex.

// needAddresses has the loopback port for each port of a need that a revision uses.
type needAddresses map[needKey]uint16

func checkNeeds(needs []state.Need) error {
	for _, need := range needs {
		if need.Port.Number != 0 && need.Port.Protocol.OrTCP() != state.TCP {
			return kindErrorf(errors.NotSupported, "needs: the first port of %q is %s, and the local broker passes on only TCP", need.Name, need.Port)
		}
	}
	return nil
}

// checkNumberedPorts refuses a reference in spec to a port that its need declares, but not as TCP.
func (b *Broker) checkNumberedPorts(spec state.Spec) error {
	for _, reference := range spec.FindNeedPorts() {
		need := b.applications[reference.Application]
		if need == nil || declaresTCP(need.template.spec.Ports, reference.Port) {
			continue
		}
		for _, port := range need.template.spec.Ports {
			if port.Number == reference.Port {
				return kindErrorf(errors.NotSupported, "$(%s): port %s of %q is not TCP, and the local broker passes on only TCP", reference.Variable, port, reference.Application)
			}
		}
	}
	return nil
}

// openNeeds opens a loopback port, if none is open, for the first port of each need and for
// each numbered port that spec refers to.
func (b *Broker) openNeeds(spec state.Spec, needs []state.Need) (needAddresses, error) {
	var keys []needKey
	for _, need := range needs {
		if need.Port.Number != 0 {
			keys = append(keys, needKey{name: need.Name})
		}
	}
	for _, reference := range spec.FindNeedPorts() {
		keys = append(keys, needKey{reference.Application, reference.Port})
	}
	addresses := needAddresses{}
	for _, key := range keys {
		p := b.needs.byKey[key]
		if p == nil {
			p = &needPort{}
			b.needs.byKey[key] = p
		}
		if p.listener == nil {
			if err := b.openNeed(key.name, p); err != nil {
				return nil, fmt.Errorf("needs: %q: %w", key.name, err)
			}
			b.routeNeed(key.name)
		}
		addresses[key] = p.Port
	}
	return addresses, nil
}

// openNeed prefers the port that the need had before.
func (b *Broker) openNeed(name string, p *needPort) (err error) {
	share := descriptors.NewShare(name, b.config.Logger)
	if p.Port != 0 {
		if p.listener, err = b.listen(netip.AddrPortFrom(loopback, p.Port), share); !errors.Is(err, errors.AlreadyExists) {
			return err
		}
	}
	first, last := lastingPorts(ephemeralPorts())
	for range 100 {
		port := uint16(first + rand.IntN(last-first+1))
		if _, other := b.needs.at(port); other != nil {
			continue
		}
		p.listener, err = b.listen(netip.AddrPortFrom(loopback, port), share)
		if errors.Is(err, errors.AlreadyExists) {
			continue
		} else if err != nil {
			return err
		}
		if p.Port != 0 {
			b.config.Logger.Warn("a need's port has been taken, so it has another", "application", name, "old", p.Port, "new", port)
		}
		p.Port, b.needs.unsaved = port, true
		return nil
	}
	return fmt.Errorf("found no free port from %d to %d", first, last)
}

// ephemeralPorts is the range from which the kernel chooses.
func ephemeralPorts() (low, high int) {
	text, _ := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range")
	if _, err := fmt.Sscan(string(text), &low, &high); err != nil {
		return 49152, 65535 // as on macOS
	}
	return low, high
}

// lastingPorts returns a range that no connection takes a port from while the host is
// down, if there is one. It prefers high ports, which people seldom ask for by number.
func lastingPorts(ephemeralLow, ephemeralHigh int) (first, last int) {
	const lowest, highest, enough, plenty = 1024, 65535, 500, 5000
	switch {
	case highest-ephemeralHigh >= enough:
		return ephemeralHigh + 1, highest
	case ephemeralLow-lowest >= enough:
		return max(lowest, ephemeralLow-plenty), ephemeralLow - 1
	}
	return highest - plenty, highest
}

// routeNeed leads the open ports of a need to the application that has the name now.
func (b *Broker) routeNeed(name string) {
	for key, p := range b.needs.byKey {
		if key.name != name || p.listener == nil {
			continue
		}
		rule := proxy.Rule{Pool: new(proxy.Pool), Route: firstPortRoute}
		if app := b.applications[name]; app != nil {
			rule.Pool = &app.pool
		}
		if key.declared != 0 {
			rule.Route = proxy.Route{Target: key.declared, Asked: key.declared}
		}
		p.listener.SetRule(rule)
	}
}

// listNeedKeys returns the ports of needs that the application's revisions or units use.
func (a *application) listNeedKeys() (keys []needKey) {
	if a.removed && !a.hasUnits() {
		return nil
	}
	for _, t := range a.listTemplates() {
		keys = slices.AppendSeq(keys, maps.Keys(t.needs))
	}
	return keys
}

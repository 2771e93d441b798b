//go:build linux || darwin

package local

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/local/internal/proxy"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// halfClosedTimeout frees a silent connection that only one side has closed.
const halfClosedTimeout = time.Minute

// exposure is an application's open ports. It has none while it waits for its
// service. The broker's mutex guards it.
type exposure struct {
	ref  state.Ref
	want state.Exposure
	// listeners is by port number.
	listeners map[uint16]*proxy.Listener
	// share is common to the listeners, and is kept when the exposure changes.
	share *proxy.Share
}

// service is the name of the application that the exposure leads to.
func (e *exposure) service() string { return cmp.Or(e.want.Service, e.ref.Name) }

// WatchExposures names each exposed application, and again when its exposure
// changes or its service comes, goes or changes ports.
func (b *Broker) WatchExposures(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return b.exposureEvents.Watch(ctx, sink, func() []state.Ref {
		return refs(b, b.exposures, func(e *exposure) state.Ref { return e.ref })
	})
}

// serviceChanged needs the mutex.
func (b *Broker) serviceChanged(service state.Ref) {
	for _, e := range b.exposures {
		if e.service() == service.Name {
			b.exposureEvents.Changed(e.ref)
		}
	}
}

// Exposed reports whether the application has ports open, or waits to.
func (b *Broker) Exposed(ctx context.Context, ref state.Ref) (bool, error) {
	if err := b.enter(ctx); err != nil {
		return false, err
	}
	defer b.mu.Unlock()
	e := b.exposures[ref.Name]
	return e != nil && e.ref == ref, nil
}

// EnsureExposure opens TCP ports on the Bind address, closes the application's
// others, and cuts the connections that are no longer allowed. Other protocols,
// hostnames and options are NotSupported, and annotations are ignored.
//
// A port that is taken is AlreadyExists. No new port is then opened, but what was
// open is still narrowed to what is asked.
func (b *Broker) EnsureExposure(ctx context.Context, want broker.Exposure) (broker.ExposureStatus, error) {
	if err := checkExposure(want); err != nil {
		return broker.ExposureStatus{}, err
	}
	if err := b.enter(ctx); err != nil {
		return broker.ExposureStatus{}, err
	}
	defer b.mu.Unlock()

	ref := want.Application
	old := b.exposures[ref.Name]
	if old != nil && old.ref != ref {
		return broker.ExposureStatus{}, kindErrorf(errors.NotYetAvailable, "an earlier application named %q is still exposed", ref.Name)
	}
	e := &exposure{ref: ref, want: *want.Clone(), listeners: map[uint16]*proxy.Listener{}}
	rules, err := b.rulesFor(e)
	if err != nil {
		return broker.ExposureStatus{}, err
	}
	if old != nil {
		maps.Copy(e.listeners, old.listeners)
		e.share = old.share
	} else {
		e.share = descriptors.NewShare(ref.Name, b.config.Logger)
	}
	e.narrow(rules)
	if err = b.open(e, rules); err != nil && old == nil {
		return broker.ExposureStatus{}, err
	}
	b.exposures[ref.Name] = e
	b.recordRoutes(e, rules)
	if old == nil || !old.want.Equal(&e.want) || !maps.Equal(old.listeners, e.listeners) {
		b.exposureEvents.Changed(ref)
	}
	if err != nil {
		return broker.ExposureStatus{}, err
	}
	return b.describeExposure(e, rules), nil
}

func checkExposure(e broker.Exposure) error {
	if err := e.Validate(); err != nil {
		return err
	}
	switch {
	case e.Hostname != "":
		return kindErrorf(errors.NotSupported, "exposure: the local broker has no hostnames or TLS; expose a port")
	case len(e.Options) > 0:
		return kindErrorf(errors.NotSupported, "exposure: option %q: the local broker has no options", slices.Min(slices.Collect(maps.Keys(e.Options))))
	}
	return checkProtocols(e.Ports)
}

func checkProtocols(ports []state.ExposedPort) error {
	for _, port := range ports {
		if port.Protocol.OrTCP() != state.TCP {
			return kindErrorf(errors.NotSupported, "exposure: port %d/%s: the local broker exposes only TCP", port.Number, port.Protocol)
		}
	}
	return nil
}

// rulesFor returns a rule for each port to open, and none without the service.
func (b *Broker) rulesFor(e *exposure) ([]proxy.Rule, error) {
	app := b.applications[e.service()]
	if app == nil || app.removed || app.ref.Name == e.ref.Name && app.ref != e.ref {
		return nil, nil
	}
	ports, err := app.resolveExposure(e)
	if err == nil {
		err = checkProtocols(ports)
	}
	if err != nil {
		return nil, err
	}
	rules := make([]proxy.Rule, len(ports))
	for i, port := range ports {
		route := proxy.Route{Number: port.Number, Target: port.Target, Asked: port.Target, Exposure: e.ref.Name}
		if len(e.want.Ports) > 0 {
			route.Asked = e.want.Ports[i].Target
		}
		rules[i] = proxy.Rule{Pool: &app.pool, Route: route, Sources: e.want.Sources}
	}
	return rules, nil
}

// recordRoutes adds the ports that e has open to the route history. An exposure that waits
// for its service keeps its record, as it must after a restart.
func (b *Broker) recordRoutes(e *exposure, rules []proxy.Rule) {
	if len(rules) == 0 {
		return
	}
	service := b.applications[e.service()]
	record := routeRecord{Service: service.ref.UID, Ports: service.template.spec.Ports, Targets: portTargets{}}
	for _, rule := range rules {
		if e.listeners[rule.Route.Number] != nil && declaresTCP(record.Ports, rule.Route.Target) {
			record.Targets[rule.Route.Number] = rule.Route.Target
		}
	}
	b.routes.setOpen(e.ref.Name, record)
}

// narrow closes the ports that have no rule, and gives the others theirs.
func (e *exposure) narrow(rules []proxy.Rule) {
	for number, listener := range e.listeners {
		if i := slices.IndexFunc(rules, func(r proxy.Rule) bool { return r.Route.Number == number }); i >= 0 {
			listener.SetRule(rules[i])
		} else {
			closeNow(listener)
			delete(e.listeners, number)
		}
	}
}

// open opens all the ports that are missing, or none.
func (b *Broker) open(e *exposure, rules []proxy.Rule) error {
	opened := map[uint16]*proxy.Listener{}
	for _, rule := range rules {
		if e.listeners[rule.Route.Number] != nil {
			continue
		}
		listener, err := b.listen(netip.AddrPortFrom(b.config.Bind, rule.Route.Number), e.share)
		if err != nil {
			for _, listener := range opened {
				closeNow(listener)
			}
			return err
		}
		opened[rule.Route.Number] = listener
	}
	for _, rule := range rules {
		if listener := opened[rule.Route.Number]; listener != nil {
			listener.SetRule(rule)
			e.listeners[rule.Route.Number] = listener
		}
	}
	return nil
}

func (b *Broker) listen(address netip.AddrPort, share *proxy.Share) (*proxy.Listener, error) {
	if need, p := b.needs.at(address.Port()); p != nil && p.listener != nil {
		return nil, kindErrorf(errors.AlreadyExists, "port %s is already in use, for the applications that need %q", address, need)
	}
	if b.ports.has(address.Port()) {
		return nil, kindErrorf(errors.AlreadyExists, "port %s is already in use, as a unit's private port", address)
	}
	listener, err := proxy.Listen(proxy.Config{
		Address: address, Hold: b.config.ConnectWait, HalfClosedTimeout: halfClosedTimeout, Share: share, Logger: b.config.Logger,
	})
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, kindErrorf(errors.AlreadyExists, "port %s is already in use", address)
	case err != nil:
		return nil, fmt.Errorf("opening port %s: %w", address, rootCause(err))
	}
	return listener, nil
}

// closeNow waits only for goroutines that it has cut off, which never need the
// broker's mutex.
func closeNow(listener *proxy.Listener) {
	ended, end := context.WithCancel(context.Background())
	end()
	listener.Close(ended)
}

func (b *Broker) describeExposure(e *exposure, rules []proxy.Rule) (status broker.ExposureStatus) {
	if len(rules) == 0 {
		status.Waiting = fmt.Sprintf("waiting for service %q", e.service())
	}
	host := b.config.Bind
	if host.IsUnspecified() {
		host = loopback
	}
	for _, rule := range rules {
		port := state.Port{Number: rule.Route.Number, Protocol: state.TCP}
		status.Endpoints = append(status.Endpoints, state.Endpoint{Address: host.String(), Port: port})
	}
	return status
}

// DeleteExposure closes the application's ports and cuts their connections. It
// is done when it returns.
func (b *Broker) DeleteExposure(ctx context.Context, ref state.Ref) (gone bool, _ error) {
	if err := b.enter(ctx); err != nil {
		return false, err
	}
	defer b.mu.Unlock()
	if e := b.exposures[ref.Name]; e != nil && e.ref == ref {
		e.narrow(nil)
		delete(b.exposures, ref.Name)
		b.exposureEvents.Removed(ref)
	}
	if b.exposures[ref.Name] == nil {
		b.routes.setOpen(ref.Name, routeRecord{})
	}
	return true, nil
}

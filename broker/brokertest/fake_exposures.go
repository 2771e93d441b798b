package brokertest

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

const optionPrefix = "fake/"

// exposure is what the cloud has open for one application.
type exposure struct {
	want broker.Exposure
	// open is what want came to when it was last ensured, and nil if the service
	// was not there. As in a real cloud, it does not follow the service by itself.
	open []state.ExposedPort
	// foreign holds the annotations that others have added.
	foreign map[string]string
	// withheld says that NoAddress holds it, and deleted that SlowClose does.
	withheld, deleted bool
}

func (e *exposure) owner() state.Ref { return e.want.Application }

func (e *exposure) status() broker.ExposureStatus {
	switch {
	case e.open == nil:
		return broker.ExposureStatus{Waiting: "waiting for service " + cmp.Or(e.want.Service, e.owner().Name)}
	case e.withheld:
		return broker.ExposureStatus{Waiting: "waiting for an address"}
	}
	endpoints := make([]state.Endpoint, len(e.open))
	for i, port := range e.open {
		endpoints[i] = e.endpoint(port)
	}
	return broker.ExposureStatus{Endpoints: endpoints}
}

func (e *exposure) endpoint(port state.ExposedPort) state.Endpoint {
	endpoint := state.Endpoint{Address: e.owner().Name + publicDomain}
	switch route := e.want.Hostname + cmp.Or(e.want.Path, "/"); {
	case e.want.Hostname == "":
		endpoint.Port = state.Port{Number: port.Number, Protocol: port.Protocol}
	case e.want.TLSSecret == "":
		endpoint.URL = "http://" + route
	default:
		endpoint.URL = "https://" + route
	}
	return endpoint
}

func cloneExposure(e broker.Exposure) broker.Exposure {
	e.Exposure = *e.Clone()
	return e
}

// backend returns the workload behind an exposure, or nil. A successor's is not
// the application's own.
func (f *Fake) backend(e broker.Exposure) *workload {
	w := f.workloads.byName[cmp.Or(e.Service, e.Application.Name)]
	if w == nil || e.Service == "" && w.owner() != e.Application {
		return nil
	}
	return w
}

// WatchExposures implements firewall.Broker.
func (f *Fake) WatchExposures(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return watch(ctx, f, WatchExposures, &f.exposureWatch, &f.exposures, sink)
}

// Exposed implements firewall.Broker.
func (f *Fake) Exposed(ctx context.Context, app state.Ref) (bool, error) {
	return locked(ctx, f, Exposed, app, func() (bool, error) {
		if stale := f.stale[app.Name]; stale != nil {
			return stale.exposure == app, nil
		}
		e := f.exposures.byName[app.Name]
		return e != nil && e.owner() == app, nil
	})
}

// EnsureExposure implements firewall.Broker. Each application has an address of
// its own, so their ports never clash. It knows the options that start with
// "fake/", which have no effect.
func (f *Fake) EnsureExposure(ctx context.Context, want broker.Exposure) (broker.ExposureStatus, error) {
	want = cloneExposure(want)
	return locked(ctx, f, EnsureExposure, want.Application, func() (broker.ExposureStatus, error) {
		open, err := f.admit(want)
		if err != nil {
			return broker.ExposureStatus{}, err
		}
		e := f.exposures.byName[want.Application.Name]
		if e == nil || e.deleted || !slices.Equal(e.open, open) || !e.want.Equal(&want.Exposure) {
			f.writes++
			e = f.putExposure(want, open)
		}
		return e.status(), nil
	})
}

// admit returns the ports that an exposure opens, or why it cannot.
func (f *Fake) admit(want broker.Exposure) ([]state.ExposedPort, error) {
	app := want.Application
	if err := cmp.Or(want.Validate(), f.checkSupport(want)); err != nil {
		return nil, err
	}
	if err := checkName(f, &f.exposures, "exposure", ForeignExposure, app); err != nil {
		return nil, err
	}
	open, err := f.resolve(want)
	if err != nil {
		return nil, err
	}
	var had []state.ExposedPort
	if e := f.exposures.byName[app.Name]; e != nil {
		had = e.open
	}
	for _, p := range open {
		port := state.Port{Number: p.Number, Protocol: p.Protocol}
		same := func(other state.ExposedPort) bool { return other.Number == p.Number && other.Protocol == p.Protocol }
		if f.takenPorts[port] > 0 && !slices.ContainsFunc(had, same) {
			return nil, kindf(errors.AlreadyExists, "port %s is taken", port)
		}
	}
	return open, f.checkProtocols(app, open)
}

func (f *Fake) resolve(want broker.Exposure) ([]state.ExposedPort, error) {
	service := f.backend(want).service()
	if service == nil {
		return nil, nil
	}
	return broker.ResolvePorts(want.Exposure, service)
}

func (f *Fake) checkSupport(want broker.Exposure) error {
	for _, option := range slices.Sorted(maps.Keys(want.Options)) {
		if !strings.HasPrefix(option, optionPrefix) {
			return invalid.Errorf("exposure: option %q: must start with %q", option, optionPrefix)
		}
	}
	switch name := want.Application.Name; {
	case len(want.Sources) > 0 && f.in(name, NoSources):
		return kindf(errors.NotSupported, "exposure: this cloud cannot enforce source ranges")
	case want.Hostname != "" && f.in(name, NoHostnames):
		return kindf(errors.NotSupported, "exposure: this cloud cannot route by hostname")
	}
	return f.checkProtocols(want.Application, want.Ports)
}

func (f *Fake) checkProtocols(app state.Ref, ports []state.ExposedPort) error {
	for _, p := range ports {
		if p.Protocol.OrTCP() != state.TCP && f.in(app.Name, OnlyTCP) {
			return kindf(errors.NotSupported, "exposure: this cloud cannot expose %s", p.Protocol)
		}
	}
	return nil
}

// DeleteExposure implements firewall.Broker.
func (f *Fake) DeleteExposure(ctx context.Context, app state.Ref) (gone bool, _ error) {
	return locked(ctx, f, DeleteExposure, app, func() (bool, error) {
		e := f.exposures.byName[app.Name]
		if e == nil || e.owner() != app {
			return true, nil
		}
		if !e.deleted {
			f.writes++
			e.deleted = true
		}
		if f.in(app.Name, SlowClose) {
			return false, nil
		}
		f.dropExposure(e)
		return true, nil
	})
}

// putExposure makes or changes an exposure, and tells the watches.
func (f *Fake) putExposure(want broker.Exposure, open []state.ExposedPort) *exposure {
	name := want.Application.Name
	f.remember(name)
	e := f.exposures.byName[name]
	if e == nil {
		e = &exposure{withheld: f.in(name, NoAddress)}
		f.exposures.set(name, e)
	}
	f.unlink(e)
	e.want, e.open, e.deleted = want, open, false
	if service := want.Service; service != "" {
		if f.clients.byName[service] == nil {
			f.clients.set(service, map[*exposure]struct{}{})
		}
		f.clients.byName[service][e] = struct{}{}
	}
	f.exposureWatch.Changed(e.owner())
	return e
}

func (f *Fake) dropExposure(e *exposure) {
	f.remember(e.owner().Name)
	f.unlink(e)
	f.exposures.delete(e.owner().Name)
	f.exposureWatch.Removed(e.owner())
}

func (f *Fake) unlink(e *exposure) {
	if clients := f.clients.byName[e.want.Service]; clients != nil {
		if delete(clients, e); len(clients) == 0 {
			f.clients.delete(e.want.Service)
		}
	}
}

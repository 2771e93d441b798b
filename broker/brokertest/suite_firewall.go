package brokertest

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// TestFirewall checks a firewall.Broker. It calls newHarness in each subtest,
// which may call t.Parallel, and deletes its exposures and workloads before the
// harness's clean-ups run.
func TestFirewall(t *testing.T, newHarness func(*testing.T) FirewallHarness) {
	runCases(t, func(t *testing.T) (*firewallSuite, *suite) {
		s := newFirewallSuite(t, newHarness(t))
		return s, s.suite
	}, firewallCases)
}

type firewallSuite struct {
	*suite
	h FirewallHarness
	// units runs the services, and served says for whom, by name.
	units  *unitsSuite
	served map[string]state.Ref
	// ports holds each application's usual port, by UID.
	ports *sync.Map
}

func newFirewallSuite(t *testing.T, h FirewallHarness) *firewallSuite {
	require.NotNil(t, h.Broker, "the harness must have a Broker")
	s := &firewallSuite{
		suite:  newSuite(t, h.Hooks),
		h:      h,
		units:  newUnitsSuite(t, UnitsHarness{Broker: h.Units, Spec: h.Spec, Hooks: Hooks{Patience: h.Patience, Quiet: h.Quiet}}),
		served: map[string]state.Ref{},
		ports:  &sync.Map{},
	}
	s.subject = s
	s.events = s.record(s.watch)
	t.Cleanup(func() {
		for _, app := range s.served {
			s.units.purge(app)
		}
	})
	return s
}

func (s *firewallSuite) watch(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return s.h.Broker.WatchExposures(ctx, sink)
}

func (s *firewallSuite) found(ctx context.Context, app state.Ref) (bool, error) {
	return s.h.Broker.Exposed(ctx, app)
}

func (s *firewallSuite) remove(ctx context.Context, app state.Ref) (bool, error) {
	return s.h.Broker.DeleteExposure(ctx, app)
}

// prepare runs the application's service, and picks its usual port.
func (s *firewallSuite) prepare(app state.Ref) {
	s.t.Helper()
	s.usual(app)
	s.serve(s.units.workload(app, 1))
}

// serve runs a workload, in place of any predecessor's.
func (s *firewallSuite) serve(w broker.Workload) {
	s.t.Helper()
	app := w.Application
	if old, ok := s.served[app.Name]; ok && old != app {
		s.units.purge(old)
	}
	s.served[app.Name] = app
	s.units.run(w)
}

func (s *firewallSuite) ensure(ctx context.Context, app state.Ref) error {
	return s.asking(app, s.usual(app))(ctx)
}

func (s *firewallSuite) establish(app state.Ref) []state.Endpoint {
	s.t.Helper()
	return s.open(app, s.usual(app))
}

func (s *firewallSuite) alter(app state.Ref) {
	s.t.Helper()
	s.open(app, onPorts(s.freePort()))
}

func (s *firewallSuite) restart() {
	s.need(s.h.Restart != nil, "Restart")
	s.units.events.stop()
	s.h.Broker, s.units.h.Broker = s.h.Restart()
	s.units.events = s.units.record(s.units.watch)
}

func (s *firewallSuite) neighbour() subject {
	s.need(s.h.Neighbour != nil, "Neighbour")
	other := *s
	other.h.Broker = s.h.Neighbour()
	return &other
}

func (s *firewallSuite) freePort() uint16 {
	s.need(s.h.FreePort != nil, "FreePort")
	return s.h.FreePort()
}

// usual returns an exposure on one port, the same for each call.
func (s *firewallSuite) usual(app state.Ref) state.Exposure {
	port, ok := s.ports.Load(app.UID)
	if !ok {
		port = s.freePort()
		s.ports.Store(app.UID, port)
	}
	return onPorts(port.(uint16))
}

func onPorts(numbers ...uint16) state.Exposure {
	var e state.Exposure
	for _, number := range numbers {
		e.Ports = append(e.Ports, state.ExposedPort{Number: number})
	}
	return e
}

// asking returns one call of EnsureExposure.
func (s *firewallSuite) asking(app state.Ref, e state.Exposure) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := s.h.Broker.EnsureExposure(ctx, broker.Exposure{Application: app, Exposure: e})
		return err
	}
}

// until ensures e until its status lacks nothing.
func (s *firewallSuite) until(app state.Ref, e state.Exposure, what string, lacking func(broker.ExposureStatus) string) broker.ExposureStatus {
	s.t.Helper()
	var status broker.ExposureStatus
	s.follow(app, what, func(ctx context.Context) (_ string, err error) {
		if status, err = s.h.Broker.EnsureExposure(ctx, broker.Exposure{Application: app, Exposure: e}); err != nil {
			return "", err
		}
		if lack := lacking(status); lack != "" {
			return fmt.Sprintf("%s, in %+v", lack, status), nil
		}
		return "", nil
	})
	return status
}

// open waits until e is complete, with endpoints for what it asks and no others.
func (s *firewallSuite) open(app state.Ref, e state.Exposure) []state.Endpoint {
	s.t.Helper()
	return s.until(app, e, "the exposure to be complete", func(status broker.ExposureStatus) string {
		if status.Waiting != "" || len(status.Endpoints) == 0 {
			return "want endpoints, and no waiting"
		}
		return mismatch(e, status.Endpoints)
	}).Endpoints
}

// awaitWaiting ensures e until the broker says that something is missing.
func (s *firewallSuite) awaitWaiting(app state.Ref, e state.Exposure) {
	s.t.Helper()
	s.until(app, e, "the exposure to wait", func(status broker.ExposureStatus) string {
		return lacks(status.Waiting != "", "want it to say what it waits for")
	})
}

// offer ensures e, and reports false if the broker does not support it.
func (s *firewallSuite) offer(app state.Ref, e state.Exposure) (supported bool) {
	s.t.Helper()
	var before int
	s.eventually("Ensure to succeed or refuse", func(ctx context.Context) error {
		if s.Writes != nil {
			before = s.Writes()
		}
		err := s.asking(app, e)(ctx)
		if supported = !isUnsupported(err); supported {
			return err
		}
		return nil
	})
	if !supported && s.Writes != nil {
		require.Equal(s.t, before, s.Writes(), "a refused Ensure must write nothing")
	}
	return supported
}

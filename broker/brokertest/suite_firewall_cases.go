package brokertest

import (
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
)

var firewallCases = []contractCase[*firewallSuite]{
	{"WorkloadAloneIsNotExposed", (*firewallSuite).workloadAloneIsNotExposed},
	{"ChangeOfPortsClosesTheOld", (*firewallSuite).changeOfPortsClosesTheOld},
	{"WithNoPortsThoseOfTheServiceAreFollowed", (*firewallSuite).portsOfTheServiceAreFollowed},
	{"TargetFollowsTheService", (*firewallSuite).targetFollowsTheService},
	{"ExposureWaitsForItsService", (*firewallSuite).exposureWaitsForItsService},
	{"ExposureOutlastsItsWorkload", (*firewallSuite).exposureOutlastsItsWorkload},
	{"DeleteKeepsTheWorkload", (*firewallSuite).deleteKeepsTheWorkload},
	{"NamedServiceIsTheBackend", (*firewallSuite).namedServiceIsTheBackend},
	{"OldPortIsClosedWhileWaiting", (*firewallSuite).oldPortIsClosedWhileWaiting},
	{"ExposureNeverReachesASuccessor", (*firewallSuite).exposureNeverReachesASuccessor},
	{"SourcesAreEnforcedOrRefusedOnPorts", (*firewallSuite).sourcesOnPorts},
	{"SourcesAreEnforcedOrRefusedOnAHostname", (*firewallSuite).sourcesOnAHostname},
	{"ChangeOfHostnameClosesTheOld", (*firewallSuite).changeOfHostnameClosesTheOld},
	{"PortsAndHostnameReplaceEachOther", (*firewallSuite).portsAndHostnameReplaceEachOther},
	{"AnnotationsComeAndGo", (*firewallSuite).annotationsComeAndGo},
	{"TakenPortAlreadyExistsUntilItIsFree", (*firewallSuite).takenPortAlreadyExists},
	{"UnsupportedProtocolOpensNothing", (*firewallSuite).unsupportedProtocolOpensNothing},
	{"BadExposureIsRefused", (*firewallSuite).badExposureIsRefused},
}

// elsewhere is a range for documentation, so no test connects from it.
var elsewhere = netip.MustParsePrefix("192.0.2.0/24")

func isUnsupported(err error) bool { return errors.Is(err, errors.NotSupported) }

// mismatch says how endpoints differ from what e asks for, if they do.
func mismatch(e state.Exposure, endpoints []state.Endpoint) string {
	for _, endpoint := range endpoints {
		asked := func(p state.ExposedPort) bool { return p.Number == endpoint.Port.Number }
		switch u, err := url.Parse(endpoint.URL); {
		case e.Hostname != "" && (err != nil || u.Hostname() != e.Hostname || !strings.HasPrefix(u.Path, e.Path)):
			return "want only URLs for " + e.Hostname + e.Path
		case e.Hostname == "" && (endpoint.URL != "" || endpoint.Address == ""):
			return "want an address and no URL"
		case len(e.Ports) > 0 && !slices.ContainsFunc(e.Ports, asked):
			return fmt.Sprintf("want only the ports %+v", e.Ports)
		}
	}
	for _, p := range e.Ports {
		if len(onPort(endpoints, p.Number)) == 0 {
			return fmt.Sprintf("want an endpoint on port %d", p.Number)
		}
	}
	return ""
}

func onPort(endpoints []state.Endpoint, number uint16) []state.Endpoint {
	return slices.DeleteFunc(slices.Clone(endpoints), func(e state.Endpoint) bool { return e.Port.Number != number })
}

func withPort(w broker.Workload, number uint16) broker.Workload {
	w = next(w)
	w.Spec.Ports[0].Number = number
	return w
}

// serving returns a new application that runs, and is not exposed.
func (s *firewallSuite) serving(name string) state.Ref {
	s.t.Helper()
	app := s.application(name)
	s.serve(s.units.workload(app, 1))
	return app
}

// reachable opens e, and waits until it answers.
func (s *firewallSuite) reachable(app state.Ref, e state.Exposure) []state.Endpoint {
	s.t.Helper()
	endpoints := s.open(app, e)
	s.awaitOpen(endpoints...)
	return endpoints
}

// hostname is the application's own, since cases may share a router.
func hostname(label string, app state.Ref) string { return label + "." + string(app.UID) + ".test" }

// byHostname opens the application by hostname, or skips the case.
func (s *firewallSuite) byHostname(app state.Ref, name string) []state.Endpoint {
	s.t.Helper()
	e := state.Exposure{Hostname: name}
	if !s.offer(app, e) {
		s.t.Skip("the broker refuses hostnames as NotSupported")
	}
	return s.reachable(app, e)
}

func (s *firewallSuite) workloadAloneIsNotExposed() {
	s.steadily("a workload must not count as exposed", s.isFound(s.serving("web"), false))
}

func (s *firewallSuite) changeOfPortsClosesTheOld() {
	dropped, kept, added := s.freePort(), s.freePort(), s.freePort()
	app := s.serving("web")
	before := s.reachable(app, onPorts(dropped, kept))
	s.reachable(app, onPorts(kept, added))
	s.awaitClosed(onPort(before, dropped)...)
}

func (s *firewallSuite) portsOfTheServiceAreFollowed() {
	first, second := s.freePort(), s.freePort()
	app := s.application("web")
	await := func(number uint16) []state.Endpoint {
		s.t.Helper()
		endpoints := s.until(app, state.Exposure{}, "the service's port to open", func(status broker.ExposureStatus) string {
			return mismatch(onPorts(number), status.Endpoints)
		}).Endpoints
		s.awaitOpen(endpoints...)
		return endpoints
	}
	w := withPort(s.units.workload(app, 1), first)
	s.serve(w)
	before := await(first)

	s.named(app, "its service changed ports", func() { s.serve(withPort(w, second)) })
	await(second)
	s.awaitClosed(before...)
}

func (s *firewallSuite) targetFollowsTheService() {
	app, _ := s.established("web")
	w := withPort(s.units.workload(app, 1), s.freePort())
	s.named(app, "its service changed ports", func() { s.serve(w) })
	s.awaitQuiescence(app)
	e := s.usual(app)
	s.reachable(app, e)

	e.Ports[0].Target = w.Spec.Ports[0].Number
	s.reachable(app, e)
}

func (s *firewallSuite) exposureWaitsForItsService() {
	app := s.application("web")
	s.awaitWaiting(app, s.usual(app))
	s.awaitQuiescence(app)
	s.writesNothing("an Ensure that still waits", func() { s.awaitWaiting(app, s.usual(app)) })
	s.named(app, "its service came", func() { s.prepare(app) })
	s.reachable(app, s.usual(app))
}

func (s *firewallSuite) exposureOutlastsItsWorkload() {
	app, _ := s.established("web")
	s.named(app, "its service went", func() { s.units.purge(app) })
	require.NoError(s.t, s.attempt(s.isFound(app, true)), "DeleteWorkload must keep the exposure")
	s.awaitWaiting(app, s.usual(app))
	s.named(app, "its service came back", func() { s.prepare(app) })
	s.reachable(app, s.usual(app))
}

func (s *firewallSuite) deleteKeepsTheWorkload() {
	app, endpoints := s.established("web")
	units := s.units.run(s.units.workload(app, 1)).Units
	s.purgeWithProof(app, endpoints...)
	require.NoError(s.t, s.units.stillRun(s.ctx, app, units))
	s.awaitOpen(endpointsOf(units...)...)
}

func (s *firewallSuite) namedServiceIsTheBackend() {
	front := s.application("front")
	e := s.usual(front)
	e.Service = "back"
	s.awaitWaiting(front, e)

	var back state.Ref
	s.named(front, "the service that it waits for came", func() { back = s.serving("back") })
	s.reachable(front, e)
	require.NoError(s.t, s.attempt(s.isFound(back, false)), "the exposure belongs to the application that asked")

	s.named(front, "the service that it names went", func() { s.units.purge(back) })
	s.awaitWaiting(front, e)
}

func (s *firewallSuite) oldPortIsClosedWhileWaiting() {
	s.need(s.Reach != nil, "Reach")
	app, endpoints := s.established("web")
	e := onPorts(s.freePort())
	e.Service = "absent"
	s.awaitWaiting(app, e)
	s.awaitClosed(endpoints...)
}

func (s *firewallSuite) exposureNeverReachesASuccessor() {
	s.need(s.Reach != nil, "Reach")
	old, endpoints := s.established("web")
	s.serving("web")
	s.awaitClosed(endpoints...)
	s.steadily("an application must not inherit its predecessor's exposure", s.answers(false, endpoints...))

	s.awaitQuiescence(old)
	err := s.attempt(func(ctx context.Context) error {
		status, err := s.h.Broker.EnsureExposure(ctx, broker.Exposure{Application: old, Exposure: s.usual(old)})
		require.True(s.t, err != nil || status.Waiting != "", "a successor's service must not count as the application's")
		return err
	})
	if err != nil {
		require.ErrorIs(s.t, err, errors.NotYetAvailable)
	}
	s.steadily("an exposure must not lead to a successor", s.answers(false, endpoints...))
}

func (s *firewallSuite) sourcesOnPorts() {
	s.need(s.Reach != nil, "Reach")
	app, endpoints := s.established("web")
	s.checkSources(app, s.usual(app), endpoints)
}

func (s *firewallSuite) sourcesOnAHostname() {
	s.need(s.Reach != nil, "Reach")
	app := s.serving("web")
	s.checkSources(app, state.Exposure{Hostname: hostname("one", app)}, s.byHostname(app, hostname("one", app)))
}

// checkSources narrows e, which is open to all at the endpoints.
func (s *firewallSuite) checkSources(app state.Ref, e state.Exposure, endpoints []state.Endpoint) {
	e.Sources = []netip.Prefix{elsewhere}
	if !s.offer(app, e) {
		s.purgeWithProof(app, endpoints...)
		require.False(s.t, s.offer(app, e), "the broker must refuse the same again")
		s.steadily("a refused exposure must not be made", s.isFound(app, false))
		return
	}
	endpoints = append(endpoints, s.open(app, e)...)
	s.awaitClosed(endpoints...)
	s.steadily("a source outside the ranges must stay blocked", s.answers(false, endpoints...))

	if s.h.Source.IsValid() {
		e.Sources = []netip.Prefix{elsewhere, s.h.Source}
		endpoints = s.reachable(app, e)
		e.Sources = e.Sources[:1]
		s.open(app, e)
		s.awaitClosed(endpoints...)
	}
	e.Sources = nil
	s.reachable(app, e)
}

func (s *firewallSuite) changeOfHostnameClosesTheOld() {
	app := s.serving("web")
	one := s.byHostname(app, hostname("one", app))
	two := s.byHostname(app, hostname("two", app))
	s.awaitClosed(one...)
	s.open(app, state.Exposure{Hostname: hostname("two", app), Path: "/shop"})
	s.awaitClosed(two...)
}

func (s *firewallSuite) portsAndHostnameReplaceEachOther() {
	app, ports := s.established("web")
	urls := s.byHostname(app, hostname("one", app))
	s.awaitClosed(ports...)
	s.reachable(app, s.usual(app))
	s.awaitClosed(urls...)
	s.purgeWithProof(app, s.byHostname(app, hostname("one", app))...)
}

func (s *firewallSuite) annotationsComeAndGo() {
	s.need(s.h.Annotations != nil, "Annotations")
	const kept, dropped = "contract.test/kept", "contract.test/dropped"
	app := s.serving("web")
	e := s.usual(app)
	for _, want := range []map[string]string{{kept: "1", dropped: "1"}, {kept: "2"}} {
		e.Annotations = want
		s.until(app, e, "the annotations", func(broker.ExposureStatus) string {
			have := s.h.Annotations(app)
			return lacks(have[kept] == want[kept] && have[dropped] == want[dropped], "want %v, have %v", want, have)
		})
	}
}

func (s *firewallSuite) takenPortAlreadyExists() {
	s.need(s.h.TakePort != nil, "TakePort")
	app := s.serving("web")
	e := s.usual(app)
	release := s.h.TakePort(e.Ports[0].Number)
	s.fails(errors.AlreadyExists, s.asking(app, e))
	release()
	s.reachable(app, e)
}

func (s *firewallSuite) unsupportedProtocolOpensNothing() {
	s.need(s.h.Unsupported != "", "Unsupported")
	e := onPorts(s.freePort(), s.freePort())
	e.Ports[1].Protocol = s.h.Unsupported
	app := s.serving("web")

	// The service offers the protocol too, unless the broker refuses that as well.
	w := next(s.units.workload(app, 1))
	w.Spec.Ports = append(w.Spec.Ports, state.Port{Number: e.Ports[1].Number, Protocol: s.h.Unsupported})
	if !isUnsupported(s.h.Units.EnsureWorkload(s.ctx, w)) {
		s.serve(w)
	}
	s.writesNothing("a refused Ensure", func() { s.fails(errors.NotSupported, s.asking(app, e)) })
	s.steadily("a refused exposure must not be made", s.isFound(app, false))
}

func (s *firewallSuite) badExposureIsRefused() {
	port := s.freePort()
	app := s.serving("web")
	s.awaitQuiescence(app)
	for name, bad := range map[string]state.Exposure{
		"port 0":                  onPorts(0),
		"ports and a hostname":    {Hostname: hostname("one", app), Ports: onPorts(port).Ports},
		"a source that is unset":  {Sources: []netip.Prefix{{}}, Ports: onPorts(port).Ports},
		"an unknown option":       {Options: map[string]string{"no-such-option": "1"}, Ports: onPorts(port).Ports},
		"a target with no server": {Ports: []state.ExposedPort{{Number: port, Target: s.h.Spec.Ports[0].Number + 1}}},
	} {
		s.writesNothing("an Ensure with "+name, func() {
			err := s.attempt(s.asking(app, bad))
			require.True(s.t, isRefusal(err), "%s must be NotValid or NotSupported; got: %v", name, err)
		})
	}
	s.steadily("a refused exposure must not be made", s.isFound(app, false))
}

package state

import (
	"cmp"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/chandler-go/chandler/internal/invalid"
)

// Firewall is an application as the firewall provisioner reads it.
type Firewall struct {
	Life Life
	// Generation grows when Exposure changes.
	Generation Generation
	// Exposure is nil if the application must not be reachable from outside.
	Exposure *Exposure
	// Holds and Report are what firewall provisioners have written.
	Holds  []Hold
	Report FirewallReport
	// Paused asks the provisioner to leave drift, as in [Workload].
	Paused bool
}

// Exposure says who can reach an application, and how: on Ports or by Hostname.
// With neither, each port of the service is opened under its own number.
type Exposure struct {
	Ports []ExposedPort `json:"ports,omitempty"`

	// Hostname routes HTTP requests under Path (default "/") to the service's
	// port Target (default: its first TCP port). It may start with "*.".
	Hostname string `json:"hostname,omitempty"`
	Path     string `json:"path,omitempty"`
	Target   uint16 `json:"target,omitempty"`
	// TLSSecret names the cloud's secret with the certificate for Hostname.
	TLSSecret string `json:"tlsSecret,omitempty"`

	// Sources are the only addresses that may connect. Empty means all.
	Sources []netip.Prefix `json:"sources,omitempty"`

	// Service names the backend. Default: the application's own service.
	Service string `json:"service,omitempty"`

	// Annotations are put on the objects that the broker makes. Those that others add
	// are kept.
	Annotations map[string]string `json:"annotations,omitempty"`
	// Options are the broker's own settings. It refuses those it does not know.
	Options map[string]string `json:"options,omitempty"`
}

// ExposedPort is one port that is open to the outside.
type ExposedPort struct {
	Number   uint16   `json:"number"`
	Protocol Protocol `json:"protocol,omitempty"`
	// Target is the service's port. The default is the one with the same
	// number and protocol, or else the first with that protocol.
	Target uint16 `json:"target,omitempty"`
}

// FirewallReport is what the firewall provisioner last saw of an application.
type FirewallReport struct {
	// Generation is that of the record which Status is about.
	Generation Generation `json:"generation,omitempty"`
	// Status is zero while the application is closed, as its record asks.
	Status    Status     `json:"status,omitzero"`
	Endpoints []Endpoint `json:"endpoints,omitempty"`
	// Footprint is stored before the cloud is changed. A State may drop it, and a
	// restarted host may then need more permissions to close the application.
	Footprint Footprint `json:"footprint,omitempty"`
	// Stale is as in [WorkloadReport].
	Stale bool `json:"-"`
}

// Footprint is a broker's note of the kinds of object that may exist for an
// exposure, and that it could lose the permission to see. Empty means unknown.
type Footprint string

// NoFootprint says that there is no such object.
const NoFootprint Footprint = "none"

// Endpoint is one way in to an application.
type Endpoint struct {
	// Address is the host to connect to. For a URL it is that of the router,
	// and empty if the router does not say.
	Address string `json:"address,omitempty"`
	Port    Port   `json:"port,omitzero"`
	// URL is set for exposure by hostname.
	URL string `json:"url,omitempty"`
}

// String returns the URL, or else "host:port", with the protocol unless TCP.
func (e Endpoint) String() string {
	if e.URL != "" {
		return e.URL
	}
	address := net.JoinHostPort(e.Address, strconv.Itoa(int(e.Port.Number)))
	if e.Port.Protocol.OrTCP() != TCP {
		return address + "/" + string(e.Port.Protocol)
	}
	return address
}

// Validate returns a NotValid error that names the first bad field and its
// rule. A broker may refuse more.
func (e Exposure) Validate() error {
	switch {
	case e.Hostname != "" && len(e.Ports) > 0:
		return invalid.Errorf("exposure: must have ports or a hostname, not both")
	case e.Hostname == "" && (e.Path != "" || e.Target != 0 || e.TLSSecret != ""):
		return invalid.Errorf("exposure: a path, a target or a TLS secret needs a hostname")
	case e.Hostname != "" && !isHostname(strings.TrimPrefix(e.Hostname, "*.")):
		return invalid.Errorf("exposure: hostname %q: must be a lower-case DNS name, with no scheme or port", clip(e.Hostname))
	case e.TLSSecret != "" && !isHostname(e.TLSSecret):
		return invalid.Errorf("exposure: TLS secret %q: must be a lower-case DNS name", clip(e.TLSSecret))
	case e.Service != "" && !isLabel(e.Service):
		return invalid.Errorf("exposure: service %q: must be a lower-case DNS label", clip(e.Service))
	}
	return within("exposure", cmp.Or(
		within("ports", validatePorts(e.Ports, func(p ExposedPort) Port { return Port{p.Number, p.Protocol} })),
		validateURLPath(e.Path),
		validateSources(e.Sources),
		validateSettings("annotations", e.Annotations),
		validateSettings("options", e.Options),
	))
}

func validateSources(sources []netip.Prefix) error {
	for i, source := range sources {
		switch {
		case !source.IsValid():
			return invalid.Errorf("source %d: must be a range such as 10.0.0.0/8", i+1)
		case source.Addr().Is4In6():
			return invalid.Errorf("source %s: must be written as plain IPv4", source)
		case source != source.Masked():
			return invalid.Errorf("source %s: must have no host bits; write %s for the range or %s for the address",
				source, source.Masked(), netip.PrefixFrom(source.Addr(), source.Addr().BitLen()))
		}
	}
	return nil
}

func isHostname(name string) bool {
	if _, err := netip.ParseAddr(name); err == nil || len(name) > 253 {
		return false
	}
	for label := range strings.SplitSeq(name, ".") {
		if !isLabel(label) {
			return false
		}
	}
	return true
}

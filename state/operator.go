package state

import (
	"cmp"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/chandler-go/chandler/internal/invalid"
)

// ModelOperator is the model as the model operator provisioner reads it.
type ModelOperator struct {
	// Life is the model's.
	Life Life
	// Generation grows when Info or Rotation changes.
	Generation Generation
	// Info is nil until the host gives it.
	Info *OperatorInfo
	// Rotation counts the host's requests for a new password.
	Rotation int64

	// Passwords is how many State accepts, and PasswordRevision grows whenever
	// that set changes.
	Passwords        int
	PasswordRevision int64

	// Holds and Report are what model operator provisioners have written.
	Holds  []Hold
	Report OperatorReport
}

// OperatorInfo says what the model's agent runs, and where it logs in.
type OperatorInfo struct {
	// APIAddresses are the host's, like "10.0.0.1:17070", "[2001:db8::1]:17070" or
	// "api.example:443". There must be at least one. Their order, and repeats, do not
	// matter.
	APIAddresses []string `json:"apiAddresses"`
	// Image is for brokers that run containers; others ignore it and Pull.
	Image string      `json:"image,omitempty"`
	Pull  Credentials `json:"pull,omitzero"`
	// Version is the agent's, like "1.2.3" or "1.2-beta3", with an optional build
	// number: "1.2.3.4".
	Version string `json:"version"`
}

// OperatorReport is what the model operator provisioner last saw of the agent.
type OperatorReport struct {
	// Generation is that of the record which Status is about.
	Generation Generation `json:"generation,omitempty"`
	// Status is running only once the agent has the current configuration, and
	// State accepts no password but its own.
	Status Status `json:"status,omitzero"`
	// Address is where the agent serves, as "host:port".
	Address string `json:"address,omitempty"`
	// Stale is as in [WorkloadReport].
	Stale bool `json:"-"`
}

var (
	agentVersion = regexp.MustCompile(`^\d{1,9}\.\d{1,9}(\.|-[a-z]+)\d{1,9}(\.\d{1,9})?$`)
	// netip takes any bytes for an IPv6 zone, and ToLower makes ASCII of some that
	// are not.
	hostText = regexp.MustCompile(`^[\w.:%-]{1,254}$`)
)

// Validate returns a NotValid error that names the first bad field.
func (o OperatorInfo) Validate() error {
	if len(o.APIAddresses) == 0 {
		return invalid.Errorf("API addresses: must not be empty")
	}
	for _, address := range o.APIAddresses {
		if !isHostPort(address) {
			return invalid.Errorf("API address %q: must be a host and a port, like 10.0.0.1:17070", clip(address))
		}
	}
	if !agentVersion.MatchString(o.Version) {
		return invalid.Errorf("version %q: must be like 1.2.3 or 1.2-beta3", clip(o.Version))
	}
	return cmp.Or(validateImage(o.Image), o.Pull.validate())
}

func isHostPort(address string) bool {
	host, port, err := net.SplitHostPort(address)
	if number, bad := strconv.ParseUint(port, 10, 16); err != nil || bad != nil || number == 0 {
		return false
	}
	// Brackets are for IPv6 alone.
	if !hostText.MatchString(host) || net.JoinHostPort(host, port) != address {
		return false
	}
	if _, err := netip.ParseAddr(host); err == nil {
		return true
	}
	// Nothing but digits and dots is a mistyped IPv4 address, not a name.
	return strings.Trim(host, "0123456789.") != "" && isHostname(strings.ToLower(strings.TrimSuffix(host, ".")))
}

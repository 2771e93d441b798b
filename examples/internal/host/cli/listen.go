package cli

import (
	"net"
	"net/netip"
	"regexp"
	"strings"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/examples/internal/host/web"
)

const defaultListenAddress = "127.0.0.1:7070"

// listen opens the address that was given, and no other. With none, it opens the
// default address or, if that is in use, a free port.
func listen(address string) (net.Listener, error) {
	if address != "" {
		listener, err := net.Listen("tcp", address)
		return listener, errors.Annotate(err, "-listen")
	}
	return web.ListenNear(netip.MustParseAddrPort(defaultListenAddress))
}

var hostnamePattern = regexp.MustCompile(`^(\*|[\w.-]+(:\d+)?)$`)

func (o *options) addHostnames(text string) error {
	for name := range strings.SplitSeq(text, ",") {
		if name = strings.TrimSpace(name); !hostnamePattern.MatchString(name) {
			return errors.New("must be hostnames, like status.example.com, or * for all")
		}
		o.hostnames = append(o.hostnames, name)
	}
	return nil
}

package introspect

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// Guard keeps web pages from reading what is served on a loopback address. A page can
// point its own hostname at 127.0.0.1 (DNS rebinding), but the browser still sends
// that name as the Host. So a request that arrives on a loopback address gets 403
// unless its Host is an IP address, localhost, a name under .localhost or one of
// hostnames. Ports and letter case are ignored, and "*" stands for every name.
// Requests that arrive on other addresses are not checked.
//
// This package's handlers guard themselves. Put a Guard around them to cover other
// routes too, or to name the hostnames that a local reverse proxy passes on: the
// outermost Guard decides.
func Guard(next http.Handler, hostnames ...string) http.Handler {
	g := guard{next: next, allowed: map[string]bool{"localhost": true}}
	for _, name := range hostnames {
		g.allowed[hostnameOf(name)] = true
	}
	return g
}

type guard struct {
	next    http.Handler
	allowed map[string]bool
}

// admittedKey marks the context of a request that a guard has let through.
type admittedKey struct{}

func (g guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx := r.Context()
	if name := hostnameOf(r.Host); ctx.Value(admittedKey{}) == nil && onLoopback(ctx) && !g.allows(name) {
		http.Error(w, fmt.Sprintf("the hostname %q is not served on a loopback address: use localhost or an IP address, or have the server allow this name", name),
			http.StatusForbidden)
		return
	}
	g.next.ServeHTTP(w, r.WithContext(context.WithValue(ctx, admittedKey{}, true)))
}

func (g guard) allows(name string) bool {
	_, err := netip.ParseAddr(name)
	// No browser leaves the Host out.
	return err == nil || name == "" || g.allowed[name] || g.allowed["*"] || strings.HasSuffix(name, ".localhost")
}

func onLoopback(ctx context.Context) bool {
	local, ok := ctx.Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return ok && local.IP.IsLoopback()
}

func hostnameOf(host string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: host}).Hostname()), ".")
}

package introspect_test

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker/introspect"
)

// codeFor returns the answer to a request for host that arrives on the address local.
func codeFor(h http.Handler, local, host string) int {
	address := net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(local), 7070))
	request := httptest.NewRequestWithContext(context.WithValue(context.Background(), http.LocalAddrContextKey, address), http.MethodGet, "/", nil)
	request.Host = host
	response := httptest.NewRecorder()
	h.ServeHTTP(response, request)
	return response.Code
}

func allHandlers(t *testing.T) map[string]http.Handler {
	t.Helper()
	page, err := introspect.NewPage(introspect.PageConfig{Root: over()})
	require.NoError(t, err)
	return map[string]http.Handler{"page": page, "JSON": introspect.JSON(over()), "Health": introspect.Health(over()), "Ready": introspect.Ready(over())}
}

func TestForeignHostnameIsRefusedOnLoopbackOnly(t *testing.T) {
	for name, h := range allHandlers(t) {
		for _, local := range []string{"127.0.0.1", "127.0.1.1", "::1", "::ffff:127.0.0.1"} {
			for _, host := range []string{"other.example", "other.example:7070", "localhost.example", "notlocalhost", "127.0.0.1.example"} {
				assert.Equal(t, http.StatusForbidden, codeFor(h, local, host), "%s for %s on %s", name, host, local)
				assert.Equal(t, http.StatusOK, codeFor(h, "192.0.2.1", host), "%s for %s", name, host)
			}
			for _, host := range []string{"", "localhost", "LocalHost.:9999", "shop.localhost:80", "127.0.0.1:1", "192.0.2.1", "[::1]", "[::1]:9999"} {
				assert.Equal(t, http.StatusOK, codeFor(h, local, host), "%s for %s on %s", name, host, local)
			}
		}
	}
}

func TestOuterGuardNamesTheHostnamesOfAProxy(t *testing.T) {
	for name, h := range allHandlers(t) {
		proxied := introspect.Guard(h, "Status.Example:443")
		assert.Equal(t, http.StatusOK, codeFor(proxied, "127.0.0.1", "status.example"), name)
		assert.Equal(t, http.StatusOK, codeFor(proxied, "127.0.0.1", "localhost"), name)
		assert.Equal(t, http.StatusForbidden, codeFor(proxied, "127.0.0.1", "other.example"), name)
		assert.Equal(t, http.StatusOK, codeFor(introspect.Guard(h, "*"), "127.0.0.1", "other.example"), name)
	}
}

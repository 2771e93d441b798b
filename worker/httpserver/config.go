package httpserver

import (
	"context"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/chandler-go/chandler/internal/invalid"
)

const (
	defaultGrace             = 10 * time.Second
	defaultReadHeaderTimeout = 10 * time.Second
	defaultIdleTimeout       = 2 * time.Minute
)

// Config configures a [Server]. It needs Handler, and one of Addr and Listen.
type Config struct {
	// Addr is the TCP address to listen on, such as "127.0.0.1:8080". With port 0,
	// each start gets a free one: see [Server.Addr].
	Addr string

	// Listen is called at each start, for any other kind of listener. The server
	// closes what it returns.
	Listen func(context.Context) (net.Listener, error)

	Handler http.Handler

	// Grace is how long open requests and hijacked connections have to finish once the
	// server is killed. The requests' contexts then end and all connections are closed,
	// which is logged and is no error. Default 10s.
	Grace time.Duration

	// Configure, if set, may change each start's http.Server before it serves. That
	// comes with a ReadHeaderTimeout of 10s, an IdleTimeout of 2m and an ErrorLog
	// that writes to [worker.Logger]. Setting its TLSConfig makes it serve HTTPS.
	Configure func(*http.Server)
}

// Validate returns a NotValid error that names the first bad field.
func (c Config) Validate() error {
	switch {
	case invalid.IsNil(c.Handler):
		return invalid.Errorf("httpserver: Handler must be set")
	case (c.Addr == "") == (c.Listen == nil):
		return invalid.Errorf("httpserver: exactly one of Addr and Listen must be set")
	case c.Addr != "" && !isHostPort(c.Addr):
		return invalid.Errorf("httpserver: Addr must be HOST:PORT or :PORT, with a port number up to 65535, not %q", c.Addr)
	case c.Grace < 0:
		return invalid.Errorf("httpserver: Grace must not be negative")
	}
	return nil
}

func isHostPort(address string) bool {
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	return err == nil
}

func (c Config) listen(ctx context.Context) (net.Listener, error) {
	if c.Listen == nil {
		return new(net.ListenConfig).Listen(ctx, "tcp", c.Addr)
	}
	listener, err := c.Listen(ctx)
	if err == nil && invalid.IsNil(listener) {
		return nil, invalid.Errorf("Listen returned neither a listener nor an error")
	}
	return listener, err
}

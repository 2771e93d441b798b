// Package web has the HTTP listener and server settings that the reference hosts share.
package web

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"syscall"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/worker/httpserver"
)

// ListenNear listens on preferred or, if that is taken, on a free port of its address.
func ListenNear(preferred netip.AddrPort) (net.Listener, error) {
	listener, err := net.Listen("tcp", preferred.String())
	if errors.Is(err, syscall.EADDRINUSE) {
		return net.Listen("tcp", netip.AddrPortFrom(preferred.Addr(), 0).String())
	}
	return listener, err
}

// Serve serves until ctx ends, and then gives open requests a second to finish.
func Serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	return ServeWith(ctx, listener, handler, nil)
}

// ServeWith is [Serve] with a function that adjusts the server, which may be nil.
func ServeWith(ctx context.Context, listener net.Listener, handler http.Handler, configure func(*http.Server)) error {
	return httpserver.Run(ctx, httpserver.Config{
		Listen:  func(context.Context) (net.Listener, error) { return listener, nil },
		Handler: handler, Grace: time.Second, Configure: configure,
	})
}

// FormatBrowserURL returns the URL that reaches a listener from its own machine.
func FormatBrowserURL(address string) string {
	if at, err := netip.ParseAddrPort(address); err == nil && at.Addr().IsUnspecified() {
		address = fmt.Sprintf("127.0.0.1:%d", at.Port())
	}
	return "http://" + address + "/"
}

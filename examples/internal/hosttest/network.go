//go:build linux || darwin

package hosttest

import (
	"cmp"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"
)

// Client makes each request on a new connection, so that none is tried twice.
type Client struct {
	// From is the source address. Default: the system's choice.
	From netip.Addr
	// Host is the Host header. Default: the URL's.
	Host string
	// Timeout bounds a request. Default: a minute.
	Timeout time.Duration
}

// Do gets a URL, and returns the status code and the body.
func (c Client) Do(url string) (int, string, error) {
	var dialer net.Dialer
	if c.From.IsValid() {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(c.From, 0))
	}
	client := http.Client{Timeout: cmp.Or(c.Timeout, time.Minute), Transport: &http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true}}
	request, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return 0, "", err
	}
	request.Host = c.Host
	response, err := client.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	return response.StatusCode, string(body), err
}

// These ports lie below those that the system hands out, so one that is free
// stays free while a test has it closed.
const firstPort, portCount = 20000, 12000

var (
	portOffset = rand.Uint32N(portCount)
	portsGiven atomic.Uint32
)

// FreePort returns a loopback address and port that no other call returns.
func FreePort(t testing.TB) netip.AddrPort {
	t.Helper()
	for range 100 {
		port := firstPort + (portOffset+portsGiven.Add(1))%portCount
		if address := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), uint16(port)); IsFree(address) {
			return address
		}
	}
	t.Fatal("found no free port")
	return netip.AddrPort{}
}

// IsFree reports whether nothing listens on an address. It connects to nothing.
func IsFree(address netip.AddrPort) bool {
	// A child forked meanwhile would keep the probe open until its exec.
	starting.Lock()
	defer starting.Unlock()
	listener, err := net.Listen("tcp", address.String())
	return err == nil && listener.Close() == nil
}

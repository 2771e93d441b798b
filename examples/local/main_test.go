//go:build linux || darwin

package main

import (
	"fmt"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/examples/internal/hosttest"
	"github.com/chandler-go/chandler/internal/test/mounttest"
)

var example hosttest.Program

func TestMain(m *testing.M) {
	mounttest.Enter()
	example.Main(m)
}

const header = "model: shop\napplications:\n"

// server returns an application that runs the bundled server.
func server(name string, scale int, greeting, expose string) string {
	return fmt.Sprintf(`  %s:
    command: [chandler-example, serve]
    scale: %d
    env: {GREETING: %s, GORACE: atexit_sleep_ms=0}
    ports: [8080]
    expose: %s
`, name, scale, greeting, expose)
}

func on(address netip.AddrPort) string { return fmt.Sprintf("{port: %d}", address.Port()) }

// startShop returns a converged host with three units of web behind one port.
func startShop(t *testing.T) (*hosttest.Host, *hosttest.Running, netip.AddrPort) {
	t.Helper()
	h, port := example.New(t), hosttest.FreePort(t)
	h.WriteModel(header + server("web", 3, "hello", on(port)))
	running := h.Start()
	running.WaitConverged()
	return h, running, port
}

var (
	allHello = []string{"hello from web-0", "hello from web-1", "hello from web-2"}
	pidPart  = regexp.MustCompile(` \(pid \d+(?:, visit (\d+))?\)\n$`)
)

func ask(client hosttest.Client, address string) (string, error) {
	code, body, err := client.Do("http://" + address + "/")
	if err == nil && code != http.StatusOK {
		err = fmt.Errorf("status %d: %s", code, body)
	}
	return pidPart.ReplaceAllString(body, ""), err
}

// answers returns the different answers that an address gives, in order.
func answers(t *testing.T, address string) (all []string) {
	t.Helper()
	for range 12 {
		answer, err := ask(hosttest.Client{}, address)
		require.NoError(t, err)
		all = append(all, answer)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

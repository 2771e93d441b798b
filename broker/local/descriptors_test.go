//go:build linux || darwin

package local_test

import (
	"bufio"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/local"
	"github.com/chandler-go/chandler/state"
)

const floodedHostVariable = "CHANDLER_TEST_FLOODED_HOST"

// runFloodedHost runs "web" and "db" on a broker each. It prints the ports of its
// status page and of web. After a line of input it scales db up and prints its
// port, and when the input ends it checks that no unit has failed.
func runFloodedHost(t *testing.T) {
	logged := func(c *local.Config) { c.Logger = slog.New(slog.NewTextHandler(os.Stderr, nil)) }
	web, db := newRig(t, logged), newRig(t, logged)
	db.want.Application.Name = "db"
	spec := server(t, "db")
	spec.Liveness = &state.Probe{Command: []string{"true"}, Period: 100 * time.Millisecond, Timeout: 10 * time.Second, Failures: 1}
	db.ensure(spec, 1)
	web.ensure(server(t, "web"), 1)
	first := db.running()[0]
	web.running()
	page := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "ok") }))
	defer page.Close()
	fmt.Println(page.Listener.Addr().(*net.TCPAddr).Port, web.expose().Port.Number)

	input := bufio.NewScanner(os.Stdin)
	require.True(t, input.Scan())
	db.ensure(spec, 4)
	db.running()
	fmt.Println(db.expose().Port.Number)

	require.False(t, input.Scan())
	assert.Equal(t, pid(t, first), pid(t, db.running()[0]))
}

func TestFloodOfOneApplicationHurtsNeitherAnotherNorTheHost(t *testing.T) {
	if os.Getenv(floodedHostVariable) != "" {
		runFloodedHost(t)
		return
	}
	self, err := os.Executable()
	require.NoError(t, err)
	host := exec.Command("sh", "-c", `ulimit -n 256 && exec "$@"`, "sh", self, "-test.run=^"+t.Name()+"$", "-test.timeout=2m")
	host.Env = append(os.Environ(), floodedHostVariable+"=1")
	var log strings.Builder
	host.Stderr = &log
	input, err := host.StdinPipe()
	require.NoError(t, err)
	output, err := host.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, host.Start())
	defer func() {
		_ = input.Close()
		rest, _ := io.ReadAll(output)
		assert.NoError(t, host.Wait(), "%s", rest)
		assert.Regexp(t, `ulimit -n.*application=web`, log.String())
		assert.Equal(t, 1, strings.Count(log.String(), "ulimit -n"), log.String())
		assert.NotContains(t, log.String(), "too many open files")
	}()
	nextEndpoint := func() state.Endpoint {
		endpoint := state.Endpoint{Address: "127.0.0.1"}
		_, err := fmt.Fscan(output, &endpoint.Port.Number)
		require.NoError(t, err)
		return endpoint
	}
	client := &http.Client{Transport: oneShot.Transport, Timeout: 10 * time.Second}
	answer := func(endpoint state.Endpoint) string {
		body, err := get(t.Context(), client, endpoint)
		if err != nil {
			return err.Error()
		}
		return body
	}
	page, web := nextEndpoint(), nextEndpoint()

	var idle []net.Conn
	endFlood := func() {
		for _, conn := range idle {
			_ = conn.Close()
		}
	}
	defer endFlood()
	for range 400 {
		// A reset may come so soon that the dial fails.
		if conn, err := net.DialTimeout("tcp", web.String(), 10*time.Second); err == nil {
			idle = append(idle, conn)
		}
	}
	// This one is behind all the others, so they have been accepted when it fails.
	require.NotEqual(t, "web", answer(web))
	require.Equal(t, "ok", answer(page))

	fmt.Fprintln(input)
	assert.Equal(t, "db", answer(nextEndpoint()))
	assert.Equal(t, "ok", answer(page))

	served, deadline := 0, time.Now().Add(20*time.Second)
	for _, conn := range idle {
		_ = conn.SetDeadline(deadline)
		fmt.Fprint(conn, "GET / HTTP/1.0\r\n\r\n")
		if response, _ := io.ReadAll(conn); strings.HasSuffix(string(response), "web") {
			served++
		}
	}
	// The host has 64, five units 25 and two ports 4. That leaves 81 connections,
	// and db's client took the place of one.
	assert.Equal(t, 80, served)

	endFlood()
	eventually(t, func(c *assert.CollectT) { assert.Equal(c, "web", answer(web)) })
}

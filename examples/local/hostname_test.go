//go:build linux || darwin

package main

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/examples/internal/hosttest"
)

func TestEveryRouteRefusesAForeignHostname(t *testing.T) {
	t.Parallel()
	h := example.New(t)
	h.WriteModel(nothing)
	running := h.Start("-allow-host", "proxy.example, second.example")
	agent := "http://" + running.WaitConverged().Operator.Address + "/"
	codeFor := func(hostname, url string) int {
		code, _, err := hosttest.Client{Host: hostname}.Do(url)
		require.NoError(t, err)
		return code
	}
	for _, route := range []string{"", "status.json", "workers.json", "metrics", "healthz", "readyz"} {
		assert.Equal(t, http.StatusForbidden, codeFor("other.example", running.URL+route), route)
		for _, hostname := range []string{"localhost:9999", "[::1]:9999", "proxy.example", "second.example:443"} {
			assert.Equal(t, http.StatusOK, codeFor(hostname, running.URL+route), "%s for %s", route, hostname)
		}
	}
	assert.Equal(t, http.StatusForbidden, codeFor("other.example", agent+"healthz"))
	assert.Equal(t, http.StatusOK, codeFor("localhost", agent+"healthz"))

	refused(t, h.Run("-allow-host", "https://proxy.example/"), 2, "-allow-host: must be hostnames")
}

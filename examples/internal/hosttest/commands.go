//go:build linux || darwin

package hosttest

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// LaunchCommand starts a command for the host of DataDir, and does not wait.
func (h *Host) LaunchCommand(name string, args ...string) *Process {
	h.t.Helper()
	return h.Launch(append([]string{name, "-data", h.DataDir}, args...)...)
}

// Command runs a command that must succeed, and returns its output.
func (h *Host) Command(name string, args ...string) string {
	h.t.Helper()
	result := h.LaunchCommand(name, args...).Wait()
	require.Zero(h.t, result.Code, "%s %q: %s%s", name, args, result.Stdout, result.Stderr)
	assert.Empty(h.t, result.Stderr)
	return result.Stdout
}

// CommandFails runs a command that must exit with 1 and a cause, and returns its output.
func (h *Host) CommandFails(cause, name string, args ...string) string {
	h.t.Helper()
	result := h.LaunchCommand(name, args...).Wait()
	assert.Equal(h.t, 1, result.Code, "%s %q", name, args)
	assert.Contains(h.t, result.Stderr, cause)
	return result.Stdout
}

// WaitCommand runs a command again and again, until its output matches.
func (h *Host) WaitCommand(pattern, name string, args ...string) {
	h.t.Helper()
	wanted := regexp.MustCompile(pattern)
	h.Eventually(name+" prints "+pattern, func() bool { return wanted.MatchString(h.LaunchCommand(name, args...).Wait().Stdout) })
}

// Metric returns the value of a series that must exist, such as `chandler_units{status="error"}`.
func (r *Running) Metric(series string) float64 {
	r.host.t.Helper()
	_, body := r.Get("metrics")
	_, rest, found := strings.Cut(body, "\n"+series+" ")
	require.True(r.host.t, found, "/metrics has no %s", series)
	text, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.ParseFloat(text, 64)
	require.NoError(r.host.t, err)
	return value
}

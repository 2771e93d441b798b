//go:build linux || darwin

package local_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/local"
	"github.com/chandler-go/chandler/state"
)

func newCommandProbe(script string, period time.Duration) *state.Probe {
	return &state.Probe{Command: shell(script).Command, Period: period, Timeout: time.Minute}
}

// waitForLogLine returns the application's log once it has the expected line.
func (r *rig) waitForLogLine(expected string) (lines []string) {
	r.t.Helper()
	eventually(r.t, func(c *assert.CollectT) {
		lines, _ = r.logs(broker.LogOptions{Tail: -1})
		assert.Contains(c, lines, expected)
	})
	return lines
}

// waitForLineCount waits until a file in the units' working directory has at least count lines.
func (r *rig) waitForLineCount(name string, count int) {
	r.t.Helper()
	eventually(r.t, func(c *assert.CollectT) { assert.GreaterOrEqual(c, strings.Count(r.file(name), "\n"), count) })
}

// Each of these processes lasts more than 10s, after which a healthy one's failure is forgiven.
func TestSlowFailureLoopIsAnError(t *testing.T) {
	t.Parallel()
	neverLive, neverReady := shell("exec sleep 1000"), shell("sleep 10.1; exit 3")
	neverLive.Liveness = &state.Probe{Command: []string{"false"}}
	neverReady.Ports = []state.Port{{Number: 80}}
	first := newRig(t)
	second := first.beside("second")
	first.ensure(neverLive, 1)
	second.ensure(neverReady, 1)

	first.statusesUntil(1)
	first.shows(state.StatusError, "keeps failing: a failed liveness probe: false: ")
	second.shows(state.StatusError, "keeps failing: exit status 3")
}

func TestLivenessErrorLastsUntilTheProbePasses(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *local.Config) { c.MinUptime = time.Millisecond })
	spec := shell("exec sleep 1000")
	spec.Liveness = newCommandProbe("test -e repaired", 50*time.Millisecond)
	r.ensure(spec, 1)
	r.shows(state.StatusError, "a failed liveness probe")
	assert.Equal(t, []state.StatusValue{state.StatusError}, r.statusesUntil(5))
	r.touch("repaired")
	r.running()
}

func TestRolloutDoesNotProceedWhileLivenessFails(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *local.Config) { c.MinUptime = time.Millisecond })
	original := shell("exec sleep 1000")
	r.ensure(original, 2)
	before := r.running()

	edited := original
	edited.Liveness = newCommandProbe("false", 300*time.Millisecond)
	r.ensure(edited, 2)
	eventually(t, func(c *assert.CollectT) { assert.Contains(c, r.status().Problem.Message, "a failed liveness probe") })
	r.ensure(original, 2)
	assert.Equal(t, before, r.running())
}

func TestUnitThatStaysUnreadyIsAnError(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *local.Config) { c.StartTimeout = 200 * time.Millisecond })
	spec := shell("exec sleep 1000")
	spec.Readiness = newCommandProbe("test -e ready", 20*time.Millisecond)
	r.touch("ready")
	r.ensure(spec, 1)
	before := r.running()

	require.NoError(t, os.Remove(filepath.Join(r.config.WorkDir, "ready")))
	r.shows(state.StatusError, "200ms after it was last ready, still not ready: sh: exit status 1")
	r.touch("ready")
	assert.Equal(t, before, r.running())
}

func TestFailedCheckIsLoggedOnceForEachOutput(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *local.Config) { c.StartTimeout = time.Millisecond })
	spec := shell("exec sleep 1000")
	spec.Readiness = newCommandProbe(`echo >>checks; test -e ready && exec echo passed; echo cause; printf detail >&2; exit 2`, 10*time.Millisecond)
	r.ensure(spec, 1)
	r.shows(state.StatusError, "still not ready: sh: exit status 2; its output is in "+filepath.Join(r.config.Dir, "logs", "web", "web-0.log"))
	r.waitForLineCount("checks", 4)
	r.touch("ready")
	r.running()
	assert.Equal(t, []string{"chandler: the readiness probe failed (sh: exit status 2), with this output:", "cause", "detail"}, r.waitForLogLine("detail"))
}

func TestProbeOutputCannotFillTheLog(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	spec := shell("exec sleep 1000")
	spec.Readiness = newCommandProbe(`echo >>checks; seq 5000; echo $$; exit 2`, time.Millisecond)
	r.ensure(spec, 1)
	r.waitForLineCount("checks", 13)
	lines := r.waitForLogLine("5000")
	assert.Less(t, len(strings.Join(lines, "\n")), 11*4096)
	assert.Len(t, slices.DeleteFunc(lines, func(line string) bool { return !strings.HasPrefix(line, "chandler: ") }), 10)
}

func TestOutputOfEveryKindOfFailedCheckIsLogged(t *testing.T) {
	t.Parallel()
	liveness, hanging, http := shell("exec sleep 1000"), shell("exec sleep 1000"), server(t, "cause")
	liveness.Liveness = newCommandProbe("echo cause; false", time.Minute)
	hanging.Readiness = &state.Probe{Command: shell("echo cause; sleep 1000").Command, Timeout: 300 * time.Millisecond}
	http.Readiness = &state.Probe{Path: "/?unless=/"}
	for name, spec := range map[string]state.Spec{"liveness": liveness, "timeout": hanging, "HTTP": http} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.ensure(spec, 1)
			r.waitForLogLine("cause")
		})
	}
}

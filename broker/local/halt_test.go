//go:build linux || darwin

package local_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/local"
	"github.com/chandler-go/chandler/state"
)

// oldUnits counts those that have not been asked to stop.
func (r *rig) oldUnits() (n int) {
	for _, unit := range r.units() {
		if !unit.Current && unit.Status.Value != state.StatusTerminated {
			n++
		}
	}
	return n
}

func (r *rig) halts(cause string) {
	r.t.Helper()
	eventually(r.t, func(c *assert.CollectT) {
		problem := r.status().Problem
		assert.Equal(c, state.StatusError, problem.Value)
		assert.Regexp(c, "rollout halted.*"+cause, problem.Message)
	})
}

// throughStarts calls check until a file that units append to has so many more lines.
func (r *rig) throughStarts(file string, more int, check func()) {
	r.t.Helper()
	lines := func() int { return strings.Count(r.file(file), "\n") }
	for want, deadline := lines()+more, time.Now().Add(time.Minute); lines() < want; time.Sleep(5 * time.Millisecond) {
		require.True(r.t, time.Now().Before(deadline), "too few starts")
		check()
	}
}

func TestVersionThatCrashesLateReplacesNothingAfterItsFirstCrash(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	const scale = 10 // At 300ms each, more than can be replaced before the crash.
	r.ensure(shell("exec sleep 1000"), scale)
	r.running()
	r.ensure(shell(`echo >>"starts${CHANDLER_UNIT#*/}"; sleep 1.5; exit 3`), scale)
	r.halts("exit status 3")
	kept := r.oldUnits()
	require.Positive(t, kept)
	r.throughStarts("starts0", 3, func() {
		require.Equal(t, kept, r.oldUnits())
		require.Equal(t, state.StatusError, r.status().Problem.Value)
	})

	r.ensure(shell("exec sleep 1001"), 2)
	assert.Zero(t, r.status().Problem)
	r.running()
}

func TestVersionThatCrashesWithinMinReadyReplacesNothingAndNeverRuns(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.ensure(shell("exec sleep 1000"), 3)
	r.running()
	bad := shell("echo >>starts; sleep 0.8; exit 3")
	bad.MinReady = 5 * time.Second // A busy machine may be slow to see the crash.
	r.ensure(bad, 3)
	r.throughStarts("starts", 4, func() {
		require.Equal(t, 3, r.oldUnits())
		for _, unit := range r.units() {
			require.NotEqual(t, unit.Current, unit.Status.Value == state.StatusRunning, "%v", unit)
		}
	})
	r.halts("exit status 3")
}

func TestHaltEndsOnceTheUnitHasRunTwiceAsLong(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.ensure(shell("exec sleep 1000"), 2)
	r.running()
	// The first unit fails once, while the second is not ready.
	spec := shell(`case $CHANDLER_UNIT in */1) echo >second; exec sleep 1000; esac
		test -e failed && exec sleep 1000; until test -e second; do sleep 0.01; done; sleep 0.5; echo >failed; exit 3`)
	spec.Readiness = &state.Probe{Command: []string{"sh", "-c", `test $CHANDLER_UNIT = web/0 -o -e failed`}, Timeout: time.Minute}
	r.ensure(spec, 2)
	r.halts("exit status 3")
	r.running()
	assert.Zero(t, r.status().Problem)
}

func TestEachNewUnitMustLastMinReadyBeforeTheNextIsReplaced(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.ensure(server(t, "before"), 3)
	r.running()
	began, after := time.Now(), server(t, "after")
	after.MinReady = 500 * time.Millisecond
	r.ensure(after, 3)
	r.running()
	assert.GreaterOrEqual(t, time.Since(began), 3*after.MinReady)
}

func TestFirstUnitServesDuringMinReadyAndOutlastsABadSpec(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	spec := server(t, "hello")
	spec.MinReady = time.Hour
	r.ensure(spec, 1)
	r.shows(state.StatusMaintenance, "must stay so for 1h0m0s")
	endpoint := r.expose()
	bad := spec
	bad.Command = []string{"false"}
	r.ensure(bad, 1)
	r.halts("exit status 1")
	r.answers(endpoint, "hello")

	before := r.units()[0].UID
	spec.MinReady = 0
	r.ensure(spec, 1)
	assert.Equal(t, before, r.running()[0].UID)
}

func TestSwitchToStopFirstFreesARolloutThatSticks(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *local.Config) { c.Grace = time.Minute })
	alone := func(version int) state.Spec {
		return shell(fmt.Sprintf(`trap 'rmdir lock; exit' TERM; mkdir lock || exit 9; echo >up%d; sleep 1000 & wait`, version))
	}
	r.ensure(alone(1), 1)
	r.file("up1")
	r.running()
	spec := alone(2)
	r.ensure(spec, 1)
	r.halts("exit status 9")
	spec.Update = state.StopFirst
	r.ensure(spec, 1)
	r.running()
	r.file("up2")
}

//go:build linux || darwin

package local_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
)

// startRevision ensures spec as a new revision. The stable one is that of the first call
// after ensure.
func (r *rig) startRevision(spec state.Spec) {
	r.t.Helper()
	if r.want.Stable == nil {
		r.want.Stable = &state.Revision{Spec: r.want.Spec, Needs: r.want.Needs}
	}
	r.want.Revision, r.want.Halt = r.want.Generation+1, state.Halt{}
	r.ensure(spec, r.want.Scale, r.want.Mounts...)
}

// restartWithHalt restarts the broker, and gives it the halt that a State would have kept.
func (r *rig) restartWithHalt() {
	r.t.Helper()
	r.want.Halt = r.status().Halt
	r.restart()
	require.NoError(r.t, r.EnsureWorkload(r.t.Context(), r.want))
}

func (r *rig) listStableUnits() []state.Unit {
	return slices.DeleteFunc(r.units(), func(u state.Unit) bool { return u.Current || u.Status.Value != state.StatusRunning })
}

func (r *rig) waitForStableUnits(count int) []state.Unit {
	r.t.Helper()
	eventually(r.t, func(c *assert.CollectT) { assert.Len(c, r.listStableUnits(), count, "units: %+v", r.units()) })
	return r.listStableUnits()
}

// wrapCommand runs script before the command of spec.
func wrapCommand(spec state.Spec, script string) state.Spec {
	spec.Command = append([]string{"sh", "-c", script + `; exec "$@"`, "sh"}, spec.Command...)
	return spec
}

// failAtOrdinal2 exits at ordinal 2, until the file "fixed" exists.
const failAtOrdinal2 = `test $CHANDLER_UNIT != web/2 -o -e fixed || exit 3`

func TestHaltRollsBackReplacedUnitsAndRolloutResumesAfterIt(t *testing.T) {
	t.Parallel()
	for update, stableCount := range map[state.UpdateOrder]int{"": 3, state.StopFirst: 2} {
		t.Run("update="+string(update), func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			before, after := server(t, "before"), wrapCommand(server(t, "after"), failAtOrdinal2)
			before.Update, after.Update = update, update
			r.ensure(before, 3)
			r.running()
			endpoint := r.expose()
			stop := startLoad(t, endpoint)

			r.startRevision(after)
			r.halts("exit status 3")
			assert.Equal(t, 2, r.status().Halt.Ordinal)
			eventually(t, func(c *assert.CollectT) {
				assert.Len(c, r.listStableUnits(), stableCount)
				assert.Len(c, r.units(), stableCount+1, "only the failed unit has the new revision")
			})
			for range 6 {
				r.answers(endpoint, "before")
			}

			r.touch("fixed")
			r.running()
			assert.Zero(t, r.status().Halt)
			requireBothVersions(t, stop())
		})
	}
}

func TestStartFirstUnitThatFailsAfterTakeoverGetsAStableUnitBesideIt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.ensure(server(t, "before"), 1)
	r.running()
	endpoint := r.expose()
	r.startRevision(wrapCommand(server(t, "after"), "test ! -e broken || exit 3"))
	unit := r.running()[0]
	r.touch("broken")
	kill(t, unit)
	r.halts("exit status 3")
	r.waitForStableUnits(1)
	r.answers(endpoint, "before")
}

func TestAdoptedHaltLastsUntilItsUnitHasRunForMinUptime(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.want.Revision, r.want.Stable = 1, &state.Revision{Spec: server(t, "before")}
	r.want.Halt = state.Halt{Revision: 1, Ordinal: 1, Cause: "exit status 3", MinUptime: 2 * time.Second}
	start := time.Now()
	r.ensure(server(t, "after"), 2)
	require.Equal(t, r.want.Halt, r.status().Halt)
	r.running()
	assert.GreaterOrEqual(t, time.Since(start), r.want.Halt.MinUptime)

	r.ensure(r.want.Spec, 2)
	assert.Zero(t, r.status().Halt, "a halt is adopted only once")
}

func TestMisspelledCommandCostsNoUnitAfterARestart(t *testing.T) {
	t.Parallel()
	for _, update := range []state.UpdateOrder{"", state.StopFirst} {
		t.Run("update="+string(update), func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			spec := server(t, "before")
			spec.Update = update
			r.ensure(spec, 1)
			r.running()
			spec.Command = []string{"no-such-program"}
			r.startRevision(spec)
			r.halts("no-such-program")
			r.restartWithHalt()
			r.waitForStableUnits(1)
			r.answers(r.expose(), "before")
		})
	}
}

func TestHaltMovesToAnotherOrdinalWhenScalingRemovesItsUnit(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.ensure(server(t, "before"), 3)
	r.running()
	r.startRevision(wrapCommand(server(t, "after"), failAtOrdinal2))
	r.halts("exit status 3")
	r.waitForStableUnits(3)

	r.ensure(r.want.Spec, 0)
	r.running()
	assert.NotZero(t, r.status().Halt)
	r.ensure(r.want.Spec, 2)
	r.running()
	assert.Zero(t, r.status().Halt)
}

func TestBadRevisionBesideASuspendedUnitStopsNoOther(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	spec := server(t, "before")
	spec.Storage = map[string]state.StorageSpec{"data": someStorage}
	r.ensure(spec, 3, mount(t, 0, "data"), mount(t, 1, "data"), mount(t, 2, "data"))
	r.running()
	r.want.Suspended = []int{2}
	r.startRevision(wrapCommand(spec, "exit 3"))
	r.waitForStableUnits(2)
	assert.Never(t, func() bool { return len(r.listStableUnits()) != 2 }, time.Second, 10*time.Millisecond)

	r.want.Suspended = nil
	r.ensure(r.want.Spec, 3, r.want.Mounts...)
	r.halts("exit status 3")
	r.waitForStableUnits(2)
}

func TestGoodRevisionReplacesAStableRevisionThatNoLongerStarts(t *testing.T) {
	t.Parallel()
	for _, update := range []state.UpdateOrder{"", state.StopFirst} {
		t.Run("update="+string(update), func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.want.Spec, r.want.Scale = shell("exit 3"), 3
			spec := server(t, "after")
			spec.Update = update
			r.startRevision(spec)
			r.running()
		})
	}
}

func TestStableUnitHasItsOwnSecretsFilesAndNeedsAfterARestart(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	spec := shell(`echo "$TOKEN $(cat "$FILES/config") $DB_PORT" >output; exec sleep 1000`)
	spec.SecretEnv, spec.Files = map[string]state.Secret{"TOKEN": state.NewSecret("old-token")}, map[string]string{"config": "old-config"}
	r.ensureNeeding(spec, dbNeed)
	r.running()
	expected := r.file("output")

	r.want.Stable, r.want.Needs = &state.Revision{Spec: r.want.Spec, Needs: r.want.Needs}, nil
	r.startRevision(shell("exit 3"))
	r.halts("exit status 3")
	require.NoError(t, os.Remove(filepath.Join(r.config.WorkDir, "output")))
	r.restartWithHalt()
	r.holds("output", expected)
}

func (r *rig) ensureExposure(ports ...state.ExposedPort) []state.Endpoint {
	r.t.Helper()
	status, err := r.EnsureExposure(r.t.Context(), broker.Exposure{Application: r.want.Application, Exposure: state.Exposure{Ports: ports}})
	require.NoError(r.t, err)
	return status.Endpoints
}

func (r *rig) requireNoAnswer(endpoint state.Endpoint) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), 500*time.Millisecond)
	defer cancel()
	body, err := get(ctx, oneShot, endpoint)
	require.Error(r.t, err, "%s answered %q", endpoint, body)
}

func withPorts(spec state.Spec, numbers ...uint16) state.Spec {
	spec.Ports = nil
	for _, number := range numbers {
		spec.Ports = append(spec.Ports, state.Port{Number: number})
	}
	return spec
}

func TestExposureAndDependantsReachStableUnitsWhenABadRevisionMovesThePort(t *testing.T) {
	t.Parallel()
	for name, targets := range map[string][2]uint16{"default target": {0, 0}, "moved target": {8080, 9090}, "unchanged target": {8080, 8080}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			web := newRig(t)
			db := web.beside("db")
			// Nothing listens on the private port 9090, so a connection to it would fail.
			db.ensure(withPorts(server(t, "before"), 8080, 9090), 2)
			db.running()
			number := freePort()
			endpoint := db.ensureExposure(state.ExposedPort{Number: number, Target: targets[0]})[0]
			need := web.runDependant(dbNeed)
			requireAnswers := func() {
				db.ensureExposure(state.ExposedPort{Number: number, Target: targets[1]})
				db.answers(endpoint, "before")
				db.answers(need, "before")
			}

			db.startRevision(withPorts(shell("exit 3"), 9090))
			db.halts("exit status 3")
			requireAnswers()

			db.restartWithHalt()
			web.Broker = db.Broker
			web.runDependant(state.Need{Name: "db", Port: state.Port{Number: 9090}})
			db.waitForStableUnits(2)
			requireAnswers()
		})
	}
}

func TestExposureOfEveryPortKeepsAStablePortUntilTheRolloutCompletes(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	oldPort, newPort := freePort(), freePort()
	r.ensure(withPorts(server(t, "before"), oldPort), 1)
	r.running()
	endpoint := r.ensureExposure()[0]
	r.startRevision(withPorts(shell("exit 3"), newPort))
	r.halts("exit status 3")
	r.restartWithHalt()
	require.Len(t, r.ensureExposure(), 2)
	r.answers(endpoint, "before")

	r.startRevision(withPorts(server(t, "after"), newPort))
	r.running()
	r.want.Stable = nil
	r.ensure(r.want.Spec, 1)
	endpoints := r.ensureExposure()
	require.Len(t, endpoints, 1)
	r.answers(endpoints[0], "after")
	_, err := net.Dial("tcp", endpoint.String())
	require.Error(t, err)
}

func TestNewExposureNeverLeadsToAPrivatePortOfAStableUnit(t *testing.T) {
	t.Parallel()
	for _, ports := range [][]uint16{{80, 9000}, {80}} {
		t.Run(fmt.Sprint(ports), func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.ensure(withPorts(server(t, "private"), 9000), 1)
			r.running()
			// An exposure that was closed before the edit does not count.
			port := state.ExposedPort{Number: freePort()}
			r.ensureExposure(port)
			_, err := r.DeleteExposure(t.Context(), r.want.Application)
			require.NoError(t, err)

			r.startRevision(withPorts(shell("exit 3"), ports...))
			r.halts("exit status 3")
			r.requireNoAnswer(r.ensureExposure(port)[0])
			r.restartWithHalt()
			r.waitForStableUnits(1)
			r.requireNoAnswer(r.ensureExposure(port)[0])

			r.remove()
			assert.NoFileExists(t, filepath.Join(r.config.Dir, "routes", "web.json"))
		})
	}
}

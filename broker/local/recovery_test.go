//go:build linux || darwin

package local_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/local"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
)

// statusesUntil returns each status that the first unit shows, until it has been
// restarted so many times.
func (r *rig) statusesUntil(restarts int) (seen []state.StatusValue) {
	r.t.Helper()
	eventually(r.t, func(c *assert.CollectT) {
		if now := r.units()[0].Status.Value; len(seen) == 0 || seen[len(seen)-1] != now {
			seen = append(seen, now)
		}
		assert.GreaterOrEqual(c, r.Report().Children[0].Children[0].Restarts, restarts)
	})
	return seen
}

func TestCrashLoopIsASteadyError(t *testing.T) {
	t.Parallel()
	for name, readiness := range map[string]*state.Probe{"never ready": nil, "ready, then fails": {Command: []string{"true"}}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, func(c *local.Config) { c.MinUptime = time.Minute })
			spec := shell("sleep 0.1; exit 3")
			spec.Readiness = readiness
			r.ensure(spec, 1)
			if early := r.statusesUntil(2); readiness == nil {
				assert.NotContains(t, early, state.StatusRunning)
			}
			assert.Equal(t, []state.StatusValue{state.StatusError}, r.statusesUntil(6))
		})
	}
}

func TestUnitThatIsKilledOnceShowsNoErrorAndKeepsItsPort(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.ensure(server(t, ""), 1)
	before := r.running()[0]
	kill(t, before)
	assert.NotContains(t, r.statusesUntil(1), state.StatusError)
	after := r.running()[0]
	assert.NotEqual(t, pid(t, before), pid(t, after))
	assert.Equal(t, before.Ports, after.Ports)
}

func TestErrorClearsOnceTheCauseHasGone(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.ensure(shell("test -e repaired && exec sleep 1000"), 1)
	r.shows(state.StatusError, "exit status 1")
	require.NoError(t, os.WriteFile(filepath.Join(r.config.WorkDir, "repaired"), nil, 0o600))
	r.running()
}

func TestUnitThatNeverListensShowsError(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *local.Config) { c.StartTimeout = 100 * time.Millisecond })
	spec := shell("exec sleep 1000")
	spec.Ports = []state.Port{{Number: 80}}
	r.ensure(spec, 1)
	r.shows(state.StatusError, "100ms after it started, still waiting for it to listen on 127.0.0.1:$PORT")
}

func TestUnitThatLostItsPortGetsAnother(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	spec, data := server(t, "mine"), mount(t, 0, "data")
	spec.Storage = map[string]state.StorageSpec{"data": someStorage}
	r.ensure(spec, 1, data)
	before := r.running()[0]

	// Without its directory the unit stays down while the port is taken.
	require.NoError(t, os.Remove(data.Attachment.Path))
	kill(t, before)
	r.shows(state.StatusAllocating, "no such file")
	foreign, err := listen(before.Ports[0].Number)
	require.NoError(t, err)
	defer func() { _ = foreign.Close() }()
	require.NoError(t, os.Mkdir(data.Attachment.Path, 0o700))

	assert.NotEqual(t, before.Ports, r.running()[0].Ports)
	r.answers(r.expose(), "mine")
}

func TestChangeThatNoUnitSeesRestartsNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	spec, data := server(t, ""), mount(t, 0, "data")
	spec.Storage = map[string]state.StorageSpec{"data": someStorage}
	r.ensure(spec, 1, data)
	before := r.running()

	storage := someStorage
	storage.OnRemove, storage.Import = state.Destroy, []state.ProviderID{"", "released"}
	spec.Storage = map[string]state.StorageSpec{"data": storage}
	spec.Operator = &state.OperatorSpec{Command: []string{"sleep", "1000"}}
	r.ensure(spec, 1, data)
	assert.Equal(t, before, r.units())
}

func TestGoingBackFromABadSpecKeepsTheOldUnits(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	good := server(t, "good")
	r.ensure(good, 2)
	before := r.running()
	r.ensure(state.Spec{Command: []string{"no-such-program"}}, 2)
	r.shows(state.StatusError, "no-such-program")
	r.ensure(good, 2)
	assert.Equal(t, before, r.running())
}

func TestUnitOnARealMountReportsItUntilItIsGone(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *local.Config) { c.Grace = time.Minute })
	spec := shell(`trap 'until test -e go; do sleep 0.01; done; exit' TERM; echo >up; sleep 1000 & wait`)
	spec.Storage = map[string]state.StorageSpec{"data": someStorage}
	// The root is a mount point everywhere, and the unit does not touch it.
	r.ensure(spec, 1, state.Mount{
		Storage:    "data",
		Filesystem: state.StorageInfo{ProviderID: "fs", Volume: "disk", Size: state.MiB, Persistent: true},
		Attachment: state.AttachmentInfo{Path: "/", MountPoint: true, ReadOnly: true},
	})
	r.file("up")
	r.ensure(spec, 0)

	attached := state.Status{Value: state.StatusAttached}
	unit := r.units()[0]
	assert.Equal(t, state.StatusTerminated, unit.Status.Value)
	assert.Equal(t, []state.UnitFilesystem{{
		Storage: "data", ProviderID: "fs", Size: state.MiB, Path: "/", ReadOnly: true, Status: attached,
		Volume: state.UnitVolume{ProviderID: "disk", Size: state.MiB, Persistent: true, Status: attached},
	}}, unit.Filesystems)
	require.NoError(t, os.WriteFile(filepath.Join(r.config.WorkDir, "go"), nil, 0o600))
	r.running()
}

func TestUnitDoesNotStartOnReadOnlyStorageThatIsWritable(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	spec, storage, data := shell("sleep 1000"), someStorage, mount(t, 0, "data")
	storage.ReadOnly, data.Attachment.ReadOnly = true, true
	spec.Storage = map[string]state.StorageSpec{"data": storage}
	r.ensure(spec, 1, data)
	r.shows(state.StatusBlocked, "must be read-only")
}

func TestKillStopsUnitsTogetherAndClosesPorts(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *local.Config) { c.Grace = 20 * time.Second })
	// No unit ends by itself until all three have had SIGTERM.
	spec := shell(`n=${CHANDLER_UNIT#*/}
		trap 'echo >asked$n; until test -e asked0 -a -e asked1 -a -e asked2; do sleep 0.01; done; echo >done$n; exit' TERM
		echo >up$n; sleep 1000 & wait`)
	spec.Ports = []state.Port{{Number: 80}}
	r.ensure(spec, 3)
	for n := range 3 {
		r.file(fmt.Sprint("up", n))
	}
	endpoint := r.expose()

	require.NoError(t, worker.Stop(r))
	for n := range 3 {
		assert.FileExists(t, filepath.Join(r.config.WorkDir, fmt.Sprint("done", n)))
	}
	eventually(t, func(c *assert.CollectT) {
		free, err := listen(endpoint.Port.Number)
		require.NoError(c, err)
		assert.NoError(c, free.Close())
	})
	assert.ErrorIs(t, r.EnsureWorkload(t.Context(), r.want), worker.ErrStopped)
}

func TestRevertOfStopReachesAUnitThatIsStopping(t *testing.T) {
	t.Parallel()
	for name, original := range map[string]state.Stop{"signal": {Grace: time.Hour}, "grace": {Signal: "HUP", Grace: 50 * time.Millisecond}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			spec := shell(`trap 'echo HUP >>signals' HUP; echo >up; while :; do sleep 1000 & wait; done`)
			spec.Update, spec.Stop = state.StopFirst, original
			r.ensure(spec, 1)
			r.file("up")
			r.running()

			edited := spec
			edited.Env, edited.Stop = map[string]string{"A": "b"}, state.Stop{Signal: "HUP", Grace: time.Hour}
			r.ensure(edited, 1)
			r.file("signals")
			r.ensure(spec, 1)
			r.running()
			r.holds("signals", "HUP\n")
		})
	}
}

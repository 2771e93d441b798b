//go:build linux || darwin

package local_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/local"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
)

// alive is false for a zombie, which may wait a long time for init.
func alive(pid string) bool {
	pid = strings.TrimSpace(pid)
	if stat, err := os.ReadFile("/proc/" + pid + "/stat"); err == nil {
		return !strings.Contains(string(stat), ") Z ")
	}
	return exec.Command("sh", "-c", `kill -0 "$0"`, pid).Run() == nil
}

func TestUnitGetsItsOwnEnvironmentAndNotTheHosts(t *testing.T) {
	t.Setenv("HOST_SECRET", "x")
	r := newRig(t)
	spec := shell(`{ echo "$0 $1"; env; } >tmp; mv tmp env; exec sleep 1000`)
	spec.Command = append(spec.Command, "$(PORT)", "$(OTHER)")
	spec.Ports = []state.Port{{Number: 80}, {Number: 53, Protocol: state.UDP}}
	spec.Env, spec.SecretEnv = map[string]string{"A": "$(PORT) $$ $$(PORT)", "HOME": "/mine"}, map[string]state.Secret{"B": state.NewSecret("$(STORAGE_MY_DATA)")}
	spec.Storage = map[string]state.StorageSpec{"my-data": someStorage}
	data := mount(t, 0, "my-data")
	r.ensure(spec, 1, data)

	lines := strings.Split(r.file("env"), "\n")
	ports := r.units()[0].Ports
	assert.Subset(t, lines, []string{
		fmt.Sprint(ports[0].Number, " $(OTHER)"), fmt.Sprint("PORT=", ports[0].Number), fmt.Sprint("PORT_53=", ports[1].Number),
		fmt.Sprint("A=", ports[0].Number, " $$ $(PORT)"), "B=" + data.Attachment.Path, "HOME=/mine",
		"CHANDLER_UNIT=web/0", "STORAGE_MY_DATA=" + data.Attachment.Path,
	})
	assert.NotContains(t, lines, "HOST_SECRET=x")
}

func TestFailureShowsItsCause(t *testing.T) {
	t.Parallel()
	for cause, spec := range map[string]state.Spec{
		"exit status 3":   shell("exit 3"),
		"no-such-program": {Command: []string{"no-such-program"}},
	} {
		r := newRig(t)
		r.ensure(spec, 1)
		r.shows(state.StatusError, cause)
	}
}

func TestWhatAUnitForkedEndsWithIt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.ensure(shell(`sleep 1000 & echo $! >child; wait`), 1)
	child := r.file("child")
	unit := r.running()[0]
	require.True(t, alive(child))

	kill(t, unit)
	eventually(t, func(c *assert.CollectT) { assert.False(c, alive(child)) })
}

func TestUnitThatIgnoresSIGTERMIsKilledAfterGrace(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *local.Config) { c.Grace = 2 * time.Second })
	r.ensure(shell(`trap 'echo >asked' TERM; echo $$ >pid; while :; do sleep 1000 & wait; done`), 1)
	leader := r.file("pid")

	require.NoError(t, worker.Stop(r))
	assert.FileExists(t, filepath.Join(r.config.WorkDir, "asked"))
	assert.False(t, alive(leader))
}

func TestLogIsCappedAndGoesWithItsApplication(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *local.Config) { c.MaxLogSize = 4 * state.KiB })
	r.ensure(shell(`i=0; while [ $i -lt 5000 ]; do i=$((i+1)); echo line $i; done; exec sleep 1000`), 1)
	log := filepath.Join(r.config.Dir, "logs", "web", "web-0.log")
	eventually(t, func(c *assert.CollectT) {
		newest, _ := os.ReadFile(log)
		older, _ := os.ReadFile(log + ".1")
		assert.True(c, strings.HasSuffix(string(newest), "line 5000\n"))
		assert.True(c, strings.HasPrefix(string(older), "line "))
		assert.LessOrEqual(c, len(newest)+len(older), 4096)
	})

	r.remove()
	assert.NoDirExists(t, filepath.Dir(log))
}

func TestProbesDecideReadinessAndRestarts(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	busy, dead := filepath.Join(t.TempDir(), "busy"), filepath.Join(t.TempDir(), "dead")
	spec := server(t, "")
	spec.Readiness = &state.Probe{Path: "/?unless=" + busy, Period: 20 * time.Millisecond, Timeout: time.Minute}
	spec.Liveness = &state.Probe{Command: []string{"sh", "-c", `! rm "$0"`, dead}, Period: 20 * time.Millisecond, Timeout: time.Minute, Failures: 1}
	r.ensure(spec, 1)
	first := pid(t, r.running()[0])

	require.NoError(t, os.WriteFile(busy, nil, 0o600))
	r.shows(state.StatusMaintenance, "status 503")
	require.NoError(t, os.Remove(busy))
	assert.Equal(t, first, pid(t, r.running()[0]))

	require.NoError(t, os.WriteFile(dead, nil, 0o600))
	eventually(t, func(c *assert.CollectT) { assert.False(c, alive(fmt.Sprint(first))) })
	r.running()
}

func TestUnitWaitsUntilItsMountIsFitToUse(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	spec, data := shell("exec sleep 1000"), mount(t, 0, "data")
	spec.Storage = map[string]state.StorageSpec{"data": someStorage}

	data.Attachment.MountPoint = true
	r.ensure(spec, 1, data)
	r.shows(state.StatusAllocating, "not mounted")

	data.Attachment = state.AttachmentInfo{Path: filepath.Join(data.Attachment.Path, "later")}
	r.ensure(spec, 1, data)
	r.shows(state.StatusAllocating, "no such file")
	require.NoError(t, os.Mkdir(data.Attachment.Path, 0o700))
	r.running()
}

func TestDirectoryServesOneBroker(t *testing.T) {
	t.Parallel()
	_, err := local.New(newRig(t).config)
	assert.ErrorIs(t, err, errors.AlreadyExists)
}

func TestScaleAboveTheLimitIsRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *local.Config) { c.MaxUnits = 2 })
	r.ensure(shell("exec sleep 1000"), 2)
	other := r.want
	other.Application, other.Scale = state.Ref{UID: state.NewUID(), Name: "db"}, 1
	assert.ErrorIs(t, r.EnsureWorkload(t.Context(), other), errors.QuotaLimitExceeded)
	other.Scale = 3
	assert.ErrorIs(t, r.EnsureWorkload(t.Context(), other), errors.NotSupported)
}

func TestBadConfigNamesItsField(t *testing.T) {
	t.Parallel()
	good := newRig(t).config
	for field, spoil := range map[string]func(*local.Config){
		"Model":      func(c *local.Config) { c.Model.UUID = "" },
		"Dir":        func(c *local.Config) { c.Dir = "" },
		"WorkDir":    func(c *local.Config) { c.WorkDir += "/missing" },
		"Owner":      func(c *local.Config) { c.Owner = c.Dir + "/missing" },
		"Grace":      func(c *local.Config) { c.Grace = -1 },
		"MaxLogSize": func(c *local.Config) { c.MaxLogSize = 1 },
		"MaxUnits":   func(c *local.Config) { c.MaxUnits = -1 },
	} {
		config := good
		spoil(&config)
		_, err := local.New(config)
		assert.ErrorIs(t, err, errors.NotValid, field)
		assert.ErrorContains(t, err, field)
	}
}

func TestEachUnitExpandsItsOwnStorage(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	spec := state.Spec{
		Command:   []string{"sh", "-c", `echo "$CHANDLER_UNIT" >"$0"; exec sleep 1000`, "$(STORAGE_DATA)/a"},
		Readiness: &state.Probe{Command: []string{"test", "-s", "$(STORAGE_DATA)/a"}},
		Storage:   map[string]state.StorageSpec{"data": someStorage},
	}
	mounts := []state.Mount{mount(t, 0, "data"), mount(t, 1, "data")}
	r.ensure(spec, 2, mounts...)
	r.running()
	for i, m := range mounts {
		written, err := os.ReadFile(m.Attachment.Path + "/a")
		require.NoError(t, err)
		assert.Equal(t, fmt.Sprintf("web/%d\n", i), string(written))
	}
}

func TestLogThatIsDeletedComesBack(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.ensure(shell("while echo tick; do sleep 0.01; done"), 1)
	log := filepath.Join(r.config.Dir, "logs", "web", "web-0.log")
	for _, deleted := range []string{log, filepath.Dir(log)} {
		eventually(t, func(c *assert.CollectT) { assert.FileExists(c, log) })
		require.NoError(t, os.Rename(deleted, filepath.Join(t.TempDir(), "trash")))
	}
	eventually(t, func(c *assert.CollectT) { assert.NoError(c, os.Remove(log)) })
	eventually(t, func(c *assert.CollectT) { assert.FileExists(c, log) })
}

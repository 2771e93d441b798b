//go:build linux || darwin

package local_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/local"
	"github.com/chandler-go/chandler/state"
)

func withInit(spec state.Spec, scripts ...string) state.Spec {
	for _, script := range scripts {
		spec.Init = append(spec.Init, shell(script).Command)
	}
	return spec
}

func TestInitRunsBeforeEachStartAndLeavesNoProcess(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.ensure(withInit(shell("echo main >>log; exec sleep 1000"), "echo one >>log; sleep 1000 & echo $! >left", "echo two >>log"), 1)
	unit := r.running()[0]
	assert.False(t, alive(r.file("left")))
	r.holds("log", "one\ntwo\nmain\n")
	kill(t, unit)
	r.holds("log", "one\ntwo\nmain\none\ntwo\nmain\n")
}

func TestFailingInitIsNamedAndRetried(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.ensure(withInit(shell("exec sleep 1000"), "true", "test -e repaired"), 1)
	r.shows(state.StatusError, "init 2 (sh): exit status 1")
	r.touch("repaired")
	r.running()
}

func TestSlowInitSaysSoAndStopsCleanly(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.touch("go")
	spec := shell("echo >main")
	spec.Init, spec.Ports = [][]string{stopper("up").Command}, []state.Port{{Number: 80}}
	r.ensure(spec, 1)
	r.file("up")
	r.shows(state.StatusMaintenance, "running init 1 of 1 (sh)")
	r.remove()
	r.holds("stops", "up\n")
	assert.NoFileExists(t, filepath.Join(r.config.WorkDir, "main"))
}

func TestInitThatOutlastsStartTimeoutIsAnErrorAndRunsOn(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *local.Config) { c.StartTimeout = 100 * time.Millisecond })
	r.ensure(withInit(shell("exec sleep 1000"), "true", "echo started >>log; until test -e go; do sleep 0.01; done"), 1)
	r.shows(state.StatusError, "after 100ms, still running init 2 of 2 (sh); its output is in ")
	r.touch("go")
	assert.Zero(t, r.running()[0].Restarts)
	r.holds("log", "started\n")
}

func TestTrialChecksInitButNotWhatInitMayMake(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	spec := shell("exec sleep 1000")
	spec.Update = state.StopFirst
	r.ensure(spec, 1)
	before := r.running()[0]

	spec.Init = [][]string{{"true"}, {"no-such-program"}}
	r.ensure(spec, 1)
	r.shows(state.StatusError, `init 2: cannot start "no-such-program"`)
	assert.Equal(t, before.Status, r.units()[0].Status)

	spec.Init, spec.Command = [][]string{{"ln", "-s", "/bin/sh", "made"}}, []string{"./made", "-c", "exec sleep 1000"}
	r.ensure(spec, 1)
	r.running()
}

func TestOldUnitKeepsItsFilesAndTheyGoWithIt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	spec := shell(`cat "$FILES/a/b" >>log; echo "$FILES" >dir; exec sleep 1000`)
	spec.Files = map[string]string{"a/b": "old\n"}
	r.ensure(spec, 1)
	old := r.running()[0]
	dir := r.file("dir")
	for path, mode := range map[string]os.FileMode{"": 0o500, "/a": 0o500, "/a/b": 0o400} {
		info, err := os.Stat(dir[:len(dir)-1] + path)
		require.NoError(t, err)
		assert.Equal(t, mode, info.Mode().Perm())
	}

	bad := withInit(spec, "false")
	bad.Files = map[string]string{"a/b": "new\n"}
	r.ensure(bad, 1)
	r.shows(state.StatusError, "init 1")
	kill(t, old)
	r.holds("log", "old\nold\n")

	r.remove()
	root := filepath.Join(r.config.Dir, "files")
	left, err := os.ReadDir(root)
	require.NoError(t, err)
	assert.Empty(t, left)

	require.NoError(t, os.MkdirAll(filepath.Join(root, "of-a-killed-host", "a"), 0o700))
	require.NoError(t, os.Chmod(filepath.Join(root, "of-a-killed-host"), 0o500))
	r.restart()
	assert.NoDirExists(t, root)
}

package local_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/local"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
)

// escape starts a process with no session, environment or parent to know it by,
// which adds its ID to the file "escaped".
const escape = `setsid -f env -i sh -c 'echo $$ >>escaped; exec sleep 1000'`

func (r *rig) escaped() (all, living []string) {
	all = strings.Fields(r.file("escaped"))
	for _, pid := range all {
		if alive(pid) {
			living = append(living, pid)
		}
	}
	return all, living
}

func TestProgramThatGoesIntoTheBackgroundIsAnErrorAndNeverRunsTwice(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.ensure(shell(`for pid in $(cat escaped); do kill -0 $pid && touch twice; done
		n=$(cat escaped | wc -l); `+escape+`; until test $(cat escaped | wc -l) -gt $n; do :; done`), 1)
	r.shows(state.StatusError, "the program put itself in the background")
	assert.Equal(t, []state.StatusValue{state.StatusError}, r.statusesUntil(4))

	require.NoError(t, worker.Stop(r))
	_, living := r.escaped()
	assert.Empty(t, living)
	assert.NoFileExists(t, filepath.Join(r.config.WorkDir, "twice"))
}

func TestDaemonNeverRunsBesideItsSuccessorAfterItsOwnerIsKilled(t *testing.T) {
	t.Parallel()
	for name, user := range map[string]*state.User{"host's user": nil, "another user": &someUser} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			newFixture := newRig
			if user != nil {
				newFixture = newRootRig
			}
			r := newFixture(t)
			spec := shell(`for pid in $(cat escaped); do grep -q '^State:.[^Z]' /proc/$pid/status && touch twice; done
				echo $PPID >owner; ` + escape + `; exec sleep 1000`)
			spec.User = user
			r.ensure(spec, 1)
			r.file("escaped")
			ownerPID, err := strconv.Atoi(strings.TrimSpace(r.file("owner")))
			require.NoError(t, err)
			require.NoError(t, syscall.Kill(ownerPID, syscall.SIGKILL))

			eventually(t, func(c *assert.CollectT) {
				all, _ := r.escaped()
				assert.Len(c, all, 2)
			})
			all, living := r.escaped()
			assert.Equal(t, all[1:], living)
			assert.NoFileExists(t, filepath.Join(r.config.WorkDir, "twice"))
		})
	}
}

func TestCommandsInheritOnlyDescriptorsZeroToTwo(t *testing.T) {
	// It is not parallel, since every child of this process inherits the descriptor.
	descriptor, err := syscall.Open(t.TempDir(), syscall.O_RDONLY, 0)
	require.NoError(t, err)
	defer func() { assert.NoError(t, syscall.Close(descriptor)) }()
	r := newRig(t)
	// The subshell keeps the redirection out of the shell whose descriptors are listed.
	listTo := func(file string) string { return `(ls /proc/$$/fd >` + file + `); true` }
	spec := withInit(shell(listTo("main")+"; exec sleep 1000"), listTo("init"))
	spec.Readiness = &state.Probe{Command: shell(listTo("readiness")).Command}
	spec.Liveness = &state.Probe{Command: shell(listTo("liveness")).Command}
	spec.Operator = &state.OperatorSpec{Command: shell(listTo("operator") + "; exec sleep 1000").Command}
	r.ensure(spec, 1)
	for _, file := range []string{"init", "main", "readiness", "liveness", "operator"} {
		r.holds(file, "0\n1\n2\n")
	}
}

func TestProbeLeavesNoProcess(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	spec := shell("exec sleep 1000")
	spec.Readiness = &state.Probe{Command: []string{"sh", "-c", escape + "; sleep 0.05"}, Period: 10 * time.Millisecond, Timeout: time.Minute}
	r.ensure(spec, 1)
	eventually(t, func(c *assert.CollectT) {
		all, living := r.escaped()
		assert.GreaterOrEqual(c, len(all), 4)
		assert.LessOrEqual(c, len(living), 1)
	})
}

// build builds the main package in dir.
func build(t *testing.T, dir string) string {
	program := filepath.Join(t.TempDir(), "program")
	out, err := exec.CommandContext(t.Context(), "go", "-C", dir, "build", "-buildvcs=false", "-o", program, ".").CombinedOutput()
	require.NoError(t, err, "%s", out)
	return program
}

// hostWithInit writes a host with an init function that ends it, in a package that
// sorts before the owner's. It has a copy of that, and so no dependency to fetch.
func hostWithInit(t *testing.T) string {
	dir := t.TempDir()
	const ours = "github.com/chandler-go/chandler/broker/local/internal/owner"
	require.NoError(t, os.CopyFS(filepath.Join(dir, "broker/local/internal/owner"), os.DirFS("internal/owner")))
	require.NoError(t, os.Mkdir(filepath.Join(dir, "aaa"), 0o700))
	for name, text := range map[string]string{
		"go.mod":               "module github.com/chandler-go/chandler\ngo 1.27\n",
		"aaa/early.go":         `package aaa; import "os"; func init() { os.Exit(9) }`,
		"broker/local/main.go": `package main; import (_ "github.com/chandler-go/chandler/aaa"; _ "` + ours + `"); func main() {}`,
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return filepath.Join(dir, "broker/local")
}

func TestAnotherProgramCanBeTheOwnerAndItsInitDoesNotRun(t *testing.T) {
	t.Parallel()
	for _, dir := range []string{"chandler-owner", hostWithInit(t)} {
		program := build(t, dir)
		r := newRig(t, func(c *local.Config) { c.Owner = program })
		r.ensure(shell(`readlink /proc/$PPID/exe >owner; exec sleep 1000`), 1)
		assert.Equal(t, fmt.Sprintln(program), r.file("owner"))
	}

	r := newRig(t, func(c *local.Config) { c.Owner = "true" })
	r.ensure(shell("exec sleep 1000"), 1)
	r.shows(state.StatusError, "did not answer as an owner")
}

func TestProbeThatTheHostCannotMakeIsNoFailureOfTheUnit(t *testing.T) {
	t.Parallel()
	self, err := os.Executable()
	require.NoError(t, err)
	owner, log := filepath.Join(t.TempDir(), "owner"), new(logBuffer)
	require.NoError(t, os.Symlink(self, owner))
	r := newRig(t, func(c *local.Config) { c.Owner, c.Logger = owner, log.logger() })
	spec := shell("exec sleep 1000")
	probe := func(file string) *state.Probe {
		return &state.Probe{Command: []string{"sh", "-c", "echo >" + file}, Period: time.Millisecond, Timeout: time.Minute, Failures: 1}
	}
	spec.Readiness, spec.Liveness = probe("ready"), probe("live")
	r.ensure(spec, 1)
	before := r.running()

	require.NoError(t, os.Remove(owner))
	eventually(t, func(c *assert.CollectT) { assert.Equal(c, 2, strings.Count(log.String(), "cannot probe a unit")) })
	assert.Equal(t, before, r.units())
	_ = os.Remove(filepath.Join(r.config.WorkDir, "live"))
	require.NoError(t, os.Symlink(self, owner))
	r.file("live")
	assert.Equal(t, before, r.units())
}

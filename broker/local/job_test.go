//go:build linux || darwin

package local_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/chandler-go/chandler/state"
)

func (r *rig) ensureJob(run state.Generation, spec state.Spec, needs ...state.Need) {
	r.t.Helper()
	spec.Job, r.want.Run = true, run
	r.ensureNeeding(spec, needs...)
}

func (r *rig) succeeds() {
	r.t.Helper()
	eventually(r.t, func(c *assert.CollectT) {
		status := r.status()
		assert.Equal(c, r.want.Run, status.Succeeded)
		assert.Empty(c, status.Units)
	})
}

func TestJobIsAnErrorFromItsFirstFailureUntilItSucceeds(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	spec := shell(`echo output; test -e failed || { echo >failed; exit 3; }; echo >again; until test -e go; do sleep 0.01; done`)
	spec.Ports = []state.Port{{Number: 80}}
	r.ensureJob(1, spec)
	r.file("again")
	r.shows(state.StatusError, "exit status 3")
	r.touch("go")
	r.succeeds()
	assert.FileExists(t, filepath.Join(r.config.Dir, "logs", "web", "web-0.log"))
}

func TestJobThatIsStoppedHasNotSucceeded(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.touch("go")
	r.ensureJob(1, stopper("up"))
	r.file("up")
	r.ensure(r.want.Spec, 0)
	r.running()
	assert.Zero(t, r.status().Succeeded)
}

func TestJobThatLeavesABackgroundProcessRunsOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.ensureJob(1, shell("sleep 600 & echo $! >>children; exit 0"))
	r.succeeds()
	children := strings.Fields(r.file("children"))
	assert.Len(t, children, 1)
	assert.False(t, alive(children[0]))
	r.waitForLogLine("chandler: the job has succeeded, and its background processes are being stopped; to let them finish, have the job wait for them")
}

func TestJobOverlapsNeitherAnotherRunNorAService(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	logged := func(name string) state.Spec {
		return shell(strings.ReplaceAll(`trap 'sleep 0.2; echo -N >>log; exit' TERM; echo +N >>log; sleep 1000 & wait`, "N", name))
	}
	r.ensure(logged("a"), 2)
	r.running()
	r.holds("log", "+a\n+a\n")
	r.ensureJob(2, logged("b"))
	r.holds("log", "+a\n+a\n-a\n-a\n+b\n")
	r.ensureJob(3, logged("c"))
	r.holds("log", "+a\n+a\n-a\n-a\n+b\n-b\n+c\n")
	r.want.Run = 0
	r.ensure(logged("d"), 2)
	r.holds("log", "+a\n+a\n-a\n-a\n+b\n-b\n+c\n-c\n+d\n+d\n")
}

func TestNewVariablesReplaceOnlyAnUnfinishedRun(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	spec := shell(`echo "${DB_HOST:-none}" >>log; test -n "$DB_HOST" || exec sleep 1000`)
	r.ensureJob(1, spec, state.Need{Name: "db"})
	r.file("log")
	r.ensureJob(1, spec, dbNeed)
	r.succeeds()
	r.ensureJob(1, spec, state.Need{Name: "db"})
	assert.Empty(t, r.units())
	r.holds("log", "none\n127.0.0.1\n")
}

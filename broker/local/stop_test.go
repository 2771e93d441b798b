//go:build linux || darwin

package local_test

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/local"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
)

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) logger() *slog.Logger { return slog.New(slog.NewTextHandler(b, nil)) }

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func (r *rig) warning() string {
	status, _, err := r.Workload(r.t.Context(), r.want.Application)
	require.NoError(r.t, err)
	return status.Warning
}

func TestUnitGetsTheSignalAndGraceOfItsLatestSpec(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *local.Config) { c.Grace = time.Millisecond })
	spec := shell(`trap 'sleep 0.3; echo QUIT >got; exit' QUIT; echo >up; while :; do sleep 0.01; done`)
	r.ensure(spec, 1)
	r.file("up")
	before := r.running()

	spec.Stop = state.Stop{Signal: state.SignalQuit, Grace: time.Hour}
	r.ensure(spec, 1)
	assert.Equal(t, before, r.units(), "this change restarts nothing")
	r.ensure(spec, 0)
	r.running()
	assert.Equal(t, "QUIT\n", r.file("got"))
	assert.Empty(t, r.warning())
}

func TestOldProgramKeepsItsOwnSignal(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	old := shell(`trap 'echo INT >got; exit' INT; echo >up; while :; do sleep 0.01; done`)
	old.Stop.Signal = state.SignalInt
	r.ensure(old, 1)
	r.file("up")
	r.ensure(shell("exec sleep 1000"), 1)
	assert.Equal(t, "INT\n", r.file("got"))
}

func TestKillAfterTheGraceIsInTheLogsAndTheStatus(t *testing.T) {
	t.Parallel()
	const warning = "web-0 was killed, as it had not stopped 50ms after SIGTERM; stop.grace lengthens that time"
	log := new(logBuffer)
	r := newRig(t, func(c *local.Config) { c.Logger = log.logger() })
	spec := shell(`trap "" TERM; echo >$N; exec sleep 1000`)
	spec.Stop.Grace = 50 * time.Millisecond
	for _, name := range []string{"old", "new"} {
		spec.Env = map[string]string{"N": name}
		r.ensure(spec, 1)
		r.file(name)
		r.running()
	}
	assert.Equal(t, warning, r.units()[0].Status.Message)
	assert.Equal(t, warning, r.warning())
	assert.Contains(t, log.String(), warning)
	output, err := os.ReadFile(filepath.Join(r.config.Dir, "logs", "web", "web-0.log"))
	require.NoError(t, err)
	assert.Contains(t, string(output), warning)

	spec.Stop.Grace++
	r.ensure(spec, 1)
	assert.Empty(t, r.warning(), "it has been answered")
	r.ensure(spec, 0)
	r.running()
	assert.Contains(t, r.warning(), "stop.grace", "it shows with no unit left to show it")
}

func TestStoppingUnitReportsTheEndOfItsGrace(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	spec := shell(`trap 'until test -e go; do sleep 0.01; done; exit' TERM; echo >up; while :; do sleep 0.01; done`)
	spec.Stop.Grace = time.Hour
	r.ensure(spec, 1)
	r.file("up")
	r.Kill()
	eventually(t, func(c *assert.CollectT) {
		assert.WithinDuration(c, time.Now().Add(time.Hour), r.Report().Children[0].Children[0].StopBy, time.Minute)
	})
	require.NoError(t, os.WriteFile(filepath.Join(r.config.WorkDir, "go"), nil, 0o600))
	require.NoError(t, worker.Stop(r))
}

func TestUnitWithStorageStopsOnlyForASuccessorThatCanStart(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	good, data := server(t, "good"), mount(t, 0, "data")
	good.Storage = map[string]state.StorageSpec{"data": someStorage}
	r.ensure(good, 1, data)
	before := r.running()
	endpoint := r.expose()
	require.NoError(t, os.WriteFile(filepath.Join(r.config.WorkDir, "crlf"), []byte("#!/bin/sh\r\n"), 0o700))

	for cause, spoil := range map[string]func(*state.Spec){
		`cannot start "no-such-program"`:      func(s *state.Spec) { s.Command = []string{"no-such-program"} },
		"CRLF":                                func(s *state.Spec) { s.Command = []string{"./crlf"} },
		`probe: cannot start "no-such-probe"`: func(s *state.Spec) { s.Liveness = &state.Probe{Command: []string{"no-such-probe"}} },
	} {
		bad := good
		spoil(&bad)
		r.ensure(bad, 1, data)
		r.shows(state.StatusError, cause)
		r.answers(endpoint, "good")
		r.ensure(good, 1, data)
		assert.Equal(t, before, r.running())
	}

	later := good
	later.Command, later.Env = []string{"$(STORAGE_DATA)/later", "serve"}, map[string]string{"GREETING": "later"}
	r.ensure(later, 1, data)
	r.shows(state.StatusError, "no such file")
	require.NoError(t, os.Symlink(good.Command[0], filepath.Join(data.Attachment.Path, "later")))
	r.running()
	r.answers(endpoint, "later")
}

func TestLivenessStartsOnceTheUnitHasBeenReadyOrIsOverdue(t *testing.T) {
	t.Parallel()
	slow := func(seconds float64) state.Spec {
		spec := server(t, "")
		spec.Command = append([]string{"sh", "-c", fmt.Sprintf(`sleep %v; exec "$@"`, seconds), "sh"}, spec.Command...)
		spec.Liveness = &state.Probe{Period: time.Millisecond, Timeout: time.Minute, Failures: 1}
		return spec
	}
	r := newRig(t)
	r.ensure(slow(0.5), 1)
	r.running()
	assert.Zero(t, r.Report().Children[0].Children[0].Restarts)

	r = newRig(t, func(c *local.Config) { c.StartTimeout = 50 * time.Millisecond })
	r.ensure(slow(1000), 1)
	r.shows(state.StatusError, "a failed liveness probe")
}

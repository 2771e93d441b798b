//go:build linux || darwin

package local_test

import (
	"context"
	"strings"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
)

func (r *rig) logs(options broker.LogOptions) (lines []string, _ error) {
	err := r.Logs(r.t.Context(), r.want.Application, options, func(line broker.LogLine) error {
		lines = append(lines, line.Text)
		return nil
	})
	return lines, err
}

func TestLongAndUnfinishedLinesArriveWhole(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.ensure(shell(`head -c 70000 /dev/zero | tr '\0' x; printf '\n\nno end'; exec sleep 1000`), 1)
	eventually(t, func(c *assert.CollectT) {
		lines, err := r.logs(broker.LogOptions{})
		assert.NoError(c, err)
		assert.Equal(c, []string{strings.Repeat("x", broker.MaxLogLine), strings.Repeat("x", 70000-broker.MaxLogLine), "", "no end"}, lines)
	})
	_, err := r.logs(broker.LogOptions{Previous: true})
	require.ErrorIs(t, err, errors.NotFound)
}

func TestLastExitIsAsAShellGivesIt(t *testing.T) {
	t.Parallel()
	for status, spec := range map[int]state.Spec{
		137: shell("kill -9 $$"),
		127: {Command: []string{"/no/such/program"}},
		0:   shell("true"),
		4:   {Command: []string{"true"}, Init: [][]string{{"sh", "-c", "exit 4"}}},
	} {
		r := newRig(t)
		r.ensure(spec, 1)
		eventually(t, func(c *assert.CollectT) {
			unit := r.units()[0]
			assert.Greater(c, unit.Restarts, 1)
			assert.Equal(c, status, unit.LastExit.Status)
			assert.NotEmpty(c, unit.LastExit.Cause)
		})
	}
}

func TestGrownStorageRestartsNoUnit(t *testing.T) {
	t.Parallel()
	r, spec, data := newRig(t), server(t, "hello"), mount(t, 0, "data")
	spec.Storage = map[string]state.StorageSpec{"data": someStorage}
	r.ensure(spec, 1, data)
	before := r.running()[0]

	larger := someStorage
	larger.Size *= 2
	spec.Storage, data.Filesystem.Size = map[string]state.StorageSpec{"data": larger}, larger.Size
	r.ensure(spec, 1, data)
	after := r.running()[0]
	assert.Equal(t, before.UID, after.UID)
	assert.Equal(t, larger.Size, after.Filesystems[0].Size)
}

func TestUnitThatWasScaledAwayIsShownOnlyOnRequest(t *testing.T) {
	t.Parallel()
	r, spec := newRig(t), shell(`echo "$CHANDLER_UNIT"; exec sleep 1000`)
	for _, scale := range []int{2, 1} {
		r.ensure(spec, scale)
		eventually(t, func(c *assert.CollectT) {
			lines, _ := r.logs(broker.LogOptions{})
			assert.Equal(c, []string{"web/0", "web/1"}[:scale], lines)
		})
	}
	lines, err := r.logs(broker.LogOptions{Unit: "web-1"})
	require.NoError(t, err)
	assert.Equal(t, []string{"web/1"}, lines)
}

func TestKeptOutputIsShownAfterARestart(t *testing.T) {
	t.Parallel()
	r, spec := newRig(t), shell(`echo "$CHANDLER_UNIT"; exec sleep 1000`)
	r.ensure(spec, 2)
	r.waitForLogLine("web/0")
	r.waitForLogLine("web/1")
	r.restart()
	requireLines := func(options broker.LogOptions, expected ...string) {
		t.Helper()
		lines, err := r.logs(options)
		require.NoError(t, err)
		require.Equal(t, expected, lines)
	}

	// The application has not been ensured again, as while it waits for a need.
	requireLines(broker.LogOptions{}, "web/0", "web/1")
	_, err := r.beside("web").logs(broker.LogOptions{})
	require.ErrorIs(t, err, errors.NotFound, "a successor must not see them")

	r.ensure(spec, 0)
	requireLines(broker.LogOptions{}, "web/0", "web/1")
	r.ensure(spec, 1)
	requireLines(broker.LogOptions{Unit: "web-1"}, "web/1")
}

func TestFollowerGetsUnfinishedLines(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.ensure(shell(`test -e crashed || { touch crashed; printf cause; exit 1; }; printf 'first\nprompt'; exec sleep 1000`), 1)
	r.waitForLogLine("prompt")

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var lines []string
	require.NoError(t, r.Logs(ctx, r.want.Application, broker.LogOptions{Follow: true}, func(line broker.LogLine) error {
		lines = append(lines, line.Text)
		cancel()
		return nil
	}))
	assert.Equal(t, []string{"cause", "first", "prompt"}, lines)
}

//go:build linux || darwin

package local_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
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

var dbNeed = state.Need{Name: "db", Port: state.Port{Number: 8080}}

func (r *rig) ensureNeeding(spec state.Spec, needs ...state.Need) {
	r.t.Helper()
	spec.Needs, r.want.Needs = nil, needs
	for _, need := range needs {
		spec.Needs = append(spec.Needs, need.Name)
	}
	r.ensure(spec, 1)
}

// runDependant returns the address that a new unit is given for db.
func (r *rig) runDependant(need state.Need) (db state.Endpoint) {
	r.t.Helper()
	_ = os.Remove(filepath.Join(r.config.WorkDir, "address"))
	r.ensureNeeding(shell(`echo "${DB_HOST:-none} ${DB_PORT:-0}" >address; exec sleep 1000`), need)
	_, err := fmt.Sscan(r.file("address"), &db.Address, &db.Port.Number)
	require.NoError(r.t, err)
	r.running()
	return db
}

func isClosed(t *testing.T, endpoint state.Endpoint) {
	t.Helper()
	eventually(t, func(c *assert.CollectT) {
		free, err := listen(endpoint.Port.Number)
		require.NoError(c, err)
		assert.NoError(c, free.Close())
	})
}

func TestNeedKeepsItsAddressThroughARolloutAndAChangeOfPort(t *testing.T) {
	t.Parallel()
	web := newRig(t)
	db := web.beside("db")
	address := web.runDependant(dbNeed)
	before := web.running()
	db.ensure(server(t, "before"), 2)
	db.running()
	stop := startLoad(t, address)

	moved := server(t, "after")
	moved.Ports = []state.Port{{Number: 9090}, {Number: 8080}}
	db.ensure(moved, 2)
	web.ensureNeeding(web.want.Spec, state.Need{Name: "db", Port: moved.Ports[0]})
	db.running()
	requireBothVersions(t, stop())
	web.answers(address, "after")
	assert.Equal(t, before, web.running())
}

func TestNeedKeepsItsAddressThroughARestartUnlessThatIsTaken(t *testing.T) {
	t.Parallel()
	log := new(logBuffer)
	r := newRig(t, func(c *local.Config) { c.Logger = log.logger() })
	first := r.runDependant(dbNeed)
	r.restart()
	isClosed(t, first)
	assert.Equal(t, first, r.runDependant(dbNeed))

	r.restart()
	isClosed(t, first)
	foreign, err := listen(first.Port.Number)
	require.NoError(t, err)
	second := r.runDependant(dbNeed)
	require.NoError(t, foreign.Close())
	assert.NotEqual(t, first, second)
	assert.Contains(t, log.String(), "has been taken")
	r.restart()
	isClosed(t, second)
	assert.Equal(t, second, r.runDependant(dbNeed))
}

func TestNeedsPortGoesWithItsLastDependant(t *testing.T) {
	t.Parallel()
	web := newRig(t)
	record := filepath.Join(web.config.Dir, "needs.json")
	other := web.beside("other")
	address := web.runDependant(dbNeed)
	require.Equal(t, address, other.runDependant(dbNeed))

	// The broker has not heard of the other since its restart.
	other.Broker = web.restart()
	web.remove()
	isClosed(t, address)
	require.Equal(t, address, other.runDependant(dbNeed))

	assert.Equal(t, "none", other.runDependant(state.Need{Name: "db"}).Address, "a need that loses its port rolls its dependants")
	isClosed(t, address)
	assert.NoFileExists(t, record)

	assert.Equal(t, "127.0.0.1", other.runDependant(dbNeed).Address)
	other.Broker = web.restart()
	other.remove()
	assert.NoFileExists(t, record)
}

func TestNeedWhoseFirstPortIsNotTCPIsRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.want.Spec, r.want.Needs = shell("true"), []state.Need{{Name: "dns", Port: state.Port{Number: 53, Protocol: state.UDP}}}
	r.want.Spec.Needs = []string{"dns"}
	assert.ErrorIs(t, r.EnsureWorkload(t.Context(), r.want), errors.NotSupported)
}

// stopper notes its stop, and then waits for the file "go".
func stopper(name string) state.Spec {
	return shell(fmt.Sprintf(`trap 'echo %s >>stops; until test -e go; do sleep 0.01; done; exit' TERM; echo >%[1]s; sleep 1000 & wait`, name))
}

func TestDependantsStopFirstWhileTheirNeedStillAnswers(t *testing.T) {
	t.Parallel()
	web := newRig(t, func(c *local.Config) { c.Grace = time.Minute })
	db, front := web.beside("db"), web.beside("front")
	db.ensure(server(t, "db"), 1)
	db.running()
	address := web.runDependant(dbNeed)
	web.ensureNeeding(stopper("web"), dbNeed)
	front.ensureNeeding(stopper("front"), state.Need{Name: "web"})
	web.file("web")
	web.file("front")
	web.running()

	web.Kill()
	web.holds("stops", "front\n")
	web.answers(address, "db")
	assert.True(t, slices.ContainsFunc(web.Report().Children, func(app worker.Report) bool { return !app.StopBy.IsZero() }))
	web.holds("stops", "front\n")
	web.touch("go")
	require.NoError(t, worker.Stop(web))
	web.holds("stops", "front\nweb\n")
}

func TestCycleOfOldAndNewNeedsStops(t *testing.T) {
	t.Parallel()
	a := newRig(t)
	b := a.beside("b")
	a.touch("go")
	a.ensureNeeding(stopper("a"), state.Need{Name: "b"})
	a.running()
	a.ensureNeeding(shell("exit 3")) // The old unit stays.
	b.ensureNeeding(stopper("b"), state.Need{Name: "web"})
	a.file("a")
	a.file("b")
	require.NoError(t, worker.Stop(a))
	assert.ElementsMatch(t, []string{"a", "b"}, strings.Fields(a.file("stops")))
}

func TestNumberedPortOfANeedKeepsItsAddressThroughARestart(t *testing.T) {
	t.Parallel()
	web := newRig(t)
	// The first two releases stored only first ports, in this form.
	firstPort := freePort()
	stored := fmt.Sprintf(`{"db":{"port":%d,"dependants":["web"]}}`, firstPort)
	require.NoError(t, os.WriteFile(filepath.Join(web.config.Dir, "needs.json"), []byte(stored), 0o600))
	db := web.beside("db")

	var addresses []string
	for range 2 {
		db.Broker = web.restart()
		spec := withPorts(wrapCommand(server(t, "admin"), "export PORT=$PORT_15672"), 8080, 15672)
		spec.Readiness = &state.Probe{Command: []string{"true"}}
		db.ensure(spec, 1)
		require.NoError(t, os.RemoveAll(filepath.Join(web.config.WorkDir, "address")))
		web.ensureNeeding(shell(`echo "$DB_PORT $(DB_PORT_15672) ${DB_PORT_8080:-unset}" >address; exec sleep 1000`), dbNeed)
		addresses = append(addresses, web.file("address"))
		admin := state.Endpoint{Address: "127.0.0.1"}
		_, err := fmt.Sscanf(web.file("address"), fmt.Sprint(firstPort, " %d unset"), &admin.Port.Number)
		require.NoError(t, err, web.file("address"))
		web.answers(admin, "admin")
	}
	assert.Equal(t, addresses[0], addresses[1])
}

func TestNumberedPortThatIsNotTCPIsRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	spec := server(t, "db")
	spec.Ports = append(spec.Ports, state.Port{Number: 53, Protocol: state.UDP})
	r.beside("db").ensure(spec, 0)
	r.want.Spec, r.want.Needs = shell("echo $(DB_PORT_53)"), []state.Need{dbNeed}
	r.want.Spec.Needs = []string{"db"}
	assert.ErrorIs(t, r.EnsureWorkload(t.Context(), r.want), errors.NotSupported)
}

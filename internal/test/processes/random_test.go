//go:build linux || darwin

package processes_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

var (
	seedCount = flag.Uint64("seeds", 4, "the number of random histories")
	firstSeed = flag.Uint64("first-seed", 1, "the seed of the first history")
)

const (
	stepCount     = 14
	databaseScale = 2
)

// model is what the host asks for: web needs the job migrate, and both need a database.
type model struct {
	databaseName                            string
	databaseVersion, jobVersion, webVersion int
	databaseDefect, webDefect               defect
	jobFails                                bool
	webScale                                int
	// webPort is declared before privatePort. If it is zero, web is not exposed.
	webPort uint16
	// exposedPort is zero if web is not exposed.
	exposedPort uint16
}

func (m model) isGood() bool {
	return m.databaseDefect == noDefect && m.webDefect == noDefect && !m.jobFails
}

// history drives one host through random steps.
type history struct {
	*host
	random *rand.Rand
	// ports are the two that the exposure moves between.
	ports         [2]uint16
	webHasStorage bool

	// models has every model that the store has accepted, and ends with the desired one.
	models []model
	// convergedIndex is the index of the last of them that converged.
	convergedIndex int
	lastVersion    int
	databaseIDs    []state.ProviderID
	paused         []state.Ref
	// isConverged says that nothing has happened since the model converged. hasStable says that
	// it has converged since the last rename, so that each service has a stable revision.
	isConverged, hasStable bool
}

func TestRandomHistories(t *testing.T) {
	t.Parallel()
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			h := &history{host: newHost(t), random: rand.New(rand.NewPCG(seed, 0)), ports: [2]uint16{findFreePort(), findFreePort()}}
			h.webHasStorage = seed%2 == 0
			h.run()
		})
	}
}

func (h *history) run() {
	initial := model{databaseName: "db", webScale: 3, webPort: 8080, exposedPort: h.ports[0]}
	require.NoError(h.t, h.submit(initial))
	h.converge()
	h.databaseIDs = h.listStorageIDs("db")
	h.checkInvariants = h.checkAtEveryPoll

	steps := []func(){
		h.editWeb, h.editWeb, h.editWeb, h.editDatabase, h.editJob, h.scaleWeb, h.moveExposure, h.renameDatabase,
		h.revert, h.togglePause, h.killRandomUnit, h.restartHost, h.restartHost, h.converge,
	}
	for range stepCount {
		pick(h.random, steps...)()
		// Some steps follow at once, and others after the previous one has taken effect.
		h.pollFor(pick(h.random, 0, 100*time.Millisecond, 600*time.Millisecond))
		if h.random.IntN(2) == 0 {
			h.waitForGuarantees()
		}
	}
	h.waitForGuarantees()
	h.converge()
	h.requireDataKept()
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (h *history) getDesired() model { return h.models[len(h.models)-1] }

func (h *history) allocateVersion() int {
	h.lastVersion++
	return h.lastVersion
}

func (h *history) submit(m model) error {
	database := withStorage(newServerSpec("db", m.databaseVersion, m.databaseDefect, 5432), newDirectoryStorage())
	if slices.ContainsFunc(h.models, func(previous model) bool { return previous.databaseName != m.databaseName }) {
		database = withStorage(database, newDirectoryStorage(h.databaseIDs...))
	}
	web := store.Application{Name: "web", Scale: m.webScale}
	ports := slices.DeleteFunc([]uint16{m.webPort, privatePort}, func(port uint16) bool { return port == 0 })
	web.Spec = withNeeds(newServerSpec("web", m.webVersion, m.webDefect, ports...), m.databaseName, "migrate")
	if h.webHasStorage {
		web.Spec = withStorage(web.Spec, newDirectoryStorage())
	}
	if m.isExposed() {
		web.Exposure = newExposure(m.exposedPort)
	}
	err := h.store.SetApplications(h.t.Context(), []store.Application{
		{Name: m.databaseName, Spec: database, Scale: databaseScale},
		{Name: "migrate", Spec: newJobSpec(fmt.Sprintf("%t v%d", !m.jobFails, m.jobVersion), m.databaseName), Scale: 1},
		web,
	})
	if err == nil {
		h.t.Logf("edit: %+v", m)
		h.hasStable = h.hasStable && m.databaseName == h.getDesired().databaseName
		h.models, h.isConverged = append(h.models, m), false
	}
	return err
}

func (m model) isExposed() bool { return m.webPort != 0 && m.exposedPort != 0 }

// edit applies change to the desired model. Only a rename may be refused, because the storage
// may be between two owners.
func (h *history) edit(change func(*model)) {
	m := h.getDesired()
	change(&m)
	if err := h.submit(m); err != nil {
		require.NotEqual(h.t, h.getDesired().databaseName, m.databaseName, "%+v was refused: %v", m, err)
		h.t.Logf("refused: %+v: %v", m, err)
	}
}

// editService is edit for a change of one service. If that is the only change since the model
// converged and is bad, it must halt with all but one of the previous processes running.
func (h *history) editService(name string, change func(*model)) {
	if !h.isConverged {
		h.edit(change)
		return
	}
	previous := h.listRunningUnits(name)
	h.edit(change)
	if !h.getDesired().isGood() {
		h.waitUntilHalted(name)
		h.pollFor(300 * time.Millisecond)
		require.GreaterOrEqual(h.t, h.countSurvivors(name, previous), len(previous)-1, "units of %s after a bad edit", name)
	}
}

func (h *history) pickDefect() defect {
	return pick(h.random, noDefect, noDefect, crashes, crashes, misspelled)
}

func (h *history) editWeb() {
	h.editService("web", func(m *model) {
		m.webVersion, m.webDefect, m.webPort = h.allocateVersion(), h.pickDefect(), pick[uint16](h.random, 8080, 8080, 9090, 0)
	})
}

func (h *history) editDatabase() {
	h.editService(h.getDesired().databaseName, func(m *model) { m.databaseVersion, m.databaseDefect = h.allocateVersion(), h.pickDefect() })
}

func (h *history) editJob() {
	h.edit(func(m *model) {
		m.jobVersion, m.webVersion, m.jobFails = h.allocateVersion(), h.allocateVersion(), h.random.IntN(2) == 0
	})
}

func (h *history) scaleWeb() { h.edit(func(m *model) { m.webScale = 1 + h.random.IntN(4) }) }

func (h *history) moveExposure() {
	h.edit(func(m *model) { m.exposedPort = pick(h.random, 0, h.ports[0], h.ports[1]) })
}

func (h *history) renameDatabase() {
	h.edit(func(m *model) { m.databaseName = map[string]string{"db": "pg", "pg": "db"}[m.databaseName] })
}

func (h *history) revert() {
	h.edit(func(m *model) { *m = h.models[max(0, len(h.models)-2-h.random.IntN(2))] })
}

func (h *history) togglePause() {
	h.isConverged = false
	if len(h.paused) > 0 {
		h.resumeAll()
		return
	}
	app := h.getApplication(pick(h.random, "web", "migrate", h.getDesired().databaseName)).Ref
	h.t.Log("pause ", app.Name)
	require.NoError(h.t, h.store.Pause(h.t.Context(), app))
	h.paused = append(h.paused, app)
}

func (h *history) resumeAll() {
	for _, app := range h.paused {
		if h.getApplication(app.Name).Ref == app {
			h.t.Log("resume ", app.Name)
			require.NoError(h.t, h.store.Resume(h.t.Context(), app))
		}
	}
	h.paused = nil
}

func killUnit(t *testing.T, unit state.Unit) {
	pid, err := strconv.Atoi(unit.Status.Data["pid"])
	require.NoError(t, err)
	if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
		require.ErrorIs(t, err, syscall.ESRCH) // A rollout has just stopped the unit.
	}
}

func (h *history) killRandomUnit() {
	name, index := pick(h.random, "web", h.getDesired().databaseName), h.random.IntN(12)
	if running := h.listRunningUnits(name); len(running) > 0 {
		unit := running[index%len(running)]
		h.t.Log("kill ", unit.ID)
		killUnit(h.t, unit)
		h.isConverged = false
	}
}

// restartHost sometimes edits the model before the provisioners start.
func (h *history) restartHost() {
	h.t.Log("restart")
	h.stop()
	h.openStore()
	h.isConverged = false
	if h.random.IntN(3) == 0 {
		h.editWeb()
	}
	h.startWorkers()
}

// converge makes the model good, and requires that the host reaches it.
func (h *history) converge() {
	h.t.Log("converge")
	h.resumeAll()
	h.edit(func(m *model) { m.databaseDefect, m.webDefect, m.jobFails = noDefect, noDefect, false })
	h.waitUntilConverged()
	h.isConverged, h.hasStable, h.convergedIndex = true, true, len(h.models)-1

	m := h.getDesired()
	require.Len(h.t, h.listApplications(), 3)
	if m.isExposed() {
		h.waitForResponse(m.exposedPort, fmt.Sprintf("v%d %d", m.webVersion, m.webPort))
	}
}

func (h *history) checkAtEveryPoll() {
	for _, port := range h.ports {
		h.requirePrivatePortClosed(port)
	}
	if !h.hasStable {
		return
	}
	for _, name := range []string{"web", h.getDesired().databaseName} {
		failed := slices.DeleteFunc(h.listUnits(name), func(u state.Unit) bool {
			return u.Status.Value == state.StatusTerminated || u.LastExit.Status != crashStatus
		})
		require.LessOrEqual(h.t, len(failed), 1, "units of %s on a bad spec: %+v", name, failed)
	}
}

// waitForGuarantees waits for what must come about even while the model is bad or paused.
func (h *history) waitForGuarantees() {
	m := h.getDesired()
	for _, port := range h.ports {
		if !m.isExposed() || port != m.exposedPort {
			h.waitForResponse(port, "")
		}
	}
	if !h.hasStable {
		return
	}
	h.waitUntil("each service lacks at most one unit", func() bool {
		// A paused application keeps an earlier scale.
		webScale := m.webScale
		if len(h.paused) > 0 {
			webScale = slices.MinFunc(h.models, func(a, b model) int { return a.webScale - b.webScale }).webScale
		}
		return len(h.listRunningUnits("web")) >= webScale-1 && len(h.listRunningUnits(m.databaseName)) >= databaseScale-1
	})
	isAlwaysExposed := !slices.ContainsFunc(h.models[h.convergedIndex:], func(previous model) bool {
		return !previous.isExposed() || previous.exposedPort != m.exposedPort || previous.webScale < 2
	})
	if isAlwaysExposed {
		h.waitUntil("the exposure reaches a unit", func() bool { return fetch(m.exposedPort) != "" })
	}
}

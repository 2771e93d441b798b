//go:build linux || darwin

package processes_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage/rootfs"
	"github.com/chandler-go/chandler/worker"
)

// privatePort is declared, and never exposed.
const privatePort = 9000

func newDirectoryStorage(imports ...state.ProviderID) state.StorageSpec {
	return state.StorageSpec{Provider: rootfs.Name, Size: state.MiB, Import: imports}
}

func (h *host) requirePrivatePortClosed(exposed uint16) {
	response := fetch(exposed)
	require.False(h.t, strings.HasSuffix(response, " 9000"), "port %d leads to the private port: %q", exposed, response)
}

func TestHaltedRolloutStartsOnTheStableRevisionAfterARestart(t *testing.T) {
	t.Parallel()
	h, port := newHost(t), findFreePort()
	setWeb := func(spec *state.Spec) {
		h.setApplications(store.Application{Name: "web", Spec: withStorage(spec, newDirectoryStorage()), Scale: 3, Exposure: newExposure(port)})
	}
	setWeb(newServerSpec("web", 1, noDefect, 8080))
	h.waitUntilConverged()
	setWeb(newServerSpec("web", 2, crashes, 9090))
	h.waitUntilHalted("web")

	h.restart()
	h.waitUntil("2 stable units run", func() bool { return len(h.listRunningUnits("web")) == 2 })
	h.waitUntilHalted("web")
	h.waitForResponse(port, "v1 8080")

	setWeb(newServerSpec("web", 3, noDefect, 9090))
	h.waitUntilConverged()
	h.waitForResponse(port, "v3 9090")
	h.requireDataKept()
}

func TestExplicitTargetThatMovesWithABadSpecStillReachesTheStableUnits(t *testing.T) {
	t.Parallel()
	h, port := newHost(t), findFreePort()
	setWeb := func(version int, kind defect, target uint16) {
		exposure := &state.Exposure{Ports: []state.ExposedPort{{Number: port, Target: target}}}
		h.setApplications(store.Application{Name: "web", Spec: newServerSpec("web", version, kind, target), Scale: 1, Exposure: exposure})
	}
	setWeb(1, noDefect, 8080)
	h.waitUntilConverged()
	h.checkInvariants = func() { require.Equal(t, "v1 8080", fetch(port)) }
	setWeb(2, crashes, 9090)
	h.waitUntilHalted("web")
	h.pollFor(300 * time.Millisecond)

	h.checkInvariants = nil
	h.restart()
	h.waitForResponse(port, "v1 8080")
	setWeb(3, noDefect, 9090)
	h.waitForResponse(port, "v3 9090")
}

func TestUnitThatIsKilledAfterARolloutRollsNothingBack(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	for version := range 2 {
		h.setApplications(store.Application{Name: "web", Spec: withStorage(newServerSpec("web", version, noDefect, 8080), newDirectoryStorage()), Scale: 2})
		h.waitUntilConverged()
	}
	h.waitUntil("a pass has given the broker the completion", func() bool { return h.broker.lastEnsured.Load().Stable == nil })
	before := h.listRunningUnits("web")
	killUnit(t, before[0])
	h.waitUntil("the unit has restarted", func() bool {
		return slices.ContainsFunc(h.listRunningUnits("web"), func(u state.Unit) bool { return u.Restarts == 1 })
	})
	h.waitUntilConverged()
	assert.Equal(t, 1, h.countSurvivors("web", before))
}

func TestRenameOfANeededDatabaseConvergesOnItsData(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	setModel := func(database string, imports ...state.ProviderID) {
		h.setApplications(
			store.Application{Name: database, Spec: withStorage(newServerSpec("db", 1, noDefect, 5432), newDirectoryStorage(imports...)), Scale: 1},
			store.Application{Name: "web", Spec: withNeeds(newServerSpec("web", 1, noDefect, 8080), database), Scale: 2},
		)
		h.waitUntilConverged()
	}
	setModel("db")
	setModel("pg", h.listStorageIDs("db")...)
	assert.Len(t, h.listApplications(), 2)
	assert.Len(t, h.listRunningUnits("web"), 2)
	assert.Equal(t, map[string]int{"db/0": 2}, h.requireDataKept())
}

func TestPrivatePortStaysClosedWhileAnEditWaitsAndWhileItIsHalted(t *testing.T) {
	t.Parallel()
	h, port := newHost(t), findFreePort()
	h.checkInvariants = func() { h.requirePrivatePortClosed(port) }
	h.setApplications(store.Application{Name: "web", Spec: newServerSpec("web", 1, noDefect, privatePort), Scale: 2})
	h.waitUntilConverged()

	setModel := func(version int, kind defect) {
		h.setApplications(
			store.Application{Name: "migrate", Spec: newJobSpec("test -e migrated"), Scale: 1},
			store.Application{Name: "web", Spec: withNeeds(newServerSpec("web", version, kind, 80, privatePort), "migrate"), Scale: 2, Exposure: newExposure(port)},
		)
	}
	setModel(2, crashes)
	h.waitUntil("the job has failed", func() bool { return h.getApplication("migrate").Summary.Value == state.StatusError })
	h.pollFor(300 * time.Millisecond)

	require.NoError(t, os.WriteFile(filepath.Join(h.dir, "migrated"), nil, 0o600))
	waitUntilExposed := func() {
		h.waitUntilHalted("web")
		h.waitUntil("the port is open beside 2 stable units", func() bool {
			return len(h.getApplication("web").Firewall.Report.Endpoints) == 1 && len(h.listRunningUnits("web")) == 2
		})
		h.pollFor(300 * time.Millisecond)
	}
	waitUntilExposed()
	h.restart()
	waitUntilExposed()

	setModel(3, noDefect)
	h.waitUntilConverged()
	h.waitForResponse(port, "v3 80")
}

func TestSecondRenameBeforeTheFirstImportCompletesConverges(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	setModel := func(database string, imports ...state.ProviderID) {
		h.setApplications(
			store.Application{Name: database, Spec: withStorage(newServerSpec("db", 1, noDefect, 5432), newDirectoryStorage(imports...)), Scale: 1},
			store.Application{Name: "web", Spec: withNeeds(newServerSpec("web", 1, noDefect, 8080), database), Scale: 1},
		)
	}
	setModel("db")
	h.waitUntilConverged()
	ids := h.listStorageIDs("db")
	require.NoError(t, worker.Stop(h.storageProvisioner))
	setModel("pg", ids...)
	h.waitUntil("only the release of db remains", func() bool {
		return slices.ContainsFunc(h.listApplications(), func(app store.ApplicationStatus) bool {
			return app.Ref.Name == "db" && app.Storage[0].Life != state.Alive
		})
	})
	setModel("postgres", ids...)
	h.restart()
	h.waitUntilConverged()
	h.requireDataKept()
}

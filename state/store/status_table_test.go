package store_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func tableRow(name string, summary state.Status, units ...state.Unit) store.ApplicationStatus {
	return store.ApplicationStatus{
		Ref: state.Ref{Name: name}, Summary: summary,
		Workload: state.Workload{Spec: &state.Spec{}, Scale: len(units), Report: state.WorkloadReport{Units: units}},
	}
}

func TestStatusTableSaysWhatAnOperatorAsks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		running := state.Unit{Status: state.Status{Value: state.StatusRunning}}
		crashed := func(cause string, ago time.Duration) state.Unit {
			return state.Unit{Restarts: 2, LastExit: state.Exit{Cause: cause, Time: time.Now().Add(-ago)}}
		}
		apps := []store.ApplicationStatus{
			tableRow("mailer", state.Status{Value: state.StatusError, Message: "a\tb\n\x1b[2J"}, crashed("exit status 3", 5*time.Minute), crashed("killed", time.Hour)),
			tableRow("migrate", state.Waiting("waiting for db")),
			tableRow("old", state.Waiting("waiting for the units provisioner"), running),
			tableRow("web", state.Status{Value: state.StatusActive}, running, running),
		}
		apps[1].Workload.Spec.Job, apps[2].Workload.Report.Stale, apps[3].Workload.Paused = true, true, true
		assert.Equal(t, `APPLICATION  STATUS          READY  RESTARTS  LAST EXIT              ENDPOINTS  MESSAGE
mailer       error           0/2    4         exit status 3, 5m ago  -          a b  [2J
migrate      waiting         job    0         -                      -          waiting for db
old          waiting         ?/1    ?         -                      -          waiting for the units provisioner
web          active, paused  2/2    0         -                      -          -
`, store.StatusTable(apps, 0))
		assert.Equal(t, "no applications\n", store.StatusTable(nil, 0))
	})
}

func TestStatusTableOfALargeModelShowsWhatNeedsAttention(t *testing.T) {
	apps := make([]store.ApplicationStatus, 10_000)
	for i := range apps {
		apps[i] = tableRow(fmt.Sprintf("app%d", i), state.Status{Value: state.StatusActive})
	}
	apps[7000].Workload.Paused, apps[8000].Summary.Value, apps[9000].Summary.Value = true, state.StatusWaiting, state.StatusError

	lines := strings.Split(strings.TrimSpace(store.StatusTable(apps, 4)), "\n")
	require.Len(t, lines, 6)
	for i, name := range []string{"app0", "app7000", "app8000", "app9000"} {
		assert.Equal(t, name, strings.Fields(lines[i+1])[0])
	}
	assert.Equal(t, "and 9996 more: 9996 active", lines[5])
	assert.Contains(t, store.StatusTable(apps, 1), "and 9999 more: 9998 active, 1 waiting\n")
	assert.Equal(t, len(apps)+1, strings.Count(store.StatusTable(apps, 0), "\n"))
}

func TestResourceTableIsATreeThatKeepsTheOwnersOfWhatFails(t *testing.T) {
	var resources []store.ResourceStatus
	add := func(kind, name string, owner store.ResourceStatus, status state.Status) store.ResourceStatus {
		r := store.ResourceStatus{Kind: kind, Ref: state.Ref{UID: state.NewUID(), Name: name}, Owner: owner.Ref, OwnerKind: owner.Kind, Status: status}
		resources = append(resources, r)
		return r
	}
	active := state.Status{Value: state.StatusActive}
	add("role", "acme", add("tenant", "acme", store.ResourceStatus{}, active), active)
	tenant := add("tenant", "zenith", store.ResourceStatus{}, active)
	add("role", "zenith", tenant, active)
	add("grant", "reader", add("database", "zenith", tenant, active), state.Status{Value: state.StatusError, Message: "denied\n\x1b[2J"})

	assert.Equal(t, `KIND        NAME    OWNER            STATUS  MESSAGE
tenant      zenith  -                active  -
  database  zenith  tenant zenith    active  -
    grant   reader  database zenith  error   denied  [2J
and 3 more: 3 active
`, store.ResourceTable(resources, 3))
	assert.Equal(t, len(resources)+1, strings.Count(store.ResourceTable(resources, 0), "\n"))
	assert.Empty(t, store.ResourceTable(nil, 0))
}

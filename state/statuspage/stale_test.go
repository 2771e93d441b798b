package statuspage

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func TestStaleApplicationIsDescribedUntilItIsConfirmedOrRemoved(t *testing.T) {
	ctx, records := t.Context(), newStore(t)
	reader, err := New(Config{Store: records})
	require.NoError(t, err)
	describeStale := func() string {
		description, err := reader.DescribeStale(ctx)
		require.NoError(t, err)
		return description
	}
	refs := map[string]state.Ref{}
	report := state.WorkloadReport{Generation: 1, Status: state.Status{Value: state.StatusActive}}
	for _, name := range []string{"api", "db", "web"} {
		refs[name], err = records.AddApplication(ctx, store.Application{Name: name, Spec: &state.Spec{Image: "v1"}})
		require.NoError(t, err)
		require.NoError(t, records.Units().ReportWorkload(ctx, refs[name], report))
	}
	assert.Empty(t, describeStale())

	// A new session of an agent makes the reports in its scope stale.
	_, err = records.OpenAgentSession(ctx, store.AgentConfig{
		Agent: "agent", Process: state.NewUID(), Lease: time.Minute, Scope: store.AgentScope{Provisioners: []store.Provisioner{store.Units}},
	})
	require.NoError(t, err)
	assert.Equal(t, "api: waiting for the units provisioner", describeStale())
	require.NoError(t, records.Units().ReportWorkload(ctx, refs["api"], report))
	assert.Equal(t, "db: waiting for the units provisioner", describeStale())
	require.NoError(t, records.RemoveApplication(ctx, refs["db"]))
	assert.Equal(t, "web: waiting for the units provisioner", describeStale())
	require.NoError(t, records.Units().HoldWorkload(ctx, refs["web"], "units"))
	require.NoError(t, records.RemoveApplication(ctx, refs["web"]))
	assert.Empty(t, describeStale())
}

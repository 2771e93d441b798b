package brokertest_test

import (
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/state"
)

func ensureFakeAgent(t *testing.T, fake *brokertest.Fake, hash string) {
	t.Helper()
	require.NoError(t, fake.EnsureModelOperator(t.Context(), broker.ModelOperator{Image: "agent:1", Port: 1, DataDir: "/data", LogDir: "/log", ConfigHash: hash}))
}

func TestFakeAgentReadsItsConfigurationOnlyWhenItStarts(t *testing.T) {
	fake := brokertest.NewFake()
	require.ErrorIs(t, fake.RestartAgent(), errors.NotFound)
	ensureFakeAgent(t, fake, "1")
	require.Zero(t, fake.InspectAgent().Starts)

	fake.SetAgentConfig(state.NewSecret("one"))
	fake.SetAgentConfig(state.NewSecret("two"))
	require.Equal(t, "one", fake.InspectAgent().Read.Data.Reveal())

	require.NoError(t, fake.CrashAgent())
	ensureFakeAgent(t, fake, "1")
	require.Zero(t, fake.InspectAgent().Read)
	require.NoError(t, fake.RestartAgent())
	require.Equal(t, "two", fake.InspectAgent().Read.Data.Reveal())
	require.Equal(t, 2, fake.InspectAgent().Starts)
	require.Equal(t, 1, fake.Writes())
}

func TestStaleReadsHideTheAgentsStatusButNotItsConfiguration(t *testing.T) {
	fake := brokertest.NewFake()
	fake.SetAgentConfig(state.NewSecret("one"))
	ensureFakeAgent(t, fake, "1")
	hash := func() string {
		status, _, err := fake.ModelOperator(t.Context())
		require.NoError(t, err)
		return status.ConfigHash
	}

	catchUp, stop := fake.Impose("", brokertest.StaleReads), fake.Impose("", brokertest.SlowStop)
	fake.SetAgentConfig(state.NewSecret("two"))
	ensureFakeAgent(t, fake, "2")
	stored, _, err := fake.AgentConfig(t.Context())
	require.NoError(t, err)
	require.Equal(t, "two", stored.Data.Reveal())
	require.Equal(t, "1", hash())

	catchUp()
	require.Empty(t, hash(), "the old agent still runs")
	stop()
	require.Equal(t, "2", hash())
}

package programs

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/modeloperator"
	"github.com/chandler-go/chandler/modeloperator/agentconf"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
)

// agent waits for the agent, and returns the configuration that it runs with.
func (h *fakeHost) agent() agentconf.Config {
	pass(time.Minute)
	require.NoError(h.t, h.records.WaitOperator(within(h.t, time.Hour)))
	conf := must(agentconf.Parse([]byte(h.cloud.InspectAgent().Read.Data.Reveal())))
	require.True(h.t, must(h.records.ModelOperator().CheckPassword(h.t.Context(), conf.Password())))
	return conf
}

func TestAgentKeepsAPasswordThatStateAccepts(t *testing.T) {
	withHost(t, func(t *testing.T, h *fakeHost) {
		ctx := t.Context()
		require.NoError(t, h.records.SetOperatorInfo(ctx, agentInfo()))
		first := h.agent().Password()
		require.NoError(t, h.records.RotateOperatorPassword(ctx))
		second := h.agent().Password().Reveal()
		require.False(t, must(h.records.ModelOperator().CheckPassword(ctx, first)))
		record := found(h.records.ModelOperator().ModelOperator(ctx))
		require.Equal(t, 1, record.Passwords)
		require.Equal(t, []state.Hold{"modeloperator"}, record.Holds)

		require.NoError(t, h.cloud.LoseAgent())
		require.Equal(t, second, h.agent().Password().Reveal())
		require.NoError(t, h.cloud.EditAgent(func(a *broker.ModelOperator) { a.Port = 1 }))
		require.Equal(t, second, h.agent().Password().Reveal())
		require.EqualValues(t, 17071, h.cloud.InspectAgent().Deployment.Port)

		for _, harm := range []func() error{h.cloud.CrashAgent, func() error { return h.cloud.SetAgentStatus(state.Status{Value: state.StatusError}) }} {
			require.NoError(t, harm())
			pass(time.Second)
			require.Equal(t, state.StatusError, found(h.records.ModelOperator().ModelOperator(ctx)).Report.Status.Value)
			require.NoError(t, h.cloud.RestartAgent())
			require.Equal(t, second, h.agent().Password().Reveal())
		}

		require.NoError(t, h.cloud.LoseAgentConfig())
		third := h.agent().Password().Reveal()
		require.NotEqual(t, second, third)
		h.cloud.SetAgentConfig(state.NewSecret("corrupt"))
		require.NotEqual(t, third, h.agent().Password().Reveal())
	})
}

func TestAgentReadsItsConfiguration(t *testing.T) {
	withRecords(t, func(t *testing.T, h *fakeHost) {
		model := h.records.Model()
		keep(t, worker.Go(func(ctx context.Context) error {
			return modeloperator.Run(ctx, modeloperator.Config{
				State: h.records.ModelOperator(), Broker: h.cloud, Model: model, CACert: brokertest.CACert,
				Command: []string{"agent"}, Port: 9000, DataDir: "/data", LogDir: "/logs", Hold: "agent",
				Settle: time.Second, Timeout: time.Second, Resync: time.Minute, Backoff: everySecond, Logger: silent,
			})
		}))
		info := agentInfo()
		info.Pull = state.Credentials{Username: "me", Password: state.NewSecret("hunter2")}
		require.NoError(t, h.records.SetOperatorInfo(t.Context(), info))
		path := filepath.Join(t.TempDir(), "agent.conf")
		require.NoError(t, agentconf.Write(path, h.agent()))
		require.Equal(t, os.FileMode(0o600), must(os.Stat(path)).Mode())
		require.Equal(t, 1, h.cloud.InspectAgent().Starts)

		t.Setenv("CHANDLER_AGENT_CONF", path)
		conf := must(agentconf.Read(os.Getenv(agentconf.PathVariable)))
		require.Equal(t, info.APIAddresses, conf.APIAddresses)
		require.Equal(t, "model-"+string(model.UUID), conf.Tag.String())
		require.Equal(t, brokertest.CACert, conf.CACert)
		require.Equal(t, []string{"/data", "/logs", "1.0.0"}, []string{conf.DataDir, conf.LogDir, conf.UpgradedToVersion})

		text := string(must(os.ReadFile(path)))
		require.True(t, strings.HasPrefix(text, "# format 2.0\n"))
		for _, key := range []string{"tag:", "controller:", "model:", "datadir:", "logdir:", "upgradedToVersion:", "cacert:", "apiaddresses:", "oldpassword:"} {
			require.Contains(t, text, "\n"+key)
		}
		windows := "\ufeff" + strings.ReplaceAll(text+"apipassword: first\ntheirs: kept\n", "\n", "\r\n")
		conf = must(agentconf.Parse([]byte(windows)))
		require.Equal(t, "first", conf.Password().Reveal())
		require.Contains(t, string(must(conf.Marshal())), "theirs: kept")
		_, err := agentconf.Parse([]byte(strings.Replace(text, "format 2.0", "format 9.0", 1)))
		require.ErrorIs(t, err, errors.NotSupported)
		_, err = agentconf.Parse([]byte("# format 2.0\n"))
		require.ErrorIs(t, err, errors.NotValid)
	})
}

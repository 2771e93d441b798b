package brokertest_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/internal/test/wrappertest"
	"github.com/chandler-go/chandler/modeloperator"
	"github.com/chandler-go/chandler/state"
)

func TestFakeKeepsTheModelOperatorContract(t *testing.T) {
	t.Parallel()
	wrappertest.TestModelOperator(t, func(t *testing.T) brokertest.ModelOperatorHarness {
		fake := brokertest.NewFake()
		return brokertest.ModelOperatorHarness{
			Broker: fake, Agent: broker.ModelOperator{Image: "agent", Port: 17071, DataDir: "/data", LogDir: "/log"},
			Hooks: brokertest.Hooks{
				Quiet: time.Millisecond, Writes: fake.Writes,
				Exists: func(state.Ref) bool { return fake.InspectAgent().Deployment != nil },
				Delete: func(state.Ref) { require.NoError(t, fake.LoseAgent()) },
				Edit: func(state.Ref) func() bool {
					require.NoError(t, fake.EditAgent(func(agent *broker.ModelOperator) { agent.Image = "other" }))
					return func() bool { return fake.InspectAgent().Deployment.Image == "agent" }
				},
			},
			Running: func(context.Context, broker.ModelOperatorStatus) (config, start string, _ error) {
				agent := fake.InspectAgent()
				return agent.Read.Data.Reveal(), strconv.Itoa(agent.Starts), nil
			},
			LoseConfig: func() { require.NoError(t, fake.LoseAgentConfig()) },
			Restart:    func() modeloperator.Broker { return fake },
		}
	})
}

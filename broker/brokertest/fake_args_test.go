package brokertest_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/state"
)

func TestFakeReplacesAUnitWhoseArgsChange(t *testing.T) {
	fake := brokertest.NewFake()
	w := broker.Workload{Application: state.Ref{UID: state.NewUID(), Name: "web"}, Spec: state.Spec{Image: "web"}, Scale: 1}
	runWithArgs := func(args ...string) state.UID {
		w.Generation, w.Spec.Args = w.Generation+1, args
		require.NoError(t, fake.EnsureWorkload(t.Context(), w))
		status, _, err := fake.Workload(t.Context(), w.Application)
		require.NoError(t, err)
		require.Len(t, status.Units, 1)
		return status.Units[0].UID
	}
	require.True(t, fake.Supports(broker.FeatureArgs))
	first := runWithArgs("--verbose")
	require.Equal(t, first, runWithArgs("--verbose"))
	require.NotEqual(t, first, runWithArgs("--quiet"))
}

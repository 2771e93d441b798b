//go:build linux || darwin

package main

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/statetest"
	"github.com/chandler-go/chandler/worker/workertest"
)

func TestTableKeepsTheContract(t *testing.T) {
	workertest.NoLeaks(t)
	statetest.TestFirewall(t, func(*testing.T) statetest.FirewallHarness {
		records := newTable(time.Millisecond)
		return statetest.FirewallHarness{
			State: records, Add: records.add, Remove: records.remove,
			Expose:   func(_ context.Context, app state.Ref, e state.Exposure) error { return records.setExposure(app, &e) },
			Unexpose: func(_ context.Context, app state.Ref) error { return records.setExposure(app, nil) },
		}
	})
}

func TestDeletingARowClosesItsPort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		records, cloud := newTable(time.Second), brokertest.NewFake()
		p, err := firewall.New(firewall.Config{State: records, Broker: cloud})
		require.NoError(t, err)
		defer workertest.CleanStop(t, p)

		web, err := deploy(t.Context(), records, cloud.EnsureWorkload, []string{"server"})
		require.NoError(t, err)
		time.Sleep(2 * time.Second)
		require.Len(t, cloud.Inspect("web").Endpoints, 1)

		require.NoError(t, records.remove(t.Context(), web))
		time.Sleep(2 * time.Second)
		require.Nil(t, cloud.Inspect("web").Exposure)
	})
}

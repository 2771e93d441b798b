//go:build linux || darwin

package main

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/storagetest"
	"github.com/chandler-go/chandler/worker/workertest"
)

func TestApplicationComesUpAfterADayWithoutDisks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		records, err := store.New(store.Config{})
		require.NoError(t, err)
		cloud, disks := brokertest.NewFake(), storagetest.NewFake()
		host, err := start(records, cloud, storage.Registry{"disk": disks.Provider()}, brokertest.CACert)
		require.NoError(t, err)
		defer workertest.CleanStop(t, host)

		// Each create takes effect, but its reply is lost.
		disks.RequireFaultsFire(t)
		repair := disks.Inject(storagetest.Fault{Call: storagetest.Create, Mode: storagetest.FailAfter, Err: errors.New("gateway timeout")})
		web, err := records.AddApplication(t.Context(), store.Application{Name: "web", Scale: 2, Exposure: &state.Exposure{}, Spec: &state.Spec{
			Image: "web:1", Ports: []state.Port{{Number: 80}},
			Storage: map[string]state.StorageSpec{"data": {Provider: "disk", Size: state.GiB}},
		}})
		require.NoError(t, err)

		time.Sleep(24 * time.Hour) // of simulated time
		status, _, err := records.Application(t.Context(), web)
		require.NoError(t, err)
		require.Contains(t, status.Summary.Message, "gateway timeout")

		repair()
		require.NoError(t, records.WaitLive(t.Context(), web))
		require.Len(t, cloud.Inspect("web").Status.Units, 2)
		require.NotEmpty(t, cloud.Inspect("web").Endpoints)
		require.Len(t, disks.Objects(), 2, "no retry made a second disk")
	})
}

func TestBadConfigEndsTheHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		records, err := store.New(store.Config{})
		require.NoError(t, err)
		host, err := start(records, brokertest.NewFake(), storage.Registry{"disk": storagetest.NewFake().Provider()}, "no certificate")
		require.NoError(t, err)
		require.ErrorContains(t, workertest.CheckStopped(t, host), "CACert must be a PEM certificate")
	})
}

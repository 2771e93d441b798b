package programs

import (
	"context"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
)

func privateExposure() state.Exposure {
	return state.Exposure{
		Ports:   []state.ExposedPort{{Number: 443, Target: 8443}},
		Sources: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
	}
}

func TestFirewallOpensRepairsAndCloses(t *testing.T) {
	withHost(t, func(t *testing.T, h *fakeHost) {
		ctx, web := t.Context(), h.add("web", webSpec(), 1)
		inside, outside := netip.MustParseAddr("10.1.2.3"), netip.MustParseAddr("192.0.2.1")
		release := h.cloud.TakePort(state.Port{Number: 443, Protocol: state.TCP})
		require.NoError(t, h.records.Expose(ctx, web, privateExposure()))
		require.Equal(t, state.StatusError, h.status(web).Firewall.Report.Status.Value)
		release()
		h.live(web)
		require.Equal(t, []state.Hold{"firewall"}, h.status(web).Firewall.Holds)
		endpoint := h.status(web).Firewall.Report.Endpoints[0]

		require.NoError(t, h.cloud.LoseExposure("web"))
		pass(time.Second)
		require.NoError(t, h.cloud.AnnotateExposure("web", "theirs", "kept"))
		require.NoError(t, h.cloud.EditExposure("web", func(e *state.Exposure) { e.Sources = nil }))
		pass(time.Second)
		require.True(t, h.cloud.Reachable(inside, endpoint))
		require.False(t, h.cloud.Reachable(outside, endpoint))

		require.NoError(t, h.records.Expose(ctx, web, state.Exposure{
			Hostname: "shop.test", Path: "/v1", Target: 8443, TLSSecret: "cert", Service: "web",
			Annotations: map[string]string{"ours": "set"}, Options: map[string]string{},
		}))
		require.Equal(t, "https://shop.test/v1", h.status(web).Firewall.Report.Endpoints[0].URL)

		lift := h.cloud.Impose("web", brokertest.SlowClose)
		require.NoError(t, h.records.Unexpose(ctx, web))
		require.Equal(t, state.StatusWaiting, h.status(web).Firewall.Report.Status.Value)
		lift()
		h.live(web)
		require.Nil(t, h.cloud.Inspect("web").Exposure)
	})
}

func TestFirewallStaysClosedWhenTheCloudCannotOpen(t *testing.T) {
	for condition, c := range map[brokertest.Condition]struct {
		exposure state.Exposure
		want     state.StatusValue
	}{
		brokertest.NoAddress:       {state.Exposure{}, state.StatusWaiting},
		brokertest.ForeignExposure: {state.Exposure{}, state.StatusError},
		brokertest.NoSources:       {privateExposure(), state.StatusError},
		brokertest.NoHostnames:     {state.Exposure{Hostname: "shop.test"}, state.StatusError},
		brokertest.OnlyTCP:         {state.Exposure{Ports: []state.ExposedPort{{Number: 53, Protocol: state.UDP}}}, state.StatusError},
	} {
		withHost(t, func(t *testing.T, h *fakeHost) {
			h.cloud.Impose("web", condition)
			web := h.add("web", webSpec(), 1)
			require.NoError(t, h.records.Expose(t.Context(), web, c.exposure))
			require.Equal(t, c.want, h.status(web).Firewall.Report.Status.Value, condition)
			require.Empty(t, h.cloud.Inspect("web").Endpoints, condition)
		})
	}
}

func TestFirewallClosesOrphans(t *testing.T) {
	withRecords(t, func(t *testing.T, h *fakeHost) {
		orphan := state.Ref{Name: "old", UID: state.NewUID()}
		must(h.cloud.EnsureExposure(t.Context(), broker.Exposure{Application: orphan, Exposure: privateExposure()}))
		var seen atomic.Value
		keep(t, worker.Go(func(ctx context.Context) error {
			return firewall.Run(ctx, firewall.Config{
				State: h.records.Firewall(), Broker: h.cloud, Hold: "edge", OnOrphan: func(app state.Ref) { seen.Store(app) },
				Filter: func(context.Context, state.Ref) (bool, error) { return true, nil },
				Settle: -1, Concurrency: 2, Timeout: time.Second, Resync: time.Minute, Backoff: everySecond, Logger: silent,
			})
		}))
		pass(time.Second)
		require.Equal(t, orphan, seen.Load())
		require.Nil(t, h.cloud.Inspect("old").Exposure)
	})
}

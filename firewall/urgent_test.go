package firewall_test

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/firewall"
	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// crowd is more applications than the limit on retries lets fail in a second.
const crowd = 150

func addCrowd(r *rig) (apps []state.Ref) {
	for i := range crowd {
		apps = append(apps, r.add(fmt.Sprint("web", i), onPorts(80)))
	}
	return apps
}

func TestFailureToCloseIsNeverLimited(t *testing.T) {
	unexpose := func(r *rig, app state.Ref) { r.expose(app, nil) }
	narrow := func(r *rig, app state.Ref) {
		r.Cloud.Impose(app.Name, brokertest.NoSources)
		r.expose(app, from(onPorts(80), office))
	}
	orphan := func(r *rig, app state.Ref) {
		r.openBehindItsBack(state.Ref{UID: state.NewUID(), Name: "old-" + app.Name})
	}
	for name, c := range map[string]struct {
		close func(*rig, state.Ref)
		fault brokertest.Fault
	}{
		"unexposed":      {unexpose, brokertest.Fault{Call: brokertest.DeleteExposure}},
		"refused":        {unexpose, brokertest.Fault{Call: brokertest.DeleteExposure, Err: backoff.Permanent(io.EOF)}},
		"panicking":      {unexpose, brokertest.Fault{Call: brokertest.DeleteExposure, Mode: brokertest.Panic}},
		"failing closed": {narrow, brokertest.Fault{Call: brokertest.DeleteExposure}},
		"orphan":         {orphan, brokertest.Fault{Call: brokertest.DeleteExposure}},
		"unread orphan":  {orphan, brokertest.Fault{Call: brokertest.Exposed}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				p := r.start()
				apps := addCrowd(r)
				r.Cloud.Inject(c.fault)
				for _, app := range apps {
					c.close(r, app)
				}
				r.Pass(0)
				before := r.Cloud.Calls(c.fault.Call)
				r.Pass(2 * pt.Retry)
				require.Equal(t, 2*crowd, r.Cloud.Calls(c.fault.Call)-before)
				require.Zero(t, p.Report().Work.Limited)
			})
		})
	}
}

func TestCloseThatIsStillOwedIsNeverLimited(t *testing.T) {
	for name, c := range map[string]struct {
		mode brokertest.Mode
		wait time.Duration
	}{"not gone yet": {brokertest.FailBefore, pt.Retry}, "no time left to try": {brokertest.Hang, time.Minute + pt.Retry}} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				r.config.Concurrency = 2 * crowd
				r.start()
				apps := addCrowd(r)
				r.Cloud.Inject(brokertest.Fault{Call: brokertest.EnsureExposure, Mode: c.mode})
				for _, app := range apps {
					r.Cloud.Impose(app.Name, brokertest.SlowClose)
					r.expose(app, from(onPorts(80), office))
				}
				before := r.Cloud.Calls(brokertest.DeleteExposure)
				r.Pass(c.wait)
				require.GreaterOrEqual(t, r.Cloud.Calls(brokertest.DeleteExposure)-before, crowd)
			})
		})
	}
}

func TestFailureToOpenIsLimited(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.Cloud.Inject(brokertest.Fault{Call: brokertest.EnsureExposure})
		p := r.start()
		addCrowd(r)
		r.Pass(pt.Retry)
		require.Equal(t, crowd-100, p.Report().Work.Limited)
	})
}

// secondListingHangs is a State whose watch, on its second call, names no key.
type secondListingHangs struct {
	firewall.State
	calls atomic.Int32
}

func (s *secondListingHangs) WatchFirewalls(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	if s.calls.Add(1) == 2 {
		<-ctx.Done()
		return ctx.Err()
	}
	return s.State.WatchFirewalls(ctx, sink)
}

func TestRelistingThatHangsDoesNotKeepAnApplicationOpen(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.State = &secondListingHangs{State: r}
		p := r.start()
		app := r.add("web", onPorts(80))
		r.Do(r.Cloud.DropWatches)
		r.Pass(pt.Retry)
		r.expose(app, nil)
		require.True(t, r.reaches(outsider, app, 80))
		r.Pass(2*time.Minute + pt.Retry)
		require.False(t, r.reaches(outsider, app, 80))
		require.Contains(t, p.Report().Work.Watches[0].LastError, "no progress")
	})
}

package firewall_test

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/workertest"
)

func TestRestrictionThatCannotBeEnforcedClosesWhatWasOpen(t *testing.T) {
	runBoth(t, func(t *testing.T, r *rig) {
		r.Cloud.Impose("web", brokertest.NoSources)
		r.start()
		app := r.add("web", onPorts(80))
		r.expose(app, from(onPorts(80), office))
		r.shows(app, state.StatusError, "cannot enforce source ranges")
		require.Nil(t, r.Cloud.Inspect("web").Exposure)
		require.Empty(t, r.report(app).Endpoints)

		r.expose(app, onPorts(80))
		r.converged(app)
	})
}

func TestFailingClosedIsRetriedAndOutlivesARestart(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.Cloud.Impose("web", brokertest.NoSources)
		repair := r.Cloud.Inject(brokertest.Fault{Call: brokertest.DeleteExposure})
		p := r.start()
		app := r.add("web", onPorts(80))
		r.expose(app, from(onPorts(80), office))
		r.Pass(time.Minute)
		r.shows(app, state.StatusError, "failing closed")
		require.NotEmpty(t, r.report(app).Endpoints, "what is still open is still reported")

		workertest.CleanStop(t, p)
		r.start()
		r.Pass(time.Minute)
		repair()
		r.Pass(pt.Retry)
		require.False(t, r.reaches(outsider, app, 80))
		r.shows(app, state.StatusError, "cannot enforce source ranges")
	})
}

func TestNarrowingThatFailsInAnyWayShutsOutsidersOut(t *testing.T) {
	for _, mode := range []brokertest.Mode{brokertest.FailBefore, brokertest.LandLate, brokertest.Panic, brokertest.Hang} {
		t.Run(fmt.Sprint(mode), func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				r.start()
				app := r.add("web", onPorts(80))
				repair := r.Cloud.Inject(brokertest.Fault{Call: brokertest.EnsureExposure, Mode: mode, Delay: time.Hour})
				r.expose(app, from(onPorts(80), office))
				r.Pass(time.Minute + pt.Retry)
				require.False(t, r.reaches(outsider, app, 80))

				repair()
				r.Pass(pt.Retry)
				r.converged(app)
				require.True(t, r.reaches(insider, app, 80))
			})
		})
	}
}

func TestFailedChangeLeavesOpenOnlyWhatIsStillAskedFor(t *testing.T) {
	desk := netip.MustParsePrefix("10.1.0.0/16")
	named := func(edit func(*state.Exposure)) *state.Exposure {
		e := &state.Exposure{Hostname: "shop.test"}
		edit(e)
		return e
	}
	shop := named(func(*state.Exposure) {})
	for name, c := range map[string]struct {
		before, after *state.Exposure
		staysOpen     bool
	}{
		"port added":       {onPorts(80), onPorts(80, 81), true},
		"range widened":    {from(onPorts(80), desk), from(onPorts(80), office), true},
		"ranges dropped":   {from(onPorts(80), desk), onPorts(80), true},
		"port dropped":     {onPorts(80, 81), onPorts(80), false},
		"ports picked":     {&state.Exposure{}, onPorts(8080), false},
		"range narrowed":   {from(onPorts(80), office), from(onPorts(80), desk), false},
		"hostname changed": {shop, named(func(e *state.Exposure) { e.Hostname = "new.test" }), false},
		"path added":       {shop, named(func(e *state.Exposure) { e.Path = "/cart" }), false},
		"TLS added":        {shop, named(func(e *state.Exposure) { e.TLSSecret = "tls" }), false},
		"backend changed":  {shop, named(func(e *state.Exposure) { e.Service = "other" }), false},
		"annotation added": {shop, named(func(e *state.Exposure) { e.Annotations = map[string]string{"auth": "on"} }), false},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				r.start()
				app := r.add("web", c.before)
				r.Cloud.Inject(brokertest.Fault{Call: brokertest.EnsureExposure})
				r.expose(app, c.after)
				r.Pass(time.Minute)
				r.shows(app, state.StatusError, "injected")
				have := r.Cloud.Inspect("web")
				require.Equal(t, c.staysOpen, have.Exposure != nil)
				require.ElementsMatch(t, have.Endpoints, r.report(app).Endpoints)
			})
		})
	}
}

func TestWideningOfUnknownOutcomeIsClosedIfItIsTakenBack(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		app := r.add("web", from(onPorts(80), office))
		repair := r.Cloud.Inject(brokertest.Fault{Call: brokertest.EnsureExposure, Mode: brokertest.FailAfter})
		r.expose(app, onPorts(80))
		require.True(t, r.reaches(outsider, app, 80))
		repair()
		r.Cloud.Inject(brokertest.Fault{Call: brokertest.EnsureExposure})
		r.expose(app, from(onPorts(80), office))
		require.False(t, r.reaches(outsider, app, 80))
	})
}

func TestPassingFailureDoesNotCloseWhatIsRightAfterARestart(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		p := r.start()
		app := r.add("web", onPorts(80))
		r.expose(app, from(onPorts(80), office))
		r.Cloud.Inject(brokertest.Fault{Call: brokertest.EnsureExposure})
		workertest.CleanStop(t, p)
		r.start()
		r.Pass(time.Minute)
		r.shows(app, state.StatusError, "injected")
		require.True(t, r.reaches(insider, app, 80))
	})
}

func TestNarrowingAskedForWhileStoppedFailsClosed(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		p := r.start()
		app := r.add("web", onPorts(80))
		workertest.CleanStop(t, p)
		r.expose(app, from(onPorts(80), office))
		r.Cloud.Inject(brokertest.Fault{Call: brokertest.EnsureExposure})
		r.start()
		require.False(t, r.reaches(outsider, app, 80))
	})
}

func TestWiderCallThatLandsAfterFailingClosedIsClosedAgain(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.Settle = 30 * time.Second
		r.start()
		app := r.add("web", from(onPorts(80), office))
		r.Cloud.Inject(brokertest.Fault{Call: brokertest.EnsureExposure, Mode: brokertest.LandLate, Delay: 10 * time.Second, Times: 1})
		repair := r.Cloud.Inject(brokertest.Fault{Call: brokertest.EnsureExposure})
		r.expose(app, onPorts(80))
		r.expose(app, from(onPorts(80), office))
		r.Pass(11 * time.Second)
		require.False(t, r.reaches(outsider, app, 80))

		r.Pass(2 * time.Minute)
		deletes := r.Cloud.Calls(brokertest.DeleteExposure)
		r.Pass(time.Hour)
		require.Equal(t, deletes, r.Cloud.Calls(brokertest.DeleteExposure), "nothing can land any more")
		repair()
		r.Pass(pt.Retry)
		r.converged(app)
	})
}

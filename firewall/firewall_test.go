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
	"github.com/chandler-go/chandler/internal/fault"
	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker/workertest"
)

func TestExposureFollowsEachPartOfItsValue(t *testing.T) {
	runBoth(t, func(_ *testing.T, r *rig) {
		app := r.add("web", onPorts(80))
		r.serve(app, state.Port{Number: 8080}, state.Port{Number: 9090}, state.Port{Number: 53, Protocol: state.UDP})
		r.start()
		r.converged(app)
		for _, e := range []*state.Exposure{
			onPorts(443, 80),
			{Ports: []state.ExposedPort{{Number: 80, Target: 9090}, {Number: 53, Protocol: state.UDP}}},
			from(onPorts(80), office),
			nil,
			{},
			{Hostname: "shop.test"},
			{Hostname: "shop.test", Path: "/cart", Target: 9090},
			{Hostname: "shop.test", TLSSecret: "shop-tls"},
			{Hostname: "shop.test", Annotations: map[string]string{"team": "shop"}},
			{Hostname: "shop.test", Options: map[string]string{"fake/class": "internal"}},
			nil,
		} {
			r.expose(app, e)
			r.converged(app)
		}
	})
}

func TestHostnameChangedWhileExposedClosesTheOldOne(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		app := r.add("web", &state.Exposure{Hostname: "old.test"})
		old := r.report(app).Endpoints[0]
		require.True(t, r.Cloud.Reachable(outsider, old))

		r.expose(app, &state.Exposure{Hostname: "new.test"})
		require.Equal(t, "[http://new.test/]", fmt.Sprint(r.report(app).Endpoints))
		require.False(t, r.Cloud.Reachable(outsider, old))
		require.Zero(t, r.Cloud.Calls(brokertest.DeleteExposure))
	})
}

func TestExposureWaitsForTheServiceAndThenForItsAddress(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		giveAddress := r.Cloud.Impose("web", brokertest.NoAddress)
		r.start()
		app := r.Record(store.Application{Name: "web", Exposure: onPorts(80)})
		r.shows(app, state.StatusWaiting, "service")
		r.serve(app, pt.Spec().Ports...)
		r.shows(app, state.StatusWaiting, "address")
		r.Do(giveAddress)
		r.converged(app)

		r.Must(r.Cloud.LoseWorkload("web"))
		r.shows(app, state.StatusWaiting, "service")
		require.Empty(t, r.report(app).Endpoints)
	})
}

func TestTargetAskedForBeforeTheServiceHasItIsOpenedOnceItDoes(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.start()
		app := r.add("web", onPorts(80))
		// One edit can change both spec and exposure, and the firewall may act first.
		r.expose(app, &state.Exposure{Ports: []state.ExposedPort{{Number: 80, Target: 9090}}})
		r.shows(app, state.StatusError, "9090")
		r.serve(app, state.Port{Number: 9090})
		r.Pass(pt.Retry)
		r.converged(app)
	})
}

func TestBackendCanBeAServiceThatTheHostNames(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		front := r.Record(store.Application{Name: "front", Exposure: &state.Exposure{Service: "back"}})
		r.shows(front, state.StatusWaiting, "back")
		back := r.add("back", nil)
		r.converged(front)
		r.converged(back)
		require.True(t, r.reaches(outsider, front, 8080))
	})
}

func TestDriftIsPutBackAndWhatOthersAddIsKept(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		app := r.add("web", from(onPorts(80), office))
		r.Must(r.Cloud.EditExposure("web", func(e *state.Exposure) { e.Sources = nil }))
		r.converged(app)
		require.False(t, r.reaches(outsider, app, 80))
		r.Must(r.Cloud.LoseExposure("web"))
		r.converged(app)

		writes := r.Writes()
		r.Must(r.Cloud.AnnotateExposure("web", "theirs", "1"))
		require.Equal(t, writes, r.Writes())
		r.expose(app, &state.Exposure{Annotations: map[string]string{"ours": "2"}})
		require.Equal(t, map[string]string{"theirs": "1", "ours": "2"}, r.Cloud.Inspect("web").Exposure.Annotations)
	})
}

func TestObstacleIsAnErrorUntilItGoes(t *testing.T) {
	for text, obstruct := range map[string]func(*brokertest.Fake) func(){
		"belongs to someone else": func(f *brokertest.Fake) func() { return f.Impose("web", brokertest.ForeignExposure) },
		"port 80/tcp is taken":    func(f *brokertest.Fake) func() { return f.TakePort(state.Port{Number: 80}) },
	} {
		run(t, func(t *testing.T, r *rig) {
			app := r.add("web", onPorts(80))
			leave, writes := obstruct(r.Cloud), r.Cloud.Writes()
			r.start()
			r.Pass(time.Minute)
			r.shows(app, state.StatusError, text)
			require.Equal(t, writes, r.Cloud.Writes())
			leave()
			r.Pass(pt.Retry)
			r.converged(app)
		})
	}
}

func TestUnsupportedProtocolWaitsForTheRecordToChange(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.Cloud.Impose("", brokertest.OnlyTCP)
		r.start()
		app := r.add("web", &state.Exposure{Ports: []state.ExposedPort{{Number: 80}, {Number: 81, Protocol: state.SCTP}}})
		r.Pass(time.Hour)
		r.shows(app, state.StatusError, "cannot expose sctp")
		require.Equal(t, 1, r.Cloud.Calls(brokertest.EnsureExposure))
		require.Nil(t, r.Cloud.Inspect("web").Exposure)
		r.expose(app, onPorts(80))
		r.converged(app)
	})
}

// causes has what each mode of failure leaves in a status.
var causes = map[brokertest.Mode]string{
	brokertest.FailBefore: "injected", brokertest.FailAfter: "injected", brokertest.LandLate: "injected",
	brokertest.Panic: "panic", brokertest.Hang: "deadline exceeded", brokertest.Stall: "ignoring its timeout",
}

func TestErrorPanicOrHangIsOneApplicationsStatusUntilItClears(t *testing.T) {
	for call, then := range map[brokertest.Call]*state.Exposure{brokertest.EnsureExposure: onPorts(80, 81), brokertest.DeleteExposure: nil} {
		for mode, text := range causes {
			t.Run(fmt.Sprint(call, mode), func(t *testing.T) {
				runBoth(t, func(_ *testing.T, r *rig) {
					r.start()
					bad := r.add("bad", onPorts(80))
					repair := r.Cloud.Inject(brokertest.Fault{Call: call, Application: "bad", Mode: mode, Delay: time.Second})
					defer repair()
					r.expose(bad, then)
					r.converged(r.add("good", onPorts(80)))
					r.Pass(5 * time.Minute)
					r.shows(bad, state.StatusError, text)

					r.Do(repair)
					r.Pass(2 * pt.Retry)
					r.converged(bad)
				})
			})
		}
	}
}

func TestEachCallToStateCanFailInEachWay(t *testing.T) {
	for _, call := range []pt.StateCall{pt.Read, pt.Hold, pt.Report, pt.Lift} {
		for _, mode := range []fault.Mode{fault.Before, fault.After, fault.Hang, fault.Panic} {
			t.Run(fmt.Sprint(call, mode), func(t *testing.T) {
				runBoth(t, func(_ *testing.T, r *rig) {
					openCalls, closeCalls := []pt.StateCall{pt.Read, pt.Report, pt.Hold}, []pt.StateCall{pt.Read, pt.Report, pt.Lift}
					removeCalls := closeCalls
					if _, isHoldless := r.config.State.(holdless); isHoldless {
						openCalls, closeCalls, removeCalls = openCalls[:2], closeCalls[:2], closeCalls[:1]
					}
					stateFault := pt.StateFault{Call: call, Mode: mode, Times: 3}
					r.start()
					app := r.add("web", nil)
					for _, step := range []struct {
						exposure *state.Exposure
						calls    []pt.StateCall
					}{{onPorts(80), openCalls}, {nil, closeCalls}, {onPorts(81), openCalls}} {
						repair := r.InjectIfCalled(stateFault, step.calls...)
						r.expose(app, step.exposure)
						r.Pass(time.Hour)
						r.converged(app)
						repair()
					}
					r.InjectIfCalled(stateFault, removeCalls...)
					r.Remove(app)
					r.Pass(time.Hour)
					r.removed(app)
				})
			})
		}
	}
}

func TestDriftWhileTheWatchIsDownIsPutBack(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		edited, lost := r.add("edited", onPorts(80)), r.add("lost", onPorts(80))
		repair := r.Cloud.Inject(brokertest.Fault{Call: brokertest.WatchExposures})
		r.Do(r.Cloud.DropWatches)
		r.Must(r.Cloud.EditExposure("edited", func(e *state.Exposure) { e.Ports[0].Number = 81 }))
		r.Must(r.Cloud.LoseExposure("lost"))
		r.Pass(10 * pt.Retry)
		require.True(t, r.reaches(outsider, edited, 81))
		repair()
		r.Pass(pt.Retry)
		r.converged(edited)
		r.converged(lost)
	})
}

func TestSecondPassWritesNothing(t *testing.T) {
	runBoth(t, func(t *testing.T, r *rig) {
		r.config.Resync = time.Minute
		r.Cloud.Impose("refused", brokertest.NoSources)
		p := r.start()
		open := r.add("open", onPorts(443, 80))
		r.add("refused", from(onPorts(80), office))
		r.add("never", nil)
		r.expose(r.add("closed", onPorts(80)), nil)
		r.Record(store.Application{Name: "waiting", Exposure: onPorts(80)})
		before, writes, reads := r.report(open), r.Writes(), r.State.Calls(pt.Read)

		r.Pass(5 * time.Minute)
		workertest.CleanStop(t, p)
		r.start()
		require.Greater(t, r.State.Calls(pt.Read), reads+20)
		require.Equal(t, writes, r.Writes())
		require.Equal(t, before, r.report(open))
	})
}

func TestApplicationThatWasNeverExposedCostsNoWrite(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		app := r.Record(store.Application{Name: "web"})
		r.converged(app)
		r.Remove(app)
		r.removed(app)
		require.Zero(t, r.Writes()+r.Cloud.Calls(brokertest.DeleteExposure))
	})
}

func TestApplicationOutsideTheFilterIsLeftAsItIsUntilItIsRemoved(t *testing.T) {
	runBoth(t, func(t *testing.T, r *rig) {
		var excluded atomic.Bool
		r.config.Filter = func(_ context.Context, app state.Ref) (bool, error) {
			return app.Name == "web" && !excluded.Load(), nil
		}
		r.start()
		app, other := r.add("web", onPorts(80)), r.add("other", onPorts(80))
		r.converged(app)
		require.Zero(t, r.report(other))
		require.Nil(t, r.Cloud.Inspect("other").Exposure)

		excluded.Store(true)
		writes := r.Writes()
		r.expose(app, onPorts(81))
		require.Equal(t, writes, r.Writes())
		r.Remove(app)
		r.removed(app)
	})
}

func TestFailingFilterIsShownAndOpensNothing(t *testing.T) {
	for mode, text := range map[fault.Mode]string{fault.Before: "EOF", fault.Panic: "panic", fault.Hang: "deadline exceeded"} {
		run(t, func(t *testing.T, r *rig) {
			r.State.Add(pt.StateFault{Call: "filter", Mode: mode, Err: io.EOF})
			r.config.Filter = func(ctx context.Context, app state.Ref) (bool, error) {
				return true, r.Call(ctx, "filter", app, func() error { return nil })
			}
			app := r.add("web", onPorts(80))
			r.start()
			r.Pass(5 * time.Minute)
			r.shows(app, state.StatusError, text)
			require.Zero(t, r.Cloud.Calls(brokertest.EnsureExposure))
		})
	}
}

func TestNothingIsKeptOfApplicationsThatCameAndWent(t *testing.T) {
	runBoth(t, func(t *testing.T, r *rig) {
		const applications = 100
		r.config.Settle = time.Hour
		p := r.start()
		leak := pt.Leak(func() {
			for i := range applications {
				r.Remove(r.Record(store.Application{Name: fmt.Sprint("app", i), Exposure: onPorts(80)}))
			}
			require.Empty(t, r.Cloud.Applications())
			r.Pass(time.Hour)
		})
		require.Less(t, leak, int64(16*applications), "bytes kept in each round")
		require.Zero(t, p.Report().Work.Known)
	})
}

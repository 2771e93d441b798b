package brokertest_test

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

var web = state.Ref{UID: "web-uid", Name: "web"}

func workload(app state.Ref, scale int) broker.Workload {
	return broker.Workload{Application: app, Generation: 1, Spec: spec(), Scale: scale}
}

func statuses(fake *brokertest.Fake) (values []state.StatusValue) {
	for _, u := range fake.Inspect("web").Status.Units {
		values = append(values, u.Status.Value)
	}
	return values
}

func TestEachCallCanFailAndIsCounted(t *testing.T) {
	ctx, fake := t.Context(), brokertest.NewFake()
	var sink reconcile.Sink[state.Ref]
	for call, try := range map[brokertest.Call]func() error{
		brokertest.WatchWorkloads: func() error { return fake.WatchWorkloads(ctx, sink) },
		brokertest.WatchExposures: func() error { return fake.WatchExposures(ctx, sink) },
		brokertest.EnsureWorkload: func() error { return fake.EnsureWorkload(ctx, workload(web, 1)) },
		brokertest.Workload:       func() error { _, _, err := fake.Workload(ctx, web); return err },
		brokertest.DeleteWorkload: func() error { _, err := fake.DeleteWorkload(ctx, web); return err },
		brokertest.Exposed:        func() error { _, err := fake.Exposed(ctx, web); return err },
		brokertest.DeleteExposure: func() error { _, err := fake.DeleteExposure(ctx, web); return err },
		brokertest.EnsureExposure: func() error { _, err := fake.EnsureExposure(ctx, broker.Exposure{Application: web}); return err },
	} {
		fake.Inject(brokertest.Fault{Call: call, Err: io.EOF, Times: 1})
		require.ErrorIs(t, try(), io.EOF, call)
		require.Equal(t, 1, fake.Calls(call), call)
	}
	require.Zero(t, fake.Writes())
}

func TestLateCallLandsWithTheValueThatItWasGiven(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := brokertest.NewFake()
		fake.Inject(brokertest.Fault{Call: brokertest.EnsureWorkload, Application: "web", Mode: brokertest.LandLate, Delay: time.Minute})
		w := workload(web, 1)
		require.Error(t, fake.EnsureWorkload(t.Context(), w))
		require.NoError(t, fake.EnsureWorkload(t.Context(), workload(state.Ref{UID: "other", Name: "api"}, 1)))
		w.Spec.Command[0] = "scribble"
		require.Equal(t, []string{"api"}, fake.Applications())

		time.Sleep(time.Minute + 1)
		require.Equal(t, spec(), fake.Inspect("web").Workload.Spec)
	})
}

func TestDroppedWatchEndsWithUnexpectedEOF(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := brokertest.NewFake()
		for _, watch := range []reconcile.Watch[state.Ref]{fake.WatchWorkloads, fake.WatchExposures} {
			time.AfterFunc(time.Second, fake.DropWatches)
			require.ErrorIs(t, watch(t.Context(), reconcile.Sink[state.Ref]{}), io.ErrUnexpectedEOF)
		}
	})
}

func TestConditionLastsUntilEachWhoImposedItHasLiftedIt(t *testing.T) {
	fake := brokertest.NewFake()
	liftOne, liftAll := fake.Impose("web", brokertest.SlowStart), fake.Impose("", brokertest.SlowStart)
	require.NoError(t, fake.EnsureWorkload(t.Context(), workload(web, 1)))
	liftOne()
	liftOne()
	require.Equal(t, []state.StatusValue{state.StatusAllocating}, statuses(fake))
	liftAll()
	require.Equal(t, []state.StatusValue{state.StatusRunning}, statuses(fake))
}

func TestUnitThatIsSlowToStopKeepsItsOrdinalAndItsWorkload(t *testing.T) {
	ctx, fake := t.Context(), brokertest.NewFake()
	require.NoError(t, fake.EnsureWorkload(ctx, workload(web, 2)))
	lift := fake.Impose("web", brokertest.SlowStop)
	require.NoError(t, fake.ReplaceUnit("web", 0))
	require.Equal(t, []state.StatusValue{state.StatusTerminated, state.StatusRunning}, statuses(fake))

	gone, err := fake.DeleteWorkload(ctx, web)
	require.NoError(t, err)
	require.False(t, gone)
	require.Equal(t, []state.StatusValue{state.StatusTerminated, state.StatusTerminated}, statuses(fake))
	lift()
	require.Empty(t, fake.Applications())
}

func TestStaleReadsLastUntilLifted(t *testing.T) {
	ctx, fake := t.Context(), brokertest.NewFake()
	read := func() (units int, exposed bool) {
		status, _, err := fake.Workload(ctx, web)
		require.NoError(t, err)
		exposed, err = fake.Exposed(ctx, web)
		require.NoError(t, err)
		return len(status.Units), exposed
	}
	require.NoError(t, fake.EnsureWorkload(ctx, workload(web, 1)))
	lift := fake.Impose("", brokertest.StaleReads)
	require.NoError(t, fake.EnsureWorkload(ctx, workload(web, 3)))
	_, err := fake.EnsureExposure(ctx, broker.Exposure{Application: web})
	require.NoError(t, err)

	units, exposed := read()
	require.Equal(t, 1, units)
	require.False(t, exposed)
	lift()
	units, exposed = read()
	require.Equal(t, 3, units)
	require.True(t, exposed)
}

func TestScriptingWhatIsNotThereIsNotFound(t *testing.T) {
	fake := brokertest.NewFake()
	require.NoError(t, fake.EnsureWorkload(t.Context(), workload(web, 1)))
	for _, err := range []error{
		fake.SetUnitStatus("web", 1, state.Status{}), fake.ReplaceUnit("web", -1), fake.SetOperatorStatus("web", state.Status{}),
		fake.EditWorkload("api", nil), fake.LoseWorkload("api"),
		fake.EditExposure("web", nil), fake.LoseExposure("web"), fake.AnnotateExposure("web", "a", "b"),
	} {
		require.ErrorIs(t, err, errors.NotFound)
	}
}

func fill(t testing.TB, fake *brokertest.Fake, count int) []state.Ref {
	apps := make([]state.Ref, count)
	for i := range apps {
		apps[i] = state.Ref{UID: state.NewUID(), Name: fmt.Sprint("app", i)}
		require.NoError(t, fake.EnsureWorkload(t.Context(), workload(apps[i], 3)))
		_, err := fake.EnsureExposure(t.Context(), broker.Exposure{Application: apps[i], Exposure: state.Exposure{Service: apps[i].Name}})
		require.NoError(t, err)
	}
	return apps
}

func TestNothingIsKeptForDeletedApplications(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	const count = 10_000
	fake, before := brokertest.NewFake(), heap()
	for _, app := range fill(t, fake, count) {
		for _, remove := range []func(context.Context, state.Ref) (bool, error){fake.DeleteWorkload, fake.DeleteExposure} {
			if gone, err := remove(t.Context(), app); err != nil || !gone {
				t.Fatal(app, gone, err)
			}
		}
	}
	require.Less(t, heap()-before, int64(10*count))
	require.Empty(t, fake.Applications())
}

func BenchmarkScale(b *testing.B) {
	for _, count := range []int{100, 10_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			fake := brokertest.NewFake()
			w := workload(fill(b, fake, count)[0], 3)
			for b.Loop() {
				w.Scale ^= 1
				if err := fake.EnsureWorkload(b.Context(), w); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func TestFaultThatCouldNeverStrikePanics(t *testing.T) {
	for _, fault := range []brokertest.Fault{{}, {Call: "Ensure"}, {Call: brokertest.WatchWorkloads, Application: "web"}} {
		require.Panics(t, func() { brokertest.NewFake().Inject(fault) }, "%+v", fault)
	}
}

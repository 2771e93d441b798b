package store_test

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/test/sample"
	"github.com/chandler-go/chandler/modeloperator"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/storagetest"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
)

// outside is a cloud that outlives the stores and provisioners of a test.
type outside struct {
	cloud *brokertest.Fake
	disks *storagetest.Fake
}

func newOutside() outside { return outside{brokertest.NewFake(), storagetest.NewFake()} }

// start runs a provisioner, through a wrapper that has only its interface, until it
// has nothing left to do.
func (w outside) start(f fixture, name string) worker.Worker {
	var (
		p     worker.Worker
		err   error
		quiet = slog.New(slog.DiscardHandler)
	)
	switch name {
	case "units":
		p, err = units.New(units.Config{State: struct{ units.State }{f.Units()}, Broker: w.cloud, Logger: quiet})
	case "storage":
		p, err = storage.New(storage.Config{State: struct{ storage.State }{f.Storage()}, Providers: storage.Registry{"rootfs": w.disks.Provider()}, Logger: quiet})
	case "firewall":
		p, err = firewall.New(firewall.Config{State: struct{ firewall.State }{f.Firewall()}, Broker: w.cloud, Logger: quiet})
	case "operator":
		p, err = modeloperator.New(modeloperator.Config{
			State: struct{ modeloperator.State }{f.ModelOperator()}, Broker: w.cloud, Model: f.Model(), CACert: brokertest.CACert, Logger: quiet,
		})
	}
	f.must(err)
	f.t.Cleanup(func() { f.must(worker.Stop(p)) })
	time.Sleep(time.Second)
	return p
}

// earlierRun leaves an exposed application with storage, and an agent, all live.
func (w outside) earlierRun(t *testing.T) (fixture, state.Ref) {
	f, spec := newFixture(t), data()
	spec.Ports = []state.Port{{Number: 80}}
	web := f.addWeb(spec, 3)
	f.must(f.Expose(t.Context(), web, state.Exposure{}))
	f.must(f.SetOperatorInfo(t.Context(), sample.OperatorInfo()))
	var running []worker.Worker
	for _, name := range []string{"units", "storage", "firewall", "operator"} {
		running = append(running, w.start(f, name))
	}
	f.must(f.WaitLive(t.Context(), web))
	f.must(f.WaitOperator(t.Context()))
	for _, p := range running {
		f.must(worker.Stop(p))
	}
	return f.restart(), web
}

func TestEarlierRunsReportsCountOnlyOnceConfirmed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newOutside()
		f, web := w.earlierRun(t)
		revision, before := f.disk.revision, f.get(web).Workload.Report.Units
		waits := map[string]<-chan error{
			"units":    begin(func() error { return f.WaitLive(t.Context(), web, store.Units) }),
			"storage":  begin(func() error { return f.WaitStorage(t.Context(), f.item("web/data/0").Ref) }),
			"firewall": begin(func() error { return f.WaitLive(t.Context(), web, store.Firewall) }),
			"operator": begin(func() error { return f.WaitOperator(t.Context()) }),
		}
		for _, name := range []string{"operator", "units", "firewall", "storage"} {
			assert.Empty(t, waits[name], name)
			assert.False(t, f.get(web).Live(), name)
			assert.Equal(t, state.StatusWaiting, f.get(web).Summary.Value, name)
			w.start(f, name)
			assert.NoError(t, <-waits[name], name)
		}
		assert.True(t, f.get(web).Live())
		assert.Equal(t, before, f.get(web).Workload.Report.Units, "no unit was restarted")
		assert.Equal(t, revision, f.disk.revision, "confirming writes nothing")
		assert.Zero(t, f.CountStaleReports())
	})
}

func TestNoUnitStartsOnAnEarlierRunsPath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newOutside()
		f, web := w.earlierRun(t)
		w.cloud = brokertest.NewFake() // The units have died with their host.
		w.start(f, "units")
		assert.Empty(t, f.get(web).Workload.Report.Units)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		assert.ErrorContains(t, f.WaitLive(ctx, web, store.Units), "waiting for the storage provisioner")

		w.start(f, "storage")
		assert.True(t, f.get(web).Live(store.Units, store.Storage))
	})
}

func TestFailureDoesNotConfirmTheUnitsOfAnEarlierRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newOutside()
		f, web := w.earlierRun(t)
		w.cloud.RequireFaultsFire(t)
		w.cloud.Inject(brokertest.Fault{Call: brokertest.Workload, Mode: brokertest.FailBefore})
		w.start(f, "units")
		assert.Equal(t, state.StatusError, f.get(web).Summary.Value)
		assert.Empty(t, f.get(web).Workload.Report.Units)
	})
}

func TestStaleMarksGoWithTheirRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, web := newOutside().earlierRun(t)
		f.must(f.RemoveApplication(t.Context(), web))
		f.must(f.ForceHoldOff(t.Context(), web, "units"))
		for _, item := range f.storage() {
			f.must(f.ForceHoldOff(t.Context(), item.Ref, "storage"))
		}
		assert.Empty(t, f.all())
		assert.Equal(t, 1, f.CountStaleReports(), "the agent's")
	})
}

func TestReportThatCannotBeSavedLeavesNoFalseSuccess(t *testing.T) {
	f := newFixture(t)
	web := f.add("web")
	f.reportUnits(web, state.StatusActive, 1)
	require.True(t, f.get(web).Live())

	f.disk.before = func([]backend.Record) error { return errors.New("disk full") }
	crashed := state.WorkloadReport{Generation: 1, Status: state.Status{Value: state.StatusError}}
	require.Error(t, f.Units().ReportWorkload(t.Context(), web, crashed))
	assert.False(t, f.get(web).Live())
	assert.Equal(t, state.Status{Value: state.StatusError, Message: "cannot save the status: disk full"}, f.get(web).Summary)

	f.reportUnits(web, state.StatusActive, 1)
	assert.True(t, f.get(web).Live(), "what is stored is true again, and needs no room")
}

func TestNoStorageIsMadeForASpecThatTheBrokerRefuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, f := newOutside(), fixture{t: t, disk: newDisk()}
		var err error
		f.Store, err = store.OpenBackend(f.disk, store.Config{AwaitUnits: true})
		f.must(err)
		web := f.addWeb(data(), 50)
		w.start(f, "storage")
		p, err := units.New(units.Config{State: f.Units(), Broker: smallCloud{w.cloud}, Logger: slog.New(slog.DiscardHandler)})
		f.must(err)
		defer func() { f.must(worker.Stop(p)) }()

		for _, made := range []int{0, 2} {
			f.must(f.Scale(t.Context(), web, 50))
			time.Sleep(time.Hour)
			assert.Equal(t, state.StatusError, f.get(web).Summary.Value)
			assert.Len(t, w.disks.Objects(), made)

			f.must(f.Scale(t.Context(), web, 2))
			f.must(f.WaitLive(t.Context(), web))
			assert.Len(t, f.storage(), 2)
			assert.Len(t, w.disks.Objects(), 2)
		}
		assert.Empty(t, f.released())
	})
}

type smallCloud struct{ *brokertest.Fake }

func (c smallCloud) EnsureWorkload(ctx context.Context, w broker.Workload) error {
	if w.Scale > 10 {
		return errors.NotSupportedf("scale %d", w.Scale)
	}
	return c.Fake.EnsureWorkload(ctx, w)
}

func TestNoUnitStartsOnStorageThatIsLost(t *testing.T) {
	f := newFixture(t)
	web := f.runWeb(data(), 1)
	for _, c := range []struct {
		status state.StatusValue
		mounts int
	}{{state.StatusError, 0}, {state.StatusAttached, 1}} {
		f.must(f.Storage().ReportStorage(t.Context(), f.item("web/data/0").Ref, state.Status{Value: c.status}))
		workload, _, err := f.Units().Workload(t.Context(), web)
		f.must(err)
		assert.Len(t, workload.Mounts, c.mounts, c.status)
	}
}

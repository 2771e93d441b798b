package sim

import (
	"flag"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/race"
	"github.com/chandler-go/chandler/provision/provisiontest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage/storagetest"
)

func deploy(onRemove state.Removal, scale int) func(*world) {
	return func(w *world) {
		w.setOperator("10.0.0.1:17070")
		w.set(store.Application{Name: "web", Spec: withDisks(spec("v1"), onRemove), Scale: scale, Exposure: openTo(80, clients[0])})
	}
}

// pause is long enough for a change to be made when nothing goes wrong, and short
// enough for the next to race with whatever a fault has delayed.
const pause = 2 * time.Second

type scenario struct {
	name string
	// given is made without faults. With none, the faults strike the start too.
	given, story func(*world)
}

var scenarios = []scenario{
	{"Deploy", nil, deploy(state.Keep, 2)},
	{"DeployAndDestroyAtOnce", func(*world) {}, func(w *world) {
		deploy(state.Destroy, 1)(w)
		time.Sleep(pause)
		w.removeModel()
	}},
	{"DeployAndKeepAtOnce", func(*world) {}, func(w *world) {
		// Whether there is anything to keep depends on how far the deployment got.
		w.anyReleased = true
		w.set(store.Application{Name: "web", Spec: withDisks(spec("v1"), state.Keep), Scale: 1})
		time.Sleep(pause / 10)
		w.remove("web")
	}},
	{"ScaleDownAndUp", deploy(state.Keep, 2), func(w *world) {
		w.change("web", func(a *store.Application) { a.Scale = 1 })
		time.Sleep(pause)
		w.change("web", func(a *store.Application) { a.Scale = 2 })
	}},
	{"ChangeSpec", deploy(state.Keep, 2), func(w *world) {
		w.change("web", func(a *store.Application) { a.Spec.Image, a.Exposure = "v2", openTo(81, clients[1]) })
	}},
	{"Unexpose", deploy(state.Keep, 1), func(w *world) {
		w.change("web", func(a *store.Application) { a.Exposure = openTo(80) })
		time.Sleep(pause)
		w.change("web", func(a *store.Application) { a.Exposure = nil })
	}},
	{"RemoveAndKeep", deploy(state.Keep, 1), func(w *world) { w.remove("web") }},
	{"RemoveAndDestroy", deploy(state.Destroy, 1), func(w *world) { w.remove("web") }},
	{"RemoveAndAddTheSameName", deploy(state.Keep, 1), func(w *world) {
		w.remove("web")
		w.set(store.Application{Name: "web", Spec: withDisks(spec("v2"), state.Keep), Scale: 1})
	}},
	{"RotatePassword", deploy(state.Keep, 0), func(w *world) {
		w.rotate()
		time.Sleep(pause)
		w.act("sees the agent restart", func() { require.NoError(w.t, w.cloud.RestartAgent()) })
		w.rotate()
	}},
	{"RemoveModel", deploy(state.Destroy, 1), func(w *world) { w.removeModel() }},
}

// variants are scenarios for a host that is set up in another way. Each runs only the
// provisioners that it is about.
var variants = []struct {
	setup
	scenario
}{
	{setup{subset: withStorage, batches: true}, scenario{"CreateAndRemoveInBatches", func(*world) {}, func(w *world) {
		w.anyReleased = true
		eachOfBatch(func(name string, how state.Removal) {
			w.addAttached(store.StorageParams{Name: name, Request: filesystem, OnRemove: how})
		})
		time.Sleep(pause)
		eachOfBatch(w.removeStorage)
	}}},
	{setup{subset: withStorage, machines: true}, scenario{"MoveTheModelsStorageToAnotherMachine", func(*world) {}, func(w *world) {
		w.addAttached(store.StorageParams{Name: "logs", Request: filesystem})
		time.Sleep(pause)
		w.detach("logs", machine)
		w.attach("logs", "1")
	}}},
	{setup{subset: withStorage, machines: true}, scenario{"AttachAndDetachAMachinesVolume", func(*world) {}, func(w *world) {
		w.addAttached(store.StorageParams{Name: "spare", Request: volume, Machine: machine})
		time.Sleep(pause)
		w.detach("spare", machine)
	}}},
	{setup{subset: withStorage}, scenario{"ImportWhileItIsReleased", keepData, func(w *world) {
		var request state.StorageRequest
		w.Step(func() { request = importOf(backed, w.record(w.wantStorage["old"].ref).Info.ProviderID) })
		w.removeStorage("old", state.Keep)
		w.addAttached(store.StorageParams{Name: "new", Request: request})
	}}},
	{setup{subset: withStorage}, scenario{"ImportAndDestroyAtOnce", releaseData, func(w *world) {
		// Whether there is anything to destroy depends on how far the import got.
		w.anyReleased = true
		w.addStorage(store.StorageParams{Name: "new", Request: w.importable()[0]})
		time.Sleep(pause / 10)
		w.removeStorage("new", state.Destroy)
	}}},
	{setup{subset: withUnits | withStorage, batches: true}, scenario{"ImportAnOrphanForAUnit", func(w *world) { w.Step(w.plantOrphan); w.Restart() }, func(w *world) {
		workload := spec("v1")
		workload.Storage = map[string]state.StorageSpec{"disk": {Provider: "fake", Size: state.MiB, VolumeBacked: true, Import: []state.ProviderID{w.orphan}}}
		w.set(store.Application{Name: "web", Spec: workload, Scale: 1})
	}}},
	{setup{subset: withUnits | withStorage}, scenario{"GrowInUse", growable("fake/online"), grow}},
	{setup{subset: withUnits | withStorage, reopens: true}, scenario{"GrowAroundARestartOfTheUnit", growable(storagetest.GrowOffline), grow}},
	{setup{subset: withUnits | withFirewall, reopens: true}, scenario{"PauseEditAndResume", func(w *world) {
		w.set(store.Application{Name: "web", Spec: spec("v1"), Scale: 1, Exposure: openTo(80, clients...)})
	}, func(w *world) {
		web := w.want["web"].ref
		w.act("pauses web", func() { require.NoError(w.t, w.store.Pause(w.ctx, web)) })
		w.change("web", func(a *store.Application) { a.Spec.Image, a.Exposure = "v2", openTo(80, clients[0]) })
		time.Sleep(pause)
		w.act("resumes web", func() {
			w.expect(w.cloud.Inspect("web").Workload.Spec.Image == "v1", "an edit was applied during the pause")
			require.NoError(w.t, w.store.Resume(w.ctx, web))
		})
	}}},
	{setup{subset: withAll, reopens: true}, scenario{"ReopenStateAfterAReboot", func(w *world) {
		deploy(state.Keep, 1)(w)
		w.putEntry("web", "web.test")
	}, func(w *world) {
		w.Step(func() { w.rebooting = true })
		w.Restart()
	}}},
	{setup{subset: withUnits | withEntries}, scenario{"RemoveTheOwnerOfAResource", func(w *world) {
		w.set(store.Application{Name: "web", Spec: spec("v1"), Scale: 1})
		w.set(store.Application{Name: "db", Spec: spec("v1"), Scale: 1})
	}, func(w *world) {
		w.putEntry("web", "web.test")
		w.putEntry("db", "old.test")
		time.Sleep(pause)
		w.putEntry("db", "db.test")
		w.remove("web")
	}}},
}

func growable(attribute string) func(*world) {
	return func(w *world) {
		web := withDisks(spec("v1"), state.Keep)
		editStorage(web, func(s *state.StorageSpec) { s.Attributes = map[string]string{attribute: "true"} })
		w.set(store.Application{Name: "web", Spec: web, Scale: 1})
	}
}

func grow(w *world) {
	w.change("web", func(a *store.Application) { editStorage(a.Spec, func(s *state.StorageSpec) { s.Size *= 2 }) })
}

func editStorage(spec *state.Spec, edit func(*state.StorageSpec)) {
	for name, entry := range spec.Storage {
		edit(&entry)
		spec.Storage[name] = entry
	}
}

func eachOfBatch(do func(name string, how state.Removal)) {
	do("a", state.Destroy)
	do("b", state.Destroy)
	do("c", state.Keep)
}

func keepData(w *world) { w.addAttached(store.StorageParams{Name: "old", Request: backed}) }

func releaseData(w *world) {
	keepData(w)
	time.Sleep(pause)
	w.removeStorage("old", state.Keep)
}

var strideFlag = flag.Int("stride", 1, "make one run of the sweep in so many, without the race detector")

// sweepStride thins the sweep out under the race detector, where the whole of it
// takes many minutes.
func sweepStride() int { return race.Choose(20, max(*strideFlag, 1)) }

func TestEveryFaultInEveryCallEndsAsNoFaultDoes(t *testing.T) { sweepAll(t, sweepStride(), setup{}) }

// sweepAll uses the fields database and isRemote of base.
func sweepAll(t *testing.T, stride int, base setup) {
	sweep := func(host setup, s scenario) {
		host.database, host.isRemote = base.database, base.isRemote
		host.reopens = host.reopens || base.database != nil || base.isRemote
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			provisiontest.Sweep(t, func(t *testing.T, faults *provisiontest.Faults) provisiontest.World {
				w := newWorld(t, faults)
				w.setup = host
				described := w.describe(func() { s.story(w) })
				if described.Stride = stride; s.given != nil {
					described.Given = func() { s.given(w) }
				}
				return described
			})
		})
	}
	for _, s := range scenarios {
		sweep(setup{subset: withFour}, s)
	}
	for _, s := range stackScenarios {
		sweep(setup{subset: withUnits, reopens: true}, s)
	}
	for _, v := range variants {
		sweep(v.setup, v.scenario)
	}
}

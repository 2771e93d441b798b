package scaling

import (
	"slices"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/metrics"
	"github.com/chandler-go/chandler/state/statuspage"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/units"
)

var applicationScenarios = []Scenario{
	{"application-chain", 2000, func(f *fixture, size int) { runApplicationGraph(f, size, func(index int) int { return index - 1 }) }},
	{"application-fan", 2000, func(f *fixture, size int) { runApplicationGraph(f, size, func(int) int { return 0 }) }},
	{"application-variables", 2000, func(f *fixture, size int) { runVariables(f, size, false) }},
	{"application-required", 2000, func(f *fixture, size int) { runVariables(f, size, true) }},
	{"probes", 10_000, runProbes},
}

func (f *fixture) startUnits(cloud *instantBroker) {
	f.addWorker(units.New(units.Config{State: f.store.Units(), Broker: cloud, Concurrency: 1, Settle: -1, Resync: -1, Logger: discardLogger}))
}

func (f *fixture) waitApplicationsLive(refs ...state.Ref) {
	for _, ref := range refs {
		requireNoError(f.store.WaitLive(f.ctx, ref, store.Units))
	}
}

func newApplication(index int) store.Application {
	return store.Application{Name: "app" + strconv.Itoa(index), Spec: &state.Spec{Image: "v0"}, Scale: 1}
}

// runApplicationGraph gives each application but the first the one need that selectNeed returns.
func runApplicationGraph(f *fixture, size int, selectNeed func(index int) int) {
	cloud, apps, refs := &instantBroker{}, make([]store.Application, size), make([]state.Ref, size)
	for index := range apps {
		if apps[index] = newApplication(index); index > 0 {
			apps[index].Spec.Needs = []string{apps[selectNeed(index)].Name}
		}
	}
	setScale := func(scale int) {
		for index := range apps {
			apps[index].Scale = scale
		}
		requireNoError(f.store.SetApplications(f.ctx, apps))
	}
	listApplications := func() { requireValue(f.store.Applications(f.ctx)) }

	f.startUnits(cloud)
	f.measureLinear("add one by one", func() {
		for index, app := range apps {
			refs[index] = requireValue(f.store.AddApplication(f.ctx, app))
		}
		f.waitApplicationsLive(refs...)
	})
	version := 0
	f.measureConstant("change the last", func() {
		version++
		apps[size-1].Spec.Image = "v" + strconv.Itoa(version)
		requireNoError(f.store.SetSpec(f.ctx, refs[size-1], *apps[size-1].Spec))
		f.waitApplicationsLive(refs[size-1])
	})

	f.stopWorkers()
	setScale(0)
	f.measureLinear("list while they stop", listApplications)
	f.measureLinear("stop after a restart", func() {
		f.startUnits(cloud)
		for _, ref := range slices.Backward(refs) {
			f.waitApplicationsLive(ref)
		}
	})
	setScale(1)
	f.waitApplicationsLive(refs...)

	f.stopWorkers()
	requireNoError(f.store.SetApplications(f.ctx, nil))
	f.measureLinear("list while they are removed", listApplications)
	f.measureLinear("remove after a restart", func() {
		f.startUnits(cloud)
		f.waitRemoved(refs...)
	})
}

// runVariables gives one application many resources, each of which sets a variable.
func runVariables(f *fixture, size int, isRequired bool) {
	table := f.startResources("passwords", sumDriver{setsVariable: true})
	f.startUnits(&instantBroker{})
	var app state.Ref
	f.measureLinear("add", func() {
		requireNoError(f.store.Write(f.ctx, func(b *store.Batch) error {
			app = b.PutApplication(newApplication(0))
			for index := range size {
				b.Put(table, store.Resource[int]{Name: strconv.Itoa(index), Owner: app, Required: isRequired})
			}
			return nil
		}))
		f.waitApplicationsLive(app)
	})
	f.measureLinear("remove", func() {
		requireNoError(f.store.RemoveApplication(f.ctx, app))
		f.waitRemoved(app)
	})
}

// runProbes reads what /metrics and /readyz serve, while one of size applications changes.
func runProbes(f *fixture, size int) {
	apps := make([]store.Application, size)
	for index := range apps {
		apps[index] = newApplication(index)
	}
	requireNoError(f.store.SetApplications(f.ctx, apps))
	app := requireValue(f.store.AddApplication(f.ctx, newApplication(size)))
	registry, reader := prometheus.NewRegistry(), requireValue(statuspage.New(statuspage.Config{Store: f.store}))
	registry.MustRegister(requireValue(metrics.New(metrics.Config{State: f.store})))

	f.measureConstant("gather the metrics", func() {
		requireNoError(f.store.Restart(f.ctx, app))
		requireValue(registry.Gather())
	})
	f.measureConstant("check readiness", func() {
		requireNoError(f.store.Restart(f.ctx, app))
		requireValue(reader.DescribeStale(f.ctx))
	})
}

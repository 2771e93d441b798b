package main

import (
	"context"
	"os"
	"path/filepath"
	"strconv"

	"github.com/chandler-go/chandler/broker/local"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
)

// unitsWork is one application with many units.
var unitsWork = []work{
	{"units", []side{
		{"1000", func() []figure { return lifeOfOne(1000) }},
		{"10000", func() []figure { return lifeOfOne(10_000) }},
	}},
	{"one-unit", []side{
		{"among-10", func() []figure { return oneUnitChanges(10) }},
		{"among-10000", func() []figure { return oneUnitChanges(10_000) }},
	}},
	{"rollout", []side{
		{"15", func() []figure { return rollout(15) }},
		{"150", func() []figure { return rollout(150) }},
	}},
}

func withFilesystems(names ...string) *state.Spec {
	spec := specOf("v0")
	entry := spec.Storage["data"]
	clear(spec.Storage)
	for _, name := range names {
		spec.Storage[name] = entry
	}
	return spec
}

// lifeOfOne waits in WaitLive for each step, and then until all is idle.
func lifeOfOne(scale int) (figures []figure) {
	ctx, h := context.Background(), newHost(inMemory(), 0)
	var app state.Ref
	step := func(name string, edit func() error, wait func() error) {
		figures = append(figures, figure{name + ", ms of CPU", milliseconds(cpu(func() {
			check(edit())
			check(wait())
			until(func() bool { return idle(h.group.Report()) })
		}))})
	}
	live := func() error { return h.store.WaitLive(ctx, app) }
	step("deploy", func() (err error) {
		app, err = h.store.AddApplication(ctx, store.Application{Name: "web", Spec: withFilesystems("data", "logs"), Scale: scale})
		return err
	}, live)
	step("scale to half", func() error { return h.store.Scale(ctx, app, scale/2) }, live)
	step("remove an entry", func() error { return h.store.SetSpec(ctx, app, *withFilesystems("data")) }, live)
	step("remove", func() error { return h.store.RemoveApplication(ctx, app) }, func() error { return h.store.WaitRemoved(ctx, app) })
	check(worker.Stop(h.group))
	return figures
}

// oneUnitChanges reports, again and again, that one unit of a deployed application has
// another status. The mean takes in the cleaning of the log.
func oneUnitChanges(scale int) []figure {
	const changes = 300
	return withFile(func(path string) []figure {
		ctx, s := context.Background(), must(boltstore.Open(path, store.Config{}))
		h := newHost(s, 0)
		app := must(s.AddApplication(ctx, store.Application{Name: "web", Spec: withFilesystems("data", "logs"), Scale: scale}))
		check(s.WaitLive(ctx, app))
		check(worker.Stop(h.group))
		workload, _, err := s.Units().Workload(ctx, app)
		report := must(workload, err).Report
		bytes := written(func() {
			for i := range changes {
				report.Units[i*7919%scale].Status.Message = strconv.Itoa(i)
				check(s.Units().ReportWorkload(ctx, app, report))
			}
		})
		check(s.Close())
		return []figure{{"kB written", bytes / changes / 1e3}}
	})
}

// rollout changes the spec of real processes, with a state file. The units' own CPU
// is not counted.
func rollout(scale int) []figure {
	return withFile(func(path string) []figure {
		ctx, s := context.Background(), must(boltstore.Open(path, store.Config{}))
		cloud := must(local.New(local.Config{Model: s.Model(), Dir: filepath.Dir(path), Logger: quiet}))
		provisioner := must(units.New(units.Config{State: s.Units(), Broker: cloud, Logger: quiet}))
		spec := state.Spec{Command: []string{must(os.Executable()), serveArgument}, Ports: []state.Port{{Number: 80}}}
		app := must(s.AddApplication(ctx, store.Application{Name: "web", Spec: &spec, Scale: scale}))
		check(s.WaitLive(ctx, app))

		spec.Env = map[string]string{"VERSION": "2"}
		var bytes float64
		used := cpu(func() {
			bytes = written(func() {
				check(s.SetSpec(ctx, app, spec))
				check(s.WaitLive(ctx, app))
			})
		})
		check(worker.Stop(provisioner))
		check(worker.Stop(cloud))
		check(s.Close())
		return []figure{{"ms of CPU", milliseconds(used)}, {"kB written", bytes / 1e3}}
	})
}

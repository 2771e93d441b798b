// Package scaling has scenarios that run the store and its provisioners at any size, on clouds
// that do nothing. The growth tests compare their allocations, and the benchmarks their CPU time.
package scaling

import (
	"context"
	"log/slog"
	"slices"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

// Scenario is a sequence of measured steps on one model.
type Scenario struct {
	Name string
	// Size is the larger of the two sizes that the benchmarks compare.
	Size int
	run  func(f *fixture, size int)
}

// All has every scenario.
var All = slices.Concat(applicationScenarios, resourceScenarios)

// Step is a part of a scenario. Its Run panics on failure.
type Step struct {
	Name string
	// IsConstant says that the cost must not depend on the size. Otherwise it may be proportional.
	IsConstant bool
	Run        func()
}

// Run passes each step to measure, which must run it once.
func (s Scenario) Run(ctx context.Context, size int, measure func(Step)) {
	f := &fixture{ctx: ctx, store: requireValue(store.New(store.Config{})), measure: measure}
	defer f.stopWorkers()
	s.run(f, size)
}

// RepeatCount is how often a constant step makes its call.
const RepeatCount = 50

var discardLogger = slog.New(slog.DiscardHandler)

type fixture struct {
	ctx     context.Context
	store   *store.Store
	measure func(Step)
	workers []worker.Worker
}

func (f *fixture) measureLinear(name string, run func()) { f.measure(Step{Name: name, Run: run}) }

// measureConstant measures RepeatCount calls of run, after one that may fill a cache.
func (f *fixture) measureConstant(name string, run func()) {
	run()
	f.measure(Step{Name: name, IsConstant: true, Run: func() {
		for range RepeatCount {
			run()
		}
	}})
}

func (f *fixture) addWorker(w worker.Worker, err error) {
	requireNoError(err)
	f.workers = append(f.workers, w)
}

func (f *fixture) stopWorkers() {
	for _, w := range f.workers {
		requireNoError(worker.Stop(w))
	}
	f.workers = nil
}

func (f *fixture) waitRemoved(refs ...state.Ref) {
	for _, ref := range refs {
		requireNoError(f.store.WaitRemoved(f.ctx, ref))
	}
}

func requireNoError(err error) {
	if err != nil {
		panic(err)
	}
}

func requireValue[T any](value T, err error) T {
	requireNoError(err)
	return value
}

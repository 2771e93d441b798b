package main

import (
	"context"
	"log"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/reconcile"
)

const (
	recordCount = 100_000
	writerCount = 16
)

// recordsWork inserts records that have a name and an image, has a cloud that does
// nothing act on each, and waits until each has been reported.
var recordsWork = []work{newRecordsWork("records-singly", insertSingly), newRecordsWork("records-at-once", insertAtOnce)}

func newRecordsWork(name string, insert insertion) work {
	newSide := func(name string, start func(*atomic.Int64) recordKeeper) side {
		return side{name, func() []figure { return measureRecords(start, recordCount, insert) }}
	}
	return work{name, []side{
		newSide("statedb", onStateDB),
		newSide("resources", func(acted *atomic.Int64) recordKeeper { return onResources(inMemory(), acted) }),
		newSide("applications", onApplications),
	}}
}

// newRiverWork is the same work on PostgreSQL.
func newRiverWork(name string, count int, insert insertion) work {
	return work{name, []side{
		{"resources", onServer(func(url string) (figures []figure) {
			leadOnServer(url, func(own *store.Store) {
				figures = measureRecords(func(acted *atomic.Int64) recordKeeper { return onResources(own, acted) }, count, insert)
			})
			return figures
		})},
		{"river", onServer(func(url string) []figure {
			return measureRecords(func(acted *atomic.Int64) recordKeeper { return onRiver(url, acted) }, count, insert)
		})},
	}}
}

// insertion inserts a record for each name.
type insertion func(k recordKeeper, names []string)

func insertAtOnce(k recordKeeper, names []string) { k.insertAll(names) }

func insertSingly(k recordKeeper, names []string) {
	for _, name := range names {
		k.insert(name)
	}
}

func insertConcurrently(k recordKeeper, names []string) {
	var writers sync.WaitGroup
	for share := range slices.Chunk(names, len(names)/writerCount) {
		writers.Go(func() { insertSingly(k, share) })
	}
	writers.Wait()
}

func insertInBatches(k recordKeeper, names []string) {
	for batch := range slices.Chunk(names, 1000) {
		k.insertAll(batch)
	}
}

// recordKeeper is one side, started and empty.
type recordKeeper struct {
	insert    func(name string)
	insertAll func(names []string)
	// finish returns once every record has been reported.
	finish func()
	// verify counts the records that are reported as done, and stop ends the side.
	verify func() int
	stop   func()
}

func measureRecords(start func(acted *atomic.Int64) recordKeeper, count int, insert insertion) []figure {
	var acted atomic.Int64
	names, k := namesOf(count), start(&acted)
	empty := memory()
	var took time.Duration
	used := cpu(func() {
		took = timed(func() {
			insert(k, names)
			until(func() bool { return acted.Load() >= int64(count) })
			k.finish()
		})
	})
	each := (memory() - empty) / float64(count)
	if done := k.verify(); done != len(names) {
		log.Panicf("%d of %d records are done", done, len(names))
	}
	k.stop()
	return []figure{{"ms of CPU", milliseconds(used)}, {"ms", milliseconds(took)}, {"B for each", each}}
}

type image struct{ Image string }

type countingDriver struct{ acted *atomic.Int64 }

func (d countingDriver) Ensure(context.Context, *provision.Pass[image, struct{}]) error {
	d.acted.Add(1)
	return nil
}

func (countingDriver) Delete(context.Context, *provision.Pass[image, struct{}]) (bool, error) {
	return true, nil
}

func onResources(s *store.Store, acted *atomic.Int64) recordKeeper {
	ctx, table := context.Background(), must(store.Resources[image, struct{}](s, "things"))
	p := must(provision.New(provision.Config[image, struct{}]{Name: "things", State: table, Driver: countingDriver{acted}, Logger: quiet}))
	resource := func(name string) store.Resource[image] { return store.Resource[image]{Name: name, Spec: image{"v0"}} }
	return recordKeeper{
		insert: func(name string) { must(table.Put(ctx, resource(name))) },
		insertAll: func(names []string) {
			all := make([]store.Resource[image], len(names))
			for i, name := range names {
				all[i] = resource(name)
			}
			must(table.PutAll(ctx, all))
		},
		finish: func() { until(func() bool { return idle(p.Report()) }) },
		verify: func() int { return countFunc(must(table.List(ctx)), store.ResourceStatus.Live) },
		stop:   func() { check(worker.Stop(p)) },
	}
}

// countingBroker has acted on the first generation of every application.
type countingBroker struct {
	units.Broker
	acted *atomic.Int64
}

func (countingBroker) WatchWorkloads(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	sink.Synced()
	<-ctx.Done()
	return ctx.Err()
}

func (b countingBroker) EnsureWorkload(context.Context, broker.Workload) error {
	b.acted.Add(1)
	return nil
}

func (countingBroker) Workload(context.Context, state.Ref) (broker.WorkloadStatus, bool, error) {
	return broker.WorkloadStatus{Generation: 1}, true, nil
}

func onApplications(acted *atomic.Int64) recordKeeper {
	ctx, s := context.Background(), inMemory()
	p := must(units.New(units.Config{State: s.Units(), Broker: countingBroker{acted: acted}, Logger: quiet}))
	application := func(name string) store.Application {
		return store.Application{Name: name, Spec: &state.Spec{Image: "v0"}}
	}
	return recordKeeper{
		insert: func(name string) { must(s.AddApplication(ctx, application(name))) },
		insertAll: func(names []string) {
			all := make([]store.Application, len(names))
			for i, name := range names {
				all[i] = application(name)
			}
			check(s.SetApplications(ctx, all))
		},
		finish: func() { until(func() bool { return idle(p.Report()) }) },
		verify: func() int {
			return countFunc(must(s.Applications(ctx)), func(app store.ApplicationStatus) bool { return app.Live() })
		},
		stop: func() { check(worker.Stop(p)) },
	}
}

func countFunc[E any](all []E, counts func(E) bool) (count int) {
	for _, e := range all {
		if counts(e) {
			count++
		}
	}
	return count
}

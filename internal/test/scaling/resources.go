package scaling

import (
	"context"
	"slices"
	"strconv"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker/reconcile"
)

var resourceScenarios = []Scenario{
	{"resource-chain", 2000, func(f *fixture, size int) { runResourceGraph(f, size, func(index int) int { return index - 1 }) }},
	{"resource-fan", 2000, func(f *fixture, size int) { runResourceGraph(f, size, func(int) int { return 0 }) }},
	{"resource-tree", 2000, runResourceTree},
	{"composition", 2000, func(f *fixture, size int) { runComposition(f, size, false) }},
	{"composition-outputs", 2000, func(f *fixture, size int) { runComposition(f, size, true) }},
	{"one-among-many", 100_000, runOneAmongMany},
}

type table = store.Table[int, int]

func (f *fixture) openTable(kind string) *table {
	return requireValue(store.Resources[int, int](f.store, kind))
}

func (f *fixture) startResources(kind string, driver provision.Driver[int, int]) *table {
	t := f.openTable(kind)
	f.addWorker(provision.New(provision.Config[int, int]{Name: kind, State: t, Driver: driver, Concurrency: 1, Settle: -1, Resync: -1, Logger: discardLogger}))
	return t
}

func (f *fixture) waitResourcesLive(t *table, refs ...state.Ref) {
	for _, ref := range refs {
		requireNoError(t.WaitLive(f.ctx, ref))
	}
}

func (f *fixture) incrementSpec(t *table, ref state.Ref) {
	requireNoError(t.Update(f.ctx, ref, func(r *store.Resource[int]) error {
		r.Spec++
		return nil
	}))
}

func (f *fixture) planRemoval(ref state.Ref) {
	requireValue(f.store.PlanWrite(f.ctx, func(b *store.Batch) error {
		b.Remove(ref)
		return nil
	}))
}

// runResourceGraph gives each resource but the first the one need that selectNeed returns.
func runResourceGraph(f *fixture, size int, selectNeed func(index int) int) {
	things, refs := f.startResources("things", sumDriver{}), make([]state.Ref, size)
	addAll := func() {
		for index := range refs {
			resource := store.Resource[int]{Name: strconv.Itoa(index)}
			if index > 0 {
				resource.Needs = []state.Ref{refs[selectNeed(index)]}
			}
			refs[index] = requireValue(things.Put(f.ctx, resource))
		}
		f.waitResourcesLive(things, refs...)
	}
	removeAll := func(order []state.Ref) {
		for _, ref := range order {
			requireNoError(things.Remove(f.ctx, ref))
		}
		requireValue(things.List(f.ctx))
		f.waitRemoved(order...)
	}
	f.measureLinear("add one by one", addAll)
	f.measureLinear("change the first output", func() {
		f.incrementSpec(things, refs[0])
		f.waitResourcesLive(things, refs...)
	})
	f.measureLinear("remove from the first", func() { removeAll(refs) })
	addAll()
	slices.Reverse(refs)
	f.measureLinear("remove from the last", func() { removeAll(refs) })
}

// runResourceTree has one root, which owns half of the others. Each of those owns one more.
func runResourceTree(f *fixture, size int) {
	things := f.startResources("things", sumDriver{})
	var root, leaf state.Ref
	f.measureLinear("add in one write", func() {
		requireNoError(f.store.Write(f.ctx, func(b *store.Batch) error {
			root = b.Put(things, store.Resource[int]{Name: "root"})
			for index := range size / 2 {
				branch := b.Put(things, store.Resource[int]{Name: "branch" + strconv.Itoa(index), Owner: root})
				leaf = b.Put(things, store.Resource[int]{Name: "leaf" + strconv.Itoa(index), Owner: branch})
			}
			return nil
		}))
		f.waitResourcesLive(things, root)
	})
	f.measureConstant("change a leaf", func() {
		f.incrementSpec(things, leaf)
		f.waitResourcesLive(things, root)
	})
	f.measureLinear("pause and resume", func() {
		requireNoError(f.store.Pause(f.ctx, root))
		requireNoError(f.store.Resume(f.ctx, root))
		f.waitResourcesLive(things, root)
	})
	f.measureLinear("print the tree", func() { store.ResourceTable(requireValue(f.store.ResourceRecords(f.ctx)), 0) })
	f.measureLinear("plan the removal", func() { f.planRemoval(root) })
	f.measureLinear("remove", func() {
		requireNoError(things.Remove(f.ctx, root))
		f.waitRemoved(root)
	})
}

// runComposition has one parent with size children, whose outputs it may sum.
func runComposition(f *fixture, size int, readsOutputs bool) {
	things := f.startResources("things", sumDriver{})
	parents := f.startResources("parents", store.Compose(f.openTable("parents"), func(c *store.Composition, parent state.Record[int, int]) (sum int, _ error) {
		children := make([]store.Child[int], size)
		for index := range children {
			children[index] = c.Put(things, store.Resource[int]{Name: strconv.Itoa(index), Spec: parent.Spec})
		}
		if !readsOutputs {
			return 0, nil
		}
		for _, child := range children {
			output, err := child.GetObserved()
			if err != nil {
				return 0, err
			}
			sum += output
		}
		return sum, nil
	}))
	resource := store.Resource[int]{Name: "parent"}
	f.measureLinear("plan", func() {
		requireValue(f.store.PlanWrite(f.ctx, func(b *store.Batch) error {
			b.Put(parents, resource)
			return nil
		}))
	})
	var parent state.Ref
	f.measureLinear("add", func() {
		parent = requireValue(parents.Put(f.ctx, resource))
		f.waitResourcesLive(parents, parent)
	})
	f.measureLinear("change every child", func() {
		f.incrementSpec(parents, parent)
		f.waitResourcesLive(parents, parent)
	})
	f.measureLinear("remove", func() {
		requireNoError(parents.Remove(f.ctx, parent))
		f.waitRemoved(parent)
	})
}

// runOneAmongMany makes calls that are about one resource or none, in a model of size others.
func runOneAmongMany(f *fixture, size int) {
	things, empty := f.openTable("things"), f.openTable("empty")
	resources := make([]store.Resource[int], size)
	for index := range resources {
		resources[index] = store.Resource[int]{Name: strconv.Itoa(index), Labels: map[string]string{"tier": "gold"}}
	}
	owner := requireValue(things.PutAll(f.ctx, resources))[0]
	resource := store.Resource[int]{Name: "one", Owner: owner, Labels: map[string]string{"tier": "gold", "id": "one"}}
	ref := requireValue(things.Put(f.ctx, resource))
	putNextSpec := func(b *store.Batch) error {
		resource.Spec++
		b.Put(things, resource)
		return nil
	}

	f.measureConstant("list an empty kind", func() { requireValue(empty.List(f.ctx)) })
	f.measureConstant("watch an empty kind", func() {
		ctx, cancel := context.WithCancel(f.ctx)
		defer cancel()
		_ = empty.WatchStatus(ctx, reconcile.NewSink(reconcile.SinkFuncs[state.Ref]{Synced: cancel})) // It returns the context's error.
	})
	f.measureConstant("select by name, owner and label", func() {
		for _, query := range []store.Query{{Name: "one"}, {Owner: owner}, {Labels: resource.Labels}} {
			requireValue(things.Select(f.ctx, query))
		}
	})
	f.measureConstant("count", func() { requireValue(f.store.CountResources(f.ctx)) })
	f.measureConstant("update", func() { f.incrementSpec(things, ref) })
	f.measureConstant("write", func() { requireNoError(f.store.Write(f.ctx, putNextSpec)) })
	f.measureConstant("pause and resume", func() {
		requireNoError(f.store.Pause(f.ctx, owner))
		requireNoError(f.store.Resume(f.ctx, owner))
	})
	f.measureConstant("plan an edit", func() { requireValue(f.store.PlanWrite(f.ctx, putNextSpec)) })
	f.measureConstant("plan a removal", func() { f.planRemoval(owner) })
}

package main

import (
	"context"
	"iter"
	"sync/atomic"

	"github.com/cilium/hive"
	"github.com/cilium/hive/cell"
	"github.com/cilium/hive/job"
	"github.com/cilium/statedb"
	"github.com/cilium/statedb/index"
	"github.com/cilium/statedb/reconciler"
)

// object is a record as StateDB's guide advises: a pointer, with its status in it.
type object struct {
	name, image string
	status      reconciler.Status
}

func (*object) TableHeader() []string { return []string{"name"} }
func (o *object) TableRow() []string  { return []string{o.name} }

var byName = statedb.Index[*object, string]{
	Name: "name", Unique: true, FromKey: index.String,
	FromObject: func(o *object) index.KeySet { return index.NewKeySet(index.String(o.name)) },
}

type countingOperations struct{ acted *atomic.Int64 }

func (c countingOperations) Update(context.Context, statedb.ReadTxn, statedb.Revision, *object) error {
	c.acted.Add(1)
	return nil
}

func (countingOperations) Delete(context.Context, statedb.ReadTxn, statedb.Revision, *object) error {
	return nil
}

func (countingOperations) Prune(context.Context, statedb.ReadTxn, iter.Seq2[*object, statedb.Revision]) error {
	return nil
}

// onStateDB has one index, of names, and runs its reconciler with the defaults, which work in rounds of 1,000.
func onStateDB(acted *atomic.Int64) recordKeeper {
	var (
		ctx   = context.Background()
		db    *statedb.DB
		table statedb.RWTable[*object]
		last  string
	)
	register := func(params reconciler.Params) error {
		db = params.DB
		table = must(statedb.NewTable(db, "things", byName))
		_, err := reconciler.Register(params, table,
			func(o *object) *object { return new(*o) },
			func(o *object, status reconciler.Status) *object { o.status = status; return o },
			func(o *object) reconciler.Status { return o.status },
			countingOperations{acted}, nil)
		return err
	}
	app := hive.New(cell.SimpleHealthCell, statedb.Cell, job.Cell,
		cell.Module("bench", "Bench", cell.Provide(job.Registry.NewGroup), cell.Invoke(register)))
	check(app.Start(quiet, ctx))

	insertAll := func(names []string) {
		txn := db.WriteTxn(table)
		for _, last = range names {
			o := &object{name: last, image: "v0", status: reconciler.StatusPending()}
			_, _, err := table.Insert(txn, o)
			check(err)
		}
		txn.Commit()
	}
	done := func(o *object) bool { return o.status.Kind == reconciler.StatusKindDone }
	return recordKeeper{
		insert: func(name string) { insertAll([]string{name}) }, insertAll: insertAll,
		// It reconciles in the order of the writes.
		finish: func() {
			until(func() bool {
				o, _, _ := table.Get(db.ReadTxn(), byName.Query(last))
				return done(o)
			})
		},
		verify: func() int { return countFunc(statedb.Collect(table.All(db.ReadTxn())), done) },
		stop:   func() { check(app.Stop(quiet, ctx)) },
	}
}

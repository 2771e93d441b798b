package db

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/safe"
)

type write struct {
	// change is nil if the caller only waits for a replica to catch up, or closes.
	change   func() error
	fallback func(cause error)
	closes   bool
	// isDeferrable lets other calls overtake this one once a batch is full.
	isDeferrable bool
	// term, if set, must still be the leader's.
	term *term
	err  error
	// signal receives true if this writer is to commit, or false once err is set.
	signal chan bool
	// claimed is set by a replica that runs the write, or by a caller that abandons it.
	claimed atomic.Bool
}

func (d *DB) writeInMemory(change func() error, t *term) error {
	d.lock()
	defer d.unlock()
	w := write{change: change, term: t}
	d.runWrite(&w)
	d.forEachChanged(table.mergeChanges)
	d.publishChanges()
	return w.err
}

// submit is for a database on a file.
func (d *DB) submit(w *write) {
	if !d.writers.enqueue(w) {
		return
	}
	batch := d.writers.collectBatch()
	d.commitBatch(batch)
	for _, other := range batch {
		if other != w {
			other.signal <- false
		}
	}
	d.writers.electCommitter()
}

// runWrite makes all of a write's changes, or none. It needs the write lock.
func (d *DB) runWrite(w *write) {
	switch {
	case w.closes:
	case d.closed:
		w.err = ErrClosed
	default:
		if w.err = d.checkFence(w.term); w.err == nil {
			w.err = safe.Call(func() error {
				err := w.change()
				if err == nil {
					d.Hooks.OnWriteEnd()
				}
				return err
			})
		}
		for _, t := range d.changed {
			t.endWrite(w.err == nil)
		}
	}
}

// stageBatch runs the writes and undoes their changes, so that no reader sees a change
// before it is durable.
func (d *DB) stageBatch(batch []*write) {
	d.lock()
	defer d.unlock()
	for _, w := range batch {
		d.runWrite(w)
	}
	d.forEachChanged(table.mergeChanges)
	d.forEachChanged(table.undoChanges)
}

// commitBatch sets the error of each write.
func (d *DB) commitBatch(batch []*write) {
	d.stageBatch(batch)
	err := safe.Call(d.saveChanges)
	if errors.Is(err, backend.ErrNoRoom) && len(batch) > 1 {
		// An addition that does not fit must not fail a removal in the same batch.
		d.clearChanges()
		for i := range batch {
			d.commitBatch(batch[i : i+1])
		}
		return
	}
	d.lock()
	d.finishBatch(batch, err)
	d.publishChanges()
	d.unlock()

	for _, w := range batch {
		if w.closes {
			w.err = d.markClosed()
		} else if err != nil {
			// Even a write that changed nothing may have relied on another.
			w.err = fmt.Errorf("writing state: %w", err)
		}
	}
}

// finishBatch redoes the staged changes, or drops them if commitErr is set. It needs the write lock.
func (d *DB) finishBatch(batch []*write, commitErr error) {
	if commitErr == nil {
		d.forEachChanged(table.redoChanges)
		return
	}
	d.clearChanges()
	for _, w := range batch {
		if w.fallback != nil && w.err == nil {
			w.fallback(commitErr)
		}
	}
}

func (d *DB) saveChanges() error {
	records, err := d.encodeChanges()
	if err != nil || len(records) == 0 {
		return err
	}
	if reserver, ok := d.backend.(backend.Reserver); ok {
		err = reserver.CommitFor(d.classifyCommit(), d.revision, records)
	} else {
		err = d.backend.Commit(d.revision, records)
	}
	if err == nil {
		d.revision++
	}
	return err
}

// classifyCommit looks at the rows, because one write can both add and remove.
func (d *DB) classifyCommit() backend.Purpose {
	var adds, removes bool
	for _, t := range d.changed {
		a, r := t.classifyChanges()
		adds, removes = adds || a, removes || r
	}
	switch {
	case adds && !removes:
		return backend.Adding
	case removes && !adds:
		return backend.Removing
	}
	// An addition must neither block a removal in its commit, nor use the next removal's reserve.
	return backend.Reporting
}

// publishChanges runs the change hooks. It needs the write lock, so whoever they wake reads later.
func (d *DB) publishChanges() {
	d.writable = false
	d.forEachChanged(table.publishChanges)
	d.clearChanges()
	d.writable = true
}

package db

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/safe"
)

// This file serves a replica's queue of calls.

// serveBatch catches up, commits the batch's writes if it has any, and replies to each call.
func (r *replica) serveBatch(batch []*write) error {
	reads := slices.DeleteFunc(slices.Clone(batch), func(w *write) bool { return w.change != nil })
	writes := slices.DeleteFunc(batch, func(w *write) bool { return w.change == nil || w.claimed.Load() })
	// A backend that cannot commit, as when its standby is down, may still be readable.
	if len(writes) > 0 && r.commitWrites(writes) == nil {
		r.reply(reads, "reading", nil)
		return nil
	}
	update, err := r.shared.Read(r.ctx, r.position)
	if err == nil {
		err = r.applyUpdate(update)
	}
	if err == nil && r.hasUnsavedRollback() {
		_ = r.commitWrites(nil) // The run loop retries.
	}
	r.reply(reads, "reading", err)
	return err
}

// reply ends the calls. A non-nil err replaces each one's own result, because even a write
// that changed nothing may have depended on another.
func (r *replica) reply(calls []*write, action string, err error) {
	for _, w := range calls {
		if err != nil && r.ctx.Err() != nil && !errors.Is(err, backend.ErrUnknown) {
			w.err = ErrClosed
		} else if err != nil {
			w.err = fmt.Errorf("%s state: %w", action, err)
		}
		w.signal <- false
	}
}

// commitWrites locks the model, catches up, and runs, commits and replies to the batch's writes. It
// adds those that were queued while it waited for the lock.
func (r *replica) commitWrites(batch []*write) (err error) {
	defer func() { r.reply(batch, "writing", err) }()
	tx, update, err := r.shared.Begin(r.ctx, r.position)
	if err != nil {
		return err
	}
	batch = r.writers.extend(batch)
	// Close must not turn a commit into one of unknown outcome.
	ctx := context.WithoutCancel(r.ctx)
	var records []backend.Record
	var started []*write
	if err = r.applyUpdate(update); err == nil {
		started = slices.DeleteFunc(slices.Clone(batch), func(w *write) bool { return !w.claimed.CompareAndSwap(false, true) })
		r.stageBatch(append([]*write{{change: r.saveRollback}}, started...))
		err = safe.Call(func() (err error) {
			records, err = r.encodeChanges()
			return err
		})
	}
	position := r.position
	// A write that changed nothing commits too: its result may rest on an unreplicated commit.
	if err == nil && len(started)+len(records) > 0 {
		position, err = tx.Commit(ctx, records)
	} else {
		tx.Rollback(ctx)
	}

	// If a commit of unknown outcome did succeed, it is loaded later like another process's.
	r.lock()
	defer r.unlock()
	r.finishBatch(started, err)
	if err == nil {
		r.position = position
		r.updateRollback("")
		r.observeLease()
	}
	r.publishChanges()
	return err
}

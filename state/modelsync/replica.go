package modelsync

import (
	"context"
	"slices"

	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

// term is one period in which this replica leads.
type term struct {
	store       *store.Store
	signalReady func()
}

// Lead lets [Syncer.Run] write to the store of one term, as [store.Store.Lead] provides
// it, until ctx ends. It returns ctx's error. It calls [worker.Ready] after Run's first
// attempt in the term, so make it a child that the term's provisioners need.
//
// A Syncer on a shared store applies nothing without Lead. On another store, Lead only
// signals readiness.
func (s *Syncer) Lead(ctx context.Context, termStore *store.Store) error {
	current := &term{store: termStore, signalReady: func() { worker.Ready(ctx) }}
	s.term.Store(current)
	defer s.term.CompareAndSwap(current, nil)
	select {
	case s.termStarted <- struct{}{}:
	default:
	}
	<-ctx.Done()
	return ctx.Err()
}

// reconcileReplica is reconcile on a shared store. leadTerm is nil on a follower.
func (s *Syncer) reconcileReplica(ctx context.Context, leadTerm *term) error {
	if s.source.writerErr != nil {
		s.publish(report{err: s.source.writerErr})
	}
	e := s.edit
	if e == nil {
		return nil
	}
	applied, isDeclared, err := s.readApplied(ctx)
	if err != nil {
		return err
	}
	file := s.updateFileCopy(applied)
	if leadTerm != e.checkedTerm {
		e.confirmation, e.checkedTerm = nil, leadTerm // Another leader may have changed the storage.
	}

	switch isDue := !isDeclared || file.hasPendingEdit(applied); {
	case s.source.writerErr != nil:
	case e.refusal != nil:
		s.publish(report{resolved: e.snapshot, err: e.refusal})
	case isDue && leadTerm != nil:
		return s.finishAttempt(ctx, s.applyShared(ctx, leadTerm.store, applied))
	case isDue:
		s.publish(report{notice: "waiting for the leader to apply the same file, or for this replica to lead"})
	default:
		s.publish(report{resolved: e.snapshot, notice: explainMismatch(applied, file.Seen)})
	}
	return nil
}

// readApplied returns the store's history, and whether any model has been written to it.
func (s *Syncer) readApplied(ctx context.Context) (applied history, isDeclared bool, err error) {
	if applied, err = readHistory(ctx, s.config.Store); err != nil {
		return nil, false, err
	}
	if len(applied) > 0 && !applied.latest().Unfinished {
		return applied, true, nil
	}
	isDeclared, err = s.config.Store.Declared(ctx)
	return applied, isDeclared, err
}

// updateFileCopy records the history and s.edit in the replica's file, and returns the result.
func (s *Syncer) updateFileCopy(applied history) fileCopy {
	file, isValid := s.replica.value.File, s.edit.refusal == nil
	if file.Seen == "" {
		if !isValid {
			return file
		}
		initial := s.edit.digest
		// A directory whose model was moved to the database knows its file's previous content.
		if moved := openOriginFile(s.config.Dir).value.toHistory(); moved != nil && slices.Equal(moved, applied) {
			initial = moved.latest().Digest
		}
		file = newFileCopy(initial, applied)
	}
	if file = file.withHistory(applied); isValid {
		file = file.withContent(s.edit.digest, applied)
	}
	s.replica.value.File = file
	s.replica.save()
	return file
}

// explainMismatch returns why a file with no pending edit is not the model's current
// version, or "" if it is.
func explainMismatch(applied history, content digest) string {
	const remedy = "; to apply this one, change it in any way"
	switch {
	case applied.latest().Unfinished:
		return "a leader has begun to apply another version of the file" + remedy
	case len(applied) == 0:
		return "it is not known which file the model came from" + remedy
	case content != applied.latest().Digest:
		return "the model came from another version of the file" + remedy
	}
	return ""
}

// applyShared adds the version to the history before it writes the applications. Otherwise
// a leader that is lost in between would leave a model that is newer than its history, and
// its successor would mistake an older file for the current version, or for an edit.
func (s *Syncer) applyShared(ctx context.Context, termStore *store.Store, applied history) error {
	e := s.edit
	// An unfinished version passed this check, or was confirmed, before it entered the history.
	if !applied.isUnfinished(e.digest) {
		if err := s.checkTruncation(ctx, e); err != nil {
			return err
		}
	}
	previous := applied.withoutUnfinished(e.digest)
	if err := writeHistory(ctx, termStore, previous.withVersion(version{Digest: e.digest, Unfinished: true})); err != nil {
		return err
	}
	next := previous.withVersion(version{Digest: e.digest})
	refusal := termStore.SetApplications(ctx, e.model.Applications)
	if isRefusal(refusal) {
		next = previous
	} else if refusal != nil {
		return refusal
	}
	if err := writeHistory(ctx, termStore, next); err != nil {
		return err
	}
	s.updateFileCopy(next)
	return refusal
}

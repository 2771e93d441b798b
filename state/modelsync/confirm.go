package modelsync

import (
	"cmp"
	"context"
	"fmt"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state/modelfile"
	"github.com/chandler-go/chandler/state/store"
)

// ConfirmationError is the NotYetAvailable error for an edit that waits for
// [Syncer.Confirm], as when `generate > model.yaml` fails halfway. The file was written in
// place, [modelfile.MayBeTruncated] is true of it, and it would destroy data or grow
// storage to a size that it does not state. No part of the edit is applied. The wait
// outlasts a restart, and ends if the file changes or another is renamed into its place.
type ConfirmationError struct {
	// ID identifies the file's content.
	ID string
	// Changes are those that restoring the file would not undo. Each has the action
	// [store.ActionDestroy] or [store.ActionGrow].
	Changes store.Plan

	fileName string
}

func (e *ConfirmationError) Error() string {
	summary := fmt.Sprintf("%s %s (%s)", e.Changes[0].Action, cmp.Or(e.Changes[0].Storage, e.Changes[0].Resource), e.Changes[0].Detail)
	if len(e.Changes) > 1 {
		summary += fmt.Sprintf(" and irreversibly change %d more", len(e.Changes)-1)
	}
	return fmt.Sprintf("%s: was written in place, may be truncated, and would %s: restore the file or, if it is complete, confirm edit %s",
		e.fileName, summary, e.ID)
}

// Is makes the error NotYetAvailable.
func (*ConfirmationError) Is(target error) bool { return target == errors.NotYetAvailable }

// editIDLength is the number of a digest's digits in [ConfirmationError.ID].
const editIDLength = 12

// checkTruncation returns a ConfirmationError if e must wait for one.
func (s *Syncer) checkTruncation(ctx context.Context, e *edit) error {
	if !e.isInPlace || e.isConfirmed {
		return nil
	}
	if e.confirmation != nil {
		return e.confirmation
	}
	changes, err := s.findIrreversibleChanges(ctx, e)
	if err != nil || len(changes) == 0 || !modelfile.MayBeTruncated(e.content) {
		return err
	}
	e.confirmation = &ConfirmationError{ID: string(e.digest[:editIDLength]), Changes: changes, fileName: s.source.name}
	return e.confirmation
}

// confirmRequest passes a call of Confirm to the goroutine of Run.
type confirmRequest struct {
	id     string
	result chan<- error
}

// Confirm applies the edit that a [ConfirmationError] with this ID is about, and returns
// the result of the write. It needs [Syncer.Run] to be running. It fails with NotFound if
// no such edit is waiting, as when the file has changed again or this replica does not lead.
func (s *Syncer) Confirm(ctx context.Context, id string) error {
	result := make(chan error, 1)
	select {
	case s.confirmRequests <- confirmRequest{id, result}:
		return <-result
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *Syncer) handleConfirm(ctx context.Context, id string) error {
	status := s.Status()
	waiting, isWaiting := errors.AsType[*ConfirmationError](status.Err)
	switch {
	case !isWaiting:
		return errors.WithType(fmt.Errorf("%s: no edit is waiting for confirmation", s.source.name), errors.NotFound)
	case !s.edit.hasSameContent(s.readContent()):
		return errors.WithType(fmt.Errorf("%s: has changed again, so edit %.40q is not applied", s.source.name, id), errors.NotFound)
	case waiting.ID != id:
		return errors.WithType(fmt.Errorf("%s: the edit that is waiting is %s, not %.40q", s.source.name, waiting.ID, id), errors.NotFound)
	}
	s.edit.isConfirmed = true
	if err := s.reconcile(ctx, s.term.Load()); err != nil {
		return err
	}
	if s.edit.isApplied {
		return nil
	}
	if s.edit.refusal != nil {
		return s.edit.refusal
	}
	return fmt.Errorf("%s: %w", s.source.name, store.ErrNotLeader)
}

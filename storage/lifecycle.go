package storage

import (
	"slices"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
)

// This file decides, and does nothing. Filesystems and volumes share all of it.

type operation string

const (
	rest    operation = ""
	create  operation = "creating"
	attach  operation = "attaching"
	detach  operation = "detaching"
	grow    operation = "growing"
	destroy operation = "destroying"
	release operation = "releasing"
)

type step struct {
	operation  operation
	attachment state.UID // for attach and detach
}

// view is all that the next step depends on.
type view struct {
	state.Storage
	hold state.Hold
	// managed says that the filter matches. Without it, only clean-up goes on.
	managed bool
	// attached lists the attachments that this process has made or found.
	attached []state.UID
}

// made reports whether this process knows an attachment to be there.
func (v view) made(a state.Attachment) bool {
	return a.Life == state.Alive && a.Info != nil && !a.Stale && slices.Contains(a.Holds, v.hold) && slices.Contains(v.attached, a.UID)
}

// next returns the first step that is due and is not in skip.
//
// What is going and was never held needs no step: State drops it by itself.
func next(v view, skip []step) step {
	held := slices.Contains(v.Holds, v.hold)
	due := func(s step) bool { return !slices.Contains(skip, s) }

	for _, a := range v.Attachments {
		if s := (step{detach, a.UID}); a.Life != state.Alive && slices.Contains(a.Holds, v.hold) && due(s) {
			return s
		}
	}

	if s := (step{operation: grow}); growthDue(v) && due(s) {
		return s
	}

	var s step
	switch {
	case v.Life == state.Dead && held && len(v.Attachments) == 0 && v.OnRemove == state.Destroy:
		s.operation = destroy
	case v.Life == state.Dead && held && len(v.Attachments) == 0:
		s.operation = release
	case v.Life == state.Alive && v.managed && (!held || v.Info == nil):
		s.operation = create
	case v.Life != state.Dead && v.managed && held && v.Info != nil:
		for _, a := range v.Attachments {
			// Dying storage gets no new attachment, but a unit that is still
			// stopping keeps the one it has through a reboot.
			allowed := v.Life == state.Alive || slices.Contains(a.Holds, v.hold)
			if s := (step{attach, a.UID}); a.Life == state.Alive && allowed && !v.made(a) && due(s) {
				return s
			}
		}
	}
	if !due(s) {
		return step{}
	}
	return s
}

// owes reports whether a record that is not managed still has clean-up due, or
// the status that ends a detach.
func owes(v view) bool {
	v.managed = false
	inUse := slices.Contains([]state.StatusValue{state.StatusAttaching, state.StatusAttached, state.StatusDetaching}, v.Status.Value)
	return next(v, nil).operation != rest || inUse && len(v.Attachments) == 0 && slices.Contains(v.Holds, v.hold)
}

// progress returns the status of a record when nothing is failing.
func progress(item state.Storage) state.Status {
	has := func(match func(state.Attachment) bool) bool { return slices.ContainsFunc(item.Attachments, match) }
	switch {
	case item.Info == nil:
		return state.Status{Value: state.StatusPending}
	case has(func(a state.Attachment) bool { return a.Life != state.Alive }):
		return state.Status{Value: state.StatusDetaching}
	case has(func(a state.Attachment) bool { return a.Info == nil }):
		return state.Status{Value: state.StatusAttaching}
	case has(func(a state.Attachment) bool { return a.Withdrawn }):
		return state.Status{Value: state.StatusAwaitingRestart}
	case len(item.Attachments) > 0:
		return state.Status{Value: state.StatusAttached}
	}
	return state.Status{Value: state.StatusDetached}
}

// warned adds a warning, unless the status is one whose message would pass for a failure's.
func warned(status state.Status, warning string) state.Status {
	if status.Value == state.StatusAttached || status.Value == state.StatusDetached {
		status.Message = warning
	}
	return status
}

// failure returns the status of a record whose operation is failing.
func failure(op operation, cause error) state.Status {
	status := state.Status{Value: state.StatusError, Message: cause.Error()}
	// These wait for a person, however often they are retried.
	stuck := provision.Refused(cause) || errors.Is(cause, errors.AlreadyExists) || errors.Is(cause, errors.NotFound) ||
		errors.Is(cause, errors.QuotaLimitExceeded)
	switch {
	case errors.Is(cause, errUnknownProvider), errors.Is(cause, ErrAborted):
	case op == grow:
		return growthFailure(cause)
	case op == detach:
		status.Value = state.StatusDetaching
	case op == create && !stuck:
		status.Value = state.StatusPending
	case op == attach && !stuck:
		status.Value = state.StatusAttaching
	}
	return status
}

package statuspage

import (
	"context"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// staleIndex has the living applications with a stale report, as of cursor.
type staleIndex struct {
	// lock is full while a call uses the other fields.
	lock   chan struct{}
	cursor store.ApplicationCursor
	// descriptions has the name and the status message of each.
	descriptions map[state.UID]string
	// selected is the one that the last call described.
	selected state.UID
}

// DescribeStale returns the name and the status message of a living application that is
// [store.ApplicationStatus.Stale], or "" if there is none. It is for a readiness check: after the
// first call, its cost follows what has changed since the last one, and not the size of the model.
func (r *Reader) DescribeStale(ctx context.Context) (string, error) {
	index := &r.stale
	select {
	case index.lock <- struct{}{}:
		defer func() { <-index.lock }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	changes, err := r.config.Store.ListApplicationChanges(ctx, index.cursor)
	if err != nil {
		return "", err
	}
	index.applyChanges(changes)
	return index.selectDescription(), nil
}

func (x *staleIndex) applyChanges(changes store.ApplicationChanges) {
	x.cursor = changes.Next
	if changes.IsComplete {
		x.descriptions = map[state.UID]string{}
	}
	for _, uid := range changes.Deleted {
		delete(x.descriptions, uid)
	}
	for _, app := range changes.Changed {
		if app.Life == state.Alive && app.Stale() {
			x.descriptions[app.Ref.UID] = app.Ref.Name + ": " + app.Summary.Message
		} else {
			delete(x.descriptions, app.Ref.UID)
		}
	}
}

// selectDescription keeps to one application for as long as that is stale, and then takes the
// first in order of name.
func (x *staleIndex) selectDescription() string {
	selected, isStale := x.descriptions[x.selected]
	if !isStale {
		for uid, description := range x.descriptions {
			if selected == "" || description < selected {
				x.selected, selected = uid, description
			}
		}
	}
	return selected
}

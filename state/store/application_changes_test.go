package store_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// statusMirror is a copy of every application's status, which only a cursor updates.
type statusMirror struct {
	cursor   store.ApplicationCursor
	statuses map[state.UID]store.ApplicationStatus
}

// update applies the changes, and requires the result to equal a listing. Nothing may write meanwhile.
func (m *statusMirror) update(f fixture) store.ApplicationChanges {
	f.t.Helper()
	changes, err := f.ListApplicationChanges(f.t.Context(), m.cursor)
	f.must(err)
	if m.cursor = changes.Next; changes.IsComplete {
		m.statuses = map[state.UID]store.ApplicationStatus{}
	}
	for _, uid := range changes.Deleted {
		delete(m.statuses, uid)
	}
	for _, status := range changes.Changed {
		m.statuses[status.Ref.UID] = status
	}
	require.ElementsMatch(f.t, f.all(), slices.Collect(maps.Values(m.statuses)))
	return changes
}

func TestCursorListsEachChangedApplicationOnce(t *testing.T) {
	ctx, f, mirror := t.Context(), newFixture(t), statusMirror{}
	web, api := f.add("web"), f.add("api")
	f.add("db")
	assert.True(t, mirror.update(f).IsComplete)
	earlier := mirror.cursor

	f.must(f.Scale(ctx, web, 2))
	f.must(f.Scale(ctx, web, 3))
	f.must(f.RemoveApplication(ctx, api))
	changes := mirror.update(f)
	assert.False(t, changes.IsComplete)
	assert.Equal(t, []store.ApplicationStatus{f.get(web)}, changes.Changed)
	assert.Equal(t, []state.UID{api.UID}, changes.Deleted)
	assert.Empty(t, mirror.update(f).Changed)

	repeated, err := f.ListApplicationChanges(ctx, earlier)
	f.must(err)
	assert.Equal(t, changes, repeated, "a read consumes nothing")
	assert.True(t, mirror.update(f.restart()).IsComplete, "the cursor is of another store")
}

func TestCursorMissesNoChangeAroundAnOverflow(t *testing.T) {
	f := newFixture(t)
	web := f.add("web")
	var current, lagging statusMirror
	lagging.update(f)
	completeCount := 0
	for scale := range 1100 {
		f.must(f.Scale(t.Context(), web, 2+scale%2))
		if current.update(f).IsComplete {
			completeCount++
		}
	}
	assert.Equal(t, 2, completeCount, "the first read, and the one after the overflow")
	assert.True(t, lagging.update(f).IsComplete)
}

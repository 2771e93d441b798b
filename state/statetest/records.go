package statetest

import (
	"context"
	"strconv"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// loneRecordChecks are the promises of every State, even one with a single record.
var loneRecordChecks = []check[*subject]{
	{"ReportIsNoChange", checkReportIsNoChange},
	{"ReportOnAnEarlierGenerationOutlivesEdits", checkLateReport},
	{"RemovedRecordGoes", checkRemoval},
	{"EndedContextNeverLooksLikeAbsenceOrSuccess", checkEndedContext},
	{"ReportIsStaleInANewProcessUntilItIsRepeated", checkStaleness},
}

// recordChecks are the promises of a State with many records.
var recordChecks = append([]check[*subject]{
	{"NewRecordIsAliveAndUntouched", checkNewRecord},
	{"RecordIsKnownByItsUID", checkIdentity},
	{"WatchOfNothingSyncs", checkEmptyWatch},
	{"WatchListsEveryRecordThenSyncs", checkListing},
	{"EveryWatchNamesAdditionsEditsAndRemovals", checkWatches},
	{"WatchMissesNothingWhileItOpens", checkOpeningWatch},
	{"EditTouchesOneRecord", checkIsolation},
	{"SuccessorInheritsNothing", checkSuccessor},
	{"ReportConfirmsOneRecord", checkConfirmationIsolation},
}, loneRecordChecks...)

func checkNewRecord(t *testing.T, s *subject) {
	ref := s.create("web")
	assert.Equal(t, "web", ref.Name)
	assert.NoError(t, ref.UID.Validate())
	got := s.get(ref)
	assert.Equal(t, state.Alive, got.life)
	assert.Equal(t, state.Generation(1), got.generation)
	assert.Empty(t, got.holds)
	assert.Empty(t, got.status.Value)
}

func checkIdentity(t *testing.T, s *subject) {
	web := s.create("web")
	assert.NotEqual(t, web.UID, s.create("db").UID)
	for _, name := range []string{"web", "unknown"} {
		unknown := state.Ref{UID: state.NewUID(), Name: name}
		assert.False(t, s.exists(unknown), "an unknown UID must not be found")
		assert.ErrorIs(t, s.report(t.Context(), unknown, 1, saying("stray")), errors.NotFound)
		assert.False(t, s.exists(unknown), "a report must not make a record")
	}
	assert.Empty(t, s.get(web).status.Message)
}

func checkEmptyWatch(t *testing.T, s *subject) {
	assert.Empty(t, s.startWatch().awaitSynced())
}

func checkListing(t *testing.T, s *subject) {
	web, db, gone := s.create("web"), s.create("db"), s.create("gone")
	require.NoError(t, s.edit(t.Context(), web, 1))
	require.NoError(t, s.remove(t.Context(), gone))
	s.awaitGone(gone)
	for range 2 {
		w := s.startWatch()
		assert.ElementsMatch(t, []state.Ref{web, db}, w.awaitSynced())
		w.stop()
	}
}

func checkWatches(t *testing.T, s *subject) {
	closed, watches := s.openWatch(), []*watcher{s.openWatch(), s.openWatch()}
	closed.stop()
	each := func(do func(*watcher)) {
		for _, w := range watches {
			do(w)
		}
	}
	web := s.create("web")
	each(func(w *watcher) { w.awaitNamed(web, "once it was added") })
	each((*watcher).reset)
	require.NoError(t, s.edit(t.Context(), web, 1))
	each(func(w *watcher) { w.awaitNamed(web, "after an edit") })
	each((*watcher).reset)
	require.NoError(t, s.remove(t.Context(), web))
	each(func(w *watcher) { w.awaitRemoved(web) })
}

func checkOpeningWatch(_ *testing.T, s *subject) {
	var (
		watches []*watcher
		refs    []state.Ref
	)
	for i := range 20 {
		if i%4 == 0 {
			watches = append(watches, s.startWatch())
		}
		refs = append(refs, s.create("app"+strconv.Itoa(i)))
	}
	for _, w := range watches {
		for _, ref := range refs {
			w.awaitNamed(ref, "though it was added as the watch opened")
		}
	}
}

func checkReportIsNoChange(t *testing.T, s *subject) {
	web := s.create("web")
	require.NoError(t, s.edit(t.Context(), web, 1))
	w, before := s.openWatch(), s.get(web)
	for _, message := range []string{"first", "second", "second"} {
		s.say(web, message)
		assert.Equal(t, message, s.get(web).status.Message)
	}
	assert.Equal(t, before.generation, s.get(web).generation, "a report must leave Generation alone")
	assert.False(t, w.woke(web), "a report must not wake the watch")
}

func checkLateReport(t *testing.T, s *subject) {
	web := s.create("web")
	seen := s.get(web).generation
	require.NoError(t, s.edit(t.Context(), web, 1))
	edited := s.get(web).generation
	require.NoError(t, s.report(t.Context(), web, seen, saying("late")))
	assert.Equal(t, edited, s.get(web).generation, "a report must not undo an edit")
	require.NoError(t, s.edit(t.Context(), web, 2))
	assert.Equal(t, "late", s.get(web).status.Message, "an edit must leave the report alone")
}

func checkIsolation(t *testing.T, s *subject) {
	web, db := s.create("web"), s.create("db")
	w, before := s.openWatch(), s.get(db)
	require.NoError(t, s.edit(t.Context(), web, 1))
	s.say(web, "mine")
	assert.Equal(t, before, s.get(db))
	assert.False(t, w.woke(db), "an edit must not name other records")
}

func checkRemoval(t *testing.T, s *subject) {
	web := s.create("web")
	s.say(web, "here")
	require.NoError(t, s.remove(t.Context(), web))
	if got, found, err := s.read(t.Context(), web); assert.NoError(t, err) && found {
		assert.NotEqual(t, state.Alive, got.life)
	}
	s.awaitGone(web)
	assert.ErrorIs(t, s.report(t.Context(), web, 1, saying("late")), errors.NotFound)
	assert.False(t, s.exists(web), "a report must not bring a record back")
}

func checkSuccessor(t *testing.T, s *subject) {
	ctx, old := t.Context(), s.create("web")
	require.NoError(t, s.edit(ctx, old, 1))
	s.say(old, "old")
	if s.hold != nil {
		require.NoError(t, s.hold(ctx, old, "first"))
	}
	w := s.openWatch()
	require.NoError(t, s.remove(ctx, old))

	fresh, err := s.add(ctx, "web")
	if s.hold != nil {
		assert.NotEqual(t, state.Alive, s.get(old).life, "a successor must not revive or replace a held record")
		require.NoError(t, s.lift(ctx, old, "first"))
	}
	s.awaitGone(old)
	if errors.Is(err, errors.AlreadyExists) {
		fresh, err = s.add(ctx, "web")
	}
	require.NoError(t, err)
	require.NotEqual(t, old.UID, fresh.UID, "a UID must never be used twice")
	w.awaitRemoved(old)
	w.awaitNamed(fresh, "once its predecessor had gone")

	assert.ErrorIs(t, s.report(ctx, old, 1, saying("late")), errors.NotFound)
	got := s.get(fresh)
	assert.Equal(t, state.Alive, got.life)
	assert.Equal(t, state.Generation(1), got.generation)
	assert.Empty(t, got.holds)
	assert.Empty(t, got.status.Message)

	if s.hold != nil {
		require.NoError(t, s.hold(ctx, fresh, "first"))
		require.NoError(t, s.lift(ctx, old, "first"))
		assert.Equal(t, []state.Hold{"first"}, s.get(fresh).holds, "lifting must go by UID")
	}
}

// finished reports whether a call succeeded although its context had ended.
func finished(t *testing.T, err error) bool {
	t.Helper()
	if err != nil {
		assert.ErrorIs(t, err, context.Canceled)
		assert.NotErrorIs(t, err, errors.NotFound)
	}
	return err == nil
}

func checkEndedContext(t *testing.T, s *subject) {
	web := s.create("web")
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, found, err := s.read(ended, web); finished(t, err) {
		assert.True(t, found, "a read that failed must return its error")
	}
	if finished(t, s.report(ended, web, 1, saying("hurried"))) {
		assert.Equal(t, "hurried", s.get(web).status.Message)
	}
	if s.hold != nil {
		if finished(t, s.hold(ended, web, "first")) {
			assert.Contains(t, s.get(web).holds, state.Hold("first"))
		}
		require.NoError(t, s.hold(t.Context(), web, "first"))
		if finished(t, s.lift(ended, web, "first")) {
			assert.Empty(t, s.get(web).holds)
		}
	}

	watch := s.watch
	s.watch = func(_ context.Context, sink reconcile.Sink[state.Ref]) error { return watch(ended, sink) }
	w := s.startWatch()
	w.stop()
	assert.True(t, w.first == nil || w.first[web], "a listing that failed must not end with Synced")
}

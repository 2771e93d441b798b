package statetest

import (
	"strconv"
	"sync"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
)

// loneHoldChecks are the promises of a State that has holds, even on a single record.
var loneHoldChecks = []check[*subject]{
	{"HoldsAreASetOfNames", checkHoldSet},
	{"HeldRecordGoesWithItsLastHold", checkHeldRemoval},
	{"HoldIsRefusedUnlessAlive", checkHoldRefused},
	{"ConcurrentWritesAreAllKept", checkConcurrentWrites},
}

// holdChecks are the promises of a State that has holds on many records.
var holdChecks = append([]check[*subject]{
	{"HoldTouchesOneRecord", checkHoldIsolation},
	{"HoldThatRacesRemovalIsKeptOrRefused", checkHoldRaces},
}, loneHoldChecks...)

func checkHoldIsolation(t *testing.T, s *subject) {
	ctx, web, db := t.Context(), s.create("web"), s.create("db")
	require.NoError(t, s.hold(ctx, web, "first"))
	assert.Empty(t, s.get(db).holds)
	require.NoError(t, s.lift(ctx, db, "first"))

	unknown := state.Ref{UID: state.NewUID(), Name: "web"}
	assertRefused(t, s.hold(ctx, unknown, "stray"))
	assert.NoError(t, s.lift(ctx, unknown, "first"))
	assert.Equal(t, []state.Hold{"first"}, s.get(web).holds)
}

func checkHoldSet(t *testing.T, s *subject) {
	ctx, web := t.Context(), s.create("web")
	for _, hold := range []state.Hold{"second", "first", "second"} {
		require.NoError(t, s.hold(ctx, web, hold))
	}
	assert.ElementsMatch(t, []state.Hold{"first", "second"}, s.get(web).holds)
	for i, holds := 0, s.get(web).holds; i < len(holds); i++ {
		holds[i] = "scribbled"
	}

	for _, hold := range []state.Hold{"second", "second", "never"} {
		require.NoError(t, s.lift(ctx, web, hold))
		assert.Equal(t, []state.Hold{"first"}, s.get(web).holds)
	}
	require.NoError(t, s.lift(ctx, web, "first"))
	got := s.get(web)
	assert.Empty(t, got.holds)
	assert.Equal(t, state.Alive, got.life)
	assert.Equal(t, state.Generation(1), got.generation, "holds must leave Generation alone")
}

func checkHeldRemoval(t *testing.T, s *subject) {
	ctx, web := t.Context(), s.create("web")
	require.NoError(t, s.hold(ctx, web, "first"))
	require.NoError(t, s.hold(ctx, web, "second"))
	w := s.openWatch()
	require.NoError(t, s.remove(ctx, web))
	w.awaitNamed(web, "after its life changed")
	assert.Contains(t, s.startWatch().awaitSynced(), web, "a record that is being removed must be listed")

	s.say(web, "cleaning up")
	require.NoError(t, s.lift(ctx, web, "first"))
	w.reset()
	got := s.get(web)
	assert.Contains(t, []state.Life{state.Dying, state.Dead}, got.life)
	assert.Equal(t, []state.Hold{"second"}, got.holds)
	assert.Equal(t, "cleaning up", got.status.Message)

	require.NoError(t, s.lift(ctx, web, "second"))
	s.awaitGone(web)
	w.awaitRemoved(web)
	assert.NoError(t, s.lift(ctx, web, "second"), "lifting must succeed once the record has gone")
}

func assertRefused(t *testing.T, err error) {
	t.Helper()
	assert.True(t, errors.Is(err, errors.NotFound) || errors.Is(err, state.ErrNotAlive),
		"a hold must fail with NotFound or state.ErrNotAlive unless the record is alive; got: %v", err)
}

func checkHoldRefused(t *testing.T, s *subject) {
	ctx, web := t.Context(), s.create("web")
	require.NoError(t, s.hold(ctx, web, "first"))
	require.NoError(t, s.remove(ctx, web))
	assertRefused(t, s.hold(ctx, web, "first"))
	assertRefused(t, s.hold(ctx, web, "second"))
	require.Equal(t, []state.Hold{"first"}, s.get(web).holds)

	require.NoError(t, s.lift(ctx, web, "first"))
	assertRefused(t, s.hold(ctx, web, "first"))
	s.awaitGone(web)
}

// race runs a write that may be refused against one that may not, and returns the
// refusal. Which of them starts first changes with each round.
func race(t *testing.T, round int, refusable, certain func() error) (refusal error) {
	racers := []func(){
		func() { refusal = refusable() },
		func() { assert.NoError(t, certain()) },
	}
	var both sync.WaitGroup
	both.Go(racers[round%2])
	both.Go(racers[1-round%2])
	both.Wait()
	return refusal
}

func checkHoldRaces(t *testing.T, s *subject) {
	for round := range 20 {
		checkHoldRace(t, s, round)
	}
}

func checkHoldRace(t *testing.T, s *subject, round int) {
	ctx, app := t.Context(), s.create("app"+strconv.Itoa(round))
	refusal := race(t, round, func() error { return s.hold(ctx, app, "first") }, func() error { return s.remove(ctx, app) })
	if refusal != nil {
		assertRefused(t, refusal)
		s.awaitGone(app)
		return
	}
	got := s.get(app)
	assert.Equal(t, []state.Hold{"first"}, got.holds)
	assert.NotEqual(t, state.Alive, got.life)
}

func checkConcurrentWrites(t *testing.T, s *subject) {
	ctx, web := t.Context(), s.create("web")
	var (
		all   sync.WaitGroup
		holds []state.Hold
	)
	for i := range 8 {
		hold := state.Hold("shard" + strconv.Itoa(i))
		holds = append(holds, hold)
		all.Go(func() { assert.NoError(t, s.hold(ctx, web, hold)) })
	}
	all.Go(func() { assert.NoError(t, s.edit(ctx, web, 1)) })
	all.Go(func() { assert.NoError(t, s.report(ctx, web, 1, saying("busy"))) })
	all.Wait()
	got := s.get(web)
	assert.ElementsMatch(t, holds, got.holds)
	assert.Greater(t, got.generation, state.Generation(1))
	assert.Equal(t, "busy", got.status.Message)
}

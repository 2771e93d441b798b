package brokertest

import (
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
)

// ruleCases check the rules of package broker, which hold for every subject.
var ruleCases = []contractCase[*suite]{
	{"EmptyModelHasNothing", (*suite).emptyModelHasNothing},
	{"WatchListsWhatExists", (*suite).watchListsWhatExists},
	{"WatchNamesWhatComesAndForgetsWhatGoes", (*suite).watchNamesWhatComesAndForgetsWhatGoes},
	{"EnsureWithNothingToChangeWritesNothing", (*suite).ensureWithNothingToChangeWritesNothing},
	{"DeleteRemovesOneApplicationAndCanBeRepeated", (*suite).deleteRemovesOneApplication},
	{"DeleteRightAfterEnsureSaysGoneOnlyOnProof", (*suite).deleteRightAfterEnsure},
	{"DeletedApplicationCanBeEnsuredAgain", (*suite).deletedApplicationCanBeEnsuredAgain},
	{"BadReferenceIsNotValid", (*suite).badReferenceIsNotValid},
	{"SuccessorWaitsAndInheritsNothing", (*suite).successorWaits},
	{"ApplicationsAreServedAtOnce", (*suite).applicationsAreServedAtOnce},
	{"ObjectsAreTagged", (*suite).objectsAreTagged},
	{"ForeignObjectIsLeftAlone", (*suite).foreignObjectIsLeftAlone},
	{"OtherModelSeesAndDeletesNothing", (*suite).otherModelSeesNothing},
	{"EditIsNamedAndUndone", (*suite).editIsNamedAndUndone},
	{"DeletionByOthersIsNamedAndUndone", (*suite).deletionIsNamedAndUndone},
	{"FieldsOfOthersAreKept", (*suite).fieldsOfOthersAreKept},
	{"RestartedBrokerCarriesOn", (*suite).restartedBrokerCarriesOn},
	{"RestartedBrokerDeletesWhatItNeverSaw", (*suite).restartedBrokerDeletes},
}

// runCases runs the rules, then a subject's own cases, each on a new harness.
func runCases[S any](t *testing.T, start func(*testing.T) (S, *suite), cases []contractCase[S]) {
	for _, c := range ruleCases {
		t.Run(c.name, func(t *testing.T) {
			_, s := start(t)
			c.check(s)
		})
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			s, _ := start(t)
			c.check(s)
		})
	}
}

// established returns a new application that is served, and where.
func (s *suite) established(name string) (state.Ref, []state.Endpoint) {
	s.t.Helper()
	app := s.application(name)
	s.prepare(app)
	endpoints := s.establish(app)
	s.awaitFound(app, true)
	s.awaitOpen(endpoints...)
	return app, endpoints
}

func (s *suite) ensuring(app state.Ref) func(context.Context) error {
	return func(ctx context.Context) error { return s.ensure(ctx, app) }
}

// purgeWithProof also checks that nothing is left once the broker says gone.
func (s *suite) purgeWithProof(app state.Ref, endpoints ...state.Endpoint) {
	s.t.Helper()
	s.purge(app)
	if s.Exists != nil {
		require.False(s.t, s.Exists(app), "Delete said gone, and objects are left")
	}
	s.awaitClosed(endpoints...)
	s.awaitQuiescence(app)
	s.awaitFound(app, false)
}

func (s *suite) emptyModelHasNothing() {
	app := s.application("web")
	require.Empty(s.t, s.events.listed())
	require.NoError(s.t, s.attempt(s.isFound(app, false)))
	require.NoError(s.t, s.attempt(func(ctx context.Context) error {
		gone, err := s.remove(ctx, app)
		require.True(s.t, gone || err != nil, "Delete of nothing must say gone")
		return err
	}))
}

func (s *suite) watchListsWhatExists() {
	web, _ := s.established("web")
	api, _ := s.established("api")
	require.ElementsMatch(s.t, []state.Ref{web, api}, s.record(s.watch).listed())
}

func (s *suite) watchNamesWhatComesAndForgetsWhatGoes() {
	other := s.record(s.watch)
	app, _ := s.established("web")
	await := func(what string, known bool) {
		s.eventually(what, func(context.Context) error {
			return expect(s.events.knows(app) == known && other.knows(app) == known, "not all have")
		})
	}
	await("each watch to name the application", true)
	s.purgeWithProof(app)
	await("each watch to say Removed", false)
	require.Empty(s.t, s.record(s.watch).listed())
}

func (s *suite) ensureWithNothingToChangeWritesNothing() {
	app, endpoints := s.established("web")
	s.awaitQuiescence(app)
	s.writesNothing("an Ensure that changes nothing", func() {
		s.steadily("Ensure must succeed again", s.ensuring(app))
	})
	// A watch that woke on every Ensure would keep its provisioner spinning.
	s.eventually("an Ensure that wakes no watch", func(ctx context.Context) error {
		seen := s.events.count(app)
		require.NoError(s.t, s.ensure(ctx, app))
		s.awaitQuiescence(app)
		return expect(s.events.count(app) == seen, "the watch named %s", app)
	})
	require.ElementsMatch(s.t, endpoints, s.establish(app))
}

func (s *suite) deleteRemovesOneApplication() {
	// One name starts with the other, to catch matching by prefix.
	web, closed := s.established("web")
	other, open := s.established("web-api")
	s.purgeWithProof(web, closed...)
	s.purge(web)
	require.NoError(s.t, s.attempt(s.isFound(other, true)))
	s.awaitOpen(open...)
}

func (s *suite) deleteRightAfterEnsure() {
	app := s.application("web")
	s.prepare(app)
	s.eventually("Ensure to succeed", s.ensuring(app))
	s.purgeWithProof(app)
	s.steadily("what is gone must stay gone", s.isFound(app, false))
}

func (s *suite) deletedApplicationCanBeEnsuredAgain() {
	app, _ := s.established("web")
	s.purgeWithProof(app)
	s.awaitOpen(s.establish(app)...)
}

func (s *suite) badReferenceIsNotValid() {
	for _, app := range []state.Ref{
		{},
		{UID: state.NewUID(), Name: "Web"},
		{UID: state.NewUID(), Name: "a/b"},
		{UID: state.NewUID(), Name: strings.Repeat("w", 300)},
		{Name: "web"},
		{UID: "a/b", Name: "web"},
	} {
		s.writesNothing("a refused Ensure", func() {
			require.ErrorIs(s.t, s.attempt(s.ensuring(app)), errors.NotValid, "%+v", app)
		})
		if err := s.attempt(s.isFound(app, false)); err != nil {
			require.ErrorIs(s.t, err, errors.NotValid, "%+v", app)
		}
	}
	require.Empty(s.t, s.record(s.watch).listed())
}

func (s *suite) successorWaits() {
	old, endpoints := s.established("web")
	app := s.application("web")
	s.fails(errors.NotYetAvailable, s.ensuring(app))
	require.NoError(s.t, s.attempt(s.isFound(app, false)))

	s.purge(app)
	s.steadily("deleting an application must spare another of the same name", s.isFound(old, true))
	s.awaitOpen(endpoints...)

	s.purge(old)
	s.prepare(app)
	endpoints = s.establish(app)
	s.awaitFound(app, true)
	s.purgeWithProof(old)
	s.steadily("deleting an application again must spare its successor", s.isFound(app, true))
	s.awaitOpen(endpoints...)
}

func (s *suite) applicationsAreServedAtOnce() {
	var apps []state.Ref
	for _, name := range []string{"web", "api", "db"} {
		app := s.application(name)
		s.prepare(app)
		apps = append(apps, app)
	}
	var calls sync.WaitGroup
	for _, app := range apps {
		calls.Go(func() {
			// A passing error is allowed here; establish tries again.
			_ = s.attempt(s.ensuring(app))
			_ = s.attempt(s.isFound(app, true))
		})
	}
	calls.Wait()
	for _, app := range apps {
		s.awaitOpen(s.establish(app)...)
	}
}

func (s *suite) objectsAreTagged() {
	s.need(s.Tags != nil, "Tags")
	app, _ := s.established("web")
	objects := s.Tags(app)
	require.NotEmpty(s.t, objects)
	for _, tags := range objects {
		require.Subset(s.t, tags, map[string]string{
			broker.TagController:  string(s.Model.ControllerUUID),
			broker.TagModel:       string(s.Model.UUID),
			broker.TagApplication: string(app.UID),
		})
	}
}

func (s *suite) foreignObjectIsLeftAlone() {
	s.need(s.Stranger != nil, "Stranger")
	app := s.application("web")
	s.prepare(app)
	untouched := s.Stranger(app)
	s.steadily("a foreign object must not be read as ours", s.isFound(app, false))
	require.Empty(s.t, s.record(s.watch).listed())

	s.fails(errors.AlreadyExists, s.ensuring(app))
	require.True(s.t, untouched(), "Ensure changed a foreign object")
	s.purge(app)
	require.True(s.t, untouched(), "Delete changed a foreign object")
}

func (s *suite) otherModelSeesNothing() {
	other := *s
	other.subject = s.neighbour()
	app, endpoints := s.established("web")
	require.Empty(s.t, s.record(other.watch).listed())
	s.steadily("another model must not read the application", other.isFound(app, false))
	other.purge(app)
	s.steadily("another model must not delete the application", s.isFound(app, true))
	s.awaitOpen(endpoints...)
}

func (s *suite) editIsNamedAndUndone() {
	s.need(s.Edit != nil, "Edit")
	app, _ := s.established("web")
	var undone func() bool
	s.named(app, "an edit", func() { undone = s.Edit(app) })
	s.follow(app, "the edit to be undone", func(ctx context.Context) (string, error) {
		err := s.ensure(ctx, app)
		return lacks(undone(), "Ensure left it"), err
	})
	s.awaitQuiescence(app)
	s.awaitOpen(s.establish(app)...)
}

func (s *suite) deletionIsNamedAndUndone() {
	s.need(s.Delete != nil, "Delete")
	app, _ := s.established("web")
	s.named(app, "a deletion", func() { s.Delete(app) })
	s.awaitQuiescence(app)
	s.awaitOpen(s.establish(app)...)
	s.awaitFound(app, true)
}

func (s *suite) fieldsOfOthersAreKept() {
	s.need(s.Annotate != nil, "Annotate")
	app, _ := s.established("web")
	kept := s.Annotate(app)
	s.awaitQuiescence(app)
	s.writesNothing("an Ensure that finds another's field", func() { s.establish(app) })
	s.alter(app)
	require.True(s.t, kept(), "a change dropped another's field")
}

// restarted stops the watch, which belongs to the old broker, and opens another.
func (s *suite) restarted() {
	s.t.Helper()
	s.events.stop()
	s.restart()
	s.events = s.record(s.watch)
}

func (s *suite) restartedBrokerCarriesOn() {
	app, before := s.established("web")
	s.restarted()
	s.prepare(app)
	after := s.establish(app)
	require.Len(s.t, after, len(before))
	s.awaitOpen(after...)
	s.purgeWithProof(app, append(before, after...)...)
}

func (s *suite) restartedBrokerDeletes() {
	app, endpoints := s.established("web")
	s.restarted()
	s.purgeWithProof(app, endpoints...)
}

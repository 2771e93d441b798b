package statetest

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
)

// passwordChecks are the promises that keep an agent from being locked out, and
// everyone else from logging in.
var passwordChecks = []check[operatorSubject]{
	{"PasswordsAreASet", checkPasswordSet},
	{"OnlyTheExactPasswordIsAccepted", checkExactPassword},
	{"LateKeepOnlyChangesNothing", checkLateKeep},
	{"KeepOnlyNeverAddsAPassword", checkKeepOfUnknown},
	{"PasswordThatRacesKeepOnlyIsKept", checkKeepRace},
	{"ConcurrentPasswordsAreAllKept", checkConcurrentPasswords},
	{"PasswordIsNoChange", checkPasswordIsNoChange},
	{"PasswordsLastAsLongAsTheModel", checkPasswordRemoval},
	{"EndedContextNeverLooksLikeAWrongPassword", checkHurriedPasswords},
}

// These are shaped like real ones: 18 bytes in base64.
var (
	oldPassword   = state.NewSecret("Old+0123456789/abcdefghi")
	newPassword   = state.NewSecret("New+0123456789/abcdefghi")
	thirdPassword = state.NewSecret("3rd+0123456789/abcdefghi")
)

func (s operatorSubject) accepts(password state.Secret) bool {
	s.t.Helper()
	accepted, err := s.State.CheckPassword(s.t.Context(), password)
	require.NoError(s.t, err, "a wrong password must be false, not an error")
	return accepted
}

func (s operatorSubject) addPasswords(passwords ...state.Secret) {
	s.t.Helper()
	for _, password := range passwords {
		require.NoError(s.t, s.State.AddPassword(s.t.Context(), password))
	}
}

func (s operatorSubject) keepOnly(password state.Secret) error {
	return s.State.KeepOnlyPassword(s.t.Context(), password, s.operator().PasswordRevision)
}

func (s operatorSubject) expectPasswords(why string, want ...state.Secret) {
	s.t.Helper()
	for _, password := range []state.Secret{oldPassword, newPassword, thirdPassword} {
		assert.Equal(s.t, slices.Contains(want, password), s.accepts(password), "whether %q is accepted: %s", password.Reveal(), why)
	}
	assert.Equal(s.t, len(want), s.operator().Passwords, "Passwords: %s", why)
}

func checkPasswordSet(t *testing.T, s operatorSubject) {
	change := func(what string, write func() error, want ...state.Secret) {
		t.Helper()
		before := s.operator().PasswordRevision
		require.NoError(t, write(), what)
		s.expectPasswords("after "+what, want...)
		assert.Greater(t, s.operator().PasswordRevision, before, "PasswordRevision must grow after %s", what)
	}
	s.expectPasswords("at first")
	change("adding one", func() error { return s.State.AddPassword(t.Context(), oldPassword) }, oldPassword)
	change("adding another", func() error { return s.State.AddPassword(t.Context(), newPassword) }, oldPassword, newPassword)
	s.addPasswords(oldPassword, newPassword)
	s.expectPasswords("adding must be idempotent", oldPassword, newPassword)

	change("adding a third", func() error { return s.State.AddPassword(t.Context(), thirdPassword) }, oldPassword, newPassword, thirdPassword)
	change("keeping only one", func() error { return s.keepOnly(newPassword) }, newPassword)
	require.NoError(t, s.keepOnly(newPassword))
	s.expectPasswords("keeping must be idempotent", newPassword)
	change("adding a retired one", func() error { return s.State.AddPassword(t.Context(), oldPassword) }, oldPassword, newPassword)
}

func checkExactPassword(t *testing.T, s operatorSubject) {
	assert.False(t, s.accepts(state.Secret{}), "having no password must not let the empty one in")
	s.addPasswords(oldPassword)
	text := oldPassword.Reveal()
	for _, miss := range []string{"", "[redacted]", "%", text[1:], text[:len(text)-1], text + " ", text + "x", strings.ToLower(text)} {
		assert.False(t, s.accepts(state.NewSecret(miss)), "%q must not pass for %q", miss, text)
	}
	assert.True(t, s.accepts(state.NewSecret(text)))
}

func (s operatorSubject) expectKeepRefused(password state.Secret, revision int64, why string) {
	s.t.Helper()
	before := s.operator()
	err := s.State.KeepOnlyPassword(s.t.Context(), password, revision)
	require.ErrorIs(s.t, err, errors.NotValid, why)
	assert.NotContains(s.t, err.Error(), password.Reveal(), "an error must not show a password")
	assert.Equal(s.t, before, s.operator(), "a refusal must change nothing")
}

func checkLateKeep(t *testing.T, s operatorSubject) {
	s.addPasswords(oldPassword, newPassword)
	seen := s.operator().PasswordRevision
	s.expectKeepRefused(newPassword, seen+1, "the revision is from the future")
	s.addPasswords(thirdPassword)
	s.expectKeepRefused(newPassword, seen, "a password was added since")
	s.expectPasswords("after a refusal", oldPassword, newPassword, thirdPassword)

	require.NoError(t, s.keepOnly(newPassword))
	s.addPasswords(oldPassword)
	s.expectKeepRefused(newPassword, seen, "the set is as it was, but has changed meanwhile")
	s.expectPasswords("after a refusal", oldPassword, newPassword)
}

func checkKeepOfUnknown(_ *testing.T, s operatorSubject) {
	s.expectKeepRefused(newPassword, s.operator().PasswordRevision, "no password is accepted")
	s.addPasswords(oldPassword)
	s.expectKeepRefused(newPassword, s.operator().PasswordRevision, "the password is not accepted")
	s.expectPasswords("after a refusal", oldPassword)
}

func checkKeepRace(t *testing.T, s operatorSubject) {
	for round := range 20 {
		s.addPasswords(oldPassword, newPassword)
		seen := s.operator().PasswordRevision
		refusal := race(t, round,
			func() error { return s.State.KeepOnlyPassword(t.Context(), newPassword, seen) },
			func() error { return s.State.AddPassword(t.Context(), thirdPassword) })
		if refusal == nil {
			s.expectPasswords("keeping came first", newPassword, thirdPassword)
		} else {
			assert.ErrorIs(t, refusal, errors.NotValid)
			s.expectPasswords("adding came first", oldPassword, newPassword, thirdPassword)
		}
		require.NoError(t, s.keepOnly(newPassword))
	}
}

func checkConcurrentPasswords(t *testing.T, s operatorSubject) {
	const count = 8
	password := func(i int) state.Secret { return state.NewSecret(strconv.Itoa(i) + oldPassword.Reveal()[1:]) }
	var all sync.WaitGroup
	for i := range 2 * count {
		all.Go(func() { assert.NoError(t, s.State.AddPassword(t.Context(), password(i/2))) })
	}
	all.Go(func() { assert.NoError(t, s.edit(t.Context(), theModel, 1)) })
	all.Go(func() { assert.NoError(t, s.report(t.Context(), theModel, 1, saying("busy"))) })
	all.Wait()
	for i := range count {
		assert.True(t, s.accepts(password(i)), "password %d was lost", i)
	}
	got := s.operator()
	assert.Equal(t, count, got.Passwords)
	assert.NotNil(t, got.Info)
	assert.Equal(t, "busy", got.Report.Status.Message)
}

func checkPasswordIsNoChange(t *testing.T, s operatorSubject) {
	w, before := s.openWatch(), s.operator()
	s.addPasswords(oldPassword, newPassword)
	require.NoError(t, s.keepOnly(newPassword))
	assert.Equal(t, before.Generation, s.operator().Generation, "a password must leave Generation alone")
	assert.False(t, w.woke(theModel), "a password must not wake the watch")
}

func checkPasswordRemoval(t *testing.T, s operatorSubject) {
	ctx := t.Context()
	require.NoError(t, s.hold(ctx, theModel, "first"))
	s.addPasswords(oldPassword)
	require.NoError(t, s.Remove(ctx))
	s.expectPasswords("the agent runs until its hold is lifted", oldPassword)

	seen := s.operator().PasswordRevision
	require.NoError(t, s.lift(ctx, theModel, "first"))
	s.awaitGone(theModel)
	assert.ErrorIs(t, s.State.AddPassword(ctx, newPassword), errors.NotFound)
	assert.ErrorIs(t, s.State.KeepOnlyPassword(ctx, oldPassword, seen), errors.NotFound)
	for _, password := range []state.Secret{oldPassword, newPassword} {
		accepted, err := s.State.CheckPassword(ctx, password)
		assert.False(t, accepted, "nobody may log in to a model that has gone")
		if err != nil {
			assert.ErrorIs(t, err, errors.NotFound)
		}
	}
	assert.False(t, s.exists(theModel), "a password must not bring the model back")
}

func checkHurriedPasswords(t *testing.T, s operatorSubject) {
	s.addPasswords(oldPassword, newPassword)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if accepted, err := s.State.CheckPassword(ended, oldPassword); finished(t, err) {
		assert.True(t, accepted, "a check that failed must return its error")
	}
	if finished(t, s.State.KeepOnlyPassword(ended, newPassword, s.operator().PasswordRevision)) {
		s.expectPasswords("keeping succeeded", newPassword)
	}
	if finished(t, s.State.AddPassword(ended, thirdPassword)) {
		assert.True(t, s.accepts(thirdPassword))
	}
}

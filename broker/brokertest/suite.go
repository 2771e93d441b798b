package brokertest

import (
	"cmp"
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

const (
	defaultPatience = 30 * time.Second
	defaultQuiet    = 200 * time.Millisecond
	pollPeriod      = 10 * time.Millisecond
	// reachTimeout is what it costs to learn that packets are being dropped.
	reachTimeout = 2 * time.Second
)

// contractCase is one promise, and its check.
type contractCase[S any] struct {
	name  string
	check func(S)
}

// subject is what the rules of package broker see of workloads and exposures.
type subject interface {
	watch(context.Context, reconcile.Sink[state.Ref]) error
	found(context.Context, state.Ref) (bool, error)
	remove(context.Context, state.Ref) (gone bool, _ error)

	// prepare makes whatever else the application needs before ensure can work.
	prepare(state.Ref)
	// ensure asks once for the application's usual value.
	ensure(context.Context, state.Ref) error
	// establish waits for the usual value, and returns where it is served.
	establish(state.Ref) []state.Endpoint
	// alter waits for another value.
	alter(state.Ref)

	// restart replaces the broker, and neighbour returns that of another model.
	// Without its hook, each skips the case.
	restart()
	neighbour() subject
}

// suite holds what one case needs, whichever the subject.
type suite struct {
	Hooks
	subject
	t *testing.T
	// ctx outlives the case's clean-ups, which t.Context does not.
	ctx    context.Context
	events *recorder
}

func newSuite(t *testing.T, hooks Hooks) *suite {
	hooks.Patience = cmp.Or(hooks.Patience, defaultPatience)
	hooks.Quiet = cmp.Or(hooks.Quiet, defaultQuiet)
	ctx, cancel := context.WithCancel(context.WithoutCancel(t.Context()))
	t.Cleanup(cancel)
	return &suite{Hooks: hooks, t: t, ctx: ctx}
}

func (s *suite) need(have bool, hook string) {
	s.t.Helper()
	if !have {
		s.t.Skipf("the harness has no %s", hook)
	}
}

// application returns a new application, whose objects go when the case ends.
func (s *suite) application(name string) state.Ref {
	app := state.Ref{UID: state.NewUID(), Name: name}
	s.t.Cleanup(func() { s.purge(app) })
	return app
}

// attempt gives a call no longer than the suite's patience.
func (s *suite) attempt(call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(s.ctx, s.Patience)
	defer cancel()
	return call(ctx)
}

// eventually polls until check returns nil.
func (s *suite) eventually(what string, check func(context.Context) error) {
	s.t.Helper()
	deadline := time.Now().Add(s.Patience)
	for {
		err := s.attempt(check)
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("waited %v for %s: %v", s.Patience, what, err)
		}
		time.Sleep(pollPeriod)
	}
}

// steadily polls for the quiet time, in which check must return only nil.
func (s *suite) steadily(what string, check func(context.Context) error) {
	s.t.Helper()
	for end := time.Now().Add(s.Quiet); ; time.Sleep(pollPeriod) {
		last := time.Now().After(end)
		require.NoError(s.t, s.attempt(check), what)
		if last {
			return
		}
	}
}

// follow runs pass as a provisioner would, until it finds nothing lacking: again
// after a passing error, and otherwise only when the watch names the application.
func (s *suite) follow(app state.Ref, what string, pass func(context.Context) (lacking string, _ error)) {
	s.t.Helper()
	var lacking string
	run := func(ctx context.Context) (err error) {
		lacking, err = pass(ctx)
		return err
	}
	deadline := time.Now().Add(s.Patience)
	for {
		seen := s.events.count(app)
		err := s.attempt(run)
		switch {
		case err == nil && lacking == "":
			return
		case isRefusal(err), err != nil && time.Now().After(deadline):
			s.t.Fatalf("waiting for %s: %v", what, err)
		case err != nil:
			time.Sleep(pollPeriod)
		case !s.events.await(app, seen, deadline):
			before := lacking
			if s.attempt(run) == nil && lacking == "" {
				s.t.Fatalf("%s came about, but the watch did not name %s after: %s", what, app, before)
			}
			s.t.Fatalf("waited %v for %s: %s", s.Patience, what, before)
		}
	}
}

// named checks that act makes the watch name the application.
func (s *suite) named(app state.Ref, what string, act func()) {
	s.t.Helper()
	s.awaitQuiescence(app)
	seen := s.events.count(app)
	act()
	if !s.events.await(app, seen, time.Now().Add(s.Patience)) {
		s.t.Fatalf("the watch did not name %s after %s", app, what)
	}
}

// awaitQuiescence waits until the watch has not named the application for the quiet time.
func (s *suite) awaitQuiescence(app state.Ref) {
	s.t.Helper()
	s.eventually("the watch to fall quiet", func(context.Context) error {
		return expect(!s.events.await(app, s.events.count(app), time.Now().Add(s.Quiet)), "it keeps naming %s", app)
	})
}

// purge deletes until the broker says gone.
func (s *suite) purge(app state.Ref) {
	s.t.Helper()
	s.eventually("Delete to say gone", func(ctx context.Context) error {
		gone, err := s.remove(ctx, app)
		return cmp.Or(err, expect(gone, "%s is still there", app))
	})
}

// awaitFound waits until a read says that the application is there, or is not.
func (s *suite) awaitFound(app state.Ref, want bool) {
	s.t.Helper()
	s.follow(app, "an up-to-date read", func(ctx context.Context) (string, error) {
		found, err := s.found(ctx, app)
		return lacks(found == want, "found is %v", found), err
	})
}

// isFound returns a check that a read finds the application, or does not.
func (s *suite) isFound(app state.Ref, want bool) func(context.Context) error {
	return func(ctx context.Context) error {
		found, err := s.found(ctx, app)
		return cmp.Or(err, expect(found == want, "%s: found is %v", app, found))
	}
}

// fails calls until the error is of the kind; other errors may come first.
func (s *suite) fails(kind errors.ConstError, call func(context.Context) error) {
	s.t.Helper()
	s.eventually(fmt.Sprintf("an error of kind %q", kind), func(ctx context.Context) error {
		err := call(ctx)
		require.Error(s.t, err, "the call must fail with kind %q", kind)
		return expect(errors.Is(err, kind), "got: %v", err)
	})
}

// writesNothing checks that act leaves the cloud alone, if the harness can tell.
func (s *suite) writesNothing(what string, act func()) {
	s.t.Helper()
	if s.Writes == nil {
		act()
		return
	}
	before := s.Writes()
	act()
	require.Equal(s.t, before, s.Writes(), "%s must write nothing", what)
}

// answers returns a check that a unit answers at each endpoint, or at none. It
// passes if the harness cannot tell.
func (s *suite) answers(want bool, endpoints ...state.Endpoint) func(context.Context) error {
	return func(ctx context.Context) error {
		if s.Reach == nil {
			return nil
		}
		for _, endpoint := range endpoints {
			ctx, cancel := context.WithTimeout(ctx, reachTimeout)
			err := s.Reach(ctx, endpoint)
			cancel()
			switch {
			case want && err != nil:
				return fmt.Errorf("%s: %w", endpoint, err)
			case !want && err == nil:
				return fmt.Errorf("%s answers", endpoint)
			}
		}
		return nil
	}
}

func (s *suite) awaitOpen(endpoints ...state.Endpoint) {
	s.t.Helper()
	s.eventually("an answer", s.answers(true, endpoints...))
}

func (s *suite) awaitClosed(endpoints ...state.Endpoint) {
	s.t.Helper()
	s.eventually("answers to stop", s.answers(false, endpoints...))
}

// isRefusal reports whether err is of a kind that waits for the record to change.
func isRefusal(err error) bool {
	return errors.Is(err, errors.NotValid) || errors.Is(err, errors.NotSupported)
}

func expect(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func lacks(ok bool, format string, args ...any) string {
	if ok {
		return ""
	}
	return fmt.Sprintf(format, args...)
}

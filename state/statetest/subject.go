package statetest

import (
	"cmp"
	"context"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/sample"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

const (
	defaultTimeout = 10 * time.Second
	pollInterval   = 2 * time.Millisecond
)

// subject is any provisioner's State, in the terms that all of them share.
type subject struct {
	t       *testing.T
	timeout time.Duration
	// lag is set for a State of one record, and is how far behind its watch may be.
	lag time.Duration

	// The host's side. Each n gives edit a value other than that of n-1.
	add    func(ctx context.Context, name string) (state.Ref, error)
	edit   func(ctx context.Context, ref state.Ref, n int) error
	remove func(context.Context, state.Ref) error

	// The provisioner's side. A State with no holds has nil for hold and lift.
	watch      reconcile.Watch[state.Ref]
	read       func(context.Context, state.Ref) (_ common, found bool, _ error)
	write      func(context.Context, state.Ref, commonReport) error
	hold, lift func(context.Context, state.Ref, state.Hold) error
	// reopen returns the subject of a new process. It skips the test if the harness has no Reopen.
	reopen func() *subject

	barriers int
}

// common is what every kind of record has.
type common struct {
	life       state.Life
	generation state.Generation
	holds      []state.Hold
	status     state.Status // of the report
	stale      bool
}

// commonReport is what every kind of report has.
type commonReport struct {
	generation state.Generation
	status     state.Status
	stale      bool
}

func (s *subject) report(ctx context.Context, ref state.Ref, generation state.Generation, status state.Status) error {
	return s.write(ctx, ref, commonReport{generation: generation, status: status})
}

// check is one promise. S is a subject, or a suite's own harness.
type check[S any] struct {
	name string
	run  func(*testing.T, S)
}

func runChecks[S any](t *testing.T, checks []check[S], prepare func(*testing.T) S) {
	for _, c := range checks {
		t.Run(c.name, func(t *testing.T) { c.run(t, prepare(t)) })
	}
}

// runChecksWithOptionalHolds runs those of any State with many records.
func runChecksWithOptionalHolds(t *testing.T, holder string, prepare func(*testing.T) *subject) {
	runChecks(t, recordChecks, prepare)
	runChecks(t, staleReportChecks, prepare)
	runChecks(t, holdChecks, func(t *testing.T) *subject {
		s := prepare(t)
		if s.hold == nil {
			t.Skip("the State is not a " + holder)
		}
		return s
	})
}

func (s *subject) create(name string) state.Ref {
	s.t.Helper()
	ref, err := s.add(s.t.Context(), name)
	require.NoError(s.t, err, "adding %q", name)
	return ref
}

// must returns the record that a read has to find.
func must[R any](t *testing.T, read func(context.Context, state.Ref) (R, bool, error), ref state.Ref) R {
	t.Helper()
	record, found, err := read(t.Context(), ref)
	require.NoError(t, err, "reading %s", ref)
	require.True(t, found, "%s must be found", ref)
	return record
}

func (s *subject) get(ref state.Ref) common {
	s.t.Helper()
	return must(s.t, s.read, ref)
}

func (s *subject) exists(ref state.Ref) bool {
	s.t.Helper()
	_, found, err := s.read(s.t.Context(), ref)
	require.NoError(s.t, err, "reading %s", ref)
	return found
}

// say reports a message on the record's own generation.
func (s *subject) say(ref state.Ref, message string) {
	s.t.Helper()
	require.NoError(s.t, s.report(s.t.Context(), ref, s.get(ref).generation, saying(message)))
}

func saying(message string) state.Status {
	return state.Status{Value: state.StatusWaiting, Message: message, Since: sample.Status(state.StatusWaiting).Since}
}

func (s *subject) eventually(what string, done func() bool) {
	s.t.Helper()
	timeout := cmp.Or(s.timeout, defaultTimeout)
	for deadline := time.Now().Add(timeout); !done(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			s.t.Fatalf("waited %v for %s", timeout, what)
		}
	}
}

func (s *subject) awaitGone(ref state.Ref) {
	s.t.Helper()
	s.eventually(ref.String()+" to go", func() bool { return !s.exists(ref) })
}

// inUTC puts every time in a value into one zone, so that == can compare them.
func inUTC[T any](value T) T {
	sample.Walk(&value, func(_ string, leaf reflect.Value) {
		if at, ok := leaf.Addr().Interface().(*time.Time); ok {
			*at = at.UTC()
		}
	})
	return value
}

package statetest

import (
	"cmp"
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/sample"
	"github.com/chandler-go/chandler/modeloperator"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// ModelOperatorHarness is a host's State for the model operator provisioner, with
// a living model that has no info and no password, and the host's edits. Each edit
// has taken effect when it returns.
type ModelOperatorHarness struct {
	State modeloperator.State

	SetInfo func(context.Context, state.OperatorInfo) error
	// Rotate asks for a new password. It is nil for a host that never does.
	Rotate func(context.Context) error
	// Remove starts to remove the model, and does not wait for its holds.
	Remove func(context.Context) error

	// Reopen returns the State as a new process has it, with the same records. Without it,
	// staleness is not checked. The suite makes no edit after it.
	Reopen func(context.Context) (modeloperator.State, error)

	// Patience bounds each wait for a watch or a removal. Default 10 seconds.
	Patience time.Duration
	// Quiet is how long the suite listens before it takes a watch to be silent. Set
	// it above a polled State's interval, or faults go unseen. Default 20 ms.
	Quiet time.Duration
}

const defaultLag = 20 * time.Millisecond

// TestModelOperator checks that a State keeps the promises of [modeloperator.State].
func TestModelOperator(t *testing.T, newHarness func(*testing.T) ModelOperatorHarness) {
	prepare := func(t *testing.T) operatorSubject { return newHarness(t).subject(t) }
	shared := func(t *testing.T) *subject { return prepare(t).subject }
	runChecks(t, loneRecordChecks, shared)
	runChecks(t, loneHoldChecks, shared)
	runChecks(t, staleReportChecks, shared)
	t.Run("HoldThatRacesRemovalIsKeptOrRefused", func(t *testing.T) {
		for round := range 6 {
			t.Run(strconv.Itoa(round), func(t *testing.T) { checkHoldRace(t, shared(t), round) })
		}
	})
	runChecks(t, []check[operatorSubject]{
		{"NewModelIsListedAliveAndUntouched", checkNewModel},
		{"EveryWatchNamesEditsAndRemoval", checkModelWatches},
		{"InfoIsKeptWholeAndEachEditIsAChange", checkOperatorInfo},
		{"EachRotationIsAChange", checkRotation},
		{"ReportIsKeptAndReplacedWhole", checkOperatorReport},
		{"CallersShareNoMemoryWithTheState", checkOperatorCopies},
	}, prepare)
	runChecks(t, passwordChecks, prepare)
}

type operatorSubject struct {
	*subject
	ModelOperatorHarness
}

// theModel stands for whatever a State calls its model, which the provisioner
// does not mind either.
var theModel = state.Ref{UID: "the-model", Name: "model"}

func (h ModelOperatorHarness) subject(t *testing.T) operatorSubject {
	if h.State == nil || h.SetInfo == nil || h.Remove == nil || h.Quiet < 0 {
		t.Fatal("ModelOperatorHarness: State, SetInfo and Remove must be set, and Quiet must not be negative")
	}
	return operatorSubject{ModelOperatorHarness: h, subject: &subject{
		t: t, timeout: h.Patience, lag: cmp.Or(h.Quiet, defaultLag),
		add: func(context.Context, string) (state.Ref, error) { return theModel, nil },
		edit: func(ctx context.Context, _ state.Ref, n int) error {
			return h.SetInfo(ctx, state.OperatorInfo{APIAddresses: []string{"10.0.0.1:17070"}, Image: "agent", Version: "1.0." + strconv.Itoa(n)})
		},
		remove: func(ctx context.Context, _ state.Ref) error { return h.Remove(ctx) },
		watch: func(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
			rename := func(event func(state.Ref)) func(state.Ref) { return func(state.Ref) { event(theModel) } }
			return h.State.WatchModelOperator(ctx, reconcile.NewSink(reconcile.SinkFuncs[state.Ref]{
				Listed: rename(sink.Listed), Synced: sink.Synced, Changed: rename(sink.Changed), Removed: rename(sink.Removed),
			}))
		},
		reopen: newReopen(t, &h.State, h.Reopen, func() *subject { return h.subject(t).subject }),
		read: func(ctx context.Context, _ state.Ref) (common, bool, error) {
			o, found, err := h.State.ModelOperator(ctx)
			return common{o.Life, o.Generation, o.Holds, o.Report.Status, o.Report.Stale}, found, err
		},
		write: func(ctx context.Context, _ state.Ref, r commonReport) error {
			return h.State.ReportModelOperator(ctx, state.OperatorReport{Generation: r.generation, Status: r.status, Stale: r.stale})
		},
		hold: func(ctx context.Context, _ state.Ref, hold state.Hold) error {
			return h.State.HoldModelOperator(ctx, hold)
		},
		lift: func(ctx context.Context, _ state.Ref, hold state.Hold) error {
			return h.State.LiftModelOperatorHold(ctx, hold)
		},
	}}
}

func (s operatorSubject) readOperator(ctx context.Context, _ state.Ref) (state.ModelOperator, bool, error) {
	return s.State.ModelOperator(ctx)
}

func (s operatorSubject) operator() state.ModelOperator {
	s.t.Helper()
	o := must(s.t, s.readOperator, theModel)
	o.Info, o.Holds = o.Info.Clone(), append([]state.Hold(nil), o.Holds...)
	o.Report.Status = inUTC(o.Report.Status.Clone())
	return o
}

func checkNewModel(t *testing.T, s operatorSubject) {
	got := s.operator()
	assert.Equal(t, state.ModelOperator{Life: state.Alive, Generation: 1, PasswordRevision: got.PasswordRevision}, got)
	for range 2 {
		w := s.startWatch()
		assert.NotEmpty(t, w.awaitSynced(), "a model with no info must be listed")
		w.stop()
	}
}

func checkModelWatches(t *testing.T, s operatorSubject) {
	closed, first, second := s.openWatch(), s.openWatch(), s.openWatch()
	closed.stop()
	require.NoError(t, s.edit(t.Context(), theModel, 1))
	for _, w := range []*watcher{first, second} {
		w.awaitNamed(theModel, "after an edit")
		w.reset()
	}
	require.NoError(t, s.Remove(t.Context()))
	first.awaitRemoved(theModel)
	second.awaitRemoved(theModel)
}

func checkOperatorInfo(t *testing.T, s operatorSubject) {
	w, want := s.openWatch(), state.OperatorInfo{}
	for _, step := range []struct {
		what string
		edit func()
	}{
		{"the first info", func() { want = sample.OperatorInfo() }},
		{"a change of addresses", func() { want.APIAddresses = want.APIAddresses[1:] }},
		{"a change of image", func() { want.Image = "agent:2" }},
		{"a change of version", func() { want.Version = "2.0.0" }},
		// A hash of the info's JSON would miss this one.
		{"a change of only the pull password", func() { want.Pull.Password = state.NewSecret("other") }},
		{"dropping the pull credentials", func() { want.Pull = state.Credentials{} }},
	} {
		step.edit()
		w.expectChange(theModel, step.what, func() error { return s.SetInfo(t.Context(), *want.Clone()) })
		got := s.operator()
		require.NotNil(t, got.Info)
		assert.Equal(t, want.Pull.Password.Reveal(), got.Info.Pull.Password.Reveal(), "store the result of Reveal")
		assert.Equal(t, want, *got.Info, "after %s", step.what)
		assert.Zero(t, got.Rotation, "%s must not ask for a new password", step.what)
	}
}

func checkRotation(t *testing.T, s operatorSubject) {
	if s.Rotate == nil {
		t.Skip("the harness has no Rotate")
	}
	require.NoError(t, s.SetInfo(t.Context(), sample.OperatorInfo()))
	s.addPasswords(oldPassword)
	w := s.openWatch()
	for range 2 {
		before := s.operator()
		w.expectChange(theModel, "a request for a new password", func() error { return s.Rotate(t.Context()) })
		after := s.operator()
		assert.Greater(t, after.Rotation, before.Rotation)
		assert.Equal(t, before.Info, after.Info)
		s.expectPasswords("a request alone must not lock the agent out", oldPassword)
	}
	rotation := s.operator().Rotation
	require.NoError(t, s.edit(t.Context(), theModel, 1))
	assert.Equal(t, rotation, s.operator().Rotation, "new info must leave Rotation alone")
}

func checkOperatorReport(t *testing.T, s operatorSubject) {
	require.NoError(t, s.edit(t.Context(), theModel, 1))
	// It lags the record, so its generation cannot be the record's own.
	moved := sample.OperatorReport(1)
	moved.Address = "[2001:db8::2]:17071"
	for _, want := range []state.OperatorReport{sample.OperatorReport(1), moved, {Generation: 1}} {
		given := want
		given.Status = want.Status.Clone()
		require.NoError(t, s.State.ReportModelOperator(t.Context(), given))
		assert.Equal(t, want, s.operator().Report)
	}
}

func checkOperatorCopies(t *testing.T, s operatorSubject) {
	require.NoError(t, s.SetInfo(t.Context(), sample.OperatorInfo()))
	report := sample.OperatorReport(1)
	require.NoError(t, s.State.ReportModelOperator(t.Context(), report))
	sample.Scribble(&report)
	before := s.operator()
	require.Equal(t, sample.OperatorReport(1), before.Report, "the State must copy a report")

	sample.Scribble(new(must(t, s.readOperator, theModel)))
	assert.Equal(t, before, s.operator(), "a read must return a copy")
}

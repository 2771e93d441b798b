package store_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/test/sample"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker/reconcile"
)

var first, second = state.NewSecret("first password"), state.NewSecret("second password")

// operator reads the record, which is zero once it has gone, and checks that a
// reopened store would have the same.
func (f fixture) operator() state.ModelOperator {
	f.t.Helper()
	got, found, err := f.ModelOperator().ModelOperator(f.t.Context())
	f.must(err)
	require.Equal(f.t, got.Life != "", found)
	reopened, _, err := f.reopen().ModelOperator().ModelOperator(f.t.Context())
	f.must(err)
	require.Equal(f.t, got, reopened)
	return got
}

// accepts checks which passwords work, also after reopening.
func (f fixture) accepts(want ...state.Secret) {
	f.t.Helper()
	for _, s := range []fixture{f, f.reopen()} {
		for _, password := range []state.Secret{first, second, {}} {
			accepted, err := s.ModelOperator().CheckPassword(f.t.Context(), password)
			f.must(err)
			require.Equal(f.t, slices.Contains(want, password), accepted, "%q", password.Reveal())
		}
	}
}

// reportAgent reports on the current generation.
func (f fixture) reportAgent(value state.StatusValue) {
	f.t.Helper()
	f.must(f.ModelOperator().ReportModelOperator(f.t.Context(), state.OperatorReport{
		Generation: f.operator().Generation, Status: state.Status{Value: value, Message: "agent"},
	}))
}

// runAgent makes the writes of a first deployment.
func (f fixture) runAgent() {
	f.t.Helper()
	f.must(f.SetOperatorInfo(f.t.Context(), sample.OperatorInfo()))
	f.must(f.ModelOperator().HoldModelOperator(f.t.Context(), "modeloperator"))
	f.must(f.ModelOperator().AddPassword(f.t.Context(), first))
	f.reportAgent(state.StatusRunning)
}

// timeOut returns the error of a wait that must not end, in a synctest bubble.
func timeOut(t *testing.T, wait func(context.Context) error) error {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	err := wait(ctx)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	return err
}

func TestEachStageOfARotationSurvivesReopening(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	f.runAgent()
	f = f.reopen()
	f.must(f.RotateOperatorPassword(ctx))
	f.accepts(first)
	f = f.reopen()
	f.must(f.ModelOperator().AddPassword(ctx, second))
	f.accepts(first, second)
	seen := f.operator().PasswordRevision
	f = f.reopen()
	f.must(f.ModelOperator().KeepOnlyPassword(ctx, second, seen))
	f.accepts(second)
	f.must(f.ModelOperator().ReportModelOperator(ctx, sample.OperatorReport(3)))
	assert.Equal(t, state.ModelOperator{
		Life: state.Alive, Generation: 3, Info: new(sample.OperatorInfo()), Rotation: 1, Passwords: 1, PasswordRevision: 3,
		Holds: []state.Hold{"modeloperator"}, Report: sample.OperatorReport(3),
	}, f.operator())
}

func TestOperatorWritesThatChangeNothingStoreNothingAndWakeNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := newFixture(t), t.Context()
		f.runAgent()
		f = f.reopen()
		view, revision := f.ModelOperator(), f.disk.revision
		seen := events(t, view.WatchModelOperator)
		require.Equal(t, []string{"listed default"}, seen())

		f.runAgent()
		shuffled := sample.OperatorInfo()
		shuffled.APIAddresses = append(shuffled.APIAddresses, shuffled.APIAddresses[1])
		slices.Reverse(shuffled.APIAddresses)
		f.must(f.SetOperatorInfo(ctx, shuffled))
		f.must(view.KeepOnlyPassword(ctx, first, f.operator().PasswordRevision))
		f.must(view.LiftModelOperatorHold(ctx, "other"))
		f.must(view.ReportModelOperator(ctx, sample.OperatorReport(f.operator().Generation-1)))
		assert.Equal(t, revision, f.disk.revision)

		f.add("web")
		assert.Empty(t, seen())
	})
}

func TestOperatorInfoIsCopiedOnTheWayIn(t *testing.T) {
	f, info := newFixture(t), sample.OperatorInfo()
	f.must(f.SetOperatorInfo(t.Context(), info))
	sample.Scribble(&info)
	assert.Equal(t, new(sample.OperatorInfo()), f.operator().Info)
}

func TestBadOperatorInputIsRefused(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	f.runAgent()
	view, before := f.ModelOperator(), f.operator()
	for want, err := range map[string]error{
		"model operator: API addresses": f.SetOperatorInfo(ctx, state.OperatorInfo{Version: "1.0.0"}),
		"password must not be empty":    view.AddPassword(ctx, state.Secret{}),
		"one that is accepted":          view.KeepOnlyPassword(ctx, state.Secret{}, before.PasswordRevision),
		"hold":                          view.HoldModelOperator(ctx, ""),
		"must not be past":              view.ReportModelOperator(ctx, sample.OperatorReport(before.Generation+1)),
	} {
		assert.ErrorIs(t, err, errors.NotValid, want)
		assert.ErrorContains(t, err, want)
	}
	assert.Equal(t, before, f.operator())
}

func TestFailedOperatorWritesLeaveNoTrace(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	f.runAgent()
	f.runWeb(data(), 1)
	view := f.ModelOperator()
	f.must(view.AddPassword(ctx, second))
	before, apps := f.operator(), f.all()

	f.disk.before = func([]backend.Record) error { return errDiskFull }
	for _, err := range []error{
		f.SetOperatorInfo(ctx, state.OperatorInfo{APIAddresses: []string{"other:1"}, Version: "9.0.0"}),
		f.RotateOperatorPassword(ctx),
		view.AddPassword(ctx, state.NewSecret("third")),
		view.KeepOnlyPassword(ctx, second, before.PasswordRevision),
		view.HoldModelOperator(ctx, "another"),
		view.LiftModelOperatorHold(ctx, "modeloperator"),
		view.ReportModelOperator(ctx, sample.OperatorReport(before.Generation)),
		f.RemoveModel(ctx),
	} {
		assert.ErrorIs(t, err, errDiskFull)
	}
	assert.Equal(t, 1, f.CountStaleReports(), "but that the report is known to be out of date")
	f.ConfirmAll()
	assert.Equal(t, before, f.operator())
	assert.Equal(t, apps, f.all())
	f.accepts(first, second)
}

func TestWaitOperatorWaitsThroughErrorsForTheLatestChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := newFixture(t), t.Context()
		const behind = `model "default" (waiting: waiting for the model operator provisioner)`
		assert.ErrorContains(t, timeOut(t, f.WaitOperator), behind)
		f.runAgent()
		f.must(f.WaitOperator(ctx))

		f.must(f.RotateOperatorPassword(ctx))
		assert.ErrorContains(t, timeOut(t, f.WaitOperator), behind, "the report of running is out of date")
		done := begin(func() error { return f.WaitOperator(ctx) })
		f.reportAgent(state.StatusError)
		assert.ErrorContains(t, timeOut(t, f.WaitOperator), "(error: agent)")
		require.Empty(t, done)
		f.reportAgent(state.StatusRunning)
		assert.NoError(t, <-done)
	})
}

func TestCloseEndsTheModelsWaitsAndWatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := newFixture(t), t.Context()
		running := begin(func() error { return f.WaitOperator(ctx) })
		removed := begin(func() error { return f.waitModelRemoved(ctx) })
		watch := begin(func() error { return f.ModelOperator().WatchModelOperator(ctx, reconcile.Sink[state.Ref]{}) })
		f.must(f.Close())
		_, login := f.ModelOperator().CheckPassword(ctx, first)
		for _, err := range []error{<-running, <-removed, <-watch, login, f.RemoveModel(ctx)} {
			assert.ErrorIs(t, err, store.ErrClosed)
		}
	})
}

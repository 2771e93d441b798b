package store_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/sample"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func (f fixture) waitModelRemoved(ctx context.Context) error {
	return f.WaitRemoved(ctx, f.Model().Ref())
}

// refusesAdditions checks that a removed model takes nothing new, also after
// reopening, and that removing it again writes nothing.
func (f fixture) refusesAdditions() {
	f.t.Helper()
	ctx, revision := f.t.Context(), f.disk.revision
	for _, s := range []fixture{f, f.reopen()} {
		_, app := s.AddApplication(ctx, store.Application{Name: "web"})
		_, storage := s.AddStorage(ctx, store.StorageParams{Name: "late", Request: sample.StorageRequest()})
		for i, err := range []error{
			app, storage, s.SetApplications(ctx, []store.Application{{Name: "web"}}),
			s.SetOperatorInfo(ctx, sample.OperatorInfo()), s.RotateOperatorPassword(ctx), s.WaitOperator(ctx),
		} {
			assert.ErrorIs(f.t, err, state.ErrNotAlive, "call %d", i)
		}
		f.must(s.RemoveModel(ctx))
		f.must(s.SetApplications(ctx, nil))
	}
	assert.Equal(f.t, revision, f.disk.revision)
}

func TestModelThatNobodyHoldsGoesAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := newFixture(t), t.Context()
		f.addWeb(data(), 2)
		f.must(f.AttachStorage(ctx, f.addVolume("spare"), store.AttachmentParams{Machine: "0"}))
		seen := events(t, f.ModelOperator().WatchModelOperator)
		running := begin(func() error { return f.WaitOperator(ctx) })
		removed := begin(func() error { return f.waitModelRemoved(ctx) })
		require.Empty(t, removed)

		f.must(f.RemoveModel(ctx))
		assert.ErrorIs(t, <-running, state.ErrNotAlive)
		assert.NoError(t, <-removed)
		assert.Equal(t, []string{"listed default", "removed default"}, seen())
		assert.Empty(t, events(t, f.reopen().ModelOperator().WatchModelOperator)())
		assert.Zero(t, f.operator())
		assert.Empty(t, f.all())
		f.lives()
		f.refusesAdditions()
		assert.Equal(t, f.Model(), f.reopen().Model())
	})
}

func TestRemovedModelKeepsStorageAttachedUntilItsUnitsHaveGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := newFixture(t), t.Context()
		f.runAgent()
		f.must(f.AttachStorage(ctx, f.addVolume("spare"), store.AttachmentParams{Machine: "0"}))
		web := f.runWeb(data(destroyed), 1)

		f.must(f.RemoveModel(ctx))
		f.lives("spare dying +dying", "web/data/0 dying +alive")
		assert.Equal(t, state.Dying, f.operator().Life)
		assert.Equal(t, state.Dying, f.get(web).Life)
		f.accepts(first)
		f.refusesAdditions()
		assert.ErrorIs(t, f.AttachStorage(ctx, f.item("spare").Ref, store.AttachmentParams{Machine: "1"}), state.ErrNotAlive)

		f = f.reopen()
		f.provision()
		f.lives("web/data/0 dying +alive")
		f.must(f.ModelOperator().LiftModelOperatorHold(ctx, "modeloperator"))
		assert.Zero(t, f.operator())
		f.accepts()
		f.refusesAdditions()

		f = f.reopen()
		assert.ErrorContains(t, timeOut(t, f.waitModelRemoved), "(waiting: records left: 2)")
		removed := begin(func() error { return f.waitModelRemoved(ctx) })
		f.must(f.Units().LiftWorkloadHold(ctx, web, "units"))
		f.lives("web/data/0 dying +dying")
		synctest.Wait()
		require.Empty(t, removed)

		f.provision()
		assert.NoError(t, <-removed)
		assert.NoError(t, f.reopen().waitModelRemoved(ctx))
		f.lives()
		f.refusesAdditions()
		require.Len(t, f.released(), 1, "each record is kept or destroyed as it says")
		assert.Equal(t, "spare", f.released()[0].Ref.Name)
	})
}

func TestRemovedModelNeverStartsAWaitingSuccessor(t *testing.T) {
	f := newFixture(t)
	old := f.addDying("web")
	f.addWeb(data(), 1)
	f.must(f.RemoveModel(t.Context()))
	assert.Equal(t, []state.Ref{old}, f.refs())
	f.must(f.Units().LiftWorkloadHold(t.Context(), old, "units"))
	assert.Empty(t, f.all())
	f.lives()
}

func TestModelGoesOnceTheAgentsLastHoldIsForcedOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := newFixture(t), t.Context()
		model := f.Model().Ref()
		f.runAgent()
		f.must(f.ModelOperator().HoldModelOperator(ctx, "retired"))
		f.must(f.ForceHoldOff(ctx, model, "retired"))
		assert.ErrorIs(t, f.ForceHoldOff(ctx, model, "retired"), errors.NotFound)
		assert.ErrorIs(t, f.ForceHoldOff(ctx, state.Ref{UID: model.UID, Name: "other"}, "modeloperator"), errors.NotFound)
		assert.Equal(t, []state.Hold{"modeloperator"}, f.operator().Holds)

		seen := events(t, f.ModelOperator().WatchModelOperator)
		f.must(f.RemoveModel(ctx))
		assert.Equal(t, []string{"changed default", "listed default"}, seen())
		assert.ErrorContains(t, timeOut(t, f.waitModelRemoved), `(waiting: held by ["modeloperator"])`)
		f.reportAgent(state.StatusError)
		assert.ErrorContains(t, timeOut(t, f.waitModelRemoved), "(error: agent)")

		removed := begin(func() error { return f.waitModelRemoved(ctx) })
		f.must(f.ForceHoldOff(ctx, model, "modeloperator"))
		assert.NoError(t, <-removed)
		assert.Equal(t, []string{"removed default"}, seen())
		assert.ErrorIs(t, f.ForceHoldOff(ctx, model, "modeloperator"), errors.NotFound)
		f.accepts()
		stored := string(f.disk.records[[2]string{"model", string(model.UID)}])
		assert.Contains(t, stored, "dying")
		assert.NotRegexp(t, "(?i)password", stored, "the hashes and the pull password go with the agent")
	})
}

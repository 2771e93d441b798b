package programs

import (
	"context"
	"crypto/sha256"
	"slices"
	"testing"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/statetest"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// agents is a modeloperator.State.
type agents struct {
	*table[agentRecord]
	model state.Ref
}

type agentRecord struct {
	state.ModelOperator
	Hashes [][sha256.Size]byte
}

func hash(password state.Secret) [sha256.Size]byte { return sha256.Sum256([]byte(password.Reveal())) }

func newAgents(model state.Model) agents {
	db := newTable(func(a *agentRecord) bool {
		a.Passwords = len(a.Hashes)
		return a.Life != state.Alive && len(a.Holds) == 0
	})
	return agents{db, db.insert(model.Ref(), agentRecord{ModelOperator: state.ModelOperator{Life: state.Alive, Generation: 1}})}
}

func (db agents) WatchModelOperator(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return db.watch(ctx, sink)
}

func (db agents) ModelOperator(context.Context) (state.ModelOperator, bool, error) {
	record, ok, err := db.read(db.model)
	return record.ModelOperator, ok, err
}

func (db agents) HoldModelOperator(_ context.Context, hold state.Hold) error {
	return db.transact(db.model, func(r *row[agentRecord]) error { return addHold(r.record.Life, &r.record.Holds, hold) })
}

func (db agents) LiftModelOperatorHold(_ context.Context, hold state.Hold) error {
	return ignoreMissing(db.write(db.model, func(a *agentRecord) { dropHold(&a.Holds, hold) }))
}

func (db agents) CheckPassword(_ context.Context, password state.Secret) (bool, error) {
	record, _, err := db.read(db.model)
	return slices.Contains(record.Hashes, hash(password)), err
}

func (db agents) AddPassword(_ context.Context, password state.Secret) error {
	return db.write(db.model, func(a *agentRecord) {
		if !slices.Contains(a.Hashes, hash(password)) {
			a.Hashes = append(a.Hashes, hash(password))
			a.PasswordRevision++
		}
	})
}

func (db agents) KeepOnlyPassword(_ context.Context, password state.Secret, revision int64) error {
	return db.transact(db.model, func(r *row[agentRecord]) error {
		a := &r.record
		if revision != a.PasswordRevision || !slices.Contains(a.Hashes, hash(password)) {
			return errors.NotValidf("password or revision")
		}
		if len(a.Hashes) > 1 {
			a.Hashes = [][sha256.Size]byte{hash(password)}
			a.PasswordRevision++
		}
		return nil
	})
}

func (db agents) ReportModelOperator(_ context.Context, report state.OperatorReport) error {
	return db.write(db.model, func(a *agentRecord) { a.Report = report })
}

func (db agents) SetInfo(_ context.Context, info state.OperatorInfo) error {
	if err := info.Validate(); err != nil {
		return err
	}
	return db.edit(db.model, func(a *agentRecord) { a.Info = &info; a.Generation++ })
}

func (db agents) Rotate(context.Context) error {
	return db.edit(db.model, func(a *agentRecord) { a.Rotation++; a.Generation++ })
}

func (db agents) Remove(context.Context) error {
	return db.edit(db.model, func(a *agentRecord) { a.Life = state.Dying })
}

func TestOwnModelOperatorStateKeepsTheContract(t *testing.T) {
	t.Parallel()
	statetest.TestModelOperator(t, func(*testing.T) statetest.ModelOperatorHarness {
		db := newAgents(newModel())
		return statetest.ModelOperatorHarness{State: db, SetInfo: db.SetInfo, Rotate: db.Rotate, Remove: db.Remove, Quiet: 25 * pollInterval}
	})
}

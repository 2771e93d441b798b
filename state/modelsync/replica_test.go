package modelsync

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/test/sharedtest"
	"github.com/chandler-go/chandler/internal/test/storetest"
	"github.com/chandler-go/chandler/state/store"
)

// replica is a fixture on a shared store.
type replica struct {
	*fixture
	name       string
	database   *sharedtest.Database
	connection *sharedtest.Connection
	// fault is that of its next [faultyConnection].
	fault sharedtest.Fault
}

func modelWithScale(scale int) string {
	return fmt.Sprintf("applications:\n  web: {image: web, scale: %d}\n", scale)
}

// newReplica returns a replica that has not started.
func newReplica(t *testing.T, database *sharedtest.Database, name, model string) *replica {
	r := &replica{fixture: &fixture{t: t, path: filepath.Join(t.TempDir(), "model.yaml"), dir: t.TempDir()}, name: name, database: database}
	r.writeInPlace(model)
	return r
}

// startReplicasWithFault returns a leader and a follower, whose model has a scale of 1.
func startReplicasWithFault(t *testing.T, leaderFault sharedtest.Fault) (a, b *replica) {
	a = newReplica(t, sharedtest.NewDatabase(), "a", modelWithScale(1))
	b = newReplica(t, a.database, "b", modelWithScale(1))
	a.fault = leaderFault
	a.connect()
	b.connect()
	return a, b
}

// connect opens a new store, and starts the replica on it.
func (r *replica) connect() {
	r.connection = r.database.Connect()
	records, err := storetest.OpenShared(r.t.Context(), faultyConnection{r.connection, r.fault}, store.Config{Replica: r.name})
	require.NoError(r.t, err)
	r.t.Cleanup(func() { assert.NoError(r.t, records.Close()) })
	r.store = records
	r.start()
}

func (r *replica) kill() {
	r.connection.Inject(sharedtest.Cut)
	r.stop()
}

// requireLeaderWithScale waits for a failover, and checks the resulting model.
func (r *replica) requireLeaderWithScale(scale int) Status {
	r.t.Helper()
	synctest.Sleep(failoverDelay)
	status := r.syncer.Status()
	require.True(r.t, r.store.Leadership().Self)
	require.True(r.t, status.Current, "%+v", status)
	require.Equal(r.t, scale, r.getScales()["web"])
	return status
}

func TestFailoverAppliesEditsAndNoStaleCopy(t *testing.T) {
	for name, c := range map[string]struct {
		// steps end with a killed.
		steps func(a, b *replica)
		scale int
		stale bool
	}{
		"a file that never changed": {func(a, _ *replica) { a.editInPlace(modelWithScale(2)); a.kill() }, 2, true},
		"an edit that was applied, and then superseded": {func(a, b *replica) {
			b.editInPlace(modelWithScale(2))
			a.editInPlace(modelWithScale(2))
			a.editInPlace(modelWithScale(3))
			a.kill()
		}, 3, true},
		"an edit that arrives late": {func(a, b *replica) {
			a.editInPlace(modelWithScale(2))
			a.editInPlace(modelWithScale(3))
			a.kill()
			b.editInPlace(modelWithScale(2))
		}, 3, true},
		"a leader that lags": {func(a, b *replica) {
			b.editInPlace(modelWithScale(2))
			b.editInPlace(modelWithScale(3))
			a.editInPlace(modelWithScale(2))
			a.kill()
		}, 3, false},
		"an edit during the failover":   {func(a, b *replica) { a.kill(); b.editInPlace(modelWithScale(2)) }, 2, false},
		"an edit of the follower alone": {func(a, b *replica) { b.editInPlace(modelWithScale(2)); a.kill() }, 2, false},
		"an edit of the follower that is superseded": {func(a, b *replica) {
			b.editInPlace(modelWithScale(2))
			a.editInPlace(modelWithScale(3))
			a.kill()
		}, 3, true},
		"a return to an earlier version": {func(a, b *replica) {
			a.editInPlace(modelWithScale(2))
			b.editInPlace(modelWithScale(2))
			a.kill()
			b.editInPlace(modelWithScale(1))
		}, 1, false},
		"a stale file that was temporarily invalid": {func(a, b *replica) {
			a.editInPlace(modelWithScale(2))
			b.editInPlace("[")
			b.editInPlace(modelWithScale(1))
			a.kill()
		}, 2, true},
		"a restart with a stale file": {func(a, b *replica) { b.kill(); a.editInPlace(modelWithScale(2)); a.kill(); b.connect() }, 2, true},
		"a restart with an edit that waits": {func(a, b *replica) {
			b.editInPlace(modelWithScale(2))
			b.kill()
			a.kill()
			b.connect()
		}, 2, false},
		"an edit while both are down": {func(a, b *replica) {
			b.kill()
			a.editInPlace(modelWithScale(2))
			a.kill()
			b.editInPlace(modelWithScale(3))
			b.connect()
		}, 3, false},
		"a new data directory": {func(a, b *replica) {
			b.kill()
			a.kill()
			b.dir = b.t.TempDir()
			b.editInPlace(modelWithScale(2))
			b.connect()
		}, 1, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a, b := startReplicasWithFault(t, sharedtest.None)
				c.steps(a, b)
				assert.Equal(t, c.stale, b.requireLeaderWithScale(c.scale).Notice != "")
				b.editInPlace(modelWithScale(9))
				assert.Empty(t, b.requireLeaderWithScale(9).Notice)
			})
		})
	}
}

// fatalScale is the scale whose commit a [faultyConnection] fails.
const fatalScale = 7

// faultyConnection injects its fault when it commits [fatalScale].
type faultyConnection struct {
	*sharedtest.Connection
	fault sharedtest.Fault
}

func (c faultyConnection) OpenModel(name string) backend.Shared {
	return faultyModel{c.Connection.OpenModel(name), c}
}

type faultyModel struct {
	backend.Shared
	connection faultyConnection
}

func (m faultyModel) Begin(ctx context.Context, since backend.Position) (backend.Tx, backend.Update, error) {
	tx, update, err := m.Shared.Begin(ctx, since)
	return faultyTx{tx, m.connection}, update, err
}

type faultyTx struct {
	backend.Tx
	connection faultyConnection
}

func (tx faultyTx) Commit(ctx context.Context, changes []backend.Record) (backend.Position, error) {
	if tx.connection.fault != sharedtest.None && slices.ContainsFunc(changes, func(r backend.Record) bool { return bytes.Contains(r.Value, []byte(`"scale":7`)) }) {
		tx.connection.Inject(tx.connection.fault)
	}
	return tx.Tx.Commit(ctx, changes)
}

// failWhileApplying kills a leader through its fault, as it writes an edit's applications.
func (r *replica) failWhileApplying() {
	r.editInPlace(modelWithScale(fatalScale))
	r.kill()
	r.fault = sharedtest.None
}

func TestLeaderLostInTheMiddleOfAnEditLosesAndRevertsNoEdit(t *testing.T) {
	const before, after = sharedtest.LoseCommit, sharedtest.LoseReply
	for name, c := range map[string]struct {
		fault sharedtest.Fault
		// steps returns the replica that leads afterwards.
		steps  func(a, b *replica) *replica
		scale  int
		notice bool
	}{
		"an older file is not mistaken for the current one": {after, func(a, b *replica) *replica {
			a.failWhileApplying()
			return b
		}, fatalScale, true},
		"an older edit is not reapplied": {after, func(a, b *replica) *replica {
			b.editInPlace(modelWithScale(2))
			a.failWhileApplying()
			return b
		}, fatalScale, true},
		"a revert is applied": {after, func(a, b *replica) *replica {
			b.kill()
			a.failWhileApplying()
			a.editInPlace(modelWithScale(1))
			a.connect()
			return a
		}, 1, false},
		"the same replica finishes it": {before, func(a, b *replica) *replica {
			b.kill()
			a.failWhileApplying()
			a.connect()
			return a
		}, fatalScale, false},
		"another finishes it when its copy arrives": {before, func(a, b *replica) *replica {
			a.failWhileApplying()
			b.requireLeaderWithScale(1)
			b.editInPlace(modelWithScale(fatalScale))
			return b
		}, fatalScale, false},
		"a later edit is applied": {before, func(a, b *replica) *replica {
			a.failWhileApplying()
			b.editInPlace(modelWithScale(2))
			return b
		}, 2, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				survivor := c.steps(startReplicasWithFault(t, c.fault))
				assert.Equal(t, c.notice, survivor.requireLeaderWithScale(c.scale).Notice != "")
			})
		})
	}
}

func TestModelThatALostLeaderNeverWroteTakesAnyFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newReplica(t, sharedtest.NewDatabase(), "a", modelWithScale(fatalScale))
		a.fault = sharedtest.LoseCommit
		a.connect()
		a.kill()
		b := newReplica(t, a.database, "b", modelWithScale(2))
		b.connect()
		assert.Empty(t, b.requireLeaderWithScale(2).Notice)
	})
}

func TestEditThatStateRefusesSupersedesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const stored = "applications:\n  web: {image: web, scale: 1, storage: {data: {size: 2MiB}}}\n"
		a := newReplica(t, sharedtest.NewDatabase(), "a", stored)
		b := newReplica(t, a.database, "b", stored)
		a.connect()
		b.connect()
		a.createStorage()
		a.editInPlace(strings.Replace(stored, "2MiB", "1MiB", 1))
		assert.NotEmpty(t, a.syncer.Status().Err)
		assert.Empty(t, b.syncer.Status().Notice)
	})
}

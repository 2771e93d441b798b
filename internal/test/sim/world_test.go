package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/internal/test/storetest"
	"github.com/chandler-go/chandler/modeloperator"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/provision/provisiontest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/storagetest"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

func TestMain(m *testing.M) {
	// A run's heap is so small that by default much of its time goes to collecting it.
	debug.SetGCPercent(800)
	goleak.VerifyTestMain(m)
}

var quiet = slog.New(slog.DiscardHandler)

// subset is a set of provisioners.
type subset uint8

const (
	withUnits subset = 1 << iota
	withStorage
	withFirewall
	withOperator
	withEntries
	withAll = 1<<iota - 1
	// withFour is Chandler's own provisioners.
	withFour = withAll &^ withEntries
)

func (s subset) has(other subset) bool { return s&other == other }

const (
	timeout = 5 * time.Second
	settle  = 20 * time.Second
	// slots is more than there are keys, so that no key waits on the order of a listing.
	slots = 64
)

// setup is how the host is put together.
type setup struct {
	subset subset
	// resync is off unless a run sets it, so that a missed event is not hidden.
	resync time.Duration
	// batches gives the storage provider batch calls, and machines adds a storage
	// provisioner for one machine.
	batches, machines bool
	// reopens has each process load State anew, so that its reports are stale.
	reopens bool
	// database, if set, makes a shared one. The edits then come from a follower, and each
	// process that reopens is a new leader.
	database func(*testing.T) database
	// isRemote has the provisioners run in an agent. Each process that reopens is a new session.
	isRemote bool
	// newProvisioner, if set, adds one to each process.
	newProvisioner func() (worker.Worker, error)
}

// world is one model, its cloud, and the host that serves it. Once the workers run, its
// fields are read and written only in a step.
type world struct {
	*provisiontest.Faults
	t   *testing.T
	ctx context.Context
	// key gives the key of a call for a record's name.
	key func(name string) string

	setup
	ledger
	// oracle is the world itself, unless a test replaces it.
	oracle oracle
	// anyReleased leaves released storage out of the end state. It is still checked.
	anyReleased bool
	// rebooting has the mounts vanish before the next process starts.
	rebooting bool

	file   *stateFile // nil unless the world reopens State
	store  *store.Store
	shared sharedState
	agent  remoteAgent
	cloud  *brokertest.Fake
	disks  *storagetest.Fake
	zone   map[state.UID]entry
	// group is the latest process.
	group *worker.Group
}

func newWorld(t *testing.T, faults *provisiontest.Faults) *world {
	w := &world{
		Faults: faults, t: t, ctx: t.Context(), key: func(name string) string { return name }, ledger: newLedger(),
		cloud: brokertest.NewFake(), disks: storagetest.NewFake(), zone: map[state.UID]entry{},
	}
	w.oracle = w
	w.plantForeignObjects()
	return w
}

// describe opens State, unless the world has one, and so ends the setting up.
func (w *world) describe(edits func()) provisiontest.World {
	if w.store == nil {
		require.NoError(w.t, w.open())
	}
	return provisiontest.World{
		Start: w.start, Edits: edits, Snapshot: w.checkQuiescence, Settle: settle, Timeout: timeout, ConsistentReads: true,
		Invariant: func() error { w.checkStep(); return nil },
		Writes:    func() int { return w.cloud.Writes() + w.disks.Writes() },
	}
}

func (w *world) open() (err error) {
	if w.database != nil {
		w.shared.open = w.database(w.t)
		w.t.Cleanup(func() { require.NoError(w.t, errors.Join(w.shared.stopLeader(), w.store.Close())) })
		w.store, err = w.shared.open(w.ctx)
		return err
	}
	if !w.reopens {
		w.store, err = store.New(store.Config{})
		return err
	}
	w.file = cmp.Or(w.file, &stateFile{})
	w.store, err = storetest.OpenBackend(w.file, store.Config{})
	return err
}

// expect notes a violation.
func (w *world) expect(ok bool, format string, args ...any) {
	if !ok {
		w.Errorf(format, args...)
	}
}

func (w *world) start() (started worker.Worker, err error) {
	w.Step(func() {
		if w.isRemote {
			err = w.restartAgent()
		} else if w.reopens && w.database != nil {
			err = w.shared.failOver(w.ctx)
		} else if w.reopens {
			err = errors.Join(w.store.Close(), w.open())
		}
		if w.rebooting {
			w.disks.Reboot()
			w.oracle.observeReboot()
		}
		w.rebooting, w.group = false, worker.NewGroup(nil)
		started, err = w.group, errors.Join(err, w.addProvisioners())
	})
	return started, err
}

// provisioned returns the store that the provisioners use.
func (w *world) provisioned() *store.Store { return cmp.Or(w.shared.term, w.store) }

var retry = backoff.Policy{Min: 500 * time.Millisecond, Max: 4 * time.Second, Jitter: backoff.NoJitter}

func (w *world) addProvisioners() (failed error) {
	var (
		s, b   = faultyState{w, w.getViews()}, w.newBroker()
		resync = cmp.Or(w.resync, -1)
		as     = func(name string) func(worker.Worker, error) {
			return func(member worker.Worker, err error) {
				if err == nil {
					err = w.group.Add(name, member)
				}
				failed = errors.Join(failed, err)
			}
		}
	)
	if w.subset.has(withUnits) {
		as("units")(units.New(units.Config{State: s, Broker: b, Concurrency: slots, Settle: settle, Timeout: timeout, Resync: resync, Backoff: retry, Logger: quiet}))
	}
	if w.subset.has(withStorage) {
		config := storage.Config{State: s, Providers: w.providers(), Concurrency: slots, Settle: settle, Timeout: timeout, Resync: resync, Backoff: retry, Logger: quiet}
		if as(storageName(""))(storage.New(config)); w.machines {
			config.Scope.Machine = machine
			as(storageName(machine))(storage.New(config))
		}
	}
	if w.subset.has(withFirewall) {
		as("firewall")(firewall.New(firewall.Config{State: s, Broker: b, Concurrency: slots, Settle: settle, Timeout: timeout, Resync: resync, Backoff: retry, Logger: quiet}))
	}
	if w.subset.has(withOperator) {
		as("modeloperator")(modeloperator.New(modeloperator.Config{
			State: s, Broker: b, Model: w.store.Model(), CACert: brokertest.CACert, Settle: settle, Timeout: timeout, Resync: resync, Backoff: retry, Logger: quiet,
		}))
	}
	if w.subset.has(withEntries) {
		as("dns")(provision.New(provision.Config[entry, string]{
			Name: "dns", State: provisiontest.WrapState(w.Faults, s.views.entries), Driver: dns{w}, Idempotent: true,
			Concurrency: slots, Settle: settle, Timeout: timeout, Resync: resync, Backoff: retry, Logger: quiet,
		}))
	}
	if w.newProvisioner != nil {
		as("custom")(w.newProvisioner())
	}
	return failed
}

func storageName(machine string) string { return "storage" + machine }

func (w *world) restartWith(provisioners subset) {
	w.act(fmt.Sprintf("is to run %05b", provisioners), func() { w.subset = provisioners })
	w.Restart()
}

func (w *world) application(app state.Ref) store.ApplicationStatus {
	status, _, _ := w.store.Application(context.Background(), app) // It fails only once closed.
	return status
}

func (w *world) record(ref state.Ref) state.Storage {
	record, _, _ := w.store.StorageRecord(context.Background(), ref)
	return record
}

func (w *world) operator() state.ModelOperator {
	record, _, _ := w.store.ModelOperator().ModelOperator(context.Background())
	return record
}

package store_test

import (
	"flag"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker/reconcile"
)

func TestMain(m *testing.M) {
	// Property tests are the same on each run, unless the flag is given.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

// disk is a backend in memory.
type disk struct {
	records  map[[2]string][]byte
	revision backend.Revision
	closes   int
	// before, if set, runs at the start of a commit and can fail it.
	before func(changes []backend.Record) error
}

func newDisk() *disk { return &disk{records: map[[2]string][]byte{}} }

func (d *disk) Load(each func(backend.Record) error) (backend.Revision, error) {
	for key, value := range d.records {
		if err := each(backend.Record{Kind: backend.Kind(key[0]), ID: key[1], Value: value}); err != nil {
			return 0, err
		}
	}
	return d.revision, nil
}

func (d *disk) Commit(expected backend.Revision, changes []backend.Record) error {
	if d.before != nil {
		if err := d.before(changes); err != nil {
			return err
		}
	}
	if expected != d.revision {
		return backend.ErrConflict
	}
	d.revision++
	for _, r := range changes {
		if key := [2]string{string(r.Kind), r.ID}; r.Value == nil {
			delete(d.records, key)
		} else {
			d.records[key] = slices.Clone(r.Value)
		}
	}
	return nil
}

func (d *disk) Close() error {
	d.closes++
	return nil
}

// fixture is a store on a disk, with calls that must succeed.
type fixture struct {
	*store.Store
	t    *testing.T
	disk *disk
}

func newFixture(t *testing.T) fixture { return fixture{t: t, disk: newDisk()}.reopen() }

// reopen is restart, once every report has been confirmed.
func (f fixture) reopen() fixture {
	f = f.restart()
	f.ConfirmAll()
	return f
}

func (f fixture) restart() fixture {
	var err error
	f.Store, err = store.OpenBackend(f.disk, store.Config{})
	require.NoError(f.t, err)
	return f
}

func spec(image string) *state.Spec { return &state.Spec{Image: image} }

// add records an application of one unit.
func (f fixture) add(name string) state.Ref {
	f.t.Helper()
	ref, err := f.AddApplication(f.t.Context(), store.Application{Name: name, Spec: spec("v1"), Scale: 1})
	require.NoError(f.t, err)
	return ref
}

// addDying records an application that the hold "units" keeps from going.
func (f fixture) addDying(name string) state.Ref {
	f.t.Helper()
	ref := f.add(name)
	require.NoError(f.t, f.Units().HoldWorkload(f.t.Context(), ref, "units"))
	require.NoError(f.t, f.RemoveApplication(f.t.Context(), ref))
	return ref
}

func (f fixture) get(ref state.Ref) store.ApplicationStatus {
	f.t.Helper()
	status, found, err := f.Application(f.t.Context(), ref)
	require.NoError(f.t, err)
	require.True(f.t, found, "%s", ref)
	return status
}

func (f fixture) all() []store.ApplicationStatus {
	f.t.Helper()
	all, err := f.Applications(f.t.Context())
	require.NoError(f.t, err)
	return all
}

func (f fixture) refs() (refs []state.Ref) {
	f.t.Helper()
	for _, app := range f.all() {
		refs = append(refs, app.Ref)
	}
	return refs
}

// reportUnits reports on the current generation.
func (f fixture) reportUnits(ref state.Ref, value state.StatusValue, units int) {
	f.t.Helper()
	require.NoError(f.t, f.Units().ReportWorkload(f.t.Context(), ref, state.WorkloadReport{
		Generation: f.get(ref).Workload.Generation, Status: state.Status{Value: value, Message: "units"}, Units: make([]state.Unit, units),
	}))
}

// reportFirewall reports on the current generation. An empty value is "closed".
func (f fixture) reportFirewall(ref state.Ref, value state.StatusValue) {
	f.t.Helper()
	report := state.FirewallReport{Generation: f.get(ref).Firewall.Generation}
	if value != "" {
		report.Status = state.Status{Value: value, Message: "firewall"}
	}
	require.NoError(f.t, f.Firewall().ReportFirewall(f.t.Context(), ref, report))
}

// events opens a watch in a synctest bubble. Each call of the result returns the
// events since the last, in sorted order.
func events(t *testing.T, watch reconcile.Watch[state.Ref]) func() []string {
	var (
		mu   sync.Mutex
		seen []string
	)
	note := func(verb string) func(state.Ref) {
		return func(ref state.Ref) {
			mu.Lock()
			defer mu.Unlock()
			seen = append(seen, verb+" "+ref.Name)
		}
	}
	sink := reconcile.NewSink(reconcile.SinkFuncs[state.Ref]{Listed: note("listed"), Changed: note("changed"), Removed: note("removed")})
	go func() { _ = watch(t.Context(), sink) }()
	synctest.Wait()
	return func() (taken []string) {
		synctest.Wait()
		mu.Lock()
		defer mu.Unlock()
		taken, seen = seen, nil
		slices.Sort(taken)
		return taken
	}
}

// begin starts a call in a synctest bubble, and lets it run until it blocks.
func begin(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	synctest.Wait()
	return result
}

// Package rig sets up what the tests of every provisioner need: a
// store, a fake cloud, and a clock that is a testing/synctest bubble's.
package rig

import (
	"context"
	"log/slog"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/internal/fault"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/workertest"
)

// Retry is the delay after every failure under [Backoff].
const Retry = time.Second

var (
	// Backoff makes the times of retries exact.
	Backoff = backoff.Policy{Min: Retry, Max: Retry, Jitter: backoff.NoJitter}
	// Logger drops everything.
	Logger = slog.New(slog.DiscardHandler)
)

// StateCall names a kind of call to State.
type StateCall string

// The calls that a provisioner makes to State.
const (
	Watch  StateCall = "watch"
	Read   StateCall = "read"
	Hold   StateCall = "hold"
	Lift   StateCall = "lift"
	Report StateCall = "report"
)

// StateFault makes calls to State go wrong, for an application's name or for all.
type StateFault = fault.Rule[StateCall, string]

// Rig is one model. Its methods return once the workers have done all that they
// can without time passing.
type Rig struct {
	T     *testing.T
	Store *store.Store
	Cloud *brokertest.Fake
	// State has the faults that a test's wrapper of a view applies, through Call.
	State fault.Injector[StateCall, string]
}

// New returns an empty model. It must be called in a bubble. The test fails if a fault
// that is injected into Cloud or State never fires.
func New(t *testing.T) *Rig {
	s, err := store.New(store.Config{})
	require.NoError(t, err)
	r := &Rig{T: t, Store: s, Cloud: brokertest.NewFake()}
	r.Cloud.RequireFaultsFire(t)
	r.State.RequireFaultsFire(t)
	return r
}

// Spec returns a spec with one port.
func Spec() *state.Spec {
	return &state.Spec{Image: "web:1", Ports: []state.Port{{Number: 8080}}}
}

// Call makes a call to State under the faults.
func (r *Rig) Call(ctx context.Context, call StateCall, app state.Ref, effect func() error) error {
	_, err := r.State.Do(ctx, call, app.Name, func() (struct{}, error) { return struct{}{}, effect() })
	return err
}

// InjectIfCalled injects stateFault if its call is one of expectedCalls, which are the calls
// that the next step of a table-driven test makes.
func (r *Rig) InjectIfCalled(stateFault StateFault, expectedCalls ...StateCall) (clearFault func()) {
	if !slices.Contains(expectedCalls, stateFault.Call) {
		return func() {}
	}
	return r.State.Add(stateFault)
}

// Own stops a new worker when the test ends, and checks that it stops cleanly.
func (r *Rig) Own(w worker.Worker, err error) {
	r.T.Helper()
	r.Must(err)
	r.T.Cleanup(func() { workertest.CleanStop(r.T, w) })
}

// Must checks the error of a change.
func (r *Rig) Must(err error) {
	r.T.Helper()
	require.NoError(r.T, err)
	synctest.Wait()
}

// Do makes a change that cannot fail.
func (*Rig) Do(change func()) {
	change()
	synctest.Wait()
}

// Pass lets time pass.
func (*Rig) Pass(d time.Duration) {
	synctest.Sleep(d)
}

// Record adds an application to the store.
func (r *Rig) Record(app store.Application) state.Ref {
	r.T.Helper()
	ref, err := r.Store.AddApplication(r.T.Context(), app)
	r.Must(err)
	return ref
}

// Remove asks for an application to be removed.
func (r *Rig) Remove(app state.Ref) {
	r.T.Helper()
	r.Must(r.Store.RemoveApplication(r.T.Context(), app))
}

// Status returns the record of an application, which must have one.
func (r *Rig) Status(app state.Ref) store.ApplicationStatus {
	r.T.Helper()
	status, found, err := r.Store.Application(r.T.Context(), app)
	require.NoError(r.T, err)
	require.True(r.T, found, "%s has no record", app)
	return status
}

// RequireGone checks that an application has no record.
func (r *Rig) RequireGone(app state.Ref) {
	r.T.Helper()
	status, found, err := r.Store.Application(r.T.Context(), app)
	require.NoError(r.T, err)
	require.False(r.T, found, "the record is still there: %+v", status)
}

// RequireStatus checks a status's value, and that its message has the text.
func (r *Rig) RequireStatus(status state.Status, value state.StatusValue, text string) {
	r.T.Helper()
	require.Equal(r.T, value, status.Value, status.Message)
	require.Contains(r.T, status.Message, text)
}

// Writes counts the changes to the cloud, and the attempts to write to State.
func (r *Rig) Writes() int {
	return r.Cloud.Writes() + r.State.Calls(Hold) + r.State.Calls(Lift) + r.State.Calls(Report)
}

// LeakRounds is how often Leak runs its round.
const LeakRounds = warmRounds + countedRounds

const warmRounds, countedRounds = 10, 30

// Leak returns what the heap grows by in a round, on average. The runtime's caches
// of goroutines and timers take some rounds to fill, and then move the heap by tens
// of kilobytes either way. Unlike a leak, that does not add up.
func Leak(round func()) int64 {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // The first leaves what a sync.Pool holds.
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	after := func(rounds int) int64 {
		for range rounds {
			round()
		}
		return heap()
	}
	warm := after(warmRounds)
	return (after(countedRounds) - warm) / countedRounds
}

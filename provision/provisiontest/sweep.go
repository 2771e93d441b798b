package provisiontest

import (
	"slices"
	"testing"
	"time"

	"github.com/chandler-go/chandler/worker"
)

// World is what one run is made of. Start, Edits and Snapshot are required.
type World struct {
	// Start starts the workers. It is called again after each crash, so State and the
	// cloud must be made outside it.
	Start func() (worker.Worker, error)
	// Given makes the edits that come first, and is carried out with no fault.
	Given func()
	// Edits makes the edits during which a fault strikes. It may sleep between them,
	// or wait for State. A second's sleep lets the next race with what a fault delayed.
	Edits func()
	// Invariant says what is wrong, if anything, after each effect of each call.
	Invariant func() error
	// Snapshot describes the cloud and State once all is quiet. Every run must give
	// the same as the one with no fault, so leave out UIDs and times. A driver that is
	// wrong in the same way in every run passes that comparison, so also check the
	// end, with [Faults.Errorf].
	Snapshot func() string
	// Writes counts the calls so far that changed the cloud. If it is set, a restart
	// with nothing to do must not raise it.
	Writes func() int

	// Settle and Timeout must match the provisioners'. Each defaults to a minute,
	// whatever a driver says. Calls do land late in a sweep, so if a driver's
	// SettleTime is zero, set its provisioner's Settle in the test.
	Settle, Timeout time.Duration
	// ConsistentReads says that [Read] and [Find] always see what an earlier call wrote, as
	// with an SQL server. By default a run may make them lag.
	ConsistentReads bool
	// Stride has [Sweep] make only one run in so many, as for a large world under the
	// race detector. Default: all.
	Stride int
}

// Sweep runs a world with no fault, and then once for each call that it made and each
// of these faults:
//
//	fail-before   the call fails, with no effect
//	fail-after    it has its effect, and fails
//	land-late     it fails, and has its effect after three quarters of Settle
//	hang          it blocks until its context ends
//	stall         it ignores its timeout, and then has its effect
//	panic         it panics
//	crash-before  the workers die, and are started again; also crash-after and crash-late
//	drop-watches  every watch loses events, and then ends
//	stale-reads   every [Cache] lags for a while, if the world has one
//	lag           the write succeeds, and a [Read] or [Find] misses it; also fail-after-lag
//	stop          the workers stop cleanly during the call, and are started again
//
// A run fails if it breaks the invariant, ends otherwise than the first, leaks a
// goroutine, or writes to State after one more restart. Each is a subtest with a name
// like "Upsert(web)#1/crash-after", and a testing/synctest bubble of its own, in which
// build is called. A failure prints its trace of calls.
func Sweep(t *testing.T, build func(*testing.T, *Faults) World) {
	t.Helper()
	var (
		calls  []call
		want   string
		faults [][]*kind // by index of calls
		stride int
	)
	simulate(t, 0, build, func(_ *Faults, c call) *kind {
		if !slices.Contains(calls, c) {
			calls = append(calls, c)
		}
		return nil
	}, func(f *Faults) {
		want, stride = f.sweep(), max(f.world.Stride, 1)
		for _, c := range calls {
			faults = append(faults, f.listKinds(c, true))
		}
	})
	if t.Failed() {
		return
	}
	if len(calls) == 0 {
		t.Fatal("the edits led to no call; wrap the cloud's methods in Call")
	}

	var runs, reached int
	for i, target := range calls {
		t.Run(target.String(), func(t *testing.T) {
			for j, k := range faults[i] {
				// Each call starts one fault further on, so that any stride meets them all.
				if (i+j)%stride != 0 {
					continue
				}
				t.Run(k.name, func(t *testing.T) {
					if runs++; strike(t, build, target, k, want) {
						reached++
					}
				})
			}
		})
	}
	t.Logf("%d calls, %d runs, %d of which reached their call", len(calls), runs, reached)
	if reached < runs*9/10 {
		t.Errorf("only %d of %d runs reached their call; a call's key must be the same in every run", reached, runs)
	}
}

// strike makes a run with one fault, which must end as wanted.
func strike(t *testing.T, build func(*testing.T, *Faults) World, target call, k *kind, want string) (reached bool) {
	simulate(t, 0, build, func(_ *Faults, c call) *kind {
		if c != target {
			return nil
		}
		reached = true
		return k
	}, func(f *Faults) {
		if end := f.sweep(); end != want {
			f.Errorf("the run ended with\n%s\nand with no fault it ends with\n%s", end, want)
		}
	})
	return reached
}

// sweep plays one run of a sweep, whose fault may strike any call that the edits lead to.
func (f *Faults) sweep() (end string) {
	f.world.Edits()
	f.rest()
	f.setFaults(nil)
	return f.finish()
}

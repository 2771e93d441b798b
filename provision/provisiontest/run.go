package provisiontest

import (
	"cmp"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/chandler-go/chandler/worker"
)

// Faults is one run: its workers, the faults in their calls, and its trace.
type Faults struct {
	t     *testing.T
	world World
	seed  uint64
	trace trace

	// Watches lose events while deaf is open, and caches lag while stale is.
	deaf, stale window
	hasCache    atomic.Bool
	lag         readLag
	// lateStateWrite is set once a write to State has been made to land late. No watch
	// tells of it, so only a resync or a restart is sure to put it right.
	lateStateWrite atomic.Bool

	// step makes an effect and the invariant after it one step.
	step sync.Mutex

	mu sync.Mutex
	// process is nil while the workers are down.
	process *process
	// choose picks each call's fault. It is nil while there are to be none.
	choose      func(call) *kind
	counts      map[call]count
	stateWrites int
	violations  []string
}

type process struct {
	// started is closed once workers is set.
	started chan struct{}
	workers worker.Worker
	// stopping is set during a clean stop, in which calls still have their effects.
	stopping atomic.Bool
}

type count struct {
	calls int
	last  time.Time
}

// simulate builds a world in a bubble, and gives it to play once Given is carried out.
// Faults from choose strike until play ends them.
func simulate(t *testing.T, seed uint64, build func(*testing.T, *Faults) World, choose func(*Faults, call) *kind, play func(*Faults)) {
	synctest.Test(t, func(t *testing.T) {
		f := &Faults{t: t, seed: seed, trace: trace{began: time.Now()}, counts: map[call]count{}}
		w := build(t, f)
		if w.Start == nil || w.Edits == nil || w.Snapshot == nil {
			t.Fatal("World: Start, Edits and Snapshot must be set")
		}
		w.Settle, w.Timeout = cmp.Or(w.Settle, time.Minute), cmp.Or(w.Timeout, time.Minute)
		f.world = w
		defer f.close()

		if w.Given != nil {
			f.start()
			w.Given()
			f.rest()
		}
		if f.setFaults(func(c call) *kind { return choose(f, c) }); w.Given == nil {
			f.start()
		}
		play(f)
	})
}

// Step runs do while no effect does, and then checks the invariant. Use it for an edit
// of the fake cloud, or of what the invariant reads.
func (f *Faults) Step(do func()) {
	f.step.Lock()
	defer f.step.Unlock()
	do()
	f.checkInvariant()
}

func (f *Faults) checkInvariant() {
	if f.world.Invariant != nil {
		if err := f.world.Invariant(); err != nil {
			f.Errorf("%v", err)
		}
	}
}

// Logf adds a line to the trace, which is printed if the run fails.
func (f *Faults) Logf(format string, args ...any) {
	f.trace.add(event{text: fmt.Sprintf(format, args...)})
}

// Errorf fails the run, and marks the place in its trace. It may be called from any
// goroutine, as by an effect that finds it should never have been asked for.
func (f *Faults) Errorf(format string, args ...any) {
	f.Logf("VIOLATION "+format, args...)
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.violations) < 10 {
		f.violations = append(f.violations, fmt.Sprintf(format, args...))
	}
}

func (f *Faults) begin(method, key string, does access) (call, *kind) {
	f.mu.Lock()
	defer f.mu.Unlock()
	c := call{method: method, key: key, access: does}
	// Like calls at one instant count as one. Only the scheduler could put them in order.
	if before, now := f.counts[c], time.Now(); !before.last.Equal(now) {
		f.counts[c] = count{before.calls + 1, now}
	}
	c.nth = f.counts[c].calls
	if does == writesState {
		f.stateWrites++
	}
	if f.choose == nil {
		return c, nil
	}
	return c, f.choose(c)
}

// setFaults also starts the count of calls afresh.
func (f *Faults) setFaults(choose func(call) *kind) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.counts, f.choose = map[call]count{}, choose
}

func (f *Faults) running() *process {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.process
}

func (f *Faults) start() {
	p := &process{started: make(chan struct{})}
	defer close(p.started)
	f.mu.Lock()
	f.process = p
	f.mu.Unlock()
	workers, err := f.world.Start()
	if err != nil {
		f.Errorf("starting the workers: %v", err)
		workers = worker.NewGroup(nil)
	}
	p.workers = workers
}

// kill ends a process at once, and reports false if it had ended already. None of its
// calls has any effect from then on, unless one is landing late.
func (f *Faults) kill(p *process) bool {
	f.mu.Lock()
	alive := p != nil && f.process == p
	if alive {
		f.process = nil
	}
	f.mu.Unlock()
	if alive {
		<-p.started
		p.workers.Kill()
	}
	return alive
}

// crash kills a process. The next starts a second after it has gone.
func (f *Faults) crash(p *process) {
	if f.kill(p) {
		f.Logf("CRASH")
		go func() {
			_ = p.workers.Wait() // A crashed process has nobody to tell.
			time.Sleep(time.Second)
			f.start()
		}()
	}
}

// stopCleanly asks a process to stop, and lets its calls complete. The next process starts
// a second after it has stopped.
func (f *Faults) stopCleanly(p *process) {
	if p.stopping.Swap(true) {
		return
	}
	f.Logf("STOP")
	<-p.started
	p.workers.Kill()
	go func() {
		err := p.workers.Wait()
		if !f.kill(p) {
			return // A crash or a restart came first, and starts the next process.
		}
		if err != nil {
			f.Errorf("the workers ended with: %v", err)
		}
		time.Sleep(time.Second)
		f.start()
	}()
}

// Crash kills the workers, unless they are down already, and returns at once. They are
// started again a second after they have gone.
func (f *Faults) Crash() { f.crash(f.running()) }

// stop reports false if the workers were down already.
func (f *Faults) stop() bool {
	p := f.running()
	if !f.kill(p) {
		return false
	}
	if err := p.workers.Wait(); err != nil {
		f.Errorf("the workers ended with: %v", err)
	}
	return true
}

// Restart stops the workers, and calls World.Start again. If they are down after a
// crash, it leaves them to the start that is due.
func (f *Faults) Restart() {
	if f.Logf("RESTART"); f.stop() {
		f.start()
	}
}

// rest is long enough for a removal and then a successor's creation, each step of
// which may have to time out or settle. With the defaults it ends before a resync.
func (f *Faults) rest() {
	synctest.Sleep(3*f.world.Timeout + 6*f.world.Settle)
}

func (f *Faults) snapshot() (end string) {
	f.Step(func() { end = f.world.Snapshot() })
	return end
}

func (f *Faults) cloudWrites() (count int) {
	if f.world.Writes != nil {
		f.Step(func() { count = f.world.Writes() })
	}
	return count
}

// finish returns the state that the world comes to with no more faults, and checks that
// a restart then changes nothing.
func (f *Faults) finish() string {
	if f.lateStateWrite.Load() {
		f.Restart()
		f.rest()
	}
	writes := func() int {
		f.mu.Lock()
		defer f.mu.Unlock()
		return f.stateWrites
	}
	end, before, cloudBefore := f.snapshot(), writes(), f.cloudWrites()
	f.Restart()
	f.rest()
	if again := f.snapshot(); again != end {
		f.Errorf("a restart changed the end from\n%s\nto\n%s", end, again)
	}
	if more := writes() - before; more > 0 {
		f.Errorf("a restart with nothing to do made %d writes to State", more)
	}
	if more := f.cloudWrites() - cloudBefore; more > 0 {
		f.Errorf("a restart with nothing to do made %d changes to the cloud", more)
	}
	return end
}

// close stops the workers, lets late calls land, and reports what went wrong.
func (f *Faults) close() {
	f.setFaults(nil)
	f.rest()
	f.stop()
	if f.t.Failed() || len(f.violations) > 0 {
		f.t.Errorf("%s\n\ntrace:\n%s", strings.Join(f.violations, "\n"), f.trace.String())
	}
}

package provisiontest

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/chandler-go/chandler/internal/fault"
)

// kind is a way for one call to go wrong.
type kind struct {
	name string
	mode fault.Mode
	// crash kills the workers as the call returns. They are started again.
	crash bool
	// dropWatches lets the call pass, and has every watch lose events and then end.
	dropWatches bool
	// staleReads lets the call pass, and has every [Cache] lag.
	staleReads bool
	// lag has the reads that found nothing before a write to the cloud keep finding nothing.
	lag bool
	// stop stops the workers cleanly during the call, which succeeds. They are started again.
	stop bool
}

var kinds = []*kind{
	{name: "fail-before", mode: fault.Before},
	{name: "fail-after", mode: fault.After},
	{name: "land-late", mode: fault.Late},
	{name: "hang", mode: fault.Hang},
	{name: "stall", mode: fault.Stall},
	{name: "panic", mode: fault.Panic},
	{name: "crash-before", mode: fault.Before, crash: true},
	{name: "crash-after", mode: fault.After, crash: true},
	{name: "crash-late", mode: fault.Late, crash: true},
	{name: "drop-watches", dropWatches: true},
	{name: "stale-reads", staleReads: true},
	{name: "lag", lag: true},
	{name: "fail-after-lag", mode: fault.After, lag: true},
	{name: "stop", stop: true},
}

// listKinds returns the faults that could have an effect on c in this world. Unless restarts
// is set, it omits those that restart the workers.
func (f *Faults) listKinds(c call, restarts bool) []*kind {
	canLag := c.access == writesCloud && f.lag.hasReads.Load()
	return slices.DeleteFunc(slices.Clone(kinds), func(k *kind) bool {
		return k.staleReads && !f.hasCache.Load() || k.lag && !canLag || (k.crash || k.stop) && !restarts
	})
}

// call identifies one call in a run, whatever the order of unrelated ones.
type call struct {
	method, key string
	nth         int
	access      access
}

func (c call) String() string { return c.method + "(" + c.key + ")#" + strconv.Itoa(c.nth) }

// draw returns two random numbers that depend on nothing but the call and the seed.
func (c call) draw(seed uint64) (forLatency, forFault uint64) {
	hash := fnv.New64a()
	hash.Write(binary.AppendUvarint([]byte(c.method+"("+c.key+")"), uint64(c.nth)))
	source := rand.NewPCG(seed, hash.Sum64())
	return source.Uint64(), source.Uint64()
}

// latency is a call's own, so that it and not the scheduler orders the calls.
func (c call) latency(seed uint64) time.Duration {
	n, _ := c.draw(seed)
	return 1 + time.Duration(n%uint64(20*time.Millisecond))
}

// access is what a call may do.
type access int

const (
	reads      access = iota // and does not lag a write
	readsCloud               // and may lag a write
	writesState
	writesCloud
)

var (
	errInjected = errors.New("injected fault")
	errCrashed  = errors.New("the process has died")
)

// Call makes one call of a fake cloud, which a run may make go wrong. The method and
// key name it, and must be the same in every run: use a record's name, and not its UID.
//
// Effects run one at a time, each followed by the invariant, so a fake needs no lock
// for them. An effect may come after Call has returned, and after ctx has ended.
func Call[R any](ctx context.Context, f *Faults, method, key string, effect func() (R, error)) (R, error) {
	return inject(ctx, f, writesCloud, method, key, effect)
}

// Read is [Call] for a call that changes nothing, and so needs no invariant after it.
//
// A run may make it lag a write, unless World.ConsistentReads is set. If it found nothing
// shortly before the write, it then gives the same result for half of World.Settle. Nothing
// is a zero or empty value, or a NotFound error.
func Read[R any](ctx context.Context, f *Faults, method, key string, read func() (R, error)) (R, error) {
	return inject(ctx, f, readsCloud, method, key, read)
}

// Find is [Read] for a read that may find nothing.
func Find[R any](ctx context.Context, f *Faults, method, key string, read func() (R, bool, error)) (_ R, found bool, _ error) {
	return find(ctx, f, readsCloud, method, key, read)
}

func find[R any](ctx context.Context, f *Faults, does access, method, key string, read func() (R, bool, error)) (_ R, found bool, _ error) {
	m, err := inject(ctx, f, does, method, key, func() (m maybe[R], err error) {
		m.value, m.found, err = read()
		return m, err
	})
	return m.value, m.found, err
}

type maybe[R any] struct {
	value R
	found bool
}

// StateWrite is [Call] for a write to a State that [WrapState] does not fit.
func StateWrite(ctx context.Context, f *Faults, method, key string, effect func() error) error {
	_, err := inject(ctx, f, writesState, method, key, func() (struct{}, error) { return struct{}{}, effect() })
	return err
}

func inject[R any](ctx context.Context, f *Faults, does access, method, key string, effect func() (R, error)) (none R, _ error) {
	p := f.running()
	if p == nil {
		return none, errCrashed
	}
	if p.stopping.Load() && ctx.Err() != nil {
		return none, ctx.Err()
	}
	c, k := f.begin(method, key, does)
	if does == readsCloud && !f.world.ConsistentReads {
		effect = f.lag.wrapRead(method, key, effect)
	}
	if time.Sleep(c.latency(f.seed)); f.running() != p {
		return none, errCrashed
	}
	apply := func() (R, error) {
		f.step.Lock()
		defer f.step.Unlock()
		result, err := effect()
		if f.trace.add(event{call: c, err: err}); does == writesState || does == writesCloud {
			f.checkInvariant()
		}
		return result, err
	}
	if k == nil {
		return apply()
	}

	f.Logf("%s: FAULT %s", c, k.name)
	if k.lag {
		f.Step(func() { f.lag.start(f.world.Settle) })
	}
	switch {
	case k.lag && k.mode != fault.After:
		return apply()
	case k.stop:
		f.stopCleanly(p)
		return apply()
	case k.dropWatches:
		f.deaf.open()
		return apply()
	case k.staleReads:
		f.stale.open()
		return apply()
	case k.mode == fault.Stall:
		// It outlasts its timeout, and goes on unless its process has died.
		over := make(chan struct{})
		time.AfterFunc(2*f.world.Timeout, func() { close(over) })
		return fault.Strike(ctx, k.mode, errInjected, 0, over, func() (R, error) {
			if f.running() != p {
				return none, errCrashed
			}
			return apply()
		})
	case k.mode == fault.Late && does == writesState:
		f.lateStateWrite.Store(true)
	case k.mode == fault.Late && does == writesCloud:
		f.Step(func() { f.lag.suspend(f.world.Settle) })
	}
	if k.crash {
		defer f.crash(p)
	}
	// It lands late enough for a retry and all that follows it to go first.
	return fault.Strike(ctx, k.mode, errInjected, f.world.Settle*3/4, nil, apply)
}

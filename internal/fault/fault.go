// Package fault makes the calls of a fake go wrong in the ways that real ones do.
package fault

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
)

// Mode is how a call goes wrong.
type Mode int

// The ways to go wrong. A call that is held goes on when its rule is cleared.
const (
	Before Mode = iota // fails, with no effect
	After              // has its effect, and fails
	Late               // fails, and has its effect after Delay
	Hang               // is held, or fails with no effect when its context ends
	Stall              // is held, whatever its context does
	Panic              // panics, with no effect
)

// Rule says which calls go wrong, and how.
type Rule[C, K comparable] struct {
	Call C
	// Key narrows the rule to one key. The zero key stands for all.
	Key  K
	Mode Mode
	// Err is what the call fails or panics with. Default: one that names Call.
	Err   error
	Delay time.Duration
	// Skip is how many calls pass first, and Times how many then go wrong; zero
	// means all.
	Skip, Times int
}

// Injector counts calls, and applies rules to them. The zero value works. It has
// no goroutine, and a call costs the same however many other keys have rules.
type Injector[C, K comparable] struct {
	Tracker
	mu    sync.Mutex
	calls map[C]int
	rules map[target[C, K]][]*rule[C, K]
}

type target[C, K comparable] struct {
	call C
	key  K
}

// rule counts down Skip and Times under Injector.mu. The rest never changes.
type rule[C, K comparable] struct {
	Rule[C, K]
	cleared   chan struct{}
	markFired func()
}

// Add applies r until it is used up or cleared. Of the rules for a call, those
// for its key go before those for all, and then the oldest goes first.
func (i *Injector[C, K]) Add(r Rule[C, K]) (clearRule func()) {
	if r.Err == nil {
		r.Err = fmt.Errorf("injected fault in %v", r.Call)
	}
	added := &rule[C, K]{Rule: r, cleared: make(chan struct{}), markFired: i.Track(fmt.Sprintf("call %v, key %#v", r.Call, r.Key))}
	at := target[C, K]{r.Call, r.Key}

	i.mu.Lock()
	defer i.mu.Unlock()
	if i.rules == nil {
		i.rules = map[target[C, K]][]*rule[C, K]{}
	}
	i.rules[at] = append(i.rules[at], added)
	return sync.OnceFunc(func() {
		i.mu.Lock()
		defer i.mu.Unlock()
		i.drop(added)
		close(added.cleared)
	})
}

// Calls returns how often the call was begun.
func (i *Injector[C, K]) Calls(call C) int {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.calls[call]
}

// Do makes a call, whose effect may come after Do has returned, so it must not
// use the caller's memory. A call whose context has already ended has no effect.
func (i *Injector[C, K]) Do[R any](ctx context.Context, call C, key K, effect func() (R, error)) (R, error) {
	var none R
	if err := ctx.Err(); err != nil {
		return none, err
	}
	r := i.begin(call, key)
	if r == nil {
		return effect()
	}
	return Strike(ctx, r.Mode, r.Err, r.Delay, r.cleared, effect)
}

// Strike makes one call go wrong. One that is held goes on once cleared is closed.
func Strike[R any](ctx context.Context, mode Mode, err error, delay time.Duration, cleared <-chan struct{}, effect func() (R, error)) (none R, _ error) {
	switch mode {
	case After:
		_, _ = effect() // The reply is lost.
	case Late:
		time.AfterFunc(delay, func() { _, _ = effect() })
	case Hang:
		select {
		case <-ctx.Done():
			return none, ctx.Err()
		case <-cleared:
			return effect()
		}
	case Stall:
		<-cleared
		return effect()
	case Panic:
		panic(err)
	}
	return none, err
}

// begin counts a call, and returns the rule that strikes it, or nil.
func (i *Injector[C, K]) begin(call C, key K) *rule[C, K] {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.calls == nil {
		i.calls = map[C]int{}
	}
	i.calls[call]++

	var all K
	if r := i.strike(target[C, K]{call, key}); r != nil || key == all {
		return r
	}
	return i.strike(target[C, K]{call, all})
}

func (i *Injector[C, K]) strike(at target[C, K]) *rule[C, K] {
	for _, r := range i.rules[at] {
		switch {
		case r.Skip > 0:
			r.Skip--
			continue
		case r.Times == 1:
			i.drop(r)
		case r.Times > 1:
			r.Times--
		}
		r.markFired()
		return r
	}
	return nil
}

func (i *Injector[C, K]) drop(r *rule[C, K]) {
	at := target[C, K]{r.Call, r.Key}
	i.rules[at] = slices.DeleteFunc(i.rules[at], func(other *rule[C, K]) bool { return other == r })
	if len(i.rules[at]) == 0 {
		delete(i.rules, at)
	}
}

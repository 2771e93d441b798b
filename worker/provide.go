package worker

import (
	"context"
	stderrors "errors"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/worker/backoff"
)

// Provide makes a child that opens a value, and a handle for those that need it.
// The child is ready when open returns, and each restart opens a new value. The
// context is that of [Child.Start].
//
// close, which may be nil, runs once for each value, after those that need it have
// stopped. A value that is a [Worker] is supervised as one, and closed after it has
// stopped too. If it fails, those that need it are stopped and it is closed before the
// failure counts.
//
// Set the child's other fields, such as Needs, before adding it, but keep its Name.
func Provide[T any](name string, open func(context.Context) (T, error), close func(T) error) (Child, Value[T]) {
	p := &provider{name: name, lacksOpen: open == nil}
	start := func(ctx context.Context) (Worker, error) {
		a := attemptOf(ctx)
		if a == nil {
			return nil, invalid.Errorf("value %q: only a supervisor can start its child", name)
		}
		value, err := open(ctx)
		if err != nil {
			return nil, err
		}
		w, isWorker := any(value).(Worker)
		if !isWorker {
			w = newHolder()
		} else if invalid.IsNil(w) {
			return nil, invalid.Errorf("value %q: open returned neither a worker nor an error", name)
		}
		opened := &openValue{provider: p, pointer: &value}
		if close != nil {
			opened.close = func() error { return close(value) }
		}
		s := a.child.supervisor
		s.mu.Lock()
		defer s.unlock()
		a.extras().value = opened
		return w, nil
	}
	return Child{Name: name, Start: start, provider: p}, Value[T]{p}
}

// provider is the identity of one call of Provide.
type provider struct {
	name      string
	lacksOpen bool
	// addedTo is the latest supervisor to be given the child. There, the handle
	// also serves for a child that has taken its place.
	addedTo atomic.Pointer[Supervisor]
}

// openValue is what one attempt provides. It never changes.
type openValue struct {
	provider *provider
	pointer  any // a *T, as a T may be a nil interface
	close    func() error
}

// Value is a handle on what a child made by [Provide] has opened. It also serves
// for a later child of that supervisor with the same name and type.
type Value[T any] struct{ provider *provider }

// Get returns the value to a child that has its name in Needs. ctx is the child's
// context, or derived from it. The value stays open until the child has stopped, so
// get it in each run and do not keep it longer. The functions of [Go] and [NewGroup]
// have contexts of their own, so get the value first and pass it in.
//
// A child of a nested supervisor may get what that supervisor's owner needs: see
// [Supervisor.SetOwner]. For any other caller the error is NotValid and
// [backoff.Permanent]. Once the caller's run is over, it is [ErrStopped].
func (v Value[T]) Get(ctx context.Context) (T, error) {
	var zero T
	if v.provider == nil {
		return zero, misuse("getting a value: the handle must come from worker.Provide")
	}
	opened, err := v.provider.find(ctx)
	if err != nil {
		return zero, fmt.Errorf("getting value %q: %w", v.provider.name, err)
	}
	pointer, ok := opened.pointer.(*T)
	if !ok {
		return zero, misuse("getting value %q: its child now provides %v, not %v",
			v.provider.name, reflect.TypeOf(opened.pointer).Elem(), reflect.TypeFor[T]())
	}
	return *pointer, nil
}

func (p *provider) find(ctx context.Context) (*openValue, error) {
	caller := attemptOf(ctx)
	if caller == nil {
		return nil, misuse("the context must come from a supervisor's child")
	}
	for a := caller; a != nil; a = a.child.supervisor.owningAttempt.Load() {
		if opened, err := p.neededBy(a); opened != nil || err != nil {
			return opened, err
		}
	}
	return nil, misuse("child %q must have it in Needs, and be under the same supervisor", caller.child.name)
}

// neededBy returns neither a value nor an error if a's child does not need p's.
func (p *provider) neededBy(a *attempt) (*openValue, error) {
	s := a.child.supervisor
	s.mu.Lock()
	defer s.unlock()
	if a.child.attempt != a {
		return nil, ErrStopped
	}
	if !a.child.hasNeed(p.name) {
		return nil, nil
	}
	// A child with a dependant that runs is never forgotten.
	need := s.children[p.name]
	if need.attempt == nil && !need.spec.once {
		return nil, ErrStopped // and the caller is about to be told
	}
	var opened *openValue
	if need.attempt != nil && need.attempt.extra != nil {
		opened = need.attempt.extra.value
	}
	switch here := p.addedTo.Load() == s; {
	case opened == nil && here:
		return nil, misuse("the child of that name was not made by worker.Provide")
	case opened != nil && (here || opened.provider == p):
		return opened, nil
	}
	return nil, nil
}

func misuse(format string, args ...any) error {
	return backoff.Permanent(invalid.Errorf(format, args...))
}

// closeValue closes what a has provided, if anything, once its dependants have
// stopped. err is how its worker ended, and the result is how the attempt does.
func (a *attempt) closeValue(err error) error {
	c, s := a.child, a.child.supervisor
	failed := err != nil && !isOnly(err, isCancellationOrRestart)
	s.lock()
	if a.extra == nil || a.extra.value == nil || a.extra.value.close == nil {
		s.unlock()
		return err
	}
	closeIt := a.extra.value.close
	if c.state == childRunning || c.state == childDraining {
		// The worker has ended by itself, and its dependants may still use it.
		a.extra.endedFirst, a.kill = true, a.cancel
		if failed {
			c.lastErr = err
		}
		s.drain(c)
		s.unlock()
		<-a.Done()
	} else {
		s.unlock()
	}
	if closeErr := <-spawn(closeIt); closeErr != nil {
		return stderrors.Join(err, fmt.Errorf("closing: %w", closeErr))
	}
	return err
}

// holder is the worker of a value that is not one. It runs until it is killed.
type holder struct {
	killed chan struct{}
	kill   func()
}

func newHolder() *holder {
	killed := make(chan struct{})
	return &holder{killed, sync.OnceFunc(func() { close(killed) })}
}

func (h *holder) Kill() { h.kill() }

func (h *holder) Wait() error {
	<-h.killed
	return nil
}

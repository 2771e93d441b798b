// Package modelset has what the implementations of [store.Models] share: one reference-counted
// store for each open model, and the loop that leads a changing share of the models.
package modelset

import (
	"cmp"
	"context"
	stderrors "errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/storehooks"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

var hooks = storehooks.Get[store.Store, store.Config]()

// Source is where the models are stored. It is called concurrently, but a [Set] never opens
// or drops one model in two calls at once.
type Source interface {
	// OpenStore loads a model into a new store.
	OpenStore(ctx context.Context, config store.Config) (*store.Store, error)
	// DeleteModel deletes a model that has been removed. The set has closed its store.
	DeleteModel(ctx context.Context, model state.Model) error
	// DeleteDamagedModel deletes a model if checkDamage returns nil. It deletes nothing that was
	// written after that call began.
	DeleteDamagedModel(ctx context.Context, name string, checkDamage func() error) error
	// WatchShare calls update with the names of all the models that this process should lead,
	// and again after each change, until ctx ends. update does not block or keep the map.
	WatchShare(ctx context.Context, update func(names map[string]bool)) error
}

// Set has the open models of a [Source]. [store.Models] documents its methods.
type Set struct {
	source   Source
	defaults store.Config
	// ctx ends on Close.
	ctx       context.Context
	cancel    context.CancelFunc
	isLeading atomic.Bool

	mu sync.Mutex
	// current has the instance that Open returns for each name.
	current map[string]*instance
	// instances also has those that were replaced, and still have handles.
	instances map[*instance]bool
	// nameLocks has a channel for each model that is being opened, closed or dropped.
	nameLocks map[string]chan struct{}
}

// instance is one copy of a model in memory.
type instance struct {
	store       *store.Store
	keys        []store.Key
	handleCount int
}

// checkKeys refuses a caller that expects another encryption than the instance has.
func (i *instance) checkKeys(keys []store.Key) error {
	current := store.NoEncryption()
	if len(i.keys) > 0 {
		current = i.keys[0]
	}
	if len(keys) > 0 && keys[0] != current {
		return invalid.Errorf("it is already open with the keys %q, and so cannot be encrypted with key %q: set Keys in the defaults", i.keys, keys[0])
	}
	return nil
}

// New returns a set with no open model. The defaults must have passed [ValidateDefaults].
func New(source Source, defaults store.Config) *Set {
	s := &Set{
		source: source, defaults: defaults,
		current: map[string]*instance{}, instances: map[*instance]bool{}, nameLocks: map[string]chan struct{}{},
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// lockName serializes the opening, closing and dropping of one model.
func (s *Set) lockName(ctx context.Context, name string) (unlock func(), _ error) {
	for {
		s.mu.Lock()
		unlocked, isLocked := s.nameLocks[name]
		if !isLocked {
			unlocked = make(chan struct{})
			s.nameLocks[name] = unlocked
		}
		s.mu.Unlock()
		if !isLocked {
			return func() {
				s.mu.Lock()
				defer s.mu.Unlock()
				delete(s.nameLocks, name)
				close(unlocked)
			}, nil
		}
		select {
		case <-unlocked:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Open implements [store.Models].
func (s *Set) Open(ctx context.Context, config store.Config) (*store.Store, error) {
	config = applyDefaults(config, s.defaults)
	if err := config.Validate(); err != nil {
		return nil, err
	}
	for {
		opened, isNew, err := s.acquire(ctx, config)
		if err != nil {
			return nil, err
		}
		handle := hooks.NewHandle(opened.store, func() error { return s.release(opened) })
		if isNew {
			return handle, nil
		}
		// Another replica may have dropped the model, and created another with its name.
		_, _, err = handle.ModelRemoval(ctx)
		isObsolete := errors.Is(err, errors.NotValid) || errors.Is(err, store.ErrClosed)
		if isObsolete {
			s.evict(opened)
		} else if err == nil {
			if err = cmp.Or(hooks.CheckModel(config, handle.Model()), opened.checkKeys(config.Keys)); err == nil {
				return handle, nil
			}
		}
		if _ = handle.Close(); !isObsolete {
			return nil, fmt.Errorf("opening model %q: %w", config.Model.Name, err)
		}
	}
}

// acquire adds a handle to the model's current instance, and loads one if there is none.
func (s *Set) acquire(ctx context.Context, config store.Config) (_ *instance, isNew bool, _ error) {
	name := config.Model.Name
	unlock, err := s.lockName(ctx, name)
	if err != nil {
		return nil, false, err
	}
	defer unlock()
	if s.IsClosed() {
		return nil, false, store.ErrClosed
	}
	s.mu.Lock()
	existing := s.current[name]
	if existing != nil {
		existing.handleCount++
	}
	s.mu.Unlock()
	if existing != nil {
		return existing, false, nil
	}

	config.Logger = cmp.Or(config.Logger, worker.Logger(ctx)).With("model", name)
	ctx, cancel := s.bindContext(ctx)
	defer cancel()
	loaded, err := s.source.OpenStore(ctx, config)
	if err != nil {
		return nil, false, s.mapClosedError(err)
	}
	opened := &instance{store: loaded, keys: config.Keys, handleCount: 1}
	s.mu.Lock()
	isClosed := s.IsClosed()
	if !isClosed {
		s.current[name], s.instances[opened] = opened, true
	}
	s.mu.Unlock()
	if isClosed {
		return nil, false, stderrors.Join(store.ErrClosed, loaded.Close())
	}
	return opened, true, nil
}

// bindContext returns a context that also ends on Close.
func (s *Set) bindContext(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(s.ctx, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// IsClosed reports whether Close has been called.
func (s *Set) IsClosed() bool { return s.ctx.Err() != nil }

func (s *Set) mapClosedError(err error) error {
	if s.IsClosed() {
		return store.ErrClosed
	}
	return err
}

// evict makes the next Open load the model again.
func (s *Set) evict(opened *instance) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if name := opened.store.Model().Name; s.current[name] == opened {
		delete(s.current, name)
	}
}

// release removes a handle, and closes the store if that was the last.
func (s *Set) release(opened *instance) error {
	unlock, _ := s.lockName(context.Background(), opened.store.Model().Name) // The context never ends.
	defer unlock()
	s.mu.Lock()
	opened.handleCount--
	isUnused := opened.handleCount == 0
	if isUnused {
		delete(s.instances, opened)
	}
	s.mu.Unlock()
	if !isUnused {
		return nil
	}
	s.evict(opened)
	return opened.store.Close()
}

// Close implements [store.Models].
func (s *Set) Close() error {
	s.mu.Lock()
	s.cancel()
	instances, nameLocks := maps.Clone(s.instances), maps.Clone(s.nameLocks)
	s.mu.Unlock()

	// Each store may have to wait for a commit, so they close concurrently.
	results := make(chan error)
	for opened := range instances {
		go func() { results <- opened.store.Close() }()
	}
	var err error
	for range instances {
		err = stderrors.Join(err, <-results)
	}
	for _, unlocked := range nameLocks {
		<-unlocked
	}
	return err
}

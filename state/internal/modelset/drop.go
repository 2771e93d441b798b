package modelset

import (
	"context"
	"fmt"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/storehooks"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// DropModel implements [store.Models].
func (s *Set) DropModel(ctx context.Context, name string) error {
	if name == "" {
		return invalid.Errorf("dropping a model: name must not be empty")
	}
	if err := s.dropModel(ctx, name); err != nil {
		return fmt.Errorf("dropping model %q: %w", name, err)
	}
	return nil
}

func (s *Set) dropModel(ctx context.Context, name string) error {
	handle, err := s.Open(ctx, store.Config{Model: state.Model{Name: name}, MustExist: true})
	if err != nil {
		return err
	}
	defer func() { _ = handle.Close() }()
	// A removal is final, so the result stays true for as long as the model has this UUID.
	status, isRemoved, err := handle.ModelRemoval(ctx)
	if err != nil {
		return err
	}
	if !isRemoved {
		return invalid.Errorf("it has not been removed (%s): call RemoveModel and WaitRemoved first", status.Message)
	}

	unlock, err := s.lockName(ctx, name)
	if err != nil {
		return err
	}
	defer unlock()
	s.mu.Lock()
	opened := s.current[name]
	s.mu.Unlock()
	if opened == nil || opened.store.Model() != handle.Model() {
		return s.mapClosedError(errors.NotFoundf("model %s", handle.Model().UUID))
	}
	s.evict(opened)
	if err := opened.store.Close(); err != nil {
		return err
	}
	return s.source.DeleteModel(ctx, handle.Model())
}

// DropDamagedModel implements [store.Models].
func (s *Set) DropDamagedModel(ctx context.Context, name string) error {
	if name == "" {
		return invalid.Errorf("dropping a damaged model: name must not be empty")
	}
	if err := s.dropDamagedModel(ctx, name); err != nil {
		return fmt.Errorf("dropping damaged model %q: %w", name, s.mapClosedError(err))
	}
	return nil
}

var errNotDamaged = invalid.Errorf("it is not damaged: call RemoveModel, WaitRemoved and DropModel")

func (s *Set) dropDamagedModel(ctx context.Context, name string) error {
	config := applyDefaults(store.Config{Model: state.Model{Name: name}, MustExist: true}, s.defaults)
	if err := config.Validate(); err != nil {
		return err
	}
	// Open evicts a copy in memory that has met the damage, and returns one that still works.
	if handle, err := s.Open(ctx, config); err == nil {
		_ = handle.Close() // Nothing was written.
		return errNotDamaged
	} else if !isDamage(err) {
		return err
	}
	unlock, err := s.lockName(ctx, name)
	if err != nil {
		return err
	}
	defer unlock()
	return s.source.DeleteDamagedModel(ctx, name, func() error {
		loaded, err := s.source.OpenStore(ctx, config)
		if err == nil {
			_ = loaded.Close() // Nothing was written.
			return errNotDamaged
		}
		if isDamage(err) {
			return nil
		}
		return err
	})
}

// isDamage reports whether an error of opening a model says that its stored data is corrupt.
func isDamage(err error) bool {
	return errors.Is(err, errors.NotValid) && !errors.Is(err, store.ErrKeyRequired) && !errors.Is(err, storehooks.ErrOtherModel)
}

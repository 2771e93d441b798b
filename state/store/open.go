package store

import (
	"cmp"
	"context"
	stderrors "errors"
	"fmt"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/membership"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/internal/encryption"
	"github.com/chandler-go/chandler/state/store/internal/db"
	"github.com/chandler-go/chandler/state/store/internal/rules"
)

// New returns an empty store in memory.
func New(config Config) (*Store, error) {
	return open(context.Background(), config, func(*Store) (bool, error) { return true, nil })
}

// openBackend is for package boltstore. If it fails, the caller still owns b.
func openBackend(b backend.Backend, config Config) (*Store, error) {
	var encrypted *encryption.Backend
	s, err := open(context.Background(), config, func(s *Store) (bool, error) {
		encrypted = s.cipher.WrapBackend(b)
		return s.session.Open(encrypted)
	})
	// This follows the validation, so that a file which is refused stays unchanged.
	if err == nil && s.cipher.NeedsRotation() {
		err = encrypted.Rotate(context.Background())
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

// openShared is for package pgstore. The store owns database, even if it fails.
func openShared(ctx context.Context, database backend.Database, config Config) (*Store, error) {
	if err := config.Validate(); err != nil {
		return nil, stderrors.Join(err, database.Close())
	}
	member := membership.Start(database, config.WithDefaults().Lease)
	s, err := openForMember(ctx, member, config)
	if err != nil {
		_ = member.Close()
		return nil, err
	}
	return newHandle(s, func() error { return stderrors.Join(s.Close(), member.Close()) }), nil
}

// openForMember opens a store that uses the poll and the heartbeat of member, and does not close member.
func openForMember(ctx context.Context, member *membership.Member, config Config) (*Store, error) {
	var loaded *Store
	s, err := open(ctx, config, func(s *Store) (bool, error) {
		loaded = s
		return s.session.OpenShared(ctx, member, cmp.Or(config.Model.Name, DefaultModel), s.cipher.WrapShared)
	})
	if err == nil && s.cipher.NeedsRotation() {
		subscription := member.OpenModel(s.model.Name)
		err = s.cipher.RotateShared(ctx, subscription.Shared)
		subscription.Close()
	}
	if err != nil {
		if loaded != nil {
			_ = loaded.Close()
		}
		return nil, err
	}
	return s, nil
}

// open declares the tables, calls load, and creates the model if there is none.
func open(ctx context.Context, config Config, load func(*Store) (isEmpty bool, _ error)) (*Store, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	s := &Store{core: &core{config: config.WithDefaults(), cipher: encryption.NewCipher(config.Keys)}}
	s.session.DB = db.New(db.Config{Replica: s.config.Replica, Logger: config.Logger, CheckUpdate: s.checkModelExists})
	s.tables = newTables(s.session.DB)
	if config.AwaitUnits {
		getTables(s).Storage.AwaitUnits()
	}
	isEmpty, err := load(s)
	if m := config.newModel(); err == nil && isEmpty {
		if config.MustExist {
			return nil, errors.NotFoundf("model %q", m.Name)
		}
		err = s.session.Write(ctx, func() error {
			if getTables(s).Roots.Len() == 0 { // Another replica may have created it.
				getTables(s).Roots.Save(&rules.Root{Model: m, Life: state.Alive})
			}
			return nil
		})
	}
	if err == nil {
		s.session.Peek(func() { err = s.adoptModel() })
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

// adoptModel validates the loaded rows, and checks that their model is the configured one.
func (s *Store) adoptModel() error {
	if count := getTables(s).Roots.Len(); count != 1 {
		return invalid.Errorf("corrupt: %d model records", count)
	}
	s.model = getTables(s).Roots.GetRoot().Model
	if err := s.session.Validate(); err != nil {
		return err
	}
	if !s.IsShared() { // A shared database runs the hooks for what it loads.
		if err := getResources(s).TrackLoaded(); err != nil {
			return err
		}
	}
	return s.config.checkModel(s.model)
}

func (s *Store) checkModelExists() error {
	if s.model.UUID != "" && getTables(s).Roots.Get(s.model.UUID) == nil {
		return invalid.Errorf("%w %s", ErrDropped, describeModel(s.model))
	}
	return nil
}

func describeModel(m state.Model) string {
	return fmt.Sprintf("%q (UUID %s, controller %s)", m.Name, m.UUID, m.ControllerUUID)
}

package modelset

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/membership"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

// Shared is the [Set] of a database that replicas share.
type Shared struct {
	*Set
	member *membership.Member
}

// NewShared starts the replica's poll. The result owns database.
func NewShared(database backend.Database, defaults store.Config) *Shared {
	defaults = defaults.WithDefaults()
	member := membership.Start(database, defaults.Lease)
	return &Shared{Set: New(sharedSource{database, member, defaults}, defaults), member: member}
}

// Open implements [store.Models]. The heartbeat's settings cannot differ between models.
func (s *Shared) Open(ctx context.Context, config store.Config) (*store.Store, error) {
	if cmp.Or(config.Lease, s.defaults.Lease) != s.defaults.Lease || cmp.Or(config.StallLimit, s.defaults.StallLimit) != s.defaults.StallLimit {
		return nil, invalid.Errorf("Lease %v and StallLimit %v: all models have the %v and %v of DatabaseConfig.Store",
			config.Lease, config.StallLimit, s.defaults.Lease, s.defaults.StallLimit)
	}
	return s.Set.Open(ctx, config)
}

// Close implements [store.Models].
func (s *Shared) Close() error { return errors.Join(s.Set.Close(), s.member.Close()) }

type sharedSource struct {
	database backend.Database
	member   *membership.Member
	defaults store.Config
}

func (s sharedSource) OpenStore(ctx context.Context, config store.Config) (*store.Store, error) {
	opened, err := hooks.OpenForMember(ctx, s.member, config)
	if err != nil {
		return nil, fmt.Errorf("opening model %q: %w", config.Model.Name, err)
	}
	return opened, nil
}

func (s sharedSource) DeleteModel(ctx context.Context, model state.Model) error {
	return s.database.DeleteModel(ctx, model.Name, string(model.UUID))
}

func (s sharedSource) DeleteDamagedModel(ctx context.Context, name string, checkDamage func() error) error {
	polled, err := s.database.Poll(ctx, "", []string{name})
	if err != nil {
		return err
	}
	if err := checkDamage(); err != nil {
		return err
	}
	return s.database.DeleteModelAt(ctx, name, polled.Positions[name])
}

func (s sharedSource) WatchShare(ctx context.Context, update func(names map[string]bool)) error {
	logger, isFailing := cmp.Or(s.defaults.Logger, worker.Logger(ctx)), false
	return s.member.WatchShare(ctx, update, func(err error) {
		if err != nil && !isFailing {
			logger.Warn("waiting to lead models", "for", "the database", "error", err)
		}
		isFailing = err != nil
	})
}

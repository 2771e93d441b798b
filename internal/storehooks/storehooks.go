// Package storehooks gives the backends and the implementations of store.Models the functions of
// package store that are no part of its API. Package store imports this one, so its types are
// parameters here.
package storehooks

import (
	"context"
	"io"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/membership"
	"github.com/chandler-go/chandler/state"
)

// ErrOtherModel is the kind of error for records that are intact, and belong to another model
// than the configured one.
const ErrOtherModel = errors.ConstError("holds model")

// Hooks is instantiated with store.Store and store.Config.
type Hooks[Store, Config any] struct {
	// OpenBackend opens a store on b. If it fails, the caller still owns b.
	OpenBackend func(b backend.Backend, config Config) (*Store, error)
	// OpenShared opens a replica. The store owns database, even if it fails.
	OpenShared func(ctx context.Context, database backend.Database, config Config) (*Store, error)
	// ReadBackup returns the records of the store that store.Restore returns, or else its error.
	ReadBackup func(r io.Reader, config Config) (state.Model, []backend.Record, error)
	// NewHandle returns a store with the records of s, whose Close calls release once, and does not close s.
	NewHandle func(s *Store, release func() error) *Store
	// OpenForMember opens a store that uses the poll and the heartbeat of member, and does not close member.
	OpenForMember func(ctx context.Context, member *membership.Member, config Config) (*Store, error)
	// CheckModel returns [ErrOtherModel] unless model has each field of config.Model that is set.
	CheckModel func(config Config, model state.Model) error
}

var registered any

// Register is called when package store is initialized.
func Register[Store, Config any](hooks Hooks[Store, Config]) { registered = hooks }

// Get returns the registered hooks. Its caller imports package store, which is therefore initialized.
func Get[Store, Config any]() Hooks[Store, Config] { return registered.(Hooks[Store, Config]) }

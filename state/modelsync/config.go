package modelsync

import (
	"log/slog"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state/store"
)

// Config configures [New].
type Config struct {
	// Store is required. On a shared store it is the replica's own, and not a term's.
	Store *store.Store
	// Source is required. The caller closes it after [Syncer.Run] has returned.
	Source *Source
	// Dir is required. It is an existing directory, usually that of the state file, in which
	// the Syncer keeps files named chandler-*.json. It must outlast a restart of the host,
	// and belong to one host or replica.
	Dir string

	// Logger records each write, and each new error once. Default: slog.Default().
	Logger *slog.Logger
	// OnResult is called with nil after each write, and with each new error once. It
	// must not block. It is optional.
	OnResult func(error)
}

// Validate returns a NotValid error that names the first bad field.
func (c Config) Validate() error {
	switch {
	case c.Store == nil:
		return invalid.Errorf("modelsync: Store must be set")
	case c.Source == nil:
		return invalid.Errorf("modelsync: Source must be set")
	case c.Dir == "":
		return invalid.Errorf("modelsync: Dir must be set")
	}
	return c.Source.defaults.Validate()
}

package pgstore

import (
	"context"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/internal/modelset"
	"github.com/chandler-go/chandler/state/store"
)

// DatabaseConfig has the settings that a URL cannot hold. The zero value works.
type DatabaseConfig struct {
	// Credentials, if set, is called before each attempt to connect, so it can return a
	// short-lived token, as cloud IAM needs. It must return when its context ends, and may be
	// called concurrently. Its error makes the attempt fail with store.ErrUnavailable.
	// Default: the URL, the environment and the password file, as they are at that moment.
	Credentials func(context.Context, Endpoint) (Credentials, error)

	// The fields below are for [Connect] alone.

	// Store has the settings of every store, including those that LeadModels opens. It must not
	// name a model.
	Store store.Config
	// MaxConnections is the size of the pool. If it is over 1, one connection is reserved for the
	// poll and the heartbeat. Default 6.
	MaxConnections int
}

const defaultMaxConnections, maxPoolSize = 6, 1000

// Validate returns a NotValid error that names the first bad field.
func (config DatabaseConfig) Validate() error {
	if config.MaxConnections < 0 || config.MaxConnections > maxPoolSize {
		return invalid.Errorf("MaxConnections %d: must be from 1 to %d, or 0 for the default", config.MaxConnections, maxPoolSize)
	}
	return modelset.ValidateDefaults(config.Store)
}

// Endpoint is one host of the URL, with the database and the user that the URL gives.
type Endpoint struct {
	Host           string
	Port           uint16
	Database, User string
}

// Credentials are for one connection.
type Credentials struct {
	// User defaults to the [Endpoint]'s.
	User     string
	Password state.Secret
}

// selectKeys keeps a configuration that has keys from storing secrets in the clear.
func (config DatabaseConfig) selectKeys(given []store.Key) []store.Key {
	if len(given) == 0 {
		return config.Store.Keys
	}
	return given
}

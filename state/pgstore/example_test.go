package pgstore_test

import (
	"context"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/pgstore"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/units"
)

// Each replica of a host runs the same code, and one at a time provisions.
func Example() {
	cloud := brokertest.NewFake()
	runProvisioners := func(ctx context.Context, s *store.Store) error {
		return units.Run(ctx, units.Config{State: s.Units(), Broker: cloud})
	}

	// This is the host's main function.
	_ = func(ctx context.Context) error {
		s, err := pgstore.Open(ctx, "postgres://chandler@db.example/chandler", store.Config{})
		if err != nil {
			return err
		}
		defer func() { _ = s.Close() }()
		return s.Lead(ctx, runProvisioners)
	}
}

// A cloud's IAM gives a short-lived token for each connection.
func ExampleDatabaseConfig() {
	// This stands for a call to the cloud's SDK.
	var createToken func(ctx context.Context, host string, port uint16, user string) (string, error)

	_ = func(ctx context.Context, url string) (*store.Store, error) {
		database := pgstore.DatabaseConfig{Credentials: func(ctx context.Context, endpoint pgstore.Endpoint) (pgstore.Credentials, error) {
			token, err := createToken(ctx, endpoint.Host, endpoint.Port, endpoint.User)
			return pgstore.Credentials{Password: state.NewSecret(token)}, err
		}}
		return database.Open(ctx, url, store.Config{})
	}
}

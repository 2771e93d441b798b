package sim

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chandler-go/chandler/internal/test/pgtest"
	"github.com/chandler-go/chandler/internal/test/sharedtest"
	"github.com/chandler-go/chandler/internal/test/storetest"
	"github.com/chandler-go/chandler/state/pgstore"
	"github.com/chandler-go/chandler/state/store"
)

// database opens one more replica of a model.
type database func(context.Context) (*store.Store, error)

// replicaConfig has a lease that is seldom renewed, since a run lasts for many minutes.
var replicaConfig = store.Config{Lease: time.Hour, Logger: slog.New(slog.DiscardHandler)}

// sharedState is the leader's side of a shared store.
type sharedState struct {
	open         database
	leader, term *store.Store
	standDown    func() error
}

// failOver has a new replica take over.
func (s *sharedState) failOver(ctx context.Context) (err error) {
	if err := s.stopLeader(); err != nil {
		return err
	}
	if s.leader, err = s.open(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	terms, ended := make(chan *store.Store, 1), make(chan error, 1)
	go func() {
		ended <- s.leader.Lead(ctx, func(ctx context.Context, term *store.Store) error {
			terms <- term
			<-ctx.Done()
			return nil
		})
	}()
	s.standDown = func() error {
		cancel()
		return <-ended
	}
	s.term = <-terms
	return nil
}

func (s *sharedState) stopLeader() error {
	if s.leader == nil {
		return nil
	}
	return errors.Join(s.standDown(), s.leader.Close())
}

func TestScenariosEndAsWellOnASharedStore(t *testing.T) {
	sweepAll(t, 11*sweepStride(), setup{database: func(*testing.T) database {
		db := sharedtest.NewDatabase()
		return func(ctx context.Context) (*store.Store, error) {
			return storetest.OpenShared(ctx, db.Connect(), replicaConfig)
		}
	}})
}

var postgresStride = flag.Int("postgres", 0, "make one run in so many on PostgreSQL, where each takes seconds")

// A bubble's time stands still while it waits for the network, so the server seems instant.
func TestScenariosEndAsWellOnPostgreSQL(t *testing.T) {
	if *postgresStride == 0 {
		t.Skip("needs -postgres")
	}
	url := pgtest.New(t, "fsync=off").Database(t)
	var models atomic.Int64
	sweepAll(t, *postgresStride, setup{database: func(*testing.T) database {
		config := replicaConfig
		config.Model.Name = fmt.Sprint("run", models.Add(1))
		return func(ctx context.Context) (*store.Store, error) { return pgstore.Open(ctx, url, config) }
	}})
}

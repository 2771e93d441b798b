package pgstore

import (
	"cmp"
	"context"
	"time"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/state/store"
)

// Limits replace the defaults, where they are set.
type Limits struct {
	Stall, Silence, Outcome, Idle time.Duration
	History                       backend.Revision
	SearchPath                    string
}

// OpenBackend returns what Open would give to the store.
func OpenBackend(ctx context.Context, url string, limits Limits) (backend.Database, error) {
	d, err := DatabaseConfig{}.openDatabase(ctx, url, store.Config{StallLimit: limits.Stall}, 1)
	if err != nil {
		return nil, err
	}
	shared := d.pool.controlLink.endpoint
	shared.silenceTimeout, d.idleTimeout = cmp.Or(limits.Silence, shared.silenceTimeout), cmp.Or(limits.Idle, time.Hour)
	d.outcomeTimeout, d.history = cmp.Or(limits.Outcome, time.Minute), cmp.Or(limits.History, d.history)
	if limits.SearchPath != "" {
		shared.searchPath = []byte(limits.SearchPath)
	}
	return d, nil
}

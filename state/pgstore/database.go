package pgstore

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/state/store"
)

// database is the [backend.Database] of one process.
type database struct {
	pool *pool
	// description names the database and its hosts in errors.
	description string
	stallLimit  time.Duration
	// idleTimeout is how long the server lets this client be silent while it has a lock.
	idleTimeout time.Duration
	// outcomeTimeout is how long the outcome of a commit is sought, beyond stallLimit.
	outcomeTimeout time.Duration
	// history is how many commits of a model are remembered, at the least.
	history backend.Revision
	// isStandbySuspect says that a commit has been seen to wait long for the synchronous standby.
	isStandbySuspect atomic.Bool
	// heartbeatLock is used only by WriteHeartbeat, whose calls do not overlap.
	heartbeatLock *model
	erasures      erasures
}

// openDatabase returns a backend whose tables are there. It uses the lease, the stall limit and
// MustExist of c.
func (config DatabaseConfig) openDatabase(ctx context.Context, url string, c store.Config, connectionCount int) (*database, error) {
	if err := c.Validate(); err != nil {
		return nil, err
	}
	hosts, err := connectionString(url).resolveHosts()
	if err != nil {
		return nil, err
	}
	c = c.WithDefaults()
	silenceTimeout := max(c.Lease, minSilenceTimeout)
	d := &database{
		pool:        newPool(&endpoint{url: connectionString(url), config: config, silenceTimeout: silenceTimeout}, connectionCount),
		description: describeHosts(hosts), stallLimit: c.StallLimit,
		idleTimeout: silenceTimeout, outcomeTimeout: defaultOutcomeTimeout, history: 10_000,
	}
	if err := prepareTables(ctx, d.pool.controlLink, c); err != nil {
		d.pool.close()
		return nil, fmt.Errorf("opening %s: %w", d.description, classifyOpenError(err))
	}
	return d, nil
}

func describeHosts(hosts []hostConfig) string {
	addresses := make([]string, len(hosts))
	for i, host := range hosts {
		addresses[i] = net.JoinHostPort(host.Host, strconv.Itoa(int(host.Port)))
	}
	return fmt.Sprintf("database %q at %s", hosts[0].Database, strings.Join(addresses, ","))
}

func (d *database) OpenModel(name string) backend.Shared { return d.newModel(name, d.pool.models) }

func (d *database) CheckOutage() error { return unavailable(d.pool.controlLink.monitor.checkOutage()) }

func (d *database) Close() error {
	d.pool.close()
	return nil
}

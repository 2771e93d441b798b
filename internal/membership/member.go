// Package membership has what a process does once for all the models that it shares with
// other replicas: one poll for changes, one heartbeat that renews all its leases, and the
// choice of its share of the models.
//
// A model's lease names a [Session], and is valid while that session's heartbeats continue. A
// session that has lapsed never resumes, so a lease that is proved dead stays dead.
package membership

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/chandler-go/chandler/internal/backend"
)

const (
	// PollInterval is how late an idle replica loads another's write.
	PollInterval = 100 * time.Millisecond
	// RetryInterval is the delay after a call to the database has failed.
	RetryInterval = 250 * time.Millisecond
)

// Member is one process among the replicas of a database.
type Member struct {
	database backend.Database
	id       string
	lease    time.Duration

	ctx     context.Context // ends on Close
	cancel  context.CancelFunc
	running sync.WaitGroup
	// pollRequested and heartbeatRequested end the delay before the next call.
	pollRequested, heartbeatRequested signal

	mu         sync.Mutex
	polls      pollState
	heartbeats heartbeatState
	// peers has the last heartbeat of each replica, this one included.
	peers map[string]peer
	// share is nil unless WatchShare is running.
	share *shareEvents
}

// Start starts to poll. The member owns database. It writes no heartbeat before [Member.Join].
func Start(database backend.Database, lease time.Duration) *Member {
	m := &Member{
		database: database, id: rand.Text(), lease: lease,
		pollRequested: newSignal(), heartbeatRequested: newSignal(),
		polls:      pollState{subscriptions: map[string][]*Subscription{}},
		heartbeats: heartbeatState{nextAttempt: newAttempt()},
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.running.Go(m.runPolls)
	m.running.Go(m.runHeartbeats)
	return m
}

// Lease returns how long each heartbeat is valid.
func (m *Member) Lease() time.Duration { return m.lease }

// Close closes the database. It lets the heartbeat expire, because the work of a term may
// still be stopping.
func (m *Member) Close() error {
	m.cancel()
	m.running.Wait()
	return m.database.Close()
}

// signal wakes one goroutine, and merges the notifications that it has not received yet.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// wait returns after a notification or the timeout. It returns false if ctx has ended.
func (s signal) wait(ctx context.Context, timeout time.Duration) bool {
	select {
	case <-s:
	case <-time.After(timeout):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

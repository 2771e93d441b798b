package membership

import (
	"maps"
	"slices"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/backend"
)

// verifyBatchSize is how many open models each poll checks directly, in turn. That finds the
// commits of an earlier release, which are not in the change feed.
const verifyBatchSize = 16

type pollState struct {
	subscriptions map[string][]*Subscription
	// unverified has the models that the current round of direct checks has not reached.
	unverified []string

	// startedCount numbers the polls.
	startedCount int64
	// last is the last poll that succeeded.
	last completedPoll
	// err is that of the last poll, and failingSince is when polls started to fail.
	err          error
	failingSince time.Time
	// isProofAwaited says that a subscriber needs a newer poll to prove a session dead.
	isProofAwaited bool
}

type completedPoll struct {
	number             int64
	startedAt, endedAt time.Time
	databaseTime       time.Time
	serverID, cursor   string
}

// Subscription is one open model's backend, with what the poll finds out about it.
type Subscription struct {
	backend.Shared
	// Changed receives when the model may have another position than the one that was set.
	Changed <-chan struct{}
	// LivenessChanged receives when a result of [Member.GetLiveness] may have changed.
	LivenessChanged <-chan struct{}

	member                   *Member
	name                     string
	changed, livenessChanged signal
	// position needs member.mu.
	position backend.Position
}

// OpenModel subscribes to a model, until the subscription is closed.
func (m *Member) OpenModel(name string) *Subscription {
	s := &Subscription{Shared: m.database.OpenModel(name), member: m, name: name, changed: newSignal(), livenessChanged: newSignal()}
	s.Changed, s.LivenessChanged = s.changed, s.livenessChanged
	m.mu.Lock()
	defer m.mu.Unlock()
	m.polls.subscriptions[name] = append(m.polls.subscriptions[name], s)
	return s
}

// SetPosition records the position that the subscriber has loaded.
func (s *Subscription) SetPosition(position backend.Position) {
	s.member.mu.Lock()
	defer s.member.mu.Unlock()
	s.position = position
}

// Close ends the subscription.
func (s *Subscription) Close() {
	s.member.mu.Lock()
	defer s.member.mu.Unlock()
	all := s.member.polls.subscriptions
	if all[s.name] = slices.DeleteFunc(all[s.name], func(other *Subscription) bool { return other == s }); len(all[s.name]) == 0 {
		delete(all, s.name)
	}
}

// IsReachable reports whether the last poll succeeded.
func (m *Member) IsReachable() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.polls.err == nil
}

func (m *Member) runPolls() {
	for {
		startedAt, interval := time.Now(), PollInterval
		if err := m.poll(); err != nil {
			startedAt, interval = time.Now(), RetryInterval
		}
		// The floor leaves time for other calls when they share one slow connection.
		if !m.pollRequested.wait(m.ctx, max(interval-time.Since(startedAt), interval/2)) {
			return
		}
	}
}

func (m *Member) poll() error {
	m.mu.Lock()
	m.polls.startedCount++
	number, cursor, names := m.polls.startedCount, m.polls.last.cursor, m.polls.takeUnverified()
	isProofAwaited := m.polls.isProofAwaited
	m.polls.isProofAwaited = false
	m.mu.Unlock()

	startedAt := time.Now()
	result, err := m.database.Poll(m.ctx, cursor, names)

	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil {
		m.polls.isProofAwaited = m.polls.isProofAwaited || isProofAwaited
		m.recordPollFailure(err, startedAt)
		return err
	}
	previous := m.polls.last
	m.polls.err = nil
	m.polls.last = completedPoll{
		number: number, startedAt: startedAt, endedAt: time.Now(),
		databaseTime: result.Now, serverID: result.ServerID, cursor: result.Cursor,
	}
	// After a change of server the feed has a gap. It has one before the first poll too.
	m.publishPositions(result.Positions, previous.serverID != result.ServerID)
	if session := m.heartbeats.session; session != nil && session.confirmedAt.Before(startedAt) && session.serverID != result.ServerID {
		session.end()
	} else if session != nil {
		session.CheckDatabaseTime(result.Now)
	}
	m.storePeers(result.Heartbeats, previous.number == 0)
	m.publishLiveness(isProofAwaited)
	return nil
}

func (p *pollState) takeUnverified() []string {
	if len(p.unverified) == 0 {
		p.unverified = slices.Collect(maps.Keys(p.subscriptions))
	}
	count := min(len(p.unverified), verifyBatchSize)
	names := p.unverified[:count]
	p.unverified = p.unverified[count:]
	return names
}

// recordPollFailure needs mu.
func (m *Member) recordPollFailure(err error, startedAt time.Time) {
	if m.polls.err == nil {
		m.polls.failingSince = startedAt
	}
	if errors.Is(err, errors.NotSupported) && !errors.Is(m.polls.err, errors.NotSupported) {
		// The tables have a newer format, which each store learns from a read of its own.
		m.publishPositions(nil, true)
	}
	m.polls.err = err
	m.publishLiveness(false)
}

// publishPositions notifies the subscribers that are behind, or all if hasGap. It needs mu.
func (m *Member) publishPositions(positions map[string]backend.Position, hasGap bool) {
	for name, position := range positions {
		for _, s := range m.polls.subscriptions[name] {
			if s.position != position {
				s.changed.notify()
			}
		}
	}
	if hasGap {
		m.forEachSubscription(func(s *Subscription) { s.changed.notify() })
	}
	if m.share != nil {
		m.share.recordPositions(positions, hasGap)
	}
}

func (m *Member) forEachSubscription(do func(*Subscription)) {
	for _, subscriptions := range m.polls.subscriptions {
		for _, s := range subscriptions {
			do(s)
		}
	}
}

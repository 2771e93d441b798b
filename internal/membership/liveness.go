package membership

import (
	"slices"
	"time"

	"github.com/chandler-go/chandler/internal/backend"
)

// Liveness is what a member knows of the session that holds a lease.
type Liveness int

const (
	// Dead means that the lease is proved to have ended, so another term may start.
	Dead Liveness = iota
	// Overdue means that no renewal is known, but that no poll has proved its absence.
	Overdue
	// Unconfirmed means that the lease is valid, but that its holder may have died before this
	// member started.
	Unconfirmed
	// Confirmed means that the lease is valid, and that this member has seen it renewed.
	Confirmed
)

// peer is the last heartbeat of a replica.
type peer struct {
	backend.Heartbeat
	// renewedAt is when a poll first returned the heartbeat, by the monotonic clock.
	renewedAt   time.Time
	isConfirmed bool
	// published is the liveness of which the subscribers were last notified.
	published Liveness
}

// Observation is the moment at which a subscriber loaded a lease. Only a poll that starts later
// is sure to include the heartbeat that came before the lease.
type Observation struct {
	pollCount int64
	time      time.Time
}

// Observe returns the present moment.
func (m *Member) Observe() Observation {
	m.mu.Lock()
	defer m.mu.Unlock()
	return Observation{m.polls.startedCount, time.Now()}
}

// GetLiveness makes no request. It is for the lease that the term termID of session holds.
func (m *Member) GetLiveness(session backend.SessionID, termID string, loadedAt Observation) Liveness {
	m.mu.Lock()
	defer m.mu.Unlock()
	if session.Replica == m.id {
		if own := m.getLiveSession(); own != nil && own.ID == session && !slices.Contains(own.listEndedTerms(), termID) {
			return Confirmed
		}
		return Dead
	}
	holder, isKnown := m.peers[session.Replica]
	liveness := Dead
	if holder.Session == session && !slices.Contains(holder.EndedTerms, termID) {
		liveness = m.getPeerLiveness(holder)
	}
	if liveness != Dead || m.polls.last.number > loadedAt.pollCount {
		return liveness
	}
	if !m.polls.isProofAwaited && m.polls.err == nil {
		m.pollRequested.notify()
	}
	m.polls.isProofAwaited = true
	if isNewSession := !isKnown || holder.Session.Epoch < session.Epoch; isNewSession && time.Since(loadedAt.time) < m.lease {
		return Unconfirmed
	}
	return Overdue
}

// getPeerLiveness ends a heartbeat by the database's clock or, because that can step back, once
// it has not changed for its lease by this process's monotonic clock. It needs mu.
func (m *Member) getPeerLiveness(p peer) Liveness {
	last, deadline := m.polls.last, p.renewedAt.Add(p.Lease)
	switch {
	case !p.Expires.After(last.databaseTime) || !last.startedAt.Before(deadline):
		return Dead
	case !p.Expires.After(last.databaseTime.Add(time.Since(last.endedAt))) || !time.Now().Before(deadline):
		return Overdue
	case p.isConfirmed:
		return Confirmed
	}
	return Unconfirmed
}

// storePeers needs mu.
func (m *Member) storePeers(heartbeats []backend.Heartbeat, isFirstPoll bool) {
	previous, hasChanged := m.peers, len(heartbeats) != len(m.peers)
	m.peers = make(map[string]peer, len(heartbeats))
	for _, heartbeat := range heartbeats {
		p := previous[heartbeat.Session.Replica]
		if p.Session != heartbeat.Session || !p.Expires.Equal(heartbeat.Expires) {
			p.renewedAt, p.isConfirmed = time.Now(), !isFirstPoll
		}
		hasChanged = hasChanged || p.Session != heartbeat.Session || !slices.Equal(p.EndedTerms, heartbeat.EndedTerms)
		p.Heartbeat = heartbeat
		m.peers[heartbeat.Session.Replica] = p
	}
	if hasChanged {
		m.notifyLivenessChange()
	}
}

// publishLiveness notifies the subscribers if a peer's liveness has changed. It needs mu.
func (m *Member) publishLiveness(mustNotify bool) {
	for id, p := range m.peers {
		if liveness := m.getPeerLiveness(p); liveness != p.published {
			p.published, mustNotify = liveness, true
			m.peers[id] = p
		}
	}
	if mustNotify {
		m.notifyLivenessChange()
	}
	if m.share != nil {
		m.share.recordReplicas(m.listLeadingReplicas())
	}
}

func (m *Member) notifyLivenessChange() {
	m.forEachSubscription(func(s *Subscription) { s.livenessChanged.notify() })
}

package membership

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/worker/backoff"
)

// ErrSlow is the kind of error for a heartbeat that succeeded too late to start a session.
var ErrSlow = errors.New("which is over half the lease")

type heartbeatState struct {
	// joinCount is how many callers need a session.
	joinCount int
	// session is the last that was confirmed, and may be over.
	session *Session
	// hasLapsed says that the previous session ended while WatchShare was running.
	hasLapsed   bool
	nextAttempt *attempt
	// currentAttempt is nil between heartbeats.
	currentAttempt *attempt
	// err is that of the last heartbeat.
	err error
}

// attempt is one write of the heartbeat. done is closed once err is set.
type attempt struct {
	done chan struct{}
	err  error
}

func newAttempt() *attempt { return &attempt{done: make(chan struct{})} }

// Join keeps the heartbeat running until leave is called. leave is safe to repeat.
func (m *Member) Join() (leave func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.heartbeats.joinCount++; m.heartbeats.joinCount == 1 && m.getLiveSession() == nil {
		m.heartbeatRequested.notify()
	}
	return sync.OnceFunc(func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.heartbeats.joinCount--
	})
}

// getLiveSession needs mu.
func (m *Member) getLiveSession() *Session {
	if s := m.heartbeats.session; s != nil && !s.IsOver() {
		return s
	}
	return nil
}

// WaitForSession returns the live session, or else the error of the next heartbeat. The caller
// must have joined.
func (m *Member) WaitForSession(ctx context.Context) (*Session, error) {
	for {
		m.mu.Lock()
		session, pending := m.getLiveSession(), m.heartbeats.currentAttempt
		if pending == nil {
			pending = m.heartbeats.nextAttempt
		}
		m.mu.Unlock()
		if session != nil {
			return session, nil
		}
		if err := m.waitForAttempt(ctx, pending); err != nil {
			return nil, err
		}
	}
}

func (m *Member) waitForAttempt(ctx context.Context, pending *attempt) error {
	select {
	case <-pending.done:
		return pending.err
	case <-ctx.Done():
		return ctx.Err()
	case <-m.ctx.Done():
		return fmt.Errorf("%w: it has been closed", backend.ErrUnavailable)
	}
}

func (m *Member) runHeartbeats() {
	for epoch := int64(1); ; epoch++ {
		select {
		case <-m.heartbeatRequested:
		case <-m.ctx.Done():
			return
		}
		session := &Session{ID: backend.SessionID{Replica: m.id, Epoch: epoch}, member: m, endedTerms: map[string][]string{}}
		session.ctx, session.end = context.WithCancel(m.ctx)
		m.runSession(session)

		m.mu.Lock()
		isNeeded := m.heartbeats.joinCount > 0
		m.heartbeats.hasLapsed = isNeeded && m.share != nil
		m.mu.Unlock()
		// The next epoch frees the leases at once, so the terms first get time to stop.
		if isNeeded && backoff.Sleep(m.ctx, m.getRetryDelay()) {
			m.heartbeatRequested.notify()
		}
	}
}

func (m *Member) getRetryDelay() time.Duration { return min(RetryInterval, m.lease/10) }

// runSession writes heartbeats until the session lapses or is no longer needed.
func (m *Member) runSession(s *Session) {
	var watchdog sync.WaitGroup
	defer watchdog.Wait()
	defer s.end()
	for delay, isWatched := time.Duration(0), false; (delay <= 0 || m.heartbeatRequested.wait(s.ctx, delay)) && !s.IsOver(); {
		requestedAt := time.Now()
		switch err := m.renewSession(s); {
		case errors.Is(err, ErrSlow):
			backoff.Sleep(s.ctx, m.lease/5)
		case err != nil:
			delay = m.getRetryDelay()
		case !isWatched && !s.IsOver():
			isWatched, delay = true, m.lease/5-time.Since(requestedAt)
			watchdog.Go(func() { m.watchDeadline(s) })
		default:
			delay = m.lease/5 - time.Since(requestedAt)
		}
	}
}

// watchDeadline ends the session on time, even while a heartbeat is blocked.
func (m *Member) watchDeadline(s *Session) {
	for !s.IsOver() {
		backoff.Sleep(s.ctx, time.Until(s.validity.Load().deadline))
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.notifyLivenessChange()
}

// renewSession writes one heartbeat, or ends the session if no caller needs it.
func (m *Member) renewSession(s *Session) (err error) {
	m.mu.Lock()
	if m.heartbeats.joinCount == 0 {
		s.end()
		m.mu.Unlock()
		return nil
	}
	current := m.heartbeats.nextAttempt
	m.heartbeats.currentAttempt, m.heartbeats.nextAttempt = current, newAttempt()
	// A replica that is too slow to start a session must not be given a share.
	leadsModels := m.share != nil && s.validity.Load() != nil
	heartbeat := backend.Heartbeat{Session: s.ID, Lease: m.lease, LeadsModels: leadsModels, EndedTerms: s.listEndedTerms()}
	if time.Since(m.polls.failingSince) >= m.lease {
		err = m.polls.err // A replica that sees no changes must not lead.
	}
	m.mu.Unlock()

	var result backend.HeartbeatResult
	requestedAt := time.Now()
	if err == nil {
		result, err = m.database.WriteHeartbeat(m.ctx, heartbeat)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil {
		err = fmt.Errorf("writing the heartbeat: %w", err)
	} else {
		err = m.extendSession(s, requestedAt, result)
	}
	m.heartbeats.currentAttempt, m.heartbeats.err, current.err = nil, err, err
	close(current.done)
	return err
}

// extendSession counts from before the heartbeat, and leaves a tenth for clock drift. It needs mu.
func (m *Member) extendSession(s *Session, requestedAt time.Time, result backend.HeartbeatResult) error {
	if s.validity.Load() == nil {
		if elapsed := time.Since(requestedAt); elapsed >= m.lease/2 {
			return fmt.Errorf("writing the heartbeat took %v, %w", elapsed.Round(time.Millisecond), ErrSlow)
		}
		s.confirmedAt, s.serverID, m.heartbeats.session = time.Now(), result.ServerID, s
		if m.share != nil {
			m.heartbeatRequested.notify()
		}
	}
	// Another server may lack the release of a lease, which this session would then hold for ever.
	if result.ServerID != s.serverID {
		s.end()
	}
	if s.CheckDatabaseTime(result.Expires.Add(-m.lease)); !s.IsOver() {
		s.validity.Store(&validity{deadline: requestedAt.Add(m.lease - m.lease/10), expires: result.Expires})
	}
	return nil
}

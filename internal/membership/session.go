package membership

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/chandler-go/chandler/internal/backend"
)

// Session is a period during which this process's heartbeat has never lapsed.
type Session struct {
	ID backend.SessionID

	member *Member
	ctx    context.Context
	end    context.CancelFunc
	// validity is nil until the first heartbeat has been confirmed.
	validity atomic.Pointer[validity]

	// These need member.mu. The first two are those of the first heartbeat.
	confirmedAt time.Time
	serverID    string
	// endedTerms has, for each model, the terms whose leases could not be released.
	endedTerms map[string][]string
}

type validity struct {
	// deadline is by the monotonic clock, and expires by the database's.
	deadline, expires time.Time
}

// Context ends with the session.
func (s *Session) Context() context.Context { return s.ctx }

// IsOver reads the clock, because after a freeze a caller may run before any timer does.
func (s *Session) IsOver() bool {
	if v := s.validity.Load(); v != nil && !time.Now().Before(v.deadline) {
		s.end()
	}
	return s.ctx.Err() != nil
}

// CheckDatabaseTime ends the session if it has expired at that time, as after a clock step.
func (s *Session) CheckDatabaseTime(now time.Time) {
	if v := s.validity.Load(); v != nil && !v.expires.After(now) {
		s.end()
	}
}

// EndTerm announces, in the heartbeat, the end of a term whose lease could not be released.
func (s *Session) EndTerm(model *Subscription, termID string) {
	s.member.mu.Lock()
	defer s.member.mu.Unlock()
	if !s.IsOver() {
		s.endedTerms[model.name] = append(s.endedTerms[model.name], termID)
		s.member.heartbeatRequested.notify()
		s.member.notifyLivenessChange()
	}
}

// ForgetEndedTerms is for a model whose lease has since been written.
func (s *Session) ForgetEndedTerms(model *Subscription) {
	s.member.mu.Lock()
	defer s.member.mu.Unlock()
	delete(s.endedTerms, model.name)
}

// listEndedTerms needs member.mu.
func (s *Session) listEndedTerms() []string {
	return slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Values(s.endedTerms))...)))
}

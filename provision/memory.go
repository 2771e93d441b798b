package provision

import (
	"maps"
	"sync"
	"time"

	"github.com/chandler-go/chandler/internal/shrink"
	"github.com/chandler-go/chandler/state"
)

// memory is what is kept of one record between passes. For most it is zero, and
// is not stored.
type memory[S, O any] struct {
	inFlight inFlight
	// succeeded says that the record has been active. It is kept only while the record's
	// report does not say so, and only for a driver that is not Idempotent.
	succeeded bool
	// unreportedCall is set from the start of an Ensure until the record has a report.
	unreportedCall bool
	// postponed is set while the retry of a failed Ensure is delayed.
	postponed *postponement
	// unsaved has what a call returned, until State has stored it.
	unsaved *outputs[O]
	// toDelete is set for what must be deleted once it has no record: an orphan that
	// is being removed, or what was made for a State that has no holds or can lose them.
	toDelete *state.Record[S, O]
	// pollingSince is when Delete first said that the object is not gone.
	pollingSince time.Time
	// deleted is set from a proved deletion until a read agrees, since one that lags
	// must not make an orphan of it.
	deleted bool
	// driver is the value behind [Remember].
	driver any
}

// isZero ignores the fields that [memories] stores separately.
func (m *memory[S, O]) isZero() bool {
	return m.inFlight.failed == nil && !m.succeeded && !m.unreportedCall && m.postponed == nil && m.unsaved == nil &&
		m.pollingSince.IsZero() && !m.deleted && m.driver == nil
}

// pruneMemory forgets what has expired, and what the record's report implies.
func (p *Pass[S, O]) pruneMemory() {
	m, uptime, settle := &p.memory, time.Since(p.engine.started), p.engine.Settle
	m.unreportedCall = m.unreportedCall && p.Report.Status.Value == ""
	if m.postponed != nil && time.Until(m.postponed.until) <= 0 {
		m.postponed = nil
	}
	f := &m.inFlight
	f.firstHolder = f.firstHolder && (uptime < settle || p.isOnlyHeld())
	if f.creation.removeAfter <= uptime {
		f.creation = creation{}
	}
	if f.failed == nil {
		return
	}
	if maps.DeleteFunc(f.failed, func(_ Part, at time.Time) bool { return time.Since(at) >= settle }); len(f.failed) == 0 {
		f.failed = nil
	}
}

// inFlight knows of the writes that may still take effect, or be invisible.
type inFlight struct {
	// firstHolder says that nobody held the record before this process did.
	firstHolder bool
	// failed has the end of each part's last write of unknown outcome. The empty
	// part stands for the whole record.
	failed   map[Part]time.Time
	creation creation
}

func (f *inFlight) recordFailure(part Part) {
	if f.failed == nil {
		f.failed = map[Part]time.Time{}
	}
	f.failed[""], f.failed[part] = time.Now(), time.Now()
}

// memories is safe for concurrent use.
type memories[S, O any] struct {
	mu      sync.Mutex
	records shrink.Map[state.UID, *memory[S, O]]
	// These fields are stored separately, since every new record may have them.
	toDelete     shrink.Map[state.UID, *state.Record[S, O]]
	firstHolders shrink.Map[state.UID, bool]
	creations    shrink.Map[state.UID, creation]
}

func (m *memories[S, O]) get(uid state.UID) (kept memory[S, O]) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if stored := m.records.Get(uid); stored != nil {
		kept = *stored
	}
	kept.toDelete, kept.inFlight.firstHolder, kept.inFlight.creation = m.toDelete.Get(uid), m.firstHolders.Get(uid), m.creations.Get(uid)
	return kept
}

func (m *memories[S, O]) put(uid state.UID, kept memory[S, O]) {
	var stored *memory[S, O]
	if !kept.isZero() {
		stored = new(kept)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	setUnlessZero(&m.records, uid, stored)
	setUnlessZero(&m.toDelete, uid, kept.toDelete)
	setUnlessZero(&m.firstHolders, uid, kept.inFlight.firstHolder)
	setUnlessZero(&m.creations, uid, kept.inFlight.creation)
}

func setUnlessZero[V comparable](m *shrink.Map[state.UID, V], uid state.UID, value V) {
	if value == *new(V) {
		m.Delete(uid)
	} else {
		m.Set(uid, value)
	}
}

package rules

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/chandler-go/chandler/internal/shrink"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/db"
)

// statusTracker aggregates the committed statuses of resources, so that a report costs the same
// however many siblings its resource has, and however many users. It is not an index, because
// a status depends on several tables: the hooks update it. A live resource has no entry, and
// nor does one that is only counted.
type statusTracker struct {
	entries shrink.Map[state.UID, statusEntry]
	// counts has the number of resources of each kind and status, other than live ones.
	counts map[kindStatus]int
	// children has the entries that a resource owns, by severity.
	children db.Groups[ownerStatus, state.UID, bool]
	// components has an element for each composition with a child that is not ready.
	components map[state.UID]componentCounts
	// waitingUsers has, for each need, the resources that need it and have not converged.
	waitingUsers db.Groups[state.UID, state.UID, bool]
}

type statusEntry struct {
	row *Resource
	// value is that of [Resources.GetStatus].
	value state.StatusValue
	// isUnconfirmed says that the report of the resource, or of a component, is stale.
	isUnconverged, isUnready, isUnconfirmed bool
	isOwnedByResource                       bool
}

type kindStatus struct {
	kind  string
	value state.StatusValue
}

type ownerStatus struct {
	owner state.UID
	value state.StatusValue
}

type componentCounts struct{ unready, unconfirmed int }

func newStatusTracker() statusTracker {
	return statusTracker{
		counts: map[kindStatus]int{}, components: map[state.UID]componentCounts{},
		children: db.Groups[ownerStatus, state.UID, bool]{}, waitingUsers: db.Groups[state.UID, state.UID, bool]{},
	}
}

// isNewAndUnlinked reports whether r has had no report, and has neither an owner nor a need. An
// index counts such a resource as waiting, so a backlog of them needs no entries.
func (r *Resource) isNewAndUnlinked() bool {
	return r != nil && r.Report == nil && r.Owner == "" && len(r.Needs) == 0
}

// addIfNew adds delta to the count of waiting resources if r is new and unlinked. r may be nil.
func (s *statusTracker) addIfNew(r *Resource, delta int) {
	if r.isNewAndUnlinked() {
		s.counts[kindStatus{r.Kind, state.StatusWaiting}] += delta
	}
}

// computeEntry returns the zero entry for a resource that is live, only counted or nil.
func (t *Resources) computeEntry(r *Resource) statusEntry {
	if r == nil {
		return statusEntry{}
	}
	value := t.getOwnValue(r)
	entry := statusEntry{row: r, isUnconverged: value != state.StatusActive || r.Life != state.Alive}
	if r.RemovalPending {
		value = SelectWorse(state.StatusWaiting, value)
	}
	if len(t.tracker.children) > 0 {
		if worst := t.tracker.findWorstValue(r.UID); worst != "" {
			value = SelectWorse(value, worst)
		}
	}
	if value == state.StatusActive || value == state.StatusWaiting && r.isNewAndUnlinked() && t.tracker.waitingUsers[r.UID] == nil {
		return statusEntry{}
	}
	components := t.tracker.components[r.UID]
	entry.value, entry.isUnready = value, entry.isUnconverged || components.unready > 0
	entry.isUnconfirmed = r.Composed && (components.unconfirmed > 0 || t.Role.IsStale(r.UID))
	entry.isOwnedByResource = r.Owner != "" && t.Get(r.Owner) != nil
	return entry
}

// addEntry adds entry to the aggregates if delta is 1, and removes it if delta is -1.
func (s *statusTracker) addEntry(entry statusEntry, delta int) {
	r := entry.row
	if r == nil {
		return
	}
	s.counts[kindStatus{r.Kind, entry.value}] += delta
	s.addIfNew(r, -delta) // The entry replaces the index's count.
	if entry.isOwnedByResource {
		setMembership(s.children, ownerStatus{r.Owner, SelectWorse(state.StatusWaiting, entry.value)}, r.UID, delta > 0)
	}
	if entry.isUnready && r.isComponent() {
		counts := s.components[r.Owner]
		if counts.unready += delta; entry.isUnconfirmed {
			counts.unconfirmed += delta
		}
		if s.components[r.Owner] = counts; counts.unready == 0 {
			delete(s.components, r.Owner)
		}
	}
	if entry.isUnconverged {
		for _, need := range r.Needs {
			setMembership(s.waitingUsers, need, r.UID, delta > 0)
		}
	}
}

func setMembership[G comparable](groups db.Groups[G, state.UID, bool], group G, uid state.UID, isMember bool) {
	if isMember {
		groups.Set(group, uid, true)
	} else {
		groups.Remove(group, uid, true)
	}
}

// hasSameAggregates reports whether replacing e by other changes nothing but the entry.
func (e statusEntry) hasSameAggregates(other statusEntry) bool {
	a, b := e.row, other.row
	e.row, other.row = nil, nil
	return e == other && (a == b || a.Owner == b.Owner && a.isComponent() == b.isComponent() &&
		a.isNewAndUnlinked() == b.isNewAndUnlinked() && slices.Equal(a.Needs, b.Needs))
}

// trackStatus updates the entry of uid, and wakes what waited for the resource.
func (t *Resources) trackStatus(uid state.UID) {
	r := t.Get(uid)
	previous, next := t.tracker.entries.Get(uid), t.computeEntry(r)
	if next.row == nil {
		t.tracker.entries.Delete(uid)
	} else {
		t.tracker.entries.Set(uid, next)
	}
	if previous.hasSameAggregates(next) {
		return
	}
	t.tracker.addEntry(previous, -1)
	t.tracker.addEntry(next, 1)
	if next.isUnconverged {
		t.trackNewNeeds(r)
	}
	if previous.isUnconfirmed && t.tracker.components[previous.row.Owner].unconfirmed == 0 {
		t.NotifyProvisioner(t.Role, t.Get(previous.row.Owner))
	}
	if r == nil || previous.isUnready == next.isUnready {
		return
	}
	t.notifyWaitingUsers(uid, !next.isUnready)
	if apps := &t.model.Applications; r.Required && !next.isUnready {
		apps.NotifyProvisioner(apps.Units, apps.Get(r.Owner))
	} else if r.IsRead && !next.isUnready {
		t.NotifyProvisioner(t.Role, t.Get(r.Owner))
	}
}

// trackNewNeeds gives each need of r an entry, whose deletion will wake r.
func (t *Resources) trackNewNeeds(r *Resource) {
	for _, uid := range r.Needs {
		if t.Get(uid).isNewAndUnlinked() && t.tracker.entries.Get(uid).row == nil {
			t.trackStatus(uid)
		}
	}
}

// notifyWaitingUsers is for a need whose readiness has changed.
func (t *Resources) notifyWaitingUsers(need state.UID, isReady bool) {
	if t.tracker.waitingUsers[need] == nil {
		return
	}
	// A notification updates the set.
	for _, uid := range slices.Collect(maps.Keys(t.tracker.waitingUsers[need])) {
		user := t.Get(uid)
		if t.NotifyStatus(user); isReady {
			t.NotifyProvisioner(t.Role, user)
		}
	}
}

// findWorstValue returns the worst status among the children of owner that are not live, if any.
func (s *statusTracker) findWorstValue(owner state.UID) state.StatusValue {
	for _, value := range slices.Backward(severities[1:]) {
		if s.children[ownerStatus{owner, value}] != nil {
			return value
		}
	}
	return ""
}

// findWorstChild returns a child with the worst status, or nil if all are live. It prefers one
// that waits for no need. It compares only a sample of many, to bound the cost.
func (s *statusTracker) findWorstChild(owner state.UID) (worst *Resource) {
	const sampleSize = 64
	countAwaited := func(r *Resource) (count int) {
		for _, need := range r.Needs {
			if s.entries.Get(need).isUnready {
				count++
			}
		}
		return count
	}
	count := 0
	for uid := range s.children[ownerStatus{owner, s.findWorstValue(owner)}] {
		r := s.entries.Get(uid).row
		if worst == nil || cmp.Or(cmp.Compare(countAwaited(r), countAwaited(worst)), cmp.Compare(r.Kind, worst.Kind), cmp.Compare(r.Name, worst.Name)) < 0 {
			worst = r
		}
		if count++; count == sampleSize {
			break
		}
	}
	return worst
}

// CountByStatus returns the number of resources of each kind and status, without a scan.
func (t *Resources) CountByStatus() map[string]map[state.StatusValue]int {
	counts, liveCounts := db.Groups[string, state.StatusValue, int]{}, t.CountByNamespace()
	for key, count := range t.tracker.counts {
		if liveCounts[key.kind] -= count; count > 0 {
			counts.Set(key.kind, key.value, count)
		}
	}
	for kind, count := range liveCounts {
		if count > 0 {
			counts.Set(kind, state.StatusActive, count)
		}
	}
	return counts
}

// TrackLoaded fills the tracker from rows that were loaded without their hooks, and rejects a
// cycle among them. Nothing else may use the database yet.
func (t *Resources) TrackLoaded() error {
	var linked []state.UID
	for uid, r := range t.All() {
		if t.Get(r.Owner) != nil {
			linked = append(linked, uid)
		}
	}
	if err := t.model.Engine.CheckCycles(linked...); err != nil {
		return fmt.Errorf("corrupt: %w", err)
	}
	for _, r := range t.All() {
		t.NotifyStatus(r)
	}
	return nil
}

package membership

import (
	"cmp"
	"context"
	"hash/fnv"
	"io"
	"slices"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/backend"
)

// relistInterval is how late WatchShare finds a model that an earlier release has created.
const relistInterval = time.Minute

// shareEvents is what the poll has found since WatchShare last looked. It needs Member.mu.
type shareEvents struct {
	changed signal
	// exists has the models that have been written or dropped.
	exists       map[string]bool
	needsListing bool
	// replicas has the sorted IDs of those that share the models.
	replicas []string
}

func (e *shareEvents) recordPositions(positions map[string]backend.Position, hasGap bool) {
	for name, position := range positions {
		e.exists[name] = position.Revision > 0
	}
	if e.needsListing = e.needsListing || hasGap; len(positions) > 0 || hasGap {
		e.changed.notify()
	}
}

func (e *shareEvents) recordReplicas(replicas []string, isReliable bool) {
	if isReliable && !slices.Equal(replicas, e.replicas) {
		e.replicas = replicas
		e.changed.notify()
	}
}

// listLeadingReplicas is not reliable during an outage or just after one, when the first replica
// to recover would otherwise load every model. It needs mu.
func (m *Member) listLeadingReplicas() (replicas []string, isReliable bool) {
	session := m.getLiveSession()
	if session == nil || m.heartbeats.hasLapsed && time.Since(session.confirmedAt) < m.lease/2 {
		return nil, false
	}
	for id, p := range m.peers {
		if p.LeadsModels && p.published != Dead {
			replicas = append(replicas, id)
		}
	}
	slices.Sort(replicas)
	return replicas, true
}

// WatchShare calls update with the models that this replica should lead, and again whenever
// they change. It returns nil when ctx ends, and an error if the tables get a newer format.
// It retries other failures, and passes the latest, or nil, to recordError. Only one call may run at a time.
func (m *Member) WatchShare(ctx context.Context, update func(names map[string]bool), recordError func(error)) error {
	events := &shareEvents{changed: newSignal(), exists: map[string]bool{}, needsListing: true}
	defer m.Join()()
	m.setShare(events)
	defer m.leaveShare(ctx)

	assignment := assignment{self: hashString(m.id), all: map[string]uint64{}, share: map[string]bool{}}
	var listedAt time.Time
	var listingErr error
	for events.changed.wait(ctx, RetryInterval) {
		m.mu.Lock()
		exists, replicas, pollErr := events.exists, events.replicas, m.polls.err
		// A listing must follow a poll, so that the feed has every later change.
		needsListing := len(replicas) > 0 && pollErr == nil && (events.needsListing || time.Since(listedAt) >= relistInterval)
		events.exists, events.needsListing = map[string]bool{}, events.needsListing && !needsListing
		heartbeatErr := m.heartbeats.err
		m.mu.Unlock()
		if errors.Is(pollErr, errors.NotSupported) {
			return pollErr
		}

		if needsListing {
			var names []string
			if names, listingErr = m.database.ListNames(ctx); listingErr == nil {
				listedAt, exists = time.Now(), assignment.compareListing(names)
			} else {
				listedAt = time.Now().Add(time.Second - relistInterval)
			}
		}
		if ctx.Err() == nil {
			recordError(cmp.Or(listingErr, heartbeatErr))
		}
		if assignment.apply(replicas, exists) {
			update(assignment.share)
		}
	}
	return nil
}

func (m *Member) setShare(events *shareEvents) (next *attempt, hasSession bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.share = events
	m.heartbeatRequested.notify()
	return m.heartbeats.nextAttempt, m.getLiveSession() != nil
}

// leaveShare lets the other replicas take over without waiting for the heartbeat to expire.
func (m *Member) leaveShare(ctx context.Context) {
	if next, hasSession := m.setShare(nil); hasSession {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), min(m.lease, 5*time.Second))
		defer cancel()
		_ = m.waitForAttempt(ctx, next) // If it fails, the heartbeat expires.
	}
}

// assignment gives each model to the replica with the highest score for it: rendezvous hashing.
// So when a replica comes or goes, only the models that it gains or loses move.
type assignment struct {
	self     uint64
	replicas []uint64
	// all has the hash of each model's name.
	all   map[string]uint64
	share map[string]bool
}

// compareListing returns the changes that make names the only models.
func (a *assignment) compareListing(names []string) (exists map[string]bool) {
	exists = make(map[string]bool, len(names))
	for name := range a.all {
		exists[name] = false
	}
	for _, name := range names {
		exists[name] = true
	}
	return exists
}

// apply reports whether the share has changed.
func (a *assignment) apply(replicaIDs []string, exists map[string]bool) (hasChanged bool) {
	replicas := make([]uint64, len(replicaIDs))
	for i, id := range replicaIDs {
		replicas[i] = hashString(id)
	}
	for name, isPresent := range exists {
		if isPresent {
			a.all[name] = hashString(name)
		} else {
			delete(a.all, name)
		}
	}
	reassign := func(name string) {
		hash, isPresent := a.all[name]
		if isOwned := isPresent && a.ownsModel(hash); isOwned && !a.share[name] {
			a.share[name], hasChanged = true, true
		} else if !isOwned && a.share[name] {
			delete(a.share, name)
			hasChanged = true
		}
	}
	if !slices.Equal(replicas, a.replicas) {
		a.replicas = replicas
		for name := range a.all {
			reassign(name)
		}
	}
	for name := range exists {
		reassign(name)
	}
	return hasChanged
}

func (a *assignment) ownsModel(model uint64) bool {
	score := mixBits(model ^ a.self)
	return slices.Contains(a.replicas, a.self) && !slices.ContainsFunc(a.replicas, func(other uint64) bool { return mixBits(model^other) > score })
}

// hashString and mixBits must give the same results in every release, since replicas of two
// releases must agree on each model's owner.
func hashString(s string) uint64 {
	hash := fnv.New64a()
	_, _ = io.WriteString(hash, s) // A hash never fails.
	return mixBits(hash.Sum64())
}

// mixBits is the finalizer of SplitMix64.
func mixBits(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

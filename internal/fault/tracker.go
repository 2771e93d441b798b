package fault

import (
	"maps"
	"slices"
	"sync"
)

// TB is the part of testing.TB that a [Tracker] uses.
type TB interface {
	Cleanup(func())
	Errorf(format string, args ...any)
}

// Tracker fails a test for each injected fault that never fired, because such a test
// has not exercised the code that handles the fault. The zero value tracks nothing.
type Tracker struct {
	mu sync.Mutex
	// unfired has each fault's description. It is nil until RequireFaultsFire is called.
	unfired    map[int]string
	faultCount int
}

// RequireFaultsFire makes t fail, at its clean-up, for each fault that is tracked after
// this call and has not fired by then.
func (tracker *Tracker) RequireFaultsFire(t TB) {
	tracker.mu.Lock()
	defer tracker.mu.Unlock()
	tracker.unfired = map[int]string{}
	t.Cleanup(func() {
		tracker.mu.Lock()
		defer tracker.mu.Unlock()
		for _, id := range slices.Sorted(maps.Keys(tracker.unfired)) {
			t.Errorf("injected fault %d of %d never fired: %s", id, tracker.faultCount, tracker.unfired[id])
		}
	})
}

// Track records an injected fault. Call markFired each time that the fault affects a call.
func (tracker *Tracker) Track(description string) (markFired func()) {
	tracker.mu.Lock()
	defer tracker.mu.Unlock()
	if tracker.unfired == nil {
		return func() {}
	}
	tracker.faultCount++
	id := tracker.faultCount
	tracker.unfired[id] = description
	return func() {
		tracker.mu.Lock()
		defer tracker.mu.Unlock()
		delete(tracker.unfired, id)
	}
}

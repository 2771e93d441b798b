package reconcile

import (
	"time"

	"github.com/chandler-go/chandler/worker/internal/queue"
)

// This file lets a call release its slot while it waits. See package slot.

const (
	// maxSuspended limits the calls that have released their slots.
	maxSuspended = 2048
	// stallThreshold is how long a call may be suspended before no other call may release its
	// slot. Otherwise an outage of what they wait for would let thousands of results accumulate.
	stallThreshold = time.Second
	// maxReacquireWait bounds the age of what a call has read, and the timeout that it has used up.
	maxReacquireWait = 250 * time.Millisecond
)

func (s *slots[K]) canSuspend() bool {
	earliest := s.suspended.Front()
	return earliest == nil || s.suspended.Len() < maxSuspended && time.Since(earliest.Value.(*runner[K]).suspendedAt) < stallThreshold
}

// resumeWaiters gives free slots to waiting calls, which precede queued keys of their priority. It needs mu.
func (l *Loop[K]) resumeWaiters() {
	for l.slots.free() > 0 {
		waiters := &l.slots.liveWaiters
		if waiters.Len() == 0 && !l.queue.HasLiveChange() {
			waiters = &l.slots.backgroundWaiters
		}
		if waiters.Len() == 0 {
			return
		}
		r := waiters.Remove(waiters.Front()).(*runner[K])
		l.slots.release(r)
		l.slots.acquire(r)
		r.granted <- struct{}{}
	}
}

// Release implements slot.Slot.
func (r *runner[K]) Release() {
	l := r.loop
	l.mu.Lock()
	defer l.unlock()
	// The limits on retries count slots, so a failing key keeps its own.
	if r.hasSlot && r.failures == 0 && l.slots.canSuspend() {
		l.slots.release(r)
		r.suspension, r.suspendedAt = l.slots.suspended.PushBack(r), time.Now()
	}
}

// Reacquire implements slot.Slot.
func (r *runner[K]) Reacquire() bool {
	l := r.loop
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.suspension == nil || r.mustRequeue {
		return !r.mustRequeue // A call that was not suspended continues, even if it is overdue.
	}
	waiters := &l.slots.liveWaiters
	if r.reason != queue.Changed {
		waiters = &l.slots.backgroundWaiters
	}
	if r.granted == nil {
		r.granted = make(chan struct{}, 1)
	}
	element := waiters.PushBack(r)
	if l.resumeWaiters(); !r.hasSlot {
		r.waitForSlot()
		waiters.Remove(element) // It does nothing if the slot was granted.
	}
	if len(r.granted) > 0 {
		<-r.granted
	}
	r.mustRequeue = !r.hasSlot
	return r.hasSlot
}

// waitForSlot needs mu, and releases it while it waits.
func (r *runner[K]) waitForSlot() {
	l, wait := r.loop, maxReacquireWait
	if l.config.Timeout > 0 {
		wait = min(wait, (l.config.Timeout-time.Since(r.started))/10)
	}
	l.mu.Unlock()
	defer l.mu.Lock()
	if r.waitTimer == nil {
		r.waitTimer = time.NewTimer(wait)
	} else {
		r.waitTimer.Reset(wait)
	}
	defer r.waitTimer.Stop()
	select {
	case <-r.granted:
	case <-r.waitTimer.C:
	case <-l.ctx.Done():
	}
}

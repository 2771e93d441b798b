// Package slot lets a call of a reconcile loop wait without occupying one of the loop's slots.
package slot

import "context"

// Slot is a call's share of its loop's Concurrency. Only the goroutine of that call may use it.
type Slot interface {
	// Release frees the slot for another key. The call keeps its own key and its timeout. Release
	// does nothing if the key is failing, or if the loop has too many calls without a slot.
	Release()
	// Reacquire reports whether the call has a slot, and waits briefly for one if it has none. If the
	// result is false it stays so, and the call must return. Unless it fails, the loop then makes another call for
	// the key, before those for the other keys of its priority.
	Reacquire() bool
}

// ContextKey finds the Slot in the context of a call.
type ContextKey struct{}

// FromContext returns the slot of the call that was given ctx, or else [Fixed].
func FromContext(ctx context.Context) Slot {
	if found, ok := ctx.Value(ContextKey{}).(Slot); ok {
		return found
	}
	return Fixed{}
}

// Fixed is a Slot that is never released.
type Fixed struct{}

// Release does nothing.
func (Fixed) Release() {}

// Reacquire returns true.
func (Fixed) Reacquire() bool { return true }

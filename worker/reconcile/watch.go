package reconcile

import "context"

// Watch lists every key, says Synced, then reports changes until ctx ends or it fails.
// It may report changes while it lists, and may list again without returning: each
// Synced ends a listing. A listing that stalls fails the watch: see
// [Config.ListTimeout].
//
// Subscribe to changes before listing, so that none falls in between. A listing begins
// when the watch opens, or with the first Listed after a Synced. One that is cut short
// forgets no key.
type Watch[K comparable] func(context.Context, Sink[K]) error

// Sink receives what a [Watch] sees. The zero Sink drops everything.
//
// Its methods are safe from any goroutine, do not block for long and never call
// back into their caller, so a watch may call them with its own locks held. The
// sink that a [Loop] gave to a watch does nothing once that watch has returned or
// stalled.
type Sink[K comparable] struct {
	funcs SinkFuncs[K]
}

// SinkFuncs are the functions behind a [Sink]. Those that are nil are skipped;
// the others must keep the promises of a Sink.
type SinkFuncs[K comparable] struct {
	Listed, Changed, Removed func(K)
	Synced                   func()
}

// NewSink returns a sink that calls funcs, to map, filter or test a watch. A key stays
// known until it is removed or is missing from a listing, so a mapping of many keys to
// one must notice when the last has gone.
func NewSink[K comparable](funcs SinkFuncs[K]) Sink[K] {
	return Sink[K]{funcs: funcs}
}

// Listed says that key exists. It is queued behind live changes.
func (s Sink[K]) Listed(key K) {
	if s.funcs.Listed != nil {
		s.funcs.Listed(key)
	}
}

// Synced ends a listing. Keys that the watch named before, and that are missing
// from this listing, are queued and forgotten.
func (s Sink[K]) Synced() {
	if s.funcs.Synced != nil {
		s.funcs.Synced()
	}
}

// Changed says that key is new or has changed. It is queued as a live change.
func (s Sink[K]) Changed(key K) {
	if s.funcs.Changed != nil {
		s.funcs.Changed(key)
	}
}

// Removed says that key is gone. It is queued as a live change, then forgotten.
func (s Sink[K]) Removed(key K) {
	if s.funcs.Removed != nil {
		s.funcs.Removed(key)
	}
}

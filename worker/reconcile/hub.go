package reconcile

import (
	"context"
	"slices"
	"sync"
)

// Hub serves watches of something that is held in memory, such as a map. Its owner
// tells it of each change, and it passes that on to the open watches. The zero value
// works. Except for Watch, its methods never block and never call a sink, so an owner
// calls them under its own lock, which keeps events in the order of the changes.
type Hub[K comparable] struct {
	mu      sync.Mutex
	watches []*hubWatch[K]
	closed  error
}

type hubEvent[K comparable] struct {
	key     K
	removed bool
}

type hubWatch[K comparable] struct {
	wake chan struct{}
	// Hub.mu guards these.
	pending []hubEvent[K]
	ended   error
}

// keptEvents bounds the buffer that a watch keeps after a burst.
const keptEvents = 1024

// Watch is a Watch over the keys that list returns. It starts to collect changes
// before it lists, so none is missed. It blocks, so call it without the owner's lock,
// and take that lock in list.
func (h *Hub[K]) Watch(ctx context.Context, sink Sink[K], list func() []K) error {
	w := &hubWatch[K]{wake: make(chan struct{}, 1)}
	if err := h.add(w); err != nil {
		return err
	}
	defer h.remove(w)

	for _, key := range list() {
		sink.Listed(key)
	}
	sink.Synced()

	var events []hubEvent[K]
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-w.wake:
		}
		h.mu.Lock()
		events, w.pending = w.pending, events[:0]
		ended := w.ended
		h.mu.Unlock()
		if ended != nil {
			return ended
		}
		for _, e := range events {
			if e.removed {
				sink.Removed(e.key)
			} else {
				sink.Changed(e.key)
			}
		}
		if cap(events) > keptEvents {
			events = nil
		}
	}
}

// Changed says that key is new or different.
func (h *Hub[K]) Changed(key K) { h.send(hubEvent[K]{key: key}) }

// Removed says that key is gone.
func (h *Hub[K]) Removed(key K) { h.send(hubEvent[K]{key: key, removed: true}) }

// Drop ends the open watches with err, which must not be nil. Events that they
// have not yet passed on are lost.
func (h *Hub[K]) Drop(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, w := range h.watches {
		w.ended = err
		w.signal()
	}
	h.watches = nil
}

// Close ends the open watches with err, and refuses later ones with it.
func (h *Hub[K]) Close(err error) {
	h.mu.Lock()
	h.closed = err
	h.mu.Unlock()
	h.Drop(err)
}

func (h *Hub[K]) send(e hubEvent[K]) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, w := range h.watches {
		w.pending = append(w.pending, e)
		w.signal()
	}
}

func (h *Hub[K]) add(w *hubWatch[K]) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed == nil {
		h.watches = append(h.watches, w)
	}
	return h.closed
}

func (h *Hub[K]) remove(w *hubWatch[K]) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.watches = slices.DeleteFunc(h.watches, func(other *hubWatch[K]) bool { return other == w })
}

func (w *hubWatch[K]) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

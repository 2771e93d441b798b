package httpserver

import (
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// handlers keeps count of the calls of a handler, which an http.Server does not
// wait for once it has closed their connections.
type handlers struct {
	mu       sync.Mutex
	deadline time.Time // zero until the server begins to stop
	closed   bool
	running  sync.WaitGroup // grows only under mu, until closed
	count    atomic.Int64   // of the calls that running counts
}

func (h *handlers) track(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !h.enter() {
			panic(http.ErrAbortHandler) // Its connection is already closed.
		}
		defer h.running.Done()
		h.count.Add(1)
		defer h.count.Add(-1)
		next.ServeHTTP(w, r)
	})
}

func (h *handlers) enter() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.closed {
		h.running.Add(1)
	}
	return !h.closed
}

// stopWithin returns the end of the grace, which starts with the first call.
func (h *handlers) stopWithin(grace time.Duration) time.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.deadline.IsZero() {
		h.deadline = time.Now().Add(grace)
	}
	return h.deadline
}

// wait lets no more calls start, and waits for the rest to return.
func (h *handlers) wait() {
	h.mu.Lock()
	h.closed = true
	h.mu.Unlock()
	h.running.Wait()
}

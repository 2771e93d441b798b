package pgstore

import (
	"fmt"
	"sync"
	"time"
)

// outageTimeout is how long the server may make no progress before waiting calls fail.
const outageTimeout = 4 * time.Second

// outageMonitor measures how long a link has waited for the server, across calls and
// connections. It is safe for concurrent use.
type outageMonitor struct {
	mu sync.Mutex
	// silentSince is zero from a successful round trip until the next request.
	silentSince time.Time
}

func (m *outageMonitor) startWaiting() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.silentSince.IsZero() {
		m.silentSince = time.Now()
	}
}

func (m *outageMonitor) recordProgress() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.silentSince.IsZero() {
		m.silentSince = time.Now()
	}
}

func (m *outageMonitor) stopWaiting() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.silentSince = time.Time{}
}

func (m *outageMonitor) checkOutage() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if silence := time.Since(m.silentSince); !m.silentSince.IsZero() && silence >= outageTimeout {
		return fmt.Errorf("%w for %v", errSilent, silence.Round(time.Second))
	}
	return nil
}

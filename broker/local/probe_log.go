//go:build linux || darwin

package local

import (
	"fmt"
	"sync"
	"time"
)

const (
	// maxProbeOutput is how many bytes of one check's output are kept.
	maxProbeOutput = 4 << 10
	// A probe that keeps failing logs probeLogBurst different outputs, and then one each
	// probeLogInterval, so that it does not displace the unit's own output.
	probeLogBurst    = 10
	probeLogInterval = time.Minute
)

// tailBuffer keeps the last maxProbeOutput bytes that are written to it.
type tailBuffer struct {
	mu   sync.Mutex
	data []byte
}

func (b *tailBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.data = append(b.data, p...)
	b.data = b.data[max(len(b.data)-maxProbeOutput, 0):]
	return len(p), nil
}

func (b *tailBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return string(b.data)
}

// probeLog writes the output of a probe's failed checks to the unit's log.
type probeLog struct {
	log  *unitLog
	kind string

	// These describe the entries since the last check that passed.
	entryCount int
	lastEntry  string
	lastTime   time.Time
}

// record takes the result of each check.
func (l *probeLog) record(err error, output string) {
	if err == nil {
		l.entryCount, l.lastEntry = 0, ""
		return
	}
	entry := fmt.Sprintf("the %s probe failed (%v), with this output:\n%s", l.kind, err, output)
	if output == "" || entry == l.lastEntry || l.entryCount >= probeLogBurst && time.Since(l.lastTime) < probeLogInterval {
		return
	}
	l.entryCount, l.lastEntry, l.lastTime = l.entryCount+1, entry, time.Now()
	l.log.writeMessage(entry)
}

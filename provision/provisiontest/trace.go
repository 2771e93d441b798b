package provisiontest

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// maxEvents bounds a trace, so that a long run takes no more memory than a short one.
const maxEvents = 8192

// trace has a run's last events. Few are ever read, so they are formatted only then.
type trace struct {
	began time.Time

	mu sync.Mutex
	// events is a ring, whose oldest is at added%maxEvents once it is full.
	events []event
	added  int
}

// event is a line of text, or else a call's effect.
type event struct {
	at   time.Duration
	text string
	call call
	err  error
}

func (t *trace) add(e event) {
	e.at = time.Since(t.began)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.added < maxEvents {
		t.events = append(t.events, e)
	} else {
		t.events[t.added%maxEvents] = e
	}
	t.added++
}

func (t *trace) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var lines strings.Builder
	if t.added > maxEvents {
		fmt.Fprintf(&lines, "(%d earlier events)\n", t.added-maxEvents)
	}
	oldest := t.added % maxEvents
	for _, e := range slices.Concat(t.events[oldest:], t.events[:oldest]) {
		if e.text == "" {
			e.text = fmt.Sprintf("%s: %v", e.call, e.err)
		}
		fmt.Fprintf(&lines, "%9.3f %s\n", e.at.Seconds(), e.text)
	}
	return lines.String()
}

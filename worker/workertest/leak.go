package workertest

import (
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
)

// leakPatience is how long goroutines get to finish after their test has.
const leakPatience = 5 * time.Second

// NoLeaks fails the test if a goroutine that is started after this call is still
// there 5s after the test and its later clean-ups have ended. Call it first.
//
// Outside a synctest bubble it sees the whole process, so it does not suit
// parallel tests. Inside one it sees only that bubble.
func NoLeaks(t testing.TB) {
	t.Helper()
	before := goroutines()
	t.Cleanup(func() {
		t.Helper()
		deadline := time.Now().Add(leakPatience)
		for pause := time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
			leaked := startedSince(before)
			if len(leaked) == 0 {
				return
			}
			if time.Now().After(deadline) {
				t.Errorf("leaked goroutines: %d\n\n%s", len(leaked), strings.Join(leaked, "\n\n"))
				return
			}
			time.Sleep(pause)
		}
	})
}

func startedSince(before map[string]string) []string {
	var stacks []string
	for id, stack := range goroutines() {
		// os/signal starts one goroutine on first use, and keeps it.
		if _, old := before[id]; !old && !strings.Contains(stack, "\ncreated by os/signal.") {
			stacks = append(stacks, stack)
		}
	}
	slices.Sort(stacks)
	return stacks
}

// header matches "goroutine 7 [chan receive (durable), synctest bubble 1]:".
var header = regexp.MustCompile(`^goroutine (\d+) (?:[^\n]*synctest bubble (\d+))?`)

// goroutines returns the stacks, by ID, of the other goroutines in the caller's
// bubble, or in none if the caller is in none.
func goroutines() map[string]string {
	stacks := strings.Split(allStacks(), "\n\n")
	self := header.FindStringSubmatch(stacks[0])
	byID := make(map[string]string, len(stacks))
	for _, stack := range stacks[1:] {
		if match := header.FindStringSubmatch(stack); match != nil && match[2] == self[2] {
			byID[match[1]] = stack
		}
	}
	return byID
}

// allStacks starts with the caller's.
func allStacks() string {
	for size := 64 << 10; ; size *= 2 {
		buffer := make([]byte, size)
		if n := runtime.Stack(buffer, true); n < size {
			return string(buffer[:n])
		}
	}
}

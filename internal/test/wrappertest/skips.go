package wrappertest

import (
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// RequireSameSkips runs a contract suite directly and through wrappers, and requires both
// runs to skip the same cases. A suite skips a case whose optional interface it cannot
// find, so a pass alone does not show that the suite follows Unwrap.
func RequireSameSkips[Harness any](t *testing.T, direct, wrapped func(*testing.T, func(*testing.T) Harness), newHarness func(*testing.T) Harness) {
	listSkips := func(name string, suite func(*testing.T, func(*testing.T) Harness)) (skipped []string) {
		var mu sync.Mutex
		t.Run(name, func(run *testing.T) {
			suite(run, func(t *testing.T) Harness {
				t.Cleanup(func() {
					mu.Lock()
					defer mu.Unlock()
					if t.Skipped() {
						skipped = append(skipped, strings.TrimPrefix(t.Name(), run.Name()))
					}
				})
				return newHarness(t)
			})
		})
		return slices.Sorted(slices.Values(skipped))
	}
	require.Equal(t, listSkips("Direct", direct), listSkips("Wrapped", wrapped))
}

package fault_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// recordingTB collects the failures of a test instead of reporting them.
type recordingTB struct {
	cleanup  func()
	failures []string
}

func (r *recordingTB) Cleanup(cleanup func()) { r.cleanup = cleanup }

func (r *recordingTB) Errorf(format string, args ...any) {
	r.failures = append(r.failures, fmt.Sprintf(format, args...))
}

func TestEachRuleThatNeverFiresFailsTheTest(t *testing.T) {
	var (
		s        service
		recorder recordingTB
	)
	s.Add(rule{Call: "untracked"})
	s.RequireFaultsFire(&recorder)
	s.Add(rule{Call: "put", Key: "cleared"})()
	s.Add(rule{Call: "put", Key: "skipped", Skip: 1})
	s.Add(rule{Call: "put", Key: "fired"})
	s.Add(rule{Call: "put", Key: "fired", Times: 1}) // The older rule shadows this one.
	for _, key := range []string{"cleared", "skipped", "fired"} {
		require.Equal(t, key == "fired", s.put(t.Context(), key) != nil)
	}

	recorder.cleanup()
	require.Equal(t, []string{
		`injected fault 1 of 4 never fired: call put, key "cleared"`,
		`injected fault 2 of 4 never fired: call put, key "skipped"`,
		`injected fault 4 of 4 never fired: call put, key "fired"`,
	}, recorder.failures)
}

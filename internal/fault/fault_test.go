package fault_test

import (
	"context"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/fault"
)

type rule = fault.Rule[string, string]

type service struct {
	fault.Injector[string, string]
	effects atomic.Int64
}

func (s *service) put(ctx context.Context, key string) error {
	_, err := s.Do(ctx, "put", key, func() (int64, error) { return s.effects.Add(1), nil })
	return err
}

func TestFailureComesBeforeAfterOrAheadOfTheEffect(t *testing.T) {
	for mode, want := range map[fault.Mode][2]int64{fault.Before: {0, 0}, fault.After: {1, 1}, fault.Late: {0, 1}} {
		synctest.Test(t, func(t *testing.T) {
			var s service
			s.Add(rule{Call: "put", Mode: mode, Err: io.EOF, Delay: time.Minute})
			require.ErrorIs(t, s.put(t.Context(), "a"), io.EOF)
			time.Sleep(time.Minute - 1)
			require.Equal(t, want[0], s.effects.Load())
			time.Sleep(time.Second)
			require.Equal(t, want[1], s.effects.Load())
		})
	}
}

func TestRuleStrikesOnlyItsCallKeyAndTurn(t *testing.T) {
	var s service
	s.Add(rule{Call: "get"})
	s.Add(rule{Call: "put", Key: "a", Skip: 1, Times: 2})
	var failed []bool
	for _, key := range []string{"b", "a", "a", "b", "a", "a"} {
		failed = append(failed, s.put(t.Context(), key) != nil)
	}
	require.Equal(t, []bool{false, false, true, false, true, false}, failed)
	require.Equal(t, 6, s.Calls("put"))
	require.Zero(t, s.Calls("get"))
}

func TestRuleForAKeyGoesFirstAndEachLastsUntilCleared(t *testing.T) {
	var s service
	clearAll := s.Add(rule{Call: "put"})
	clearOne := s.Add(rule{Call: "put", Key: "a", Err: io.EOF})
	require.ErrorIs(t, s.put(t.Context(), "a"), io.EOF)
	clearOne()
	clearOne()
	require.EqualError(t, s.put(t.Context(), "a"), "injected fault in put")
	clearAll()
	require.NoError(t, s.put(t.Context(), "a"))
}

func TestHangEndsWithItsContextAndStallDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s service
		time.AfterFunc(time.Hour, s.Add(rule{Call: "put", Key: "hung", Mode: fault.Hang}))
		time.AfterFunc(2*time.Hour, s.Add(rule{Call: "put", Key: "stalled", Mode: fault.Stall, Times: 1}))
		start := time.Now()
		put := func(key string, timeout time.Duration) error {
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			return s.put(ctx, key)
		}

		require.ErrorIs(t, put("hung", time.Second), context.DeadlineExceeded)
		require.ErrorIs(t, put("other", 0), context.DeadlineExceeded)
		require.Zero(t, s.effects.Load())
		require.NoError(t, put("hung", 9*time.Hour))
		require.Equal(t, time.Hour, time.Since(start))
		require.NoError(t, put("stalled", time.Second))
		require.Equal(t, 2*time.Hour, time.Since(start))
		require.EqualValues(t, 2, s.effects.Load())
	})
}

func TestPanicHasNoEffect(t *testing.T) {
	var s service
	s.Add(rule{Call: "put", Mode: fault.Panic, Err: io.EOF, Times: 1})
	require.PanicsWithValue(t, io.EOF, func() { _ = s.put(t.Context(), "a") })
	require.Zero(t, s.effects.Load())
	require.NoError(t, s.put(t.Context(), "a"))
}

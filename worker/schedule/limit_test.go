package schedule_test

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/internal/heaptest"
	"github.com/chandler-go/chandler/worker/schedule"
)

func TestRetriesAreLimitedByDefaultAndKeepTheirOrder(t *testing.T) {
	withQueue(t, func(t *testing.T, q *schedule.Queue[string]) {
		keys := heaptest.Keys(300)
		for _, key := range keys {
			q.Add(key)
			requireNext(t, q, key, 0)
			q.Done(key, errBoom)
		}
		start := time.Now()
		for _, want := range keys {
			key, err := q.Get(t.Context())
			require.NoError(t, err)
			require.Equal(t, want, key)
		}
		require.InDelta(t, 3, time.Since(start).Seconds(), 0.01, "the backoff, a burst of 100, then 100 a second")
	})
	require.ErrorIs(t, schedule.Config{RetryRate: math.NaN()}.Validate(), errors.NotValid)
}

// limitModel knows which keys owe a call, and which calls the limit must count.
type limitModel struct {
	*schedule.Queue[int]
	t *testing.T
	// Keys that are live or urgent must not wait for the limit. An urgent one is due
	// at its time.
	live, limited map[int]bool
	urgent        map[int]time.Time

	retriesFailed, retriesSucceeded int
}

func (m *limitModel) forget(key int) {
	delete(m.live, key)
	delete(m.limited, key)
	delete(m.urgent, key)
}

// drain calls every ready key, and requires that only retries are left.
func (m *limitModel) drain(rt *rapid.T, outcome func(key int) error) {
	for m.Len() > 0 {
		key, _ := m.Get(m.t.Context())
		err, retry := outcome(key), m.limited[key] && !m.live[key]
		m.forget(key)
		switch {
		case backoff.IsUrgent(err):
			m.urgent[key] = time.Now().Add(time.Second)
		case err != nil:
			m.limited[key] = true
		}
		if retry && err != nil {
			m.retriesFailed++
		} else if retry {
			m.retriesSucceeded++
		}
		m.Done(key, err)
	}
	assert.Empty(rt, m.live)
	for key, due := range m.urgent {
		assert.True(rt, due.After(time.Now()), "urgent key %d was held", key)
	}
}

func TestLimitBoundsFailuresAndLosesNoKey(t *testing.T) {
	// The first keys always fail, so that more than a few do.
	const keys, broken = 60, 15
	rapid.Check(t, func(rt *rapid.T) {
		rate := rapid.IntRange(2, 8).Draw(rt, "rate")
		ops := rapid.SliceOfN(rapid.SampledFrom([]string{"sleep", "add", "fail", "fail", "urgent", "repair", "cancel", "addAfter"}), 100, 100).Draw(rt, "ops")
		targets := rapid.SliceOfN(rapid.IntRange(broken, keys-1), 100, 100).Draw(rt, "keys")

		synctest.Test(t, func(t *testing.T) {
			everySecond := backoff.Policy{Min: time.Second, Max: time.Second, Jitter: backoff.NoJitter}
			m := &limitModel{
				Queue: schedule.NewQueue[int](schedule.Config{Backoff: everySecond, RetryRate: float64(rate)}),
				t:     t, live: map[int]bool{}, limited: map[int]bool{}, urgent: map[int]time.Time{},
			}
			defer m.Close()
			start, results := time.Now(), map[int]error{}
			for key := range keys {
				m.Add(key)
				m.live[key], results[key] = true, errBoom
			}
			for i, op := range ops {
				m.drain(rt, func(key int) error { return results[key] })
				allowed := float64(rate)*(1+time.Since(start).Seconds()) + float64(m.retriesSucceeded)
				assert.LessOrEqual(rt, float64(m.retriesFailed), allowed)
				switch key := targets[i]; op {
				case "sleep":
					time.Sleep(700 * time.Millisecond)
				case "add":
					m.Add(key)
					m.live[key] = true
				case "addAfter":
					m.AddAfter(key, 300*time.Millisecond)
				case "cancel":
					m.Cancel(key)
					m.forget(key)
				default:
					results[key] = map[string]error{"fail": errBoom, "urgent": backoff.Urgent(errBoom)}[op]
				}
			}
			time.Sleep(time.Second)
			m.drain(rt, func(int) error { return nil })
			assert.Empty(rt, m.limited, "retries that succeed are not limited")
		})
	})
}

package schedule_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/schedule"
)

// step is one call of the queue, or a sleep.
type step struct {
	Op         string
	Key        int
	Delay      time.Duration
	Fail       bool
	Permanent  bool
	RetryAfter time.Duration
}

func (s step) err() error {
	if !s.Fail {
		return nil
	}
	err := backoff.After(errBoom, s.RetryAfter)
	if s.Permanent {
		return backoff.Permanent(err)
	}
	return err
}

// modelKey is the plainest account of one key.
type modelKey struct {
	dirty, processing, cancelled bool
	rank                         int // of a ready key, or of a delay among those that end together
	due, notBefore               time.Time
	failures                     int
}

type model struct {
	policy backoff.Policy
	keys   []modelKey
	rank   int
}

func (m *model) addAt(k *modelKey, at time.Time) {
	if !k.processing && at.Before(k.notBefore) {
		at = k.notBefore
	}
	switch {
	case k.dirty:
	case !at.After(time.Now()):
		m.rank++
		k.dirty, k.rank, k.due = true, m.rank, time.Time{}
	case k.due.IsZero() || at.Before(k.due):
		m.rank++
		k.due, k.rank = at, m.rank
	}
}

func (m *model) done(k *modelKey, s step) {
	if !k.processing {
		return
	}
	was, now := *k, time.Now()
	*k = modelKey{due: was.due, rank: was.rank}
	if s.Fail && !was.cancelled {
		k.failures, k.notBefore = was.failures+1, now.Add(s.RetryAfter)
		if !k.due.IsZero() && k.due.Before(k.notBefore) {
			k.due = time.Time{}
			m.addAt(k, k.notBefore)
		}
		if !s.Permanent {
			m.addAt(k, now.Add(m.policy.Delay(k.failures)))
		}
	}
	if was.dirty {
		m.addAt(k, now)
	}
}

func (m *model) sleep(d time.Duration) {
	for range d / time.Second {
		time.Sleep(time.Second)
		var due []*modelKey
		for i := range m.keys {
			if k := &m.keys[i]; k.due.Equal(time.Now()) {
				due = append(due, k)
			}
		}
		slices.SortFunc(due, func(a, b *modelKey) int { return a.rank - b.rank })
		for _, k := range due {
			m.addAt(k, time.Now())
		}
	}
	synctest.Wait()
}

func (m *model) ready() (count, firstRank int) {
	firstRank = m.rank
	for _, k := range m.keys {
		if k.dirty && !k.processing {
			count, firstRank = count+1, min(firstRank, k.rank)
		}
	}
	return count, firstRank
}

func (m *model) get(q *schedule.Queue[int]) error {
	count, firstRank := m.ready()
	if count == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Nanosecond)
	defer cancel()
	key, err := q.Get(ctx)
	if err != nil {
		return err
	}
	k := &m.keys[key]
	if !k.dirty || k.processing || k.rank != firstRank {
		return fmt.Errorf("got key %d (%+v), want rank %d", key, *k, firstRank)
	}
	k.dirty, k.processing = false, true
	return nil
}

func (m *model) check(steps []step) error {
	q := schedule.NewQueue[int](schedule.Config{Backoff: m.policy})
	defer q.Close()
	for i, s := range steps {
		switch k := &m.keys[s.Key]; s.Op {
		case "add":
			q.Add(s.Key)
			m.addAt(k, time.Now())
		case "addAfter":
			q.AddAfter(s.Key, s.Delay)
			m.addAt(k, time.Now().Add(s.Delay))
		case "cancel":
			q.Cancel(s.Key)
			*k = modelKey{processing: k.processing, cancelled: k.processing}
		case "done":
			q.Done(s.Key, s.err())
			m.done(k, s)
		case "sleep":
			m.sleep(s.Delay)
		case "get":
			if err := m.get(q); err != nil {
				return fmt.Errorf("step %d: %w", i, err)
			}
			// Len would make up for a timer that failed to fire.
			continue
		}
		if want, _ := m.ready(); s.Op != "sleep" && q.Len() != want {
			return fmt.Errorf("step %d: %d keys are ready, want %d", i, q.Len(), want)
		}
	}
	return nil
}

func TestQueueAgreesWithItsModel(t *testing.T) {
	seconds := func(least, most int) *rapid.Generator[time.Duration] {
		return rapid.Map(rapid.IntRange(least, most), func(n int) time.Duration { return time.Duration(n) * time.Second })
	}
	ops := []string{"get", "done", "add", "addAfter", "sleep", "get", "done", "addAfter", "cancel"}
	rapid.Check(t, func(rt *rapid.T) {
		m := &model{policy: exact, keys: make([]modelKey, rapid.SampledFrom([]int{1, 3, 30}).Draw(rt, "keys"))}
		m.policy.Immediate = rapid.IntRange(0, 1).Draw(rt, "immediate")
		steps := rapid.SliceOfN(rapid.Custom(func(rt *rapid.T) step {
			return step{
				Op:         rapid.SampledFrom(ops).Draw(rt, "op"),
				Key:        rapid.IntRange(0, len(m.keys)-1).Draw(rt, "key"),
				Delay:      seconds(-1, 12).Draw(rt, "delay"),
				Fail:       rapid.IntRange(0, 3).Draw(rt, "fail") < 3,
				Permanent:  rapid.IntRange(0, 3).Draw(rt, "permanent") == 3,
				RetryAfter: seconds(0, 6).Draw(rt, "retry after"),
			}
		}), 100, 300).Draw(rt, "steps")

		var err error
		synctest.Test(t, func(*testing.T) { err = m.check(steps) })
		if err != nil {
			rt.Fatal(err)
		}
	})
}

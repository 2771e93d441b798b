package queue

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestTableAgreesWithAMapAsItGrowsAndShrinks(t *testing.T) {
	const keys = 300
	rapid.Check(t, func(t *rapid.T) {
		q := New[int](Config{})
		model := map[int]*entry[int]{}
		for range rapid.IntRange(1, 12).Draw(t, "runs") {
			insert := rapid.Bool().Draw(t, "insert")
			for key := rapid.IntRange(0, keys).Draw(t, "from"); key < keys; key++ {
				if e := model[key]; insert && e == nil {
					model[key] = q.entry(key)
				} else if insert {
					require.Same(t, e, q.entry(key))
				} else if e != nil {
					q.dropIfIdle(e)
					delete(model, key)
				}
			}
			require.Equal(t, len(model), q.entries.count)
			require.LessOrEqual(t, len(q.entries.buckets), max(minBuckets, maxBucketsPerKey*len(model)))
			for key := range keys {
				found, _ := q.entries.find(key)
				require.True(t, model[key] == found, "key %d", key)
			}
		}
	})
}

func TestKeyThatDiffersFromItselfCanBeDeleted(t *testing.T) {
	q := New[float64](Config{})
	nan := q.entry(math.NaN())
	for i := range 100 {
		q.entry(float64(i))
	}
	q.dropIfIdle(nan)
	require.Equal(t, 100, q.entries.count)
}

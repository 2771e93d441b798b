package shrink

import (
	"maps"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestMapAgreesWithAPlainOneAsItGrowsAndShrinks(t *testing.T) {
	const keys = 2 * small
	rapid.Check(t, func(t *rapid.T) {
		var m Map[int, *int]
		model := map[int]*int{}
		for range rapid.IntRange(1, 12).Draw(t, "runs") {
			insert := rapid.Bool().Draw(t, "insert")
			for key := rapid.IntRange(0, keys).Draw(t, "from"); key < keys; key++ {
				if insert {
					model[key] = new(key)
					m.Set(key, model[key])
				} else {
					delete(model, key)
					m.Delete(key)
				}
			}
			require.Equal(t, len(model), m.Len())
			require.LessOrEqual(t, m.peak, max(small, slack*len(model)))
			require.True(t, maps.Equal(model, maps.Collect(m.All())))
			for key := range keys {
				if model[key] != m.Get(key) {
					t.Fatalf("key %d has the wrong value", key)
				}
			}
		}
	})
}

func TestLoopThatDeletesItsKeysSeesEachOnce(t *testing.T) {
	var m Map[int, *int]
	for key := range 20 * small {
		m.Set(key, new(key))
	}
	seen := 0
	for key := range m.All() {
		m.Delete(key)
		seen++
	}
	require.Equal(t, 20*small, seen)
	require.Zero(t, m.Len())
}

func TestKeyThatDiffersFromItselfIsNotKept(t *testing.T) {
	var m Map[float64, *int]
	require.False(t, m.Set(math.NaN(), new(0)))
	require.True(t, m.Set(1, new(0)))
	require.Equal(t, 1, m.Len())
}

func TestSliceKeepsItsElementsInLessRoom(t *testing.T) {
	s := Slice(append(make([]int, 0, 2*small), 1, 2))
	require.Equal(t, []int{1, 2}, s)
	require.LessOrEqual(t, cap(s), small)
}

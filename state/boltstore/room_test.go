package boltstore

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/backend"
)

// A record that changes size leaves gaps that its next version may not fit.
func TestPagesStayWithinTheReserve(t *testing.T) {
	for _, shape := range []struct{ records, size int }{{1, 100}, {1, 200_000}, {3, 70_000}, {20, 5000}, {300, 900}} {
		t.Run(fmt.Sprintf("%d records of %d bytes", shape.records, shape.size), func(t *testing.T) {
			b, _ := mustLoad(t, newPath(t))
			defer func() { require.NoError(t, b.Close()) }()
			random, peak := seeded(6), int64(0)
			for n := range 400 {
				var changes []backend.Record
				for id := range shape.records {
					if n%50 == 0 || random.IntN(shape.records) == 0 {
						changes = append(changes, newRecord(random, id, shape.size-random.IntN(shape.size/4)))
					}
				}
				commit(t, b, changes...)
				commit(t, b, newRecord(random, -1, random.IntN(3000)))
				peak = max(peak, b.live)
			}
			require.LessOrEqual(t, usedBytes(t, b), roomToRemove(peak))
		})
	}
}

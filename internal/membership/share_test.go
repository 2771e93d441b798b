package membership

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func getShare(self string, replicas []string, names []string) map[string]bool {
	a := assignment{self: hashString(self), all: map[string]uint64{}, share: map[string]bool{}}
	a.apply(replicas, a.compareListing(names))
	return a.share
}

func TestSharesOfAThousandModelsAreWithinAFifthOfEven(t *testing.T) {
	var names []string
	for index := range 1000 {
		names = append(names, fmt.Sprint("model-", index))
	}
	for trial := range 20 {
		replicas := []string{fmt.Sprint("a", trial), fmt.Sprint("b", trial), fmt.Sprint("c", trial), fmt.Sprint("d", trial)}
		ownedCount := 0
		for _, self := range replicas {
			share, previousShare := getShare(self, replicas, names), getShare(self, replicas[:3], names)
			require.InDelta(t, 250, len(share), 50)
			ownedCount += len(share)
			for name := range share {
				require.True(t, previousShare[name] || self == replicas[3], "%s moved to %s", name, self)
			}
		}
		require.Equal(t, len(names), ownedCount)
	}
}

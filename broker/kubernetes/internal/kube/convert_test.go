package kube

import (
	"flag"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/resource"
	"pgregory.net/rapid"

	"github.com/chandler-go/chandler/state"
)

func TestQuantityIsInCanonicalForm(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		require.NoError(t, seed.Set("1"))
	}
	rapid.Check(t, func(t *rapid.T) {
		unit := rapid.SampledFrom([]state.Size{1, 1e3, 1e6, 1e9, 1e12, state.KiB, state.MiB, state.GiB, state.TiB}).Draw(t, "unit")
		size := unit * state.Size(rapid.Uint64Range(1, 1e6).Draw(t, "count"))
		sent := ToQuantity(size)
		returned := resource.MustParse(sent.String())
		require.EqualValues(t, size, returned.Value())
		require.Equal(t, sent.String(), resource.NewQuantity(returned.Value(), returned.Format).String())
	})
}

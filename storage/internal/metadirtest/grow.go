//go:build linux || darwin

package metadirtest

import (
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
)

// Grow asks a source for an item that may be attached to grow.
func Grow(t *testing.T, source storage.Source, item storage.Item, size state.Size) error {
	_, err := source.(storage.Grower).Grow(t.Context(), storage.Growth{Item: item, Size: size, InUse: true})
	return err
}

// CheckSizes checks, on a source's only item, that a size which the machine cannot give is
// refused with the cause, and that a new size is the one to list and to import.
func CheckSizes(t *testing.T, source storage.Source, item storage.Item, cause string) {
	listed := func() state.Size {
		all, err := source.(storage.Describer).Describe(t.Context())
		require.NoError(t, err)
		require.Len(t, all, 1)
		return all[0].Info.Size
	}
	err := Grow(t, source, item, state.PiB)
	require.ErrorIs(t, err, errors.NotValid)
	require.ErrorContains(t, err, cause)
	require.Equal(t, item.Info.Size, listed())

	grown := 2 * item.Info.Size
	require.NoError(t, Grow(t, source, item, grown))
	require.Equal(t, grown, listed())
	require.NoError(t, source.Release(t.Context(), item))
	require.ErrorIs(t, Grow(t, source, item, 2*grown), errors.NotFound)

	importer := storage.Item{Ref: state.Ref{UID: state.NewUID(), Name: "importer"}, Request: item.Request}
	importer.Request.Import = item.Info.ProviderID
	_, err = source.Create(t.Context(), importer)
	require.ErrorContains(t, err, "must not be below")
	importer.Request.Size = grown
	info, err := source.Create(t.Context(), importer)
	require.NoError(t, err)
	require.Equal(t, grown, info.Size)
}

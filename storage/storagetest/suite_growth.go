package storagetest

import (
	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
)

var growthCases = []contractCase{
	{name: "GrowKeepsTheDataAndNeverShrinks", run: func(s *suite) {
		item := s.filled("kept")
		grown := s.grow(item, 2*item.Info.Size, false)
		require.Equal(s.t, grown.Info, s.grow(item, 2*item.Info.Size, false).Info, "unrecorded")
		require.Equal(s.t, grown.Info.Size, s.grow(item, item.Info.Size+1, false).Info.Size)
		found, _, err := s.source.Find(s.ctx(), grown)
		require.NoError(s.t, err)
		require.Equal(s.t, grown.Info.Size, found.Size)
		s.holds(grown, "kept")
	}},
	{name: "GrowthThatWasGivenUpDoesNoHarm", run: func(s *suite) {
		item := s.filled("kept")
		s.grow(item, 2*item.Info.Size, false)
		if monitor, ok := broker.As[storage.Monitor](s.source); ok {
			require.NoError(s.t, monitor.Check(s.ctx(), item))
		}
		s.holds(item, "kept")
	}},
	{name: "GrowInUseKeepsTheData", run: func(s *suite) {
		item := s.create(s.item())
		a := s.attach(attachmentOf(item))
		s.write(a, "kept")
		s.grow(item, 2*item.Info.Size, true)
		if grower, ok := broker.As[storage.FilesystemGrower](s.Provider.Mounter); ok && s.backed {
			if err := grower.GrowFilesystem(s.ctx(), storage.Device{Path: a.Info.Device, Attachment: a}); err != nil {
				require.ErrorIs(s.t, err, storage.ErrInUse)
			}
		}
		s.reads(a, "kept")
	}},
}

// grow returns the item as it would be recorded, or as it was if it is in use.
func (s *suite) grow(item storage.Item, size state.Size, inUse bool) storage.Item {
	s.t.Helper()
	grower, ok := broker.As[storage.Grower](s.source)
	if !ok {
		s.t.Skip("the source is no storage.Grower")
	}
	var now state.Size
	err := s.patiently(func() (err error) {
		now, err = grower.Grow(s.ctx(), storage.Growth{Item: item, Size: size, InUse: inUse})
		return err
	})
	switch {
	case errors.Is(err, errors.NotSupported):
		s.t.Skipf("this storage cannot grow: %v", err)
	case inUse && errors.Is(err, storage.ErrInUse):
		return item
	}
	require.NoError(s.t, err, "Grow")
	require.GreaterOrEqual(s.t, now, size)
	item.Request.Size, item.Info.Size = size, now
	return item
}

package storagetest

import (
	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
)

type contractCase struct {
	name       string
	backedOnly bool
	run        func(*suite)
}

var cases = []contractCase{
	{name: "ValidateMakesNothing", run: func(s *suite) {
		item := s.item()
		require.NoError(s.t, s.source.Validate(s.ctx(), item))
		require.False(s.t, s.exists(item))
		s.lists(s.source)
	}},
	{name: "CreateIsIdempotent", run: func(s *suite) {
		item := s.filled("first")
		require.GreaterOrEqual(s.t, item.Info.Size, item.Request.Size)
		require.Equal(s.t, item.Info, s.create(unrecorded(item)).Info)
		s.lists(s.source, item.Ref)
		s.holds(item, "first")
	}},
	{name: "FindNeedsOnlyTheUID", run: func(s *suite) {
		item := s.create(s.item())
		info, found, err := s.source.Find(s.ctx(), unrecorded(item))
		require.NoError(s.t, err)
		require.True(s.t, found)
		require.Equal(s.t, item.Info.ProviderID, info.ProviderID)
	}},
	{name: "NewProcessAdoptsWhatAnEarlierMade", run: func(s *suite) {
		s.need("Restart", s.Restart != nil)
		item := s.create(s.item())
		a := s.attach(attachmentOf(item))
		s.write(a, "kept")
		s.Provider = s.Restart()
		s.source = s.form.source(s.Provider)
		require.Equal(s.t, item.Info, s.create(unrecorded(item)).Info)
		require.Equal(s.t, a.Info, s.attach(a).Info)
		s.reads(a, "kept")
	}},
	{name: "NothingIsInheritedFromAPredecessor", run: func(s *suite) {
		first := s.filled("first")
		second := unrecorded(first)
		second.Ref.UID, second.Scope.Application.UID = state.NewUID(), state.NewUID()
		second = s.create(second)
		require.NotEqual(s.t, first.Info.ProviderID, second.Info.ProviderID)
		s.holds(second, "")
		s.destroy(second)
		s.holds(first, "first")
	}},
	{name: "AttachIsIdempotent", run: func(s *suite) {
		asked := attachmentOf(s.create(s.item()))
		a := s.attach(asked)
		s.write(a, "kept")
		require.Equal(s.t, a.Info, s.attach(asked).Info, "unrecorded")
		require.Equal(s.t, a.Info, s.attach(a).Info, "recorded")
		s.reads(a, "kept")
	}},
	{name: "DetachKeepsTheData", run: func(s *suite) { s.holds(s.filled("kept"), "kept") }},
	{name: "DetachNeedsNoRecordAndCanBeRepeated", run: func(s *suite) {
		asked := attachmentOf(s.create(s.item()))
		s.detach(asked)
		s.write(s.attach(asked), "kept")
		s.detach(asked)
		s.detach(asked)
		s.holds(asked.Item, "kept")
	}},
	{name: "AttachWorksAgainAfterAReboot", run: func(s *suite) {
		s.need("Reboot", s.Reboot != nil)
		a := s.attach(attachmentOf(s.filled("kept")))
		s.Reboot()
		if a = s.attach(a); a.Item.Info.Persistent {
			s.reads(a, "kept")
		}
	}},
	{name: "DestroyNeedsNoRecordAndCanBeRepeated", run: func(s *suite) {
		s.destroy(s.item())
		item, other := s.filled("lost"), s.filled("kept")
		s.destroy(unrecorded(item))
		require.False(s.t, s.exists(item))
		s.destroy(item)
		s.lists(s.source, other.Ref)
		s.holds(other, "kept")
	}},
	{name: "DestroyedStorageCannotBeImported", run: func(s *suite) {
		item := s.filled("lost")
		s.destroy(item)
		_, err := s.tryCreate(s.importOf(item))
		require.ErrorIs(s.t, err, errors.NotFound)
	}},
	{name: "ReleasedStorageIsImportedWithItsData", run: func(s *suite) {
		item := s.filled("kept")
		s.release(item)
		s.release(item)
		require.False(s.t, s.exists(unrecorded(item)))
		s.lists(s.source)

		imported := s.create(s.importOf(item))
		require.Equal(s.t, imported.Info, s.create(unrecorded(imported)).Info, "importing again")
		s.lists(s.source, imported.Ref)
		s.holds(imported, "kept")
		s.destroy(imported)
		s.lists(s.source)
	}},
	{name: "LateCallsOfAnEarlierOwnerChangeNothing", run: func(s *suite) {
		item := s.filled("kept")
		s.release(item)
		s.destroy(item)
		imported := s.create(s.importOf(item))
		s.release(item)
		s.destroy(item)
		require.True(s.t, s.exists(imported))
		s.holds(imported, "kept")
	}},
	{name: "StorageWithAnOwnerCannotBeImported", run: func(s *suite) {
		item := s.filled("kept")
		thief, err := s.tryCreate(s.importOf(item))
		require.ErrorIs(s.t, err, errors.AlreadyExists)
		s.release(unrecorded(thief))
		s.destroy(unrecorded(thief))
		s.holds(item, "kept")
	}},
	{name: "ReleaseOfWhatWasNeverMadeSucceeds", run: func(s *suite) {
		s.release(s.item())
		s.lists(s.source)
	}},
	{name: "AnotherModelsStorageIsLeftAlone", run: func(s *suite) {
		s.need("Neighbour", s.Neighbour != nil)
		item, neighbour := s.filled("kept"), s.form.source(s.Neighbour())
		s.lists(neighbour)
		require.NoError(s.t, neighbour.Release(s.ctx(), item))
		s.destroyWith(neighbour, item)
		require.True(s.t, s.exists(item))
		s.holds(item, "kept")
	}},
	{name: "LostStorageIsNotMadeAnewAndCanBeRemoved", run: func(s *suite) {
		s.need("Lose", s.Lose != nil)
		item := s.filled("lost")
		s.Lose(item.Info)
		a, err := s.tryAttach(attachmentOf(item))
		require.Error(s.t, err)
		s.detach(a)
		s.destroy(item)
		s.lists(s.source)
	}},
	{name: "MonitorNamesLostStorageAndNoOtherFailsItsCheck", run: func(s *suite) {
		s.need("Lose", s.Lose != nil)
		monitor := s.monitor()
		item, other := s.filled("lost"), s.create(s.item())
		named := s.watch(monitor, item.Ref)
		require.NoError(s.t, monitor.Check(s.ctx(), item))
		s.Lose(item.Info)
		s.must("WatchItems and Check", func() error {
			if !named() || monitor.Check(s.ctx(), item) == nil {
				return errors.NotYetAvailablef("news of the loss of %s", item.Ref)
			}
			return nil
		})
		require.NoError(s.t, monitor.Check(s.ctx(), other))
	}},
	{name: "MonitorTakesNoRebootForALoss", run: func(s *suite) {
		s.need("Reboot and Restart", s.Reboot != nil && s.Restart != nil)
		detached, a := s.filled("kept"), s.attach(attachmentOf(s.create(s.item())))
		s.Reboot()
		s.Provider = s.Restart()
		s.source = s.form.source(s.Provider)
		monitor := s.monitor()
		s.watch(monitor, a.Item.Ref)
		require.NoError(s.t, monitor.Check(s.ctx(), detached))
		require.NoError(s.t, monitor.Check(s.ctx(), s.attach(a).Item))
	}},
	{name: "OnlyANewVolumeIsBlank", backedOnly: true, run: func(s *suite) {
		a := attachmentOf(s.create(s.item()))
		s.t.Cleanup(func() { s.detach(a) })
		probe := func() storage.Content {
			var info state.AttachmentInfo
			s.must("Attach", func() (err error) {
				info, err = s.source.Attach(s.ctx(), a)
				return err
			})
			content, err := s.Provider.Mounter.Probe(s.ctx(), storage.Device{Path: info.Device, Attachment: a})
			require.NoError(s.t, err)
			return content
		}
		require.Equal(s.t, storage.Blank, probe())
		s.attach(a)
		require.Equal(s.t, storage.Mountable, probe(), "while mounted")
		s.detach(a)
		require.Equal(s.t, storage.Mountable, probe(), "after detaching")
	}},
	{name: "VolumeWithOtherDataIsForeign", backedOnly: true, run: func(s *suite) {
		s.need("Write", s.Write != nil)
		raw := *s
		raw.form = form{kind: state.Volume}
		a := raw.attach(attachmentOf(raw.filled("somebody's data")))
		content, err := s.Provider.Mounter.Probe(s.ctx(), storage.Device{Path: a.Info.Device, Attachment: a})
		require.NoError(s.t, err)
		require.Equal(s.t, storage.Foreign, content)
	}},
}

package storagetest

import (
	stderrors "errors"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
)

var orphanCases = []contractCase{
	{name: "DescribeGivesIDsAndOwners", run: func(s *suite) {
		item, released := s.create(s.item()), s.filled("kept")
		s.release(released)
		s.t.Cleanup(func() { s.destroy(s.create(s.importOf(released))) })
		require.Equal(s.t, map[state.ProviderID]state.Ref{item.Info.ProviderID: item.Ref, released.Info.ProviderID: {}}, s.owners(s.source))
		if s.Neighbour != nil {
			require.NotContains(s.t, s.owners(s.form.source(s.Neighbour())), item.Info.ProviderID)
		}
	}},
	{name: "OrphanThatWasLeftAttachedIsImportedWithItsData", run: func(s *suite) {
		orphan := s.create(s.item())
		s.write(s.attach(attachmentOf(orphan)), "kept")
		heir := s.create(s.heirOf(orphan))
		s.holds(heir, "kept")

		s.destroy(orphan)
		s.lists(s.source, heir.Ref)
		s.holds(heir, "kept")
		s.destroy(heir)
		s.lists(s.source)
	}},
	{name: "OrphanIsTakenOnlyFromTheOwnerThatIsNamed", run: func(s *suite) {
		orphan := s.filled("kept")
		first, second := s.heirOf(orphan), s.heirOf(orphan)
		first = s.create(first)
		second.Request.Import = first.Info.ProviderID
		_, err := s.tryCreate(second)
		require.ErrorIs(s.t, err, errors.AlreadyExists)
		s.holds(first, "kept")
	}},
	{name: "AnotherModelsStorageIsNeverAnOrphan", run: func(s *suite) {
		s.need("Neighbour", s.Neighbour != nil)
		item := s.filled("kept")
		_, err := s.form.source(s.Neighbour()).Create(s.ctx(), s.heirOf(item))
		require.Error(s.t, err)
		require.NotErrorAs(s.t, err, new(*storage.OwnedError))
		s.holds(item, "kept")
	}},
	{name: "ImportedOrphanCountsAsFormatted", backedOnly: true, run: func(s *suite) {
		heir := s.create(s.heirOf(s.filled("kept")))
		require.True(s.t, heir.Info.Formatted)

		heir.Orphan = state.Ref{}
		require.True(s.t, s.create(unrecorded(heir)).Info.Formatted, "after a crash")
		info, _, err := s.source.Find(s.ctx(), unrecorded(heir))
		require.NoError(s.t, err)
		require.True(s.t, info.Formatted, "as Find has it")
	}},
}

// heirOf returns an item that imports another as if its record had gone. It skips
// the case for a source that imports no orphans.
func (s *suite) heirOf(orphan storage.Item) storage.Item {
	s.t.Helper()
	heir := s.importOf(orphan)
	_, err := s.tryCreate(heir)
	require.ErrorIs(s.t, err, errors.AlreadyExists)
	owned, ok := stderrors.AsType[*storage.OwnedError](err)
	if _, describes := broker.As[storage.Describer](s.source); !ok && !describes {
		s.t.Skip("the source imports no orphans")
	}
	require.True(s.t, ok, "a Describer refuses with an OwnedError, and not with: %v", err)
	require.Equal(s.t, orphan.Ref, owned.Owner)
	heir.Orphan = owned.Owner
	return heir
}

// owners returns what a source describes. It skips the case for one that cannot.
func (s *suite) owners(source storage.Source) map[state.ProviderID]state.Ref {
	s.t.Helper()
	describer, ok := broker.As[storage.Describer](source)
	if !ok {
		s.t.Skip("the source is not a Describer")
	}
	all, err := describer.Describe(s.ctx())
	require.NoError(s.t, err, "Describe")
	owners := map[state.ProviderID]state.Ref{}
	for _, item := range all {
		owners[item.Info.ProviderID] = item.Owner
	}
	return owners
}

//go:build linux || darwin

package metadir

import (
	"os"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
)

// tags returns the provider's tags, of every model, and the IDs of those that
// cannot be read.
func (s *Metadata) tags() (tags []Tag, damaged []state.ProviderID, _ error) {
	entries, err := os.ReadDir(s.Join(tagsDir, s.provider))
	for _, entry := range entries {
		id := state.ProviderID(entry.Name())
		if tag, found, err := s.read(id); found {
			tags = append(tags, tag)
		} else if err != nil {
			damaged = append(damaged, id)
		}
	}
	return tags, damaged, unlessMissing(err)
}

func (s *Metadata) stored(tag Tag) storage.Stored {
	return storage.Stored{
		Provider: s.provider, Model: broker.ModelOf(tag.Tags), Owner: tag.Owner,
		Info: state.StorageInfo{ProviderID: tag.ID, Size: tag.Size},
	}
}

// Describe returns the model's items and the released ones. A damaged tag is for
// its own record to report.
func (s *Metadata) Describe() (all []storage.Stored, _ error) {
	s.removeTemporaryTags()
	tags, _, err := s.tags()
	for _, tag := range tags {
		if tag.Owner.UID == "" || broker.Owns(s.config.Model, tag.Tags) {
			all = append(all, s.stored(tag))
		}
	}
	return all, err
}

// List names the model's items.
func (s *Metadata) List() (refs []state.Ref, _ error) {
	all, err := s.Describe()
	for _, item := range all {
		if item.Owner.UID != "" {
			refs = append(refs, item.Owner)
		}
	}
	return refs, err
}

// All returns one provider's items in a storage directory, of every model, and
// makes nothing. An item whose tag is damaged has only its provider and ID.
func All(dir, provider string) (all []storage.Stored, _ error) {
	s := &Metadata{Dir: Dir(dir), provider: provider}
	tags, damaged, err := s.tags()
	for _, id := range damaged {
		tags = append(tags, Tag{ID: id})
	}
	for _, tag := range tags {
		all = append(all, s.stored(tag))
	}
	return all, err
}

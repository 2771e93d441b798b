//go:build linux || darwin

package metadir

import (
	"context"
	"os"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/internal/monitor"
)

// NeedData is Need for an item whose data must be there too, as probe tells.
// Whatever the answer, the Monitor watches both from now on.
func (s *Metadata) NeedData(item storage.Item, probe func(state.ProviderID) error) (Tag, error) {
	id := ID(item)
	tagPath := s.tagPath(id)
	whole := func() error {
		if err := probe(id); err != nil {
			return err
		}
		_, err := os.Lstat(tagPath)
		if err != nil && unlessMissing(err) == nil {
			return monitor.Lostf("%s, which says who owns the storage, is missing", tagPath)
		}
		return err
	}
	s.Monitor.Expect(item.Ref, "data", whole)
	if err := whole(); err != nil {
		return Tag{}, err
	}
	return s.Need(item)
}

// Check fails if an item's data, its tag or anything else that the Monitor expects
// of it is lost.
func (s *Metadata) Check(ctx context.Context, item storage.Item, probe func(state.ProviderID) error) error {
	if _, err := s.NeedData(item, probe); err != nil {
		return err
	}
	return s.Monitor.Check(ctx, item)
}

// NeedDir is IsDir for a directory that must be there.
func NeedDir(path string) error {
	there, err := IsDir(path)
	if err == nil && !there {
		return monitor.Lostf("directory %s not found", path)
	}
	return err
}

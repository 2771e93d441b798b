package storagetest

import (
	"context"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
)

// The attributes that say how a [Fake]'s storage grows. With neither, it grows in use.
const (
	// FixedSize, with any value, makes it refuse.
	FixedSize = "fake/fixed-size"
	// GrowOffline, with any value, makes it grow only while it is not mounted.
	GrowOffline = "fake/grow-offline"
)

func has(item storage.Item, attribute string) bool {
	_, set := item.Request.Attributes[attribute]
	return set
}

func (s fakeSource) Grow(ctx context.Context, g storage.Growth) (state.Size, error) {
	fixed, offline := has(g.Item, FixedSize), has(g.Item, GrowOffline)
	return s.makeCall(ctx, Grow, g.Item.Ref, func() (state.Size, error) {
		switch item := s.find(g.Item.Ref); {
		case item == nil || item.lost:
			return 0, errors.NotFoundf("%s of %s", s.kind, g.Item.Ref)
		case item.size >= g.Size:
			return item.size, nil
		case fixed:
			return 0, errors.NotSupportedf("growth of %s storage", FixedSize)
		case offline && s.kind == state.Filesystem && item.inUse():
			return 0, storage.ErrInUse
		default:
			item.size = g.Size
			s.writes++
			return item.size, nil
		}
	})
}

func (m fakeMounter) GrowFilesystem(ctx context.Context, d storage.Device) error {
	offline := has(d.Attachment.Item, GrowOffline)
	return m.do(ctx, GrowFilesystem, d.Attachment.Item.Ref, func() error {
		switch item, err := m.volume(d.Path); {
		case err != nil || item.filesystemSize == item.size:
			return err
		case offline && len(item.mounts) > 0:
			return storage.ErrInUse
		default:
			item.filesystemSize = item.size
			m.writes++
			return nil
		}
	})
}

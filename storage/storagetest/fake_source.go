package storagetest

import (
	"bytes"
	"context"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
)

type fakeSource struct {
	*Fake
	kind state.StorageKind
}

func (s fakeSource) find(ref state.Ref) *fakeItem { return s.owned[fakeOwner{s.kind, ref.UID}] }

// fakeRefusal is worked out before a call's effect, which may come when the
// attributes are the caller's again.
func fakeRefusal(item storage.Item) error {
	for name := range item.Request.Attributes {
		if !strings.HasPrefix(name, "fake/") {
			return errors.NotSupportedf("attribute %q of fake storage", name)
		}
	}
	return item.Ref.UID.Validate()
}

func (s fakeSource) Validate(ctx context.Context, item storage.Item) error {
	refusal := fakeRefusal(item)
	return s.do(ctx, Validate, item.Ref, func() error { return refusal })
}

func (s fakeSource) Create(ctx context.Context, want storage.Item) (state.StorageInfo, error) {
	refusal := fakeRefusal(want)
	return s.makeCall(ctx, Create, want.Ref, func() (state.StorageInfo, error) {
		if item := s.find(want.Ref); item != nil {
			return item.info(), nil
		}
		if refusal != nil {
			return state.StorageInfo{}, refusal
		}
		item, err := s.unowned(want.Request, want.Orphan)
		if err != nil {
			return state.StorageInfo{}, err
		}
		item.owner, s.owned[fakeOwner{s.kind, want.Ref.UID}] = want.Ref, item
		s.writes++
		return item.info(), nil
	})
}

// unowned returns a new item, or the released one or orphan that is to be imported.
func (s fakeSource) unowned(request state.StorageRequest, orphan state.Ref) (*fakeItem, error) {
	item := s.items[request.Import]
	switch {
	case request.Import == "":
		s.made++
		item = &fakeItem{
			id: state.ProviderID(fmt.Sprintf("%s-%d", s.kind, s.made)), kind: s.kind, size: request.Size,
			content: storage.Blank, devices: fakeUses{}, mounts: fakeUses{},
		}
		s.items[item.id] = item
	case item == nil || item.kind != s.kind || item.lost:
		return nil, errors.NotFoundf("released %s %q", s.kind, request.Import)
	case item.owner.UID != "" && item.owner != orphan:
		return nil, &storage.OwnedError{ID: item.id, Owner: item.owner}
	case request.Size < item.size:
		return nil, invalid.Errorf("size %s: must not be below the %s that %q has", request.Size, item.size, item.id)
	case item.owner.UID != "":
		s.leaveAll(item)
		delete(s.owned, fakeOwner{s.kind, item.owner.UID})
		item.formatted = s.kind == state.Volume
	}
	return item, nil
}

func (s fakeSource) Find(ctx context.Context, want storage.Item) (state.StorageInfo, bool, error) {
	info, err := s.makeCall(ctx, Find, want.Ref, func() (state.StorageInfo, error) {
		if item := s.find(want.Ref); item != nil && !item.lost {
			return item.info(), nil
		}
		return state.StorageInfo{}, nil
	})
	return info, info.ProviderID != "", err
}

func (s fakeSource) Attach(ctx context.Context, a storage.Attachment) (state.AttachmentInfo, error) {
	return s.makeCall(ctx, Attach, a.Item.Ref, func() (state.AttachmentInfo, error) {
		item := s.find(a.Item.Ref)
		switch {
		case item == nil:
			return state.AttachmentInfo{}, errors.NotFoundf("%s of %s", s.kind, a.Item.Ref)
		case item.lost:
			return state.AttachmentInfo{}, item.errLost()
		case s.kind == state.Filesystem:
			return s.mount(item, a)
		}
		// A read-only filesystem has still to be made, so only its mount is so.
		use := fakeUse{path.Join(fakeDevices, string(item.id)), a.ReadOnly && a.Item.Request.Kind == state.Volume}
		return state.AttachmentInfo{Device: use.path, ReadOnly: use.readOnly}, s.use(item, item.devices, a.UID, use)
	})
}

func (s fakeSource) Detach(ctx context.Context, a storage.Attachment) error {
	return s.do(ctx, Detach, a.Item.Ref, func() error {
		item := s.find(a.Item.Ref)
		if item == nil {
			return nil
		}
		mounted, attached := s.leave(item.mounts, a.UID), s.leave(item.devices, a.UID)
		if mounted && attached {
			s.harm(Detach, item)
		}
		if mounted || attached {
			s.writes++
		}
		return nil
	})
}

func (s fakeSource) Destroy(ctx context.Context, want storage.Item) (bool, error) {
	return s.makeCall(ctx, Destroy, want.Ref, func() (bool, error) {
		if item := s.find(want.Ref); item != nil {
			s.disown(Destroy, item, false)
		}
		return true, nil
	})
}

func (s fakeSource) Release(ctx context.Context, want storage.Item) error {
	return s.do(ctx, Release, want.Ref, func() error {
		if item := s.find(want.Ref); item != nil {
			item.formatted = item.formatted || want.Info.Formatted
			s.disown(Release, item, !item.lost)
		}
		return nil
	})
}

func (s fakeSource) disown(call Call, item *fakeItem, keep bool) {
	if item.inUse() {
		s.harm(call, item)
	}
	delete(s.owned, fakeOwner{s.kind, item.owner.UID})
	item.owner = state.Ref{}
	s.writes++
	if !keep {
		s.leaveAll(item)
		delete(s.items, item.id)
	}
}

func (s fakeSource) List(ctx context.Context) ([]state.Ref, error) {
	return s.makeCall(ctx, List, state.Ref{}, func() (refs []state.Ref, _ error) {
		for owner, item := range s.owned {
			if owner.kind == s.kind {
				refs = append(refs, item.owner)
			}
		}
		return refs, nil
	})
}

func (s fakeSource) Describe(ctx context.Context) ([]storage.Stored, error) {
	return s.makeCall(ctx, List, state.Ref{}, func() (all []storage.Stored, _ error) {
		for _, item := range s.items {
			if item.kind == s.kind {
				all = append(all, storage.Stored{Kind: item.kind, Owner: item.owner, Info: item.info()})
			}
		}
		return all, nil
	})
}

type fakeMounter struct{ *Fake }

func isFakeDevice(at string) bool { return path.Dir(at) == fakeDevices }

func (m fakeMounter) volume(device string) (*fakeItem, error) {
	place, err := m.at(device)
	switch {
	case err != nil:
		return nil, err
	case !isFakeDevice(device):
		return nil, invalid.Errorf("%s: must be a block device", device)
	}
	return place.item, nil
}

func (m fakeMounter) Probe(ctx context.Context, d storage.Device) (storage.Content, error) {
	return m.makeCall(ctx, Probe, d.Attachment.Item.Ref, func() (storage.Content, error) {
		item, err := m.volume(d.Path)
		if err != nil {
			return "", err
		}
		return item.content, nil
	})
}

func (m fakeMounter) Format(ctx context.Context, d storage.Device) error {
	return m.do(ctx, Format, d.Attachment.Item.Ref, func() error {
		item, err := m.volume(d.Path)
		if err != nil {
			return err
		}
		if item.formats > 0 || item.content != storage.Blank {
			m.harm(Format, item)
		}
		item.data, item.content, item.filesystemSize = nil, storage.Mountable, item.size
		item.formats++
		m.writes++
		return nil
	})
}

func (m fakeMounter) Mount(ctx context.Context, d storage.Device) (state.AttachmentInfo, error) {
	return m.makeCall(ctx, Mount, d.Attachment.Item.Ref, func() (state.AttachmentInfo, error) {
		item, err := m.volume(d.Path)
		switch {
		case err != nil:
			return state.AttachmentInfo{}, err
		case item.content != storage.Mountable:
			return state.AttachmentInfo{}, fmt.Errorf("device %s has no filesystem", d.Path)
		}
		return m.mount(item, d.Attachment)
	})
}

func (m fakeMounter) Unmount(ctx context.Context, a storage.Attachment) error {
	return m.do(ctx, Unmount, a.Item.Ref, func() error {
		if item := m.owned[fakeOwner{state.Volume, a.Item.Ref.UID}]; item != nil && m.leave(item.mounts, a.UID) {
			m.writes++
		}
		return nil
	})
}

// rawContent is what a device holds once data is written over it.
func rawContent(data []byte) storage.Content {
	if len(bytes.Trim(data, "\x00")) == 0 {
		return storage.Blank
	}
	return storage.Foreign
}

// SettleTime is zero, so a test that makes a call land late must set Settle.
func (fakeSource) SettleTime() time.Duration { return 0 }

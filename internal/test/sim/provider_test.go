package sim

import (
	"context"
	"slices"
	"strings"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
)

func (w *world) providers() storage.Registry {
	fake := w.disks.Provider()
	source := func(from storage.Source, kind string) storage.Source {
		single := faultySource{w, from, kind}
		if w.batches {
			return batchSource{single}
		}
		return single
	}
	return storage.Registry{"fake": {
		Filesystems: source(fake.Filesystems, "filesystems"), Volumes: source(fake.Volumes, "volumes"), Mounter: faultyMounter{w, fake.Mounter},
	}}
}

// faultySource is a storage.Source and Lister. Its unexported methods are the effects,
// each of which tells the invariants what is being done.
type faultySource struct {
	*world
	source storage.Source
	kind   string
}

type none = struct{}

func (s faultySource) create(ctx context.Context, item storage.Item) (state.StorageInfo, error) {
	s.checkHeld("storage", item.Ref, s.record(item.Ref).Holds)
	info, err := s.source.Create(ctx, item)
	if err == nil && item.Orphan == lost {
		s.importer = storageName(item.Scope.Machine)
	}
	return info, err
}

func (s faultySource) attach(ctx context.Context, a storage.Attachment) (state.AttachmentInfo, error) {
	s.checkAttachmentHeld(a)
	info, err := s.source.Attach(ctx, a)
	s.checkData(a.Item, info, err)
	return info, err
}

func (s faultySource) detach(ctx context.Context, a storage.Attachment) error {
	s.checkUnused(a)
	return s.source.Detach(ctx, a)
}

func (s faultySource) destroy(ctx context.Context, item storage.Item) (bool, error) {
	s.oracle.checkDestroyAskedFor(item)
	return s.source.Destroy(ctx, item)
}

func (s faultySource) Validate(ctx context.Context, item storage.Item) error {
	_, err := read(ctx, s.world, "Validate", item.Ref.Name, func(ctx context.Context) (none, error) { return none{}, s.source.Validate(ctx, item) })
	return err
}

func (s faultySource) Create(ctx context.Context, item storage.Item) (state.StorageInfo, error) {
	return call(ctx, s.world, "Create", item.Ref.Name, func(ctx context.Context) (state.StorageInfo, error) { return s.create(ctx, item) })
}

func (s faultySource) Find(ctx context.Context, item storage.Item) (state.StorageInfo, bool, error) {
	return find(ctx, s.world, "Find", item.Ref.Name, func(ctx context.Context) (state.StorageInfo, bool, error) { return s.source.Find(ctx, item) })
}

func (s faultySource) Attach(ctx context.Context, a storage.Attachment) (state.AttachmentInfo, error) {
	return call(ctx, s.world, "Attach", a.Item.Ref.Name, func(ctx context.Context) (state.AttachmentInfo, error) { return s.attach(ctx, a) })
}

func (s faultySource) Detach(ctx context.Context, a storage.Attachment) error {
	return s.do(ctx, "Detach", a.Item.Ref.Name, func(ctx context.Context) error { return s.detach(ctx, a) })
}

func (s faultySource) Destroy(ctx context.Context, item storage.Item) (bool, error) {
	return call(ctx, s.world, "Destroy", item.Ref.Name, func(ctx context.Context) (bool, error) { return s.destroy(ctx, item) })
}

func (s faultySource) Release(ctx context.Context, item storage.Item) error {
	return s.do(ctx, "Release", item.Ref.Name, func(ctx context.Context) error { return s.source.Release(ctx, item) })
}

func (s faultySource) List(ctx context.Context) ([]state.Ref, error) {
	return read(ctx, s.world, "List", s.kind, s.source.(storage.Lister).List)
}

func (s faultySource) Grow(ctx context.Context, g storage.Growth) (state.Size, error) {
	return call(ctx, s.world, "Grow", g.Item.Ref.Name, func(ctx context.Context) (state.Size, error) { return s.source.(storage.Grower).Grow(ctx, g) })
}

// batchSource adds every batch call, and is a storage.Describer.
type batchSource struct{ faultySource }

func (s batchSource) Describe(ctx context.Context) ([]storage.Stored, error) {
	return read(ctx, s.world, "Describe", s.kind, s.source.(storage.Describer).Describe)
}

func (s batchSource) CreateBatch(ctx context.Context, all []storage.Item) ([]storage.Result[state.StorageInfo], error) {
	return batch(ctx, s.world, "CreateBatch", all, itemName, withResult(s.create))
}

func (s batchSource) AttachBatch(ctx context.Context, all []storage.Attachment) ([]storage.Result[state.AttachmentInfo], error) {
	return batch(ctx, s.world, "AttachBatch", all, attachmentName, withResult(s.attach))
}

func (s batchSource) DetachBatch(ctx context.Context, all []storage.Attachment) ([]error, error) {
	return batch(ctx, s.world, "DetachBatch", all, attachmentName, s.detach)
}

func (s batchSource) DestroyBatch(ctx context.Context, all []storage.Item) ([]storage.Result[bool], error) {
	return batch(ctx, s.world, "DestroyBatch", all, itemName, withResult(s.destroy))
}

func (s batchSource) ReleaseBatch(ctx context.Context, all []storage.Item) ([]error, error) {
	return batch(ctx, s.world, "ReleaseBatch", all, itemName, s.source.Release)
}

func itemName(item storage.Item) string          { return item.Ref.Name }
func attachmentName(a storage.Attachment) string { return a.Item.Ref.Name }

func withResult[In, Out any](one func(context.Context, In) (Out, error)) func(context.Context, In) storage.Result[Out] {
	return func(ctx context.Context, in In) (r storage.Result[Out]) {
		r.Value, r.Err = one(ctx, in)
		return r
	}
}

// batch is one call, which is named for all its items.
func batch[In, Out any](ctx context.Context, w *world, method string, all []In, name func(In) string, one func(context.Context, In) Out) ([]Out, error) {
	var names []string
	for _, in := range all {
		names = append(names, name(in))
	}
	slices.Sort(names)
	return call(ctx, w, method, strings.Join(names, ","), func(ctx context.Context) (results []Out, _ error) {
		for _, in := range all {
			results = append(results, one(ctx, in))
		}
		return results, nil
	})
}

type faultyMounter struct {
	*world
	mounter storage.Mounter
}

func (m faultyMounter) Probe(ctx context.Context, d storage.Device) (storage.Content, error) {
	return read(ctx, m.world, "Probe", d.Attachment.Item.Ref.Name, func(ctx context.Context) (storage.Content, error) { return m.mounter.Probe(ctx, d) })
}

func (m faultyMounter) Format(ctx context.Context, d storage.Device) error {
	return m.do(ctx, "Format", d.Attachment.Item.Ref.Name, func(ctx context.Context) error { return m.mounter.Format(ctx, d) })
}

func (m faultyMounter) GrowFilesystem(ctx context.Context, d storage.Device) error {
	return m.do(ctx, "GrowFilesystem", d.Attachment.Item.Ref.Name, func(ctx context.Context) error {
		return m.mounter.(storage.FilesystemGrower).GrowFilesystem(ctx, d)
	})
}

func (m faultyMounter) Mount(ctx context.Context, d storage.Device) (state.AttachmentInfo, error) {
	return call(ctx, m.world, "Mount", d.Attachment.Item.Ref.Name, func(ctx context.Context) (state.AttachmentInfo, error) {
		m.checkAttachmentHeld(d.Attachment)
		info, err := m.mounter.Mount(ctx, d)
		m.checkData(d.Attachment.Item, info, err)
		return info, err
	})
}

func (m faultyMounter) Unmount(ctx context.Context, a storage.Attachment) error {
	return m.do(ctx, "Unmount", a.Item.Ref.Name, func(ctx context.Context) error {
		m.checkUnused(a)
		return m.mounter.Unmount(ctx, a)
	})
}

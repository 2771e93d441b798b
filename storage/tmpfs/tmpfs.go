//go:build linux || darwin

// Package tmpfs is a storage provider whose filesystems are sized mounts in
// memory. It needs Linux and the right to mount, and otherwise says so in the
// status of each record.
//
//	provider, err := tmpfs.New(tmpfs.Config{Model: st.Model(), Dir: "/var/lib/myhost/storage"})
//	if err == nil {
//		err = storage.Run(context.Background(), storage.Config{State: st.Storage(), Providers: storage.Registry{tmpfs.Name: provider}})
//	}
//
// The data lasts through detaching, releasing and restarts of the host, but not a
// reboot, after which the filesystem is attached again empty.
package tmpfs

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/juju/errors"
	"github.com/moby/sys/mountinfo"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/internal/metadir"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// Name is the provider's usual name in a registry.
const Name = "tmpfs"

// Config configures the provider. Model and Dir are required.
type Config struct {
	Model state.Model
	// Dir is the storage directory, which is made if need be. Providers and models
	// may share one.
	Dir string
	// Tags are recorded with each item, and cannot override those of its owner.
	Tags map[string]string
}

// Validate returns a NotValid error that names the first bad field.
func (c Config) Validate() error { return metadir.Config(c).Validate(Name) }

// New returns the provider.
func New(config Config) (storage.Provider, error) {
	s, err := metadir.New(Name, metadir.Config(config))
	if err != nil {
		return storage.Provider{}, err
	}
	return storage.Provider{Filesystems: source{s}}, nil
}

type source struct{ metadir *metadir.Metadata }

// homes holds a mount of each filesystem for as long as it exists. An attachment
// is a second mount, so detaching does not take the data with it.
const homes = ".tmpfs"

func (s source) home(id state.ProviderID) string { return s.metadir.Join(homes, string(id)) }

func (s source) has(id state.ProviderID) (bool, error) { return metadir.IsDir(s.home(id)) }

func (s source) probe(id state.ProviderID) error { return metadir.NeedDir(s.home(id)) }

func describe(tag metadir.Tag) state.StorageInfo {
	return state.StorageInfo{ProviderID: tag.ID, Size: tag.Size}
}

func (s source) Validate(_ context.Context, item storage.Item) error {
	return cmp.Or(metadir.CanMount(Name), s.metadir.Validate(item))
}

func (s source) Create(_ context.Context, item storage.Item) (state.StorageInfo, error) {
	tag, err := s.metadir.Claim(item, s.has, s.detachOrphan)
	if err == nil {
		_, err = s.metadir.Make(homes, string(tag.ID))
	}
	return describe(tag), err
}

func (s source) Find(_ context.Context, item storage.Item) (state.StorageInfo, bool, error) {
	tag, found, err := s.metadir.Find(item)
	if found {
		found, err = s.has(tag.ID)
	}
	return describe(tag), found, err
}

func (s source) Attach(_ context.Context, a storage.Attachment) (state.AttachmentInfo, error) {
	tag, err := s.metadir.NeedData(a.Item, s.probe)
	if err != nil {
		return state.AttachmentInfo{}, err
	}
	path, err := s.metadir.Target(a)
	if err = cmp.Or(err, metadir.CanMount(Name)); err == nil {
		err = s.attach(tag, path, a.ReadOnly)
	}
	if err == nil {
		err = cmp.Or(s.metadir.Monitor.ExpectMount(a.Item.Ref, string(a.UID), path), s.metadir.Monitor.ExpectMount(a.Item.Ref, "home", s.home(tag.ID)))
	}
	return state.AttachmentInfo{Path: path, MountPoint: true, ReadOnly: a.ReadOnly}, err
}

func (s source) attach(tag metadir.Tag, path string, readOnly bool) error {
	home := s.home(tag.ID)
	if err := mountHome(tag, home, path); err != nil {
		return err
	}
	if same(home, path) {
		return checkShared(path, readOnly)
	}
	if err := s.metadir.MakeMountPoint(path); err != nil {
		return err
	}
	if readOnly {
		return metadir.BindReadOnly(home, path)
	}
	return metadir.Bind(home, path)
}

// mountHome makes an empty filesystem only if the data is not still at path.
func mountHome(tag metadir.Tag, home, path string) error {
	if mounted, err := mountinfo.Mounted(home); err != nil || mounted {
		return err
	}
	switch survives, err := mountedAt(tag.ID, path); {
	case err != nil:
		return err
	case !survives:
		return metadir.Mount(string(tag.ID), home, Name, fmt.Sprintf("size=%d,mode=700", uint64(tag.Size)), false)
	}
	if err := metadir.Bind(path, home); err != nil {
		return err
	}
	return metadir.Restrict(home, false)
}

// mountedAt knows a filesystem by the name of its source, and so needs no home.
func mountedAt(id state.ProviderID, path string) (bool, error) {
	if there, _ := metadir.IsDir(path); !there {
		return false, nil
	}
	if mounted, err := mountinfo.Mounted(path); !mounted {
		return false, err
	}
	mounts, err := metadir.Mounts(path)
	for _, m := range slices.Backward(mounts) {
		if m.Mountpoint == path {
			return m.FSType == Name && m.Source == string(id), nil
		}
	}
	return false, err
}

// checkShared refuses to change a mount that another attachment may be using.
func checkShared(path string, readOnly bool) error {
	is, err := metadir.IsReadOnly(path)
	if err == nil && is != readOnly {
		return errors.NewAlreadyExists(nil, fmt.Sprintf("path %s is already mounted, and cannot be both read-only and writable", path))
	}
	return err
}

// same reports whether path is a mount of the filesystem at home.
func same(home, path string) bool {
	a, err := os.Lstat(home)
	b, otherErr := os.Lstat(path)
	return err == nil && otherErr == nil && os.SameFile(a, b)
}

func (s source) Detach(_ context.Context, a storage.Attachment) error {
	s.metadir.Monitor.Drop(a.Item.Ref, string(a.UID))
	path, err := s.metadir.Target(a)
	if errors.Is(err, errors.NotValid) {
		return nil
	}
	id := metadir.ID(a.Item)
	mounted := same(s.home(id), path)
	if err == nil && !mounted {
		mounted, err = mountedAt(id, path)
	}
	if mounted {
		err = metadir.Unmount(path)
	}
	if err == nil {
		metadir.RemoveMountPoint(path)
	}
	return err
}

func (s source) Destroy(_ context.Context, item storage.Item) (bool, error) {
	s.metadir.Monitor.Forget(item.Ref)
	return s.metadir.Destroy(item, func(id state.ProviderID) error {
		if there, _ := s.has(id); there {
			mounted, err := mountinfo.Mounted(s.home(id))
			if mounted {
				err = metadir.Unmount(s.home(id))
			}
			if err != nil {
				return err
			}
		}
		return s.metadir.RemoveAll(s.home(id))
	})
}

func (s source) Release(_ context.Context, item storage.Item) error {
	s.metadir.Monitor.Forget(item.Ref)
	return s.metadir.Release(item, s.has)
}

func (s source) WatchItems(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return s.metadir.Monitor.WatchItems(ctx, sink)
}

func (s source) Check(ctx context.Context, item storage.Item) error {
	return s.metadir.Check(ctx, item, s.probe)
}

func (s source) List(context.Context) ([]state.Ref, error) { return s.metadir.List() }

func (s source) Describe(context.Context) ([]storage.Stored, error) { return s.metadir.Describe() }

// SettleTime is zero, since no call takes effect after it has returned.
func (source) SettleTime() time.Duration { return 0 }

//go:build linux || darwin

// Package loop is a storage provider whose volumes are loop devices over
// files, and whose filesystems are ext4 on those. It needs Linux, the right to
// mount and to use loop devices, losetup from util-linux, and for filesystems what
// package ext4 needs. Otherwise it says so in the status of each record.
//
//	provider, err := loop.New(loop.Config{Model: st.Model(), Dir: dir})
//	check(err)
//	provisioner, err := storage.New(storage.Config{State: st.Storage(), Providers: storage.Registry{loop.Name: provider}})
//
// It keeps these rules:
//
//   - A volume's data is the file .loop/<ID>/<ID>.img in the storage directory,
//     and lasts through reboots. A size above the whole disk's is NotValid.
//   - Its disk space is reserved when it is created or grown, which fails with
//     QuotaLimitExceeded if too little is free, and its device ignores discards. A
//     file that has holes gets its space back, and has a warning until then. A
//     reservation leaves 5% of the disk free, or 1 GiB if that is less, and is kept
//     if its growth is cancelled. On Btrfs it holds only for a file that this package
//     created with copy-on-write disabled.
//   - Its device is added for it, from /dev/loop1000 up, and removed afterwards. With
//     a static /dev, as in some containers, an existing device is used.
//   - A file has at most one device, which its attachments share. Raw attachments
//     must therefore agree on being read-only.
//   - The last detach succeeds only once the device has gone.
//   - A missing file is never made anew. Its item fails with NotFound, and can
//     still be detached and removed.
package loop

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"time"

	"github.com/juju/errors"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/atomicfile"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/ext4"
	"github.com/chandler-go/chandler/storage/internal/metadir"
)

// Name is the provider's usual name in a registry.
const Name = "loop"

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
	mounter, err := ext4.New(ext4.Config{Dir: config.Dir})
	if err != nil {
		return storage.Provider{}, err
	}
	return storage.Provider{Volumes: source{s}, Mounter: mounter}, nil
}

type source struct{ metadir *metadir.Metadata }

// homes has a directory for each volume, with its file and a mark for each of its
// attachments.
const homes = ".loop"

func (s source) home(id state.ProviderID) string { return s.metadir.Join(homes, string(id)) }

// file has the ID in its name, so that its device can be told by that.
func (s source) file(id state.ProviderID) string {
	return s.metadir.Join(homes, string(id), string(id)+".img")
}

// has does not count an empty file, which is a create that was cut short.
func (s source) has(id state.ProviderID) (bool, error) {
	if there, err := metadir.IsDir(s.home(id)); !there {
		return false, err
	}
	info, err := os.Lstat(s.file(id))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case err != nil:
		return false, err
	case !info.Mode().IsRegular():
		return false, invalid.Errorf("%s must be a plain file", s.file(id))
	}
	return info.Size() > 0, nil
}

func (s source) missing(id state.ProviderID) error {
	return errors.NotFoundf("backing file %s", s.file(id))
}

func describe(tag metadir.Tag) state.StorageInfo {
	return state.StorageInfo{ProviderID: tag.ID, Size: tag.Size, Persistent: true, Formatted: tag.Formatted}
}

func (s source) Validate(_ context.Context, item storage.Item) error {
	if err := cmp.Or(supported(), ext4.Validate(item), s.metadir.Validate(item)); err != nil || item.Request.Import != "" {
		return err
	}
	return s.metadir.ValidateSize(item.Request.Size)
}

func (s source) Create(ctx context.Context, item storage.Item) (state.StorageInfo, error) {
	if err := s.Validate(ctx, item); err != nil {
		return state.StorageInfo{}, err
	}
	tag, err := s.metadir.Claim(item, s.has, func(id state.ProviderID) error { return s.detachOrphan(ctx, id) })
	if err != nil {
		return state.StorageInfo{}, err
	}
	switch there, err := s.has(tag.ID); {
	case err != nil || there:
		return describe(tag), err
	case item.Info.ProviderID != "" || item.Request.Import != "":
		return state.StorageInfo{}, s.missing(tag.ID)
	}
	return describe(tag), s.makeFile(ctx, item, tag)
}

func (s source) makeFile(ctx context.Context, item storage.Item, tag metadir.Tag) error {
	home, err := s.metadir.Make(homes, string(tag.ID))
	if err != nil {
		return err
	}
	file, err := os.OpenFile(s.file(tag.ID), os.O_WRONLY|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return err
	}
	return cmp.Or(s.reserve(ctx, file, computeFileLength(item, tag.Size)), file.Close(), atomicfile.SyncDir(home))
}

func (s source) Find(_ context.Context, item storage.Item) (state.StorageInfo, bool, error) {
	tag, found, err := s.metadir.Find(item)
	if found {
		found, err = s.has(tag.ID)
	}
	return describe(tag), found, err
}

func (s source) Destroy(ctx context.Context, item storage.Item) (bool, error) {
	s.metadir.Monitor.Forget(item.Ref)
	return s.metadir.Destroy(item, func(id state.ProviderID) error {
		if err := s.detachAll(ctx, id); err != nil {
			return err
		}
		return s.metadir.RemoveAll(s.home(id))
	})
}

func (s source) Release(ctx context.Context, item storage.Item) error {
	s.metadir.Monitor.Forget(item.Ref)
	return s.metadir.Release(item, func(id state.ProviderID) (bool, error) {
		if err := s.detachAll(ctx, id); err != nil {
			return false, err
		}
		there, err := s.has(id)
		if err == nil && !there {
			// Only what is empty goes: the file may have been put aside in there.
			_ = os.Remove(s.file(id))
			_ = os.Remove(s.home(id))
		}
		return there, err
	})
}

func (s source) List(context.Context) ([]state.Ref, error) { return s.metadir.List() }

func (s source) Describe(context.Context) ([]storage.Stored, error) { return s.metadir.Describe() }

// SettleTime is zero, since no call takes effect after it has returned. A losetup
// that outlives a killed host keeps its volume's lock, for which every call that
// attaches or detaches waits. A program that grows a filesystem keeps its device
// open, so no detach succeeds before it ends.
func (source) SettleTime() time.Duration { return 0 }

//go:build linux || darwin

// Package rootfs is a storage provider whose filesystems are plain directories.
// It works for any user.
//
//	provider, _ := rootfs.New(rootfs.Config{Model: st.Model(), Dir: dir})
//	provisioner, _ := storage.New(storage.Config{State: st.Storage(), Providers: storage.Registry{rootfs.Name: provider}})
//
// A filesystem is the directory <Dir>/<ID>. An attachment that asks for another
// path gets a symlink there. The size is not enforced, but a filesystem that holds
// more has a warning in its status. Read-only attachments are NotSupported.
//
// Space is counted as by du -x, at 2,000 files a second, so a million files take
// about 8 minutes. Filesystems of up to 1,000 files are measured separately, and
// do not wait for larger ones.
//
// The provider recognises a directory by an extended attribute, user.chandler.*, or
// else by its inode number and birth time, and never attaches a replacement. Restoring
// files with rsync -aX works, as does copying the whole storage directory. Without
// extended attributes, a directory that is created again passes for the original.
package rootfs

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/internal/metadir"
	"github.com/chandler-go/chandler/storage/internal/monitor"
)

// Name is the provider's usual name in a registry.
const Name = "rootfs"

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
	return storage.Provider{Filesystems: source{s, &meter{warn: s.Monitor.Warn}}}, nil
}

type source struct {
	metadir *metadir.Metadata
	meter   *meter
}

func (s source) has(id state.ProviderID) (bool, error) {
	return metadir.IsDir(s.metadir.Join(string(id)))
}

func describe(tag metadir.Tag) state.StorageInfo {
	return state.StorageInfo{ProviderID: tag.ID, Size: tag.Size, Persistent: true}
}

func (s source) Validate(_ context.Context, item storage.Item) error { return s.metadir.Validate(item) }

func (s source) Create(_ context.Context, item storage.Item) (state.StorageInfo, error) {
	tag, err := s.metadir.Claim(item, s.has, nil)
	if err == nil {
		_, err = s.metadir.Make(string(tag.ID))
	}
	if err == nil {
		s.mark(tag.ID)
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
	if a.ReadOnly {
		return state.AttachmentInfo{}, errors.NewNotSupported(nil, "rootfs cannot make a directory read-only")
	}
	tag, err := s.need(a.Item)
	if err != nil {
		return state.AttachmentInfo{}, err
	}
	data := s.metadir.Join(string(tag.ID))
	path, err := s.metadir.Target(a)
	if err == nil && path != data {
		if err = s.link(path, data); err == nil {
			s.metadir.Monitor.Expect(a.Item.Ref, string(a.UID), linkProbe(path, data))
		}
	}
	return state.AttachmentInfo{Path: path}, err
}

// linkText is relative, so that the storage directory can be moved.
func linkText(path, data string) string {
	text, _ := filepath.Rel(filepath.Dir(path), data) // Both are absolute.
	return text
}

func isLink(path, data string) bool {
	text, err := os.Readlink(path)
	return err == nil && text == linkText(path, data)
}

func linkProbe(path, data string) monitor.Probe {
	return func() error {
		if !isLink(path, data) {
			return monitor.Lostf("%s is no longer a symlink to %s: put that back", path, linkText(path, data))
		}
		return nil
	}
}

func (s source) link(path, data string) error {
	if err := s.metadir.MakePath(filepath.Dir(path)); err != nil {
		return err
	}
	err := os.Symlink(linkText(path, data), path)
	switch {
	case isLink(path, data):
		return nil
	case os.IsExist(err):
		return errors.NewAlreadyExists(nil, fmt.Sprintf("path %s is already in use", path))
	}
	return err
}

func (s source) Detach(_ context.Context, a storage.Attachment) error {
	s.metadir.Monitor.Drop(a.Item.Ref, string(a.UID))
	path, err := s.metadir.Target(a)
	switch {
	case errors.Is(err, errors.NotValid):
		return nil
	case err != nil || !isLink(path, s.metadir.Join(string(metadir.ID(a.Item)))):
		return err
	}
	return os.Remove(path)
}

func (s source) Destroy(_ context.Context, item storage.Item) (bool, error) {
	s.forget(item.Ref)
	return s.metadir.Destroy(item, func(id state.ProviderID) error {
		if err := s.metadir.RemoveAll(s.metadir.Join(string(id))); err != nil {
			return err
		}
		return s.unmark(id)
	})
}

func (s source) Release(_ context.Context, item storage.Item) error {
	s.forget(item.Ref)
	return s.metadir.Release(item, func(id state.ProviderID) (bool, error) {
		if err := s.unmark(id); err != nil {
			return false, err
		}
		return s.has(id)
	})
}

func (s source) List(context.Context) ([]state.Ref, error) { return s.metadir.List() }

func (s source) Describe(context.Context) ([]storage.Stored, error) { return s.metadir.Describe() }

// SettleTime is zero, since no call takes effect after it has returned.
func (source) SettleTime() time.Duration { return 0 }

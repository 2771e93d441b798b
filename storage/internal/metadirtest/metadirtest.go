//go:build linux || darwin

// Package metadirtest is the test rig of the providers that keep directories.
package metadirtest

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/internal/metadir"
	"github.com/chandler-go/chandler/storage/storagetest"
)

// Rig is a provider on a directory of its own.
type Rig struct {
	storage.Source
	Dir     string
	Harness storagetest.Harness
	Model   state.Model
	t       *testing.T
	open    func(metadir.Config) (storage.Provider, error)
}

// New returns a rig whose harness has the hooks that all providers share.
func New(t *testing.T, open func(metadir.Config) (storage.Provider, error)) *Rig {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	provider := func(model state.Model) storage.Provider {
		p, err := open(metadir.Config{Dir: dir, Model: model})
		require.NoError(t, err)
		return p
	}
	model := newModel()
	h := storagetest.Harness{
		Provider:  provider(model),
		Restart:   func() storage.Provider { return provider(model) },
		Neighbour: func() storage.Provider { return provider(newModel()) },
		Write: func(at state.AttachmentInfo, text string) error {
			return os.WriteFile(filepath.Join(at.Path, "file"), []byte(text), 0o600)
		},
		Read: func(at state.AttachmentInfo) (string, error) {
			data, err := os.ReadFile(filepath.Join(at.Path, "file"))
			if errors.Is(err, fs.ErrNotExist) {
				_, err = os.Stat(at.Path)
			}
			return string(data), err
		},
	}
	return &Rig{Source: h.Provider.Filesystems, Dir: dir, Harness: h, Model: model, t: t, open: open}
}

func newModel() state.Model {
	return state.Model{Name: "test", UUID: state.NewUID(), ControllerUUID: state.NewUID()}
}

// Made creates a filesystem, and returns an attachment of it to ask for.
func (r *Rig) Made(path string) storage.Attachment {
	item := storage.Item{Ref: state.Ref{UID: state.NewUID(), Name: "data"}, Request: state.StorageRequest{Kind: state.Filesystem, Size: state.MiB}}
	var err error
	item.Info, err = r.Create(r.t.Context(), item)
	require.NoError(r.t, err)
	return storage.Attachment{Item: item, UID: state.NewUID(), Host: state.Host{Machine: "0"}, Path: path}
}

// Attached creates and attaches a filesystem.
func (r *Rig) Attached(path string) storage.Attachment {
	a := r.Made(path)
	var err error
	a.Info, err = r.Attach(r.t.Context(), a)
	require.NoError(r.t, err)
	return a
}

// CheckPaths checks that a filesystem goes where it is asked to, and never leaves
// the storage directory or takes another's place.
func (r *Rig) CheckPaths() {
	t, outside := r.t, r.t.TempDir()
	first := r.Attached("")
	assert.Equal(t, filepath.Join(r.Dir, string(first.Item.Info.ProviderID)), first.Info.Path)
	assert.Equal(t, r.Dir+"/a/b", r.Attached("a/b").Info.Path)
	taken := r.Attached(r.Dir + "/taken")
	require.NoError(t, r.Harness.Write(taken.Info, "kept"))
	require.NoError(t, os.Symlink(outside, r.Dir+"/link"))

	for _, path := range []string{
		"..", "../x", "a/../../x", ".", r.Dir, outside + "/x", r.Dir + "/../x", "link", "link/x", r.Dir + "/link/x",
		".tags/x", first.Info.Path, first.Info.Path + "/x", "taken", "taken/x",
	} {
		a := r.Made(path)
		_, err := r.Attach(t.Context(), a)
		assert.True(t, errors.Is(err, errors.NotValid) || errors.Is(err, errors.AlreadyExists), "%s: %v", path, err)
		assert.NoError(t, r.Detach(t.Context(), a), path)
	}
	left, err := os.ReadDir(outside)
	require.NoError(t, err)
	assert.Empty(t, left)
	text, err := r.Harness.Read(taken.Info)
	require.NoError(t, err)
	assert.Equal(t, "kept", text)
}

// Package outside extends Chandler from another module, by its public API alone:
// a provisioner of files, and a broker in memory.
package outside

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/atomicfile"
)

// Content is what a file should hold, and Path is where it was put.
type (
	Content string
	Path    string
)

// Disk is the cloud of the Files driver.
type Disk interface {
	Write(context.Context, state.Ref, Content) (Path, error)
	Remove(context.Context, state.Ref) (gone bool, _ error)
}

// Files is a driver that keeps one file for each resource.
type Files struct{ Disk Disk }

func (f Files) Ensure(ctx context.Context, p *provision.Pass[Content, Path]) (err error) {
	p.Observed, err = f.Disk.Write(ctx, p.Ref, p.Spec)
	return err
}

func (f Files) Delete(ctx context.Context, p *provision.Pass[Content, Path]) (gone bool, _ error) {
	return f.Disk.Remove(ctx, p.Ref)
}

// Dir is a Disk in a directory. It names each file by its resource's UID.
type Dir string

func (d Dir) path(ref state.Ref) string { return filepath.Join(string(d), string(ref.UID)) }

func (d Dir) Write(_ context.Context, ref state.Ref, want Content) (Path, error) {
	path := d.path(ref)
	if got, err := os.ReadFile(path); err == nil && Content(got) == want {
		return Path(path), nil
	}
	return Path(path), atomicfile.WriteAlone(path, []byte(want))
}

func (d Dir) Remove(_ context.Context, ref state.Ref) (gone bool, _ error) {
	atomicfile.RemoveTemporary(d.path(ref))
	if err := os.Remove(d.path(ref)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	err := atomicfile.SyncDir(string(d))
	return err == nil, err
}

package boltstore

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/atomicfile"
	"github.com/chandler-go/chandler/state/internal/modelset"
	"github.com/chandler-go/chandler/state/store"
)

const (
	// fileExtension follows the model's name in the name of its state file.
	fileExtension = ".db"
	// rescanInterval is how late LeadModels finds a state file that was added by other means than Open.
	rescanInterval = time.Second
)

// Directory is a [store.Models] for one process, with the state file NAME.db for each model.
// Its LeadModels leads them all.
type Directory struct {
	set    *modelset.Set
	source directorySource
}

var _ store.Models = (*Directory)(nil)

// OpenDirectory returns the models in the directory at path, which it creates if there is
// none. defaults has the settings of every store, and must not name a model.
func OpenDirectory(path string, defaults store.Config) (*Directory, error) {
	if path == "" {
		return nil, invalid.Errorf("state directory: path must not be empty")
	}
	if err := modelset.ValidateDefaults(defaults); err != nil {
		return nil, err
	}
	absolutePath, err := absolute(path)
	if err == nil {
		err = os.MkdirAll(absolutePath, 0o700)
	}
	if err == nil {
		err = atomicfile.SyncDir(absolutePath + "/..")
	}
	if err != nil {
		return nil, fmt.Errorf("state directory %q: %w", path, err)
	}
	source := directorySource{path: absolutePath, changed: make(chan struct{}, 1)}
	return &Directory{set: modelset.New(source, defaults), source: source}, nil
}

// Open implements [store.Models]. Its errors are those of the function [Open].
func (d *Directory) Open(ctx context.Context, config store.Config) (*store.Store, error) {
	return d.set.Open(ctx, config)
}

// ListModels implements [store.Models]. It briefly opens each model that is not open.
func (d *Directory) ListModels(ctx context.Context) ([]state.Model, error) {
	if d.set.IsClosed() {
		return nil, store.ErrClosed
	}
	names, err := d.source.listNames()
	if err != nil {
		return nil, err
	}
	var models []state.Model
	for _, name := range slices.Sorted(maps.Keys(names)) {
		model := state.Model{Name: name}
		switch s, err := d.Open(ctx, store.Config{Model: model, MustExist: true}); {
		case err == nil:
			model, _ = s.Model(), s.Close() // Nothing was written.
		case errors.Is(err, errors.NotFound):
			continue
		case errors.Is(err, store.ErrClosed), ctx.Err() != nil:
			return nil, err
		}
		models = append(models, model)
	}
	return models, nil
}

// DropModel implements [store.Models]. It deletes the model's state file.
func (d *Directory) DropModel(ctx context.Context, name string) error {
	return d.set.DropModel(ctx, name)
}

// DropDamagedModel implements [store.Models]. It deletes the model's state file.
func (d *Directory) DropDamagedModel(ctx context.Context, name string) error {
	return d.set.DropDamagedModel(ctx, name)
}

// LeadModels implements [store.Models]. It fails if it cannot list the directory when it starts.
func (d *Directory) LeadModels(ctx context.Context, lead func(context.Context, *store.Store) error) error {
	return d.set.LeadModels(ctx, lead)
}

// Close implements [store.Models].
func (d *Directory) Close() error { return d.set.Close() }

// directorySource is the [modelset.Source] of a directory.
type directorySource struct {
	path string
	// changed requests a rescan.
	changed chan struct{}
}

func (d directorySource) getFilePath(model string) string {
	return d.path + string(os.PathSeparator) + model + fileExtension
}

func (d directorySource) requestRescan() {
	select {
	case d.changed <- struct{}{}:
	default:
	}
}

func (d directorySource) OpenStore(_ context.Context, config store.Config) (*store.Store, error) {
	if !config.MustExist {
		defer d.requestRescan()
	}
	return Open(d.getFilePath(config.Model.Name), config)
}

func (d directorySource) DeleteModel(_ context.Context, model state.Model) error {
	defer d.requestRescan()
	if err := os.Remove(d.getFilePath(model.Name)); err != nil {
		return err
	}
	return atomicfile.SyncDir(d.path)
}

func (d directorySource) DeleteDamagedModel(ctx context.Context, name string, checkDamage func() error) error {
	if err := checkDamage(); err != nil {
		return err
	}
	return d.DeleteModel(ctx, state.Model{Name: name})
}

// listNames ignores the files whose names no model could have.
func (d directorySource) listNames() (map[string]bool, error) {
	entries, err := os.ReadDir(d.path)
	if err != nil {
		return nil, fmt.Errorf("listing the state directory: %w", err)
	}
	names := map[string]bool{}
	model := state.Model{UUID: state.NewUID(), ControllerUUID: state.NewUID()}
	for _, entry := range entries {
		var isStateFile bool
		if model.Name, isStateFile = strings.CutSuffix(entry.Name(), fileExtension); isStateFile && model.Validate() == nil {
			names[model.Name] = true
		}
	}
	return names, nil
}

func (d directorySource) WatchShare(ctx context.Context, update func(names map[string]bool)) error {
	names, err := d.listNames()
	if err != nil {
		return err
	}
	for {
		update(names)
		select {
		case <-ctx.Done():
			return nil
		case <-d.changed:
		case <-time.After(rescanInterval):
		}
		// A failed scan, as when the process is out of file descriptors, must stop no model.
		if latest, err := d.listNames(); err == nil {
			names = latest
		}
	}
}

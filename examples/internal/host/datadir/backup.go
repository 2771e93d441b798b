package datadir

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/atomicfile"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/modelsync"
	"github.com/chandler-go/chandler/state/store"
)

// StandardStream is the path of a backup that is on standard input or output.
const StandardStream = "-"

// WriteBackup writes a backup of the store to path, whether or not its host is running.
func (c Config) WriteBackup(ctx context.Context, path string) error {
	if filepath.Base(path) == stateFile || isSameFile(path, c.ModelPath) {
		return fmt.Errorf("a backup must not replace %s: give it another name", path)
	}
	read := c.backUpDirectory
	if c.DatabaseURL != "" {
		read = c.backUpDatabase
	}
	backup, err := read(ctx)
	if err != nil {
		return err
	}
	if path == StandardStream {
		_, err = os.Stdout.Write(backup)
		return err
	}
	if err := atomicfile.WriteAlone(path, backup); err != nil {
		return err
	}
	// A running host uses its own keys, so only the result says whether it is encrypted.
	if _, err := store.Restore(bytes.NewReader(backup), store.Config{}); errors.Is(err, store.ErrKeyRequired) {
		fmt.Printf("wrote %s, which is encrypted: restoring it needs the host's -key-file\n", path)
	} else {
		fmt.Printf("wrote %s, which has the model's secrets in the clear\n", path)
	}
	return nil
}

func (c Config) backUpDatabase(ctx context.Context) ([]byte, error) {
	s, err := c.openExistingModel(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = s.Close() }()
	return createBackup(ctx, s)
}

// openExistingModel opens, in the database of -state, the model that -model or -data names.
func (c Config) openExistingModel(ctx context.Context) (*store.Store, error) {
	var identity state.Model
	switch {
	case c.ModelPath != "":
		model, err := ReadModel(c.ModelPath)
		if err != nil {
			return nil, err
		}
		identity.Name = model.Name
	case c.Path != "":
		origin, err := modelsync.ReadOrigin(c.Path)
		if err != nil {
			return nil, err
		}
		if identity = origin.SharedModel; identity.UUID == "" {
			return nil, fmt.Errorf("no replica has used %s: name the model with -model", c.Path)
		}
	}
	s, err := c.Database.Open(ctx, c.DatabaseURL, store.Config{Model: identity, MustExist: true, Keys: c.Keys})
	if errors.Is(err, errors.NotFound) {
		return nil, fmt.Errorf("-state: %w; -model gives the file that names the model", err)
	} else if err != nil {
		return nil, wrapDatabaseError(err)
	}
	return s, nil
}

// backUpDirectory asks the directory's host, if one is running.
func (c Config) backUpDirectory(ctx context.Context) ([]byte, error) {
	dir, err := c.FindPath()
	if err != nil {
		return nil, err
	}
	conn, dialErr := dialHost(ctx, dir)
	if dialErr == nil {
		defer func() { _ = conn.Close() }()
		return postToHost(ctx, conn, "backup")
	}
	if origin, _ := modelsync.ReadOrigin(dir); origin.SharedModel.UUID != "" {
		return nil, fmt.Errorf("data directory %s is a replica's, and that is not running: give -state", dir)
	}
	if !hasState(dir) {
		return nil, fmt.Errorf("data directory %s has no %s: give the host's own -model or -data", dir, stateFile)
	}
	s, err := boltstore.Open(filepath.Join(dir, stateFile), store.Config{MustExist: true, Keys: c.Keys})
	if errors.Is(err, boltstore.ErrLocked) {
		return nil, fmt.Errorf("%w, and its host does not answer: %w", err, dialErr)
	} else if err != nil {
		return nil, addKeyAdvice(err)
	}
	defer func() { _ = s.Close() }()
	return Directory{Path: dir, Store: s}.Backup(ctx)
}

// Backup returns a backup. It includes the CA, without which a restored host would restart
// its agent, and says which model file was last applied.
func (d Directory) Backup(ctx context.Context) ([]byte, error) {
	if !d.Store.IsShared() {
		if err := exportCA(ctx, d.Path, d.Store); err != nil {
			return nil, errors.Annotate(err, "adding the host's CA")
		}
		// A full disk must not stop a backup for this.
		if err := modelsync.PrepareBackup(ctx, d.Path, d.Store); err != nil && !IsDiskFull(err) {
			return nil, errors.Annotate(err, "adding the model file's digest")
		}
	}
	return createBackup(ctx, d.Store)
}

func createBackup(ctx context.Context, s *store.Store) ([]byte, error) {
	var backup bytes.Buffer
	err := s.Backup(ctx, &backup)
	return backup.Bytes(), err
}

// Restore creates the store from the backup at path. It never replaces a model.
func (c Config) Restore(ctx context.Context, path string) (err error) {
	file := os.Stdin
	if path != StandardStream {
		if file, err = os.Open(path); err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
	}
	if c.DatabaseURL != "" {
		if err := c.Database.Restore(ctx, c.DatabaseURL, file, c.Keys...); err != nil {
			return wrapDatabaseError(err)
		}
		fmt.Println("restored the model to the database")
		return nil
	}
	dir, err := c.FindPath()
	if err != nil {
		return err
	}
	if err := c.restoreDir(ctx, dir, file); err != nil {
		return err
	}
	fmt.Printf("restored the model to %s\n", dir)
	return nil
}

func (c Config) restoreDir(ctx context.Context, dir string, backup io.Reader) error {
	if conn, err := dialHost(ctx, dir); err == nil {
		_ = conn.Close()
		return fmt.Errorf("%s: %w, and a restore replaces nothing", dir, errInUse)
	}
	_, missing := os.Stat(dir)
	if err := makeDirectory(dir); err != nil {
		return err
	}
	if err := boltstore.Restore(filepath.Join(dir, stateFile), backup, c.Keys...); err != nil {
		if missing != nil {
			_ = os.Remove(dir)
		}
		return addKeyAdvice(err)
	}
	s, err := c.openStore(dir, store.Config{MustExist: true})
	if err != nil {
		return err
	}
	if err := cmp.Or(importCA(ctx, s, dir), s.Close()); err != nil {
		return err
	}
	// The directory may have been another host's, or a replica's.
	return modelsync.ResetAfterRestore(dir)
}

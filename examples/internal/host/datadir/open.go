package datadir

import (
	"context"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/examples/internal/host/console"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/modelfile"
	"github.com/chandler-go/chandler/state/modelsync"
	"github.com/chandler-go/chandler/state/store"
)

const stateFile = "state.db"

// Directory is an open data directory, with its store and the source of its model.
type Directory struct {
	Path     string
	Location Location
	Store    *store.Store
	Source   *modelsync.Source
	// OwnerListener is the socket for the directory's owner. It is nil if none could be created.
	OwnerListener net.Listener
}

// Close closes all that [Config.Open] opened.
func (d Directory) Close() error {
	d.Source.Close()
	if d.OwnerListener != nil {
		_ = d.OwnerListener.Close() // Its server may have closed it.
	}
	return d.Store.Close()
}

// Open opens the directory, and creates it if necessary. It prints to out what it waits for.
func (c Config) Open(ctx context.Context, out *console.Console) (Directory, error) {
	location, err := c.locate()
	if err != nil {
		return Directory{}, err
	}
	dir, err := c.resolvePath(location)
	if err != nil {
		return Directory{}, err
	}
	if c.DatabaseURL != "" {
		return c.openReplica(ctx, location, dir, out)
	}
	d, err := c.openDir(ctx, location, dir, out)
	if err != nil {
		return Directory{}, err
	}
	// The state file's lock is held, and no provisioner has started.
	if err := location.pin(d.Path); err != nil {
		_ = d.Close()
		return Directory{}, err
	}
	if d.OwnerListener, err = listenForOwner(d.Path); errors.Is(err, errInUse) {
		_ = d.Close()
		return Directory{}, fmt.Errorf("%s: %w; stop it, or give this one another -data", d.Path, err)
	} else if err != nil {
		out.Printf("the backup command will work only while this host is stopped: %v", err)
	}
	d.Location = location
	return d, nil
}

func (c Config) openDir(ctx context.Context, location Location, dir string, out *console.Console) (Directory, error) {
	if origin, _ := modelsync.ReadOrigin(dir); origin.SharedModel.UUID != "" {
		return Directory{}, fmt.Errorf("data directory %s is a replica's, whose model is in a database: give -state or another -data, or restore a backup to it", dir)
	}
	if c.ModelPath != "" {
		return c.openModel(ctx, dir, c.ModelPath, out, func(model modelfile.Model) error {
			if err := c.checkNoStorage(ctx, location, dir, c.ModelPath, model.Name); err != nil || c.Path != "" {
				return err
			}
			return checkNotMoved(location, dir, c.ModelPath, model, c.Keys...)
		})
	}
	open := func(dir string) (Directory, error) {
		if !hasState(dir) {
			if err := c.checkNoStorage(ctx, location, dir, "", DemoName); err != nil {
				return Directory{}, err
			}
		}
		return c.openDemo(dir)
	}
	d, err := open(dir)
	// Each further copy of the demo takes the next directory.
	for n := 2; c.Path == "" && errors.Is(err, boltstore.ErrLocked); n++ {
		d, err = open(dir + "-" + strconv.Itoa(n))
	}
	return d, err
}

// openModel needs a valid model file only if the directory has no model. It then creates
// a state file, unless checkNew returns an error.
func (c Config) openModel(ctx context.Context, dir, path string, out *console.Console, checkNew func(modelfile.Model) error) (_ Directory, err error) {
	source := modelsync.WatchFile(path, ModelDefaults)
	defer func() {
		if err != nil {
			source.Close()
		}
	}()
	s, err := c.openOrCreateStore(dir, func() (state.Model, error) {
		model, err := source.Load(ctx, func(writer error) { out.Printf("%v", writer) })
		if err != nil {
			return state.Model{}, err
		}
		return state.Model{Name: model.Name}, checkNew(model)
	})
	if err != nil {
		return Directory{}, err
	}
	if IsDemo(s.Model()) {
		_ = s.Close()
		return Directory{}, fmt.Errorf("data directory %s holds the demo: give the model another with -data", dir)
	}
	return Directory{Path: dir, Store: s, Source: source}, nil
}

func hasState(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, stateFile))
	return !errors.Is(err, fs.ErrNotExist)
}

func makeDirectory(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("data directory: %w; give another with -data", err)
	}
	return nil
}

// openOrCreateStore calls newIdentity only if the directory has no model. Its state file
// may exist even so, if the process that created it has not written the model.
func (c Config) openOrCreateStore(dir string, newIdentity func() (state.Model, error)) (*store.Store, error) {
	if hasState(dir) {
		if s, err := c.openStore(dir, store.Config{MustExist: true}); !errors.Is(err, errors.NotFound) {
			return s, err
		}
	}
	identity, err := newIdentity()
	if err != nil {
		return nil, err
	}
	return c.openStore(dir, store.Config{Model: identity})
}

func (c Config) openStore(dir string, config store.Config) (*store.Store, error) {
	config.AwaitUnits, config.Keys = true, c.Keys
	if err := makeDirectory(dir); err != nil {
		return nil, err
	}
	s, err := boltstore.Open(filepath.Join(dir, stateFile), config)
	if errors.Is(err, boltstore.ErrLocked) {
		return nil, fmt.Errorf("%w; stop the other host, or give this one another -data", err)
	}
	return s, addKeyAdvice(err)
}

// addKeyAdvice names the flag in an error about a missing key, and returns any other as it is.
func addKeyAdvice(err error) error {
	if errors.Is(err, store.ErrKeyRequired) {
		return fmt.Errorf("%w; give -key-file with that key", err)
	}
	return err
}

// IsDiskFull reports whether err is caused by a lack of space or quota.
func IsDiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

package datadir

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/examples/internal/host/console"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/modelsync"
	"github.com/chandler-go/chandler/state/store"
)

// Database opens the State that -state names, as package pgstore does. Its errors
// must not show the URL's password.
type Database struct {
	Open    func(ctx context.Context, url string, config store.Config) (*store.Store, error)
	Restore func(ctx context.Context, url string, backup io.Reader, keys ...store.Key) error
}

// wrapDatabaseError returns one line, though the driver gives one for each address that it tried.
func wrapDatabaseError(err error) error {
	return errors.New("-state: " + strings.Join(strings.Fields(addKeyAdvice(err).Error()), " "))
}

// openReplica opens the model that the data directory has served, or else the one that
// the model file names.
func (c Config) openReplica(ctx context.Context, location Location, dir string, out *console.Console) (_ Directory, err error) {
	origin, err := modelsync.ReadOrigin(dir)
	if err != nil {
		return Directory{}, err
	}
	source := modelsync.WatchFile(c.ModelPath, ModelDefaults)
	defer func() {
		if err != nil {
			source.Close()
		}
	}()
	config := store.Config{Model: origin.SharedModel, AwaitUnits: true, Keys: c.Keys}
	if config.Model.UUID == "" {
		model, err := source.Load(ctx, func(writer error) { out.Printf("%v", writer) })
		if err != nil {
			return Directory{}, err
		}
		config.Model = state.Model{Name: model.Name, UUID: origin.ModelUUID}
	}
	config.MustExist = config.Model.UUID != "" || hasState(dir)
	s, err := c.Database.Open(ctx, c.DatabaseURL, config)
	if config.MustExist && errors.Is(err, errors.NotFound) {
		return Directory{}, fmt.Errorf("-state: %w, and data directory %s has served it: put it there with the backup and restore commands or, to start afresh, give another -data", err, dir)
	} else if err != nil {
		return Directory{}, wrapDatabaseError(err)
	}
	defer func() {
		if err != nil {
			_ = s.Close()
		}
	}()
	if err := location.pinShared(ctx, s, c.Repin); err != nil {
		return Directory{}, err
	}
	if err := makeDirectory(dir); err != nil {
		return Directory{}, err
	}
	owner, err := listenForOwner(dir)
	if err != nil {
		return Directory{}, fmt.Errorf("%s: %w; give each replica a -data of its own", dir, err)
	}
	return Directory{Path: dir, Location: location, Store: s, Source: source, OwnerListener: owner}, nil
}

// sharedLocation leaves out the cloud's address, since replicas may reach it by several.
type sharedLocation struct {
	Scope string `json:"scope"`
	Mark  string `json:"mark"`
}

var storedLocation = StoredValue[sharedLocation]{"host-place"}

// pinShared is [Location.pin] for a State that replicas share.
func (l Location) pinShared(ctx context.Context, s *store.Store, repin bool) error {
	here := sharedLocation{Scope: l.Scope, Mark: l.Mark}
	switch pinned, err := storedLocation.Get(ctx, s); {
	case err != nil || pinned == here:
		return err
	case pinned != sharedLocation{} && !repin:
		return fmt.Errorf("model %q in the database belongs to %s, and not to %s: give this model another name or database or, if the two are the same, give -repin once",
			s.Model().Name, Location{Name: pinned.Scope, Mark: pinned.Mark}, Location{Name: here.Scope, Mark: here.Mark})
	}
	return storedLocation.Put(ctx, s, here)
}

// Package datadir manages a reference host's data directory. It finds and opens the
// directory and its store, refuses one that belongs to another model or cloud, and backs
// up, restores and recovers it.
//
// The demo uses the default directory "demo", or "demo-2" and so on while that is in use.
// The demo refuses a model's directory, and a model refuses the demo's.
//
// A new default directory is refused while another seems to hold the model: one with the
// same model name and an application of the same name. Without a model name, that
// application must also have the same command and image, apart from the tag.
//
// On Kubernetes, a directory that has a location file and no state file is refused if the
// namespace has the model's claims or released ones, or cannot be listed.
package datadir

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
)

// Config identifies a data directory and its store. An empty string means that the
// corresponding flag was not given.
type Config struct {
	// HostName is part of the default directory's path, and CommandName is what errors
	// call the program.
	HostName, CommandName string
	// ModelPath, Path and DatabaseURL are the values of -model, -data and -state.
	// DatabaseURL may contain a password.
	ModelPath, Path, DatabaseURL string
	// Repin accepts a location that differs from the one in the database.
	Repin bool
	// Keys are those in the file of -key-file.
	Keys []store.Key

	// Locate returns the cloud's location. If it is nil, the cloud is this machine.
	Locate func() (Location, error)
	// Demo returns the model to run if ModelPath is empty.
	Demo func() ([]byte, error)
	// Database is required with DatabaseURL.
	Database *Database
	// ListStorage returns the storage of every model at the location. It may be nil.
	ListStorage func(ctx context.Context, dir string) ([]storage.Stored, error)
}

func (c Config) locate() (Location, error) {
	if c.Locate == nil {
		return localMachine, nil
	}
	return c.Locate()
}

// FindPath returns the directory's absolute path, and does not open it.
func (c Config) FindPath() (_ string, err error) {
	var location Location
	if c.Path == "" {
		if location, err = c.locate(); err != nil {
			return "", err
		}
	}
	return c.resolvePath(location)
}

// resolvePath names the default directory after the model file's path and the location.
// The name in the file is unsuitable: it cannot be read while the file is invalid, and
// two files with one name would remove each other's applications.
func (c Config) resolvePath(location Location) (string, error) {
	if c.Path != "" {
		return filepath.Abs(c.Path)
	}
	root := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(root) {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("no default data directory: %w; give one with -data", err)
		}
		root = filepath.Join(home, ".local", "state")
	}
	name := DemoName
	if c.ModelPath != "" {
		path, err := filepath.Abs(c.ModelPath)
		if err != nil {
			return "", err
		}
		sum := sha256.Sum256([]byte(path + location.directoryKey()))
		name = fmt.Sprintf("%.40s-%x", strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)), sum[:6])
	}
	return filepath.Abs(filepath.Join(root, "chandler", c.HostName, name))
}

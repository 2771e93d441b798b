package datadir

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/modelfile"
	"github.com/chandler-go/chandler/state/modelsync"
	"github.com/chandler-go/chandler/state/store"
)

// checkNotMoved refuses to create the default directory dir while another seems to
// hold the model, as it does when the model file has been moved.
func checkNotMoved(location Location, dir, file string, model modelfile.Model, keys ...store.Key) error {
	entries, _ := os.ReadDir(filepath.Dir(dir)) // What cannot be listed cannot be named.
	var found []string
	for _, entry := range entries {
		other := filepath.Join(filepath.Dir(dir), entry.Name())
		info, err := os.Stat(filepath.Join(other, stateFile))
		if other == dir || err != nil || !info.Mode().IsRegular() || !servesLocation(other, location) {
			continue
		}
		isSimilar, err := appearsToHoldModel(other, file, model, keys)
		if err != nil {
			return fmt.Errorf("cannot tell whether %s holds the model of %s: %w; name a directory with -data", other, file, err)
		}
		if isSimilar {
			found = append(found, "-data "+QuoteForShell(other))
		}
	}
	if len(found) == 0 {
		return nil
	}
	return fmt.Errorf("%s looks like a model that already has a data directory: to go on with its data, give %s; to start a separate model, give -data %s once",
		file, strings.Join(found, " or "), QuoteForShell(dir))
}

// servesLocation also holds for a directory whose location file was deleted in order to move it.
func servesLocation(dir string, location Location) bool {
	pinned, err := os.ReadFile(filepath.Join(dir, locationFile))
	return err != nil || strings.TrimSpace(string(pinned)) == location.String()
}

func appearsToHoldModel(dir, file string, model modelfile.Model, keys []store.Key) (bool, error) {
	origin, _ := modelsync.ReadOrigin(dir) // An error concerns only SharedModel.
	originalFile := origin.File
	if isSameFile(originalFile, file) {
		return true, nil
	}
	stored, err := readModelFromCopy(dir, keys)
	if _, missing := os.Stat(originalFile); errors.Is(err, store.ErrKeyRequired) && missing != nil {
		return false, addKeyAdvice(err)
	}
	if errors.Is(err, errors.NotValid) || errors.Is(err, errors.NotSupported) || errors.Is(err, os.ErrPermission) {
		return false, nil // This host could not use it.
	}
	if err != nil || !isSimilarModel(stored, model) {
		return false, err
	}
	// If the directory's own file still exists, file is a second one. It describes
	// another model unless the two are equal.
	own, err := ReadModel(originalFile)
	return err != nil || !isSimilarModel(stored, own) || reflect.DeepEqual(own, model), nil
}

// isSimilarModel allows for edits. Many files leave out the model's name and call an
// application "web", so those must also run the same program.
func isSimilarModel(stored, model modelfile.Model) bool {
	specs := make(map[string]*state.Spec, len(stored.Applications))
	for _, app := range stored.Applications {
		specs[app.Name] = app.Spec
	}
	return stored.Name == model.Name && slices.ContainsFunc(model.Applications, func(app store.Application) bool {
		spec, shared := specs[app.Name]
		return shared && (model.Name != modelfile.DefaultName || trimImageVersion(spec.Image) == trimImageVersion(app.Spec.Image) &&
			slices.Equal(slices.Concat(spec.Command, spec.Args), slices.Concat(app.Spec.Command, app.Spec.Args)))
	})
}

// trimImageVersion returns an image without its tag or digest.
func trimImageVersion(image string) string {
	name := strings.LastIndexByte(image, '/') + 1
	if version := strings.IndexAny(image[name:], ":@"); version >= 0 {
		return image[:name+version]
	}
	return image
}

// readModelFromCopy returns the name and the specs of the model in a directory, or zero for the
// demo. It reads a copy, since a host may have the lock or be about to need it.
func readModelFromCopy(dir string, keys []store.Key) (stored modelfile.Model, _ error) {
	temporaryDirectory, err := os.MkdirTemp("", "chandler-")
	if err != nil {
		return stored, err
	}
	defer func() { _ = os.RemoveAll(temporaryDirectory) }()

	// A copy that is made while a host writes may fail its checksums.
	const attempts = 5
	var s *store.Store
	for range attempts {
		if s, err = openCopy(filepath.Join(dir, stateFile), filepath.Join(temporaryDirectory, stateFile), keys); !errors.Is(err, errors.NotValid) {
			break
		}
	}
	if err != nil {
		return stored, err
	}
	defer func() { _ = s.Close() }()
	if IsDemo(s.Model()) {
		return stored, nil
	}
	apps, err := s.Applications(context.Background())
	stored.Name = s.Model().Name
	for _, app := range apps {
		if spec := app.Workload.Spec; spec != nil {
			stored.Applications = append(stored.Applications, store.Application{Name: app.Ref.Name, Spec: spec})
		}
	}
	return stored, err
}

func openCopy(path, to string, keys []store.Key) (*store.Store, error) {
	content, err := os.ReadFile(path)
	if err == nil {
		err = os.WriteFile(to, content, 0o600)
	}
	if err != nil {
		return nil, err
	}
	return boltstore.Open(to, store.Config{Keys: keys})
}

package modelsync

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/modelfile"
	"github.com/chandler-go/chandler/state/store"
)

// ErrOtherModel is the kind of error for a file that appears to describe another model
// than the store holds. Such an error is also NotValid. The file either has another
// "model" name or, on an unshared store, has no name, is not the file that was last
// applied, and has no application in common with the store.
const ErrOtherModel = errors.ConstError("the file describes another model")

func newOtherModelError(format string, args ...any) error {
	return errors.WithType(errors.WithType(fmt.Errorf(format, args...), errors.NotValid), ErrOtherModel)
}

// checkModelName refuses the file fileName if its model has another name than the store's.
func (s *Syncer) checkModelName(fileName string, model modelfile.Model) error {
	if expected := s.config.Store.Model().Name; model.Name != expected {
		return newOtherModelError("%s: is model %q, and the data directory holds model %q: restore the name", fileName, model.Name, expected)
	}
	return nil
}

// checkUnnamedModel refuses a model with no name that would replace every application,
// unless the source is known to be the store's own file. A model with no applications
// can only be meant to remove them all.
func (s *Syncer) checkUnnamedModel(ctx context.Context, model modelfile.Model) error {
	if s.isOwnFile.Load() || model.Name != modelfile.DefaultName || len(model.Applications) == 0 {
		return nil
	}
	apps, err := s.config.Store.Applications(ctx)
	if err != nil {
		return err
	}
	var aliveNames []string // sorted, as apps is
	for _, app := range apps {
		if app.Life == state.Alive {
			aliveNames = append(aliveNames, app.Ref.Name)
		}
	}
	if len(aliveNames) == 0 || slices.ContainsFunc(model.Applications, func(app store.Application) bool {
		_, found := slices.BinarySearch(aliveNames, app.Name)
		return found
	}) {
		return nil
	}
	summary := aliveNames[0]
	if len(aliveNames) > 1 {
		summary += fmt.Sprintf(" and %d more", len(aliveNames)-1)
	}
	if previous := openOriginFile(s.config.Dir).value.File; previous != "" {
		summary += ", from " + previous
	}
	return newOtherModelError("seems to be another model: it would remove every application in the data directory %s (%s). "+
		`To replace them, first apply "applications: {}"`, s.config.Dir, summary)
}

func isSameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

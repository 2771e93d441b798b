package modelfile

import (
	"cmp"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
)

// Config holds the defaults that only the host can know. With the zero Config, a
// file must give each filesystem's provider and size.
type Config struct {
	// DefaultProvider is the storage provider of a filesystem that names none.
	DefaultProvider string
	// DefaultSize is the size of a filesystem that gives none.
	DefaultSize state.Size
}

// Validate returns a NotValid error if no filesystem could have the defaults.
func (c Config) Validate() error {
	err := validatePart(storagePart("any", state.StorageSpec{Provider: c.DefaultProvider, Size: c.DefaultSize}))
	return errors.Annotate(err, "modelfile: Config")
}

// storagePart returns a spec with one filesystem, whose provider may be yet to come.
func storagePart(name string, s state.StorageSpec) state.Spec {
	s.Provider = cmp.Or(s.Provider, "any")
	return state.Spec{Storage: map[string]state.StorageSpec{name: s}}
}

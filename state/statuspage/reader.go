package statuspage

import (
	"context"
	"slices"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/internal/kinds"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/worker/introspect"
)

// Config configures [New]. Only Store is required.
type Config struct {
	Store *store.Store

	// Inventory adds the storage that the providers have and the store lacks. It is
	// usually [storage.Provisioner.Inventory].
	Inventory func() storage.Inventory
	// HiddenKinds are resource kinds to leave out, such as those in which a host only
	// stores data. With no provisioner, they would be shown as waiting for one.
	HiddenKinds []string
}

// Validate returns a NotValid error that names the first bad field.
func (c Config) Validate() error {
	if c.Store == nil {
		return invalid.Errorf("statuspage: Store must be set")
	}
	return nil
}

// Reader reads a store at each call, and does nothing between calls. It is safe for
// concurrent use.
type Reader struct {
	config Config
	stale  staleIndex
}

// New returns a Reader.
func New(config Config) (*Reader, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	config.HiddenKinds = append(slices.Clone(config.HiddenKinds), kinds.ModelFileHistory)
	return &Reader{config: config, stale: staleIndex{lock: make(chan struct{}, 1)}}, nil
}

// Snapshot is the status of a store's records.
type Snapshot struct {
	// Applications are by name. While one is being removed and a new one has its name,
	// the new one is listed. The map is never nil.
	Applications map[string]Application `json:"applications"`
	// Filesystems start with those of applications, in order of application, ordinal and
	// storage name. Then come the unowned ones, the released ones, oldest first, and those
	// that the store lacks. The list is never nil.
	Filesystems []Filesystem `json:"filesystems"`
	// UnownedResources are in order of kind and name. They include those whose owner is hidden.
	UnownedResources []Resource `json:"unownedResources,omitempty"`

	// Records are what Applications was made from, including those that a successor hides.
	Records []store.ApplicationStatus `json:"-"`
	// ResourceRecords has every resource that is not of a hidden kind.
	ResourceRecords []store.ResourceStatus `json:"-"`

	operator       state.ModelOperator
	unownedStorage []state.Storage
}

// Read returns the present status. It makes several reads, so a write may fall between them.
func (r *Reader) Read(ctx context.Context) (Snapshot, error) {
	s, err := r.readRecords(ctx)
	if err != nil {
		return Snapshot{}, err
	}
	// This read is last, so that storage which is released meanwhile is still listed.
	released, err := r.config.Store.ReleasedStorage(ctx)
	if err != nil {
		return Snapshot{}, err
	}
	s.Filesystems = describeFilesystems(s.Records, s.unownedStorage, released)
	if r.config.Inventory != nil {
		s.Filesystems = appendUnrecorded(s.Filesystems, r.config.Inventory())
	}
	resourcesByApplication := describeResourceTrees(s.ResourceRecords)
	s.UnownedResources, s.Applications = resourcesByApplication[""], make(map[string]Application, len(s.Records))
	for _, app := range s.Records {
		// Of two with one name, the living one is last.
		s.Applications[app.Ref.Name] = describeApplication(app, resourcesByApplication[app.Ref.UID])
	}
	return s, nil
}

func (r *Reader) readRecords(ctx context.Context) (s Snapshot, err error) {
	records := r.config.Store
	if s.Records, err = records.Applications(ctx); err != nil {
		return s, err
	}
	if s.operator, _, err = records.ModelOperator().ModelOperator(ctx); err != nil {
		return s, err
	}
	if s.unownedStorage, err = records.StorageRecords(ctx); err != nil {
		return s, err
	}
	s.unownedStorage = slices.DeleteFunc(s.unownedStorage, func(item state.Storage) bool { return item.Scope.Application != state.Ref{} })
	s.ResourceRecords, err = records.ResourceRecords(ctx)
	s.ResourceRecords = slices.DeleteFunc(s.ResourceRecords, func(resource store.ResourceStatus) bool {
		return slices.Contains(r.config.HiddenKinds, resource.Kind)
	})
	return s, err
}

// Tables returns the tables of a new [Snapshot]. It fits [introspect.PageConfig.Tables].
func (r *Reader) Tables(ctx context.Context) ([]introspect.Table, error) {
	s, err := r.Read(ctx)
	if err != nil {
		return nil, err
	}
	return s.Tables(), nil
}

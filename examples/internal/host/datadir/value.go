package datadir

import (
	"context"

	"github.com/chandler-go/chandler/state/store"
)

// StoredValue is a value that the host keeps in State, where every replica and every backup
// has it. It is a resource with no owner and no hold, so no removal waits for it.
type StoredValue[T any] struct{ Kind string }

// StoredKinds returns the kinds of this package's stored values.
func StoredKinds() []string { return []string{storedCA.Kind, storedLocation.Kind} }

const resourceName = "host"

// Get returns zero if there is none.
func (v StoredValue[T]) Get(ctx context.Context, s *store.Store) (value T, _ error) {
	table, err := store.Resources[T, struct{}](s, v.Kind)
	if err != nil {
		return value, err
	}
	ref, found, err := table.Find(ctx, resourceName)
	if !found {
		return value, err
	}
	record, _, err := table.Get(ctx, ref)
	return record.Spec, err
}

// Put stores the value.
func (v StoredValue[T]) Put(ctx context.Context, s *store.Store, value T) error {
	table, err := store.Resources[T, struct{}](s, v.Kind)
	if err == nil {
		_, err = table.Put(ctx, store.Resource[T]{Name: resourceName, Spec: value})
	}
	return err
}

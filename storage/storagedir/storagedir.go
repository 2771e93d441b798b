//go:build linux || darwin

// Package storagedir reads the directory of the providers rootfs, tmpfs and loop
// without a State.
//
//	all, err := storagedir.List("/var/lib/myhost/storage")
//
// A new State is a new model, to which all earlier storage is another's. So a host
// whose state file is missing should call [List] before it makes one, and stop if
// there is storage. To get that back, it makes the State with the Model that List
// gives. The storage is then that model's orphans, which can be imported.
package storagedir

import (
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/internal/metadir"
)

// The names are those in the directory, whatever a registry calls the providers.
var providers = []struct {
	name string
	kind state.StorageKind
}{{"loop", state.Volume}, {"rootfs", state.Filesystem}, {"tmpfs", state.Filesystem}}

// List returns the storage in dir, of every model, and changes nothing. A directory
// that is missing has none. Each item has its provider's usual name. One whose tag
// is damaged has no model, owner or size.
func List(dir string) (all []storage.Stored, _ error) {
	for _, provider := range providers {
		items, err := metadir.All(dir, provider.name)
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			item.Kind = provider.kind
			all = append(all, item)
		}
	}
	return all, nil
}

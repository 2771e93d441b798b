package metadir

import (
	"fmt"

	"github.com/juju/errors"
)

// CanMount returns a NotSupported error.
func CanMount(provider string) error {
	return errors.WithType(fmt.Errorf("%s storage needs Linux", provider), errors.NotSupported)
}

// Mount needs Linux.
func Mount(_, _, kind, _ string, _ bool) error { return CanMount(kind) }

// Bind needs Linux.
func Bind(_, _ string) error { return CanMount("mounted") }

// Restrict needs Linux.
func Restrict(string, bool) error { return CanMount("mounted") }

// Unmount needs Linux.
func Unmount(string) error { return CanMount("mounted") }

// BindReadOnly needs Linux.
func BindReadOnly(_, _ string) error { return CanMount("mounted") }

// MountReadOnly needs Linux.
func MountReadOnly(_, _, kind, _ string) error { return CanMount(kind) }

// IsReadOnly needs Linux.
func IsReadOnly(string) (bool, error) { return false, CanMount("mounted") }

package valuecodec

import (
	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/safe"
)

// Schema encodes values of type T with a version, and migrates those of earlier versions. The
// zero Schema has version 0, which is also that of a value from [Encode].
//
// A Schema[Value] passes values through unchanged, for a program that lacks their type.
type Schema[T any] struct {
	Version int
	// Migrations convert values to T, by the version that they were stored with. A value of an
	// earlier version that has no migration is decoded as a T.
	Migrations Migrations[T]
}

// Migrations has a [Migration] for each earlier version that needs one.
type Migrations[T any] map[int]Migration[T]

// Migration converts a value of an earlier version to T. It must be deterministic, because it
// is called whenever the value is read.
type Migration[T any] func(stored Value) (T, error)

// NewMigration returns a Migration that decodes a value as its earlier type and converts it.
func NewMigration[Previous, T any](convert func(Previous) (T, error)) Migration[T] {
	return func(stored Value) (value T, _ error) {
		previous, err := Decode[Previous](stored)
		if err != nil {
			return value, err
		}
		return convert(previous)
	}
}

// Validate returns a NotValid error for a negative version, or a migration that cannot be called.
func (s Schema[T]) Validate() error {
	if s.Version < 0 {
		return invalid.Errorf("Version %d must not be negative", s.Version)
	}
	for version, migrate := range s.Migrations {
		if version < 0 || version >= s.Version {
			return invalid.Errorf("the migration from version %d must be from a version before Version %d", version, s.Version)
		}
		if migrate == nil {
			return invalid.Errorf("the migration from version %d must not be nil", version)
		}
	}
	return nil
}

// Encode calls [Encode], and sets the version.
func (s Schema[T]) Encode(value T) (Value, error) {
	if encoded, isEncoded := any(&value).(*Value); isEncoded {
		return *encoded, validateEncoded(*encoded)
	}
	encoded, err := Encode(value)
	if encoded.JSON != nil {
		encoded.Version = s.Version
	}
	return encoded, err
}

// validateEncoded checks a value that another program has encoded.
func validateEncoded(encoded Value) error {
	if len(encoded.JSON) > 0 && !encoded.JSON.IsValid() || encoded.Version < 0 {
		return invalid.Errorf("cannot be stored: JSON must be valid, and Version must not be negative")
	}
	if err := checkLimits(encoded); err != nil {
		return invalid.Errorf("cannot be stored: %w", err)
	}
	return nil
}

// Decode calls [Decode] or a migration. It also fails for a value of a later version, and if
// the migration fails or panics. With an error, it returns the fields that fit T.
func (s Schema[T]) Decode(stored Value) (value T, err error) {
	if encoded, isEncoded := any(&value).(*Value); isEncoded {
		*encoded = stored
		return value, nil
	}
	switch migrate := s.Migrations[stored.Version]; {
	case stored.Version > s.Version:
		err = invalid.Errorf("its version is %d, and the latest that this program supports is %d", stored.Version, s.Version)
	case migrate == nil || len(stored.JSON) == 0:
		return Decode[T](stored)
	default:
		// One stored value must not stop every reader.
		if err = safe.Call(func() (err error) { value, err = migrate(stored); return err }); err == nil {
			return value, nil
		}
		err = invalid.Errorf("migrating from version %d to %d: %w", stored.Version, s.Version, err)
	}
	value, _ = Decode[T](stored) // err has the cause.
	return value, err
}

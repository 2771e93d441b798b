package store

import (
	"fmt"
	"reflect"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/rules"
	"github.com/chandler-go/chandler/state/valuecodec"
)

// ResourceOptions are the optional rules of a kind of resource. Pass them to [Resources].
type ResourceOptions[S, O any] struct {
	// Validate can refuse a spec, which makes the write NotValid. previous is nil for a new
	// resource. If the stored spec does not decode, previous has the fields that do. Validate is
	// not called for an unchanged spec. It runs under the store's lock, so it must not call the store.
	Validate func(previous *S, next S) error

	// Version is stored with each spec and each Observed. Increase it when stored values no
	// longer fit S or O, or their meaning changes, and add a migration for the previous version.
	Version int
	// SpecMigrations and ObservedMigrations convert values when they are read. A value is stored
	// at the current Version by its next write.
	SpecMigrations     valuecodec.Migrations[S]
	ObservedMigrations valuecodec.Migrations[O]
}

// resourceCodec converts between the rows and the values of one kind.
type resourceCodec[S, O any] struct {
	spec     valuecodec.Schema[S]
	observed valuecodec.Schema[O]
	validate func(previous *S, next S) error
}

// kindDescriber is a resourceCodec of any types.
type kindDescriber interface{ describeKind() string }

func (c *resourceCodec[S, O]) describeKind() string {
	return fmt.Sprintf("the types [%s %s] at version %d", reflect.TypeFor[S](), reflect.TypeFor[O](), c.spec.Version)
}

// registerKind returns the codec for a table. Without options, that is the first one of the kind.
func registerKind[S, O any](s *Store, kind string, options []ResourceOptions[S, O]) (*resourceCodec[S, O], error) {
	codec := new(resourceCodec[S, O])
	if len(options) > 1 {
		return nil, invalid.Errorf("kind %q: takes at most one ResourceOptions, not %d", kind, len(options))
	}
	for _, o := range options {
		codec.spec = valuecodec.Schema[S]{Version: o.Version, Migrations: o.SpecMigrations}
		codec.observed = valuecodec.Schema[O]{Version: o.Version, Migrations: o.ObservedMigrations}
		codec.validate = o.Validate
	}
	for _, err := range []error{codec.spec.Validate(), codec.observed.Validate()} {
		if err != nil {
			return nil, fmt.Errorf("kind %q: %w", kind, err)
		}
	}
	registered, _ := s.openKinds.LoadOrStore(kind, codec)
	switch first, hasSameTypes := registered.(*resourceCodec[S, O]); {
	case hasSameTypes && len(options) == 0:
		return first, nil
	case hasSameTypes && first.spec.Version == codec.spec.Version:
		return codec, nil
	default:
		return nil, invalid.Errorf("kind %q: is already open with %s, not %s", kind, registered.(kindDescriber).describeKind(), codec.describeKind())
	}
}

// checkSpec validates a spec against the row that it replaces, which is nil for a new resource.
// encoded is the encoding of spec. It reports whether the write starts a generation. Otherwise
// encoded may still differ from the stored bytes, and replaces them.
func (c *resourceCodec[S, O]) checkSpec(previous *rules.Resource, spec S, encoded valuecodec.Value) (startsGeneration bool, _ error) {
	if previous == nil {
		return true, c.validateSpec(nil, spec)
	}
	if previous.Spec.Equal(encoded) {
		return c.isBlockedByObserved(previous), nil
	}
	// Another version, or another syntax for the secrets' keys, can encode the same spec.
	mayBeEqual := previous.Spec.Version != encoded.Version || len(previous.Spec.Secrets) > 0
	if !mayBeEqual && c.validate == nil {
		return true, nil
	}
	previousSpec, err := c.spec.Decode(previous.Spec)
	if err == nil {
		if current, err := c.spec.Encode(previousSpec); err == nil && current.Equal(encoded) {
			return c.isBlockedByObserved(previous), nil
		}
	}
	return true, c.validateSpec(&previousSpec, spec)
}

func (c *resourceCodec[S, O]) validateSpec(previous *S, next S) error {
	if c.validate != nil {
		if err := c.validate(previous, next); err != nil {
			return invalid.Errorf("spec: %w", err)
		}
	}
	return nil
}

// isBlockedByObserved reports whether the provisioner has reported an error and waits for a new
// generation, as state.DecodeError describes.
func (c *resourceCodec[S, O]) isBlockedByObserved(r *rules.Resource) bool {
	report := r.LastReport()
	if report.Status.Value != state.StatusError || report.Generation != r.Generation {
		return false
	}
	_, err := c.observed.Decode(report.Observed)
	return err != nil
}

// decodeValues returns a *state.DecodeError, and the fields that do decode, if a value does not fit.
func (c *resourceCodec[S, O]) decodeValues(r *rules.Resource) (S, O, error) {
	spec, specErr := c.spec.Decode(r.Spec)
	observed, observedErr := c.observed.Decode(r.LastReport().Observed)
	if specErr != nil || observedErr != nil {
		return spec, observed, &state.DecodeError{Spec: specErr, Observed: observedErr}
	}
	return spec, observed, nil
}

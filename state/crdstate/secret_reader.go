package crdstate

import (
	"context"
	"fmt"

	"github.com/juju/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/chandler-go/chandler/state"
)

const (
	errInvalidReference  = errors.ConstError("a secret must be a string, or {secretKeyRef: {name: NAME, key: KEY}}")
	errNoSecretNamespace = errors.ConstError("a cluster-scoped object can use a Secret only if crdstate.Config.SecretNamespace is set")
)

// secretReader reads the Secrets of one record, each once, and registers them with the watch.
type secretReader struct {
	config       *Config
	dependencies *secretIndex
	ref          state.Ref
	object       *snapshot

	// secrets has each Secret that was asked for. One that could not be read is nil.
	secrets map[types.NamespacedName]*secret
	// transientErr is a failure that says nothing about the spec, such as a timeout.
	transientErr error
}

func (s *State[S, O]) newSecretReader(ref state.Ref, object *snapshot) *secretReader {
	return &secretReader{config: &s.config, dependencies: &s.dependencies, ref: ref, object: object, secrets: map[types.NamespacedName]*secret{}}
}

func (r *secretReader) readSecret(ctx context.Context, name string, owned bool) (*secret, error) {
	secrets, err := r.config.getSecretCollection(r.object)
	if err != nil {
		return nil, err
	}
	key := types.NamespacedName{Namespace: secrets.namespace, Name: name}
	if r.secrets[key] != nil {
		return r.secrets[key], nil
	}
	// The dependency is registered before the read, so that no later change is missed.
	r.dependencies.addDependency(r.ref, key, r.config.getSecretScope(r.object), owned)
	if r.secrets[key], err = getSecret(ctx, secrets, name); err == nil {
		r.dependencies.setVersion(r.ref, key, r.secrets[key].getVersion())
	}
	return r.secrets[key], err
}

// readKey returns the value that a spec refers to.
func (r *secretReader) readKey(ctx context.Context, ref secretKeyRef) (state.Secret, error) {
	if len(validation.IsDNS1123Subdomain(ref.Name)) > 0 {
		return state.Secret{}, fmt.Errorf("secretKeyRef.name %.253q must be the name of a Secret, without a namespace", ref.Name)
	}
	source, err := r.readSecret(ctx, ref.Name, false)
	if err != nil {
		if !errors.Is(err, errors.Forbidden) && !errors.Is(err, errNoSecretNamespace) {
			r.transientErr = err
		}
		return state.Secret{}, err
	}
	if source == nil {
		return state.Secret{}, fmt.Errorf("the Secret %q does not exist; create it, or correct secretKeyRef.name", ref.Name)
	}
	value, found := source.data[ref.Key]
	if !found {
		return state.Secret{}, fmt.Errorf("the Secret %q has no key %.253q; add it, or correct secretKeyRef.key", ref.Name, ref.Key)
	}
	return state.NewSecret(string(value)), nil
}

// readOwnedSecret returns nil unless the status names a Secret, and the object owns that.
func (r *secretReader) readOwnedSecret(ctx context.Context) (*secret, error) {
	if !r.object.hasSecretName() {
		return nil, nil
	}
	owned, err := r.readSecret(ctx, r.object.getSecretName(), true)
	if !owned.isOwnedBy(r.object) {
		return nil, err
	}
	return owned, nil
}

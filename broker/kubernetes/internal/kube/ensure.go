package kube

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/juju/errors"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/chandler-go/chandler/broker"
)

// Desired is an object as it should be.
type Desired[T Object] struct {
	Owner Owner
	// Object is taken over by Ensure, which adds the owner's labels.
	Object T
	// Spell, if set, adds the zero values that Object's JSON leaves out and that
	// must be asked for all the same.
	Spell func(Fields)
	// Defaults, if set, is called when an object that exists must be changed.
	Defaults func(context.Context) ([]Default, error)
}

// Fields is an object as JSON has it.
type Fields = map[string]any

// Ensure makes one object match, and returns it; the caller must not change it.
// It makes no request if the informer shows nothing to do.
func (k *Kind[T]) Ensure(ctx context.Context, want Desired[T]) (T, error) {
	object, name := want.Object, want.Object.GetName()
	if err := k.Ready(ctx); err != nil {
		return object, err
	}
	if err := k.complete(want); err != nil {
		return object, err
	}

	have, found := k.Cached(name)
	if !found {
		// A first write is create-only: an apply would take over a foreign object.
		if made, err := k.Create(ctx, object); !apierrors.IsAlreadyExists(err) {
			return made, err
		}
	}
	fields, err := k.fields(want)
	if err != nil {
		return object, err
	}
	if found && k.Claim(want.Owner, have) == nil && k.matches(fields, have) {
		return have, nil
	}

	// Controllers write status all the time, and losing a race is not worth a report.
	const tries = 4
	for try := 1; ; try++ {
		if have, err = k.ensureFromServer(ctx, want, fields); try == tries || !overtaken(err) {
			return have, err
		}
	}
}

// ensureFromServer is Ensure from a fresh read.
func (k *Kind[T]) ensureFromServer(ctx context.Context, want Desired[T], fields Fields) (T, error) {
	have, found, err := k.Get(ctx, want.Object.GetName())
	if err != nil {
		return have, err
	}
	if !found {
		return k.Create(ctx, want.Object)
	}
	if err := k.Claim(want.Owner, have); err != nil {
		return have, err
	}
	if k.matches(fields, have) {
		k.remember(have)
		return have, nil
	}
	return k.change(ctx, have, want, fields)
}

// complete adds the labels and the hash. An object that still has every field
// which we ask for may also have one that we no longer do; the hash shows that.
func (k *Kind[T]) complete(want Desired[T]) error {
	object := want.Object
	object.GetObjectKind().SetGroupVersionKind(k.Kind)
	object.SetNamespace(k.Namespace)
	object.SetLabels(k.cluster.Label(want.Owner, object.GetLabels()))
	hash, err := Hash(object)
	object.SetAnnotations(labels.Merge(object.GetAnnotations(), labels.Set{annotationHash: hash}))
	return err
}

// Hash returns a short digest of a value's JSON. The digests are stored in pod templates, so
// the encoding must stay that of encoding/json: json/v2 writes other bytes, which would restart pods.
func Hash[V any](value V) (string, error) {
	hash := sha256.New()
	if err := json.NewEncoder(hash).Encode(value); err != nil {
		return "", fmt.Errorf("hashing %T: %w", value, err)
	}
	return hex.EncodeToString(hash.Sum(nil)[:10]), nil
}

func (k *Kind[T]) fields(want Desired[T]) (Fields, error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(want.Object.DeepCopyObject())
	if err != nil {
		return nil, fmt.Errorf("encoding %s %q: %w", k.Kind.Kind, want.Object.GetName(), err)
	}
	delete(fields, "status")
	dropNulls(fields)
	if want.Spell != nil {
		want.Spell(fields)
	}
	return fields, nil
}

// Claim returns nil if an object is the owner's to use, and otherwise says why not.
func (k *Kind[T]) Claim(owner Owner, object T) error {
	actual, ours := k.cluster.OwnerOf(object)
	what := func() string { return fmt.Sprintf("%s %q", k.Kind.Kind, object.GetName()) }
	switch {
	case !ours:
		return errors.WithType(fmt.Errorf("%s belongs to someone else, and is left alone", what()), errors.AlreadyExists)
	case actual.key() != owner.key() && actual.Part == owner.Part && actual.Application.Name == owner.Application.Name:
		return errors.WithType(fmt.Errorf("%s of an earlier application of this name has not gone yet", what()), errors.NotYetAvailable)
	case actual.key() != owner.key():
		return errors.WithType(fmt.Errorf("%s is taken by the %s of %q", what(), actual.Part, actual.Application.Name), errors.AlreadyExists)
	case object.GetDeletionTimestamp() != nil:
		return k.Going(object)
	}
	return nil
}

// Going is the error that waits for an object to finish being deleted.
func (k *Kind[T]) Going(object T) error {
	message := fmt.Sprintf("%s %q is being deleted, and is made again once it has gone", k.Kind.Kind, object.GetName())
	if finalizers := ListBlockingFinalizers(object); len(finalizers) > 0 {
		message += "; it has finalizer " + strings.Join(finalizers, ", ")
	}
	return errors.WithType(errors.New(message), errors.NotYetAvailable)
}

// makeNamespace is tried only once a write has found the namespace missing, so a
// host that is given one needs no permission for it.
func (c *Cluster) makeNamespace(ctx context.Context) error {
	_, err := c.namespaces.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: c.Namespace, Labels: broker.Tags(c.Model, "", c.Labels)}})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return errors.Annotatef(err, "namespace %q does not exist", c.Namespace)
}

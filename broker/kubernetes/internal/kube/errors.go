package kube

import (
	"fmt"

	"github.com/juju/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/chandler-go/chandler/internal/kubeerrors"
)

// explain says what failed, and gives an API error one of our kinds. It returns
// nil for nil. The API error stays in the chain.
func (r *Resource) explain(verb, name string, err error) error {
	if err == nil {
		return nil
	}
	what := r.Plural
	if name != "" {
		what = fmt.Sprintf("%s %q", r.Kind.Kind, name)
	}
	wrapped := fmt.Errorf("cannot %s %s: %w", verb, what, err)
	switch {
	case apierrors.IsNotFound(err) && r.Optional && verb != "patch":
		return errors.WithType(fmt.Errorf("the cluster has no %s in %s: %w", r.Plural, r.Kind.GroupVersion(), err), errors.NotSupported)
	case apierrors.IsInvalid(err) && kubeerrors.HasCause(err, "metadata.uid"):
		return wrapped // The object was replaced since we read it.
	case apierrors.IsInvalid(err) && kubeerrors.HasCause(err, ".nodePort"):
		return errors.WithType(wrapped, errors.AlreadyExists) // Whoever has the port may give it up.
	}
	permission := kubeerrors.Permission{Verb: verb, Resource: schema.GroupResource{Group: r.Kind.Group, Resource: r.Plural}}
	if !r.ClusterWide {
		permission.Namespace = r.Namespace
	}
	return kubeerrors.Classify(wrapped, permission)
}

// overtaken reports whether a patch failed because the object had been changed,
// deleted or replaced since it was read.
func overtaken(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsNotFound(err) || apierrors.IsInvalid(err) && kubeerrors.HasCause(err, "metadata.uid")
}

func lacksNamespace(err error) bool {
	var status apierrors.APIStatus
	return apierrors.IsNotFound(err) && errors.As(err, &status) &&
		status.Status().Details != nil && status.Status().Details.Kind == "namespaces"
}

// Package kubeerrors gives the errors of a Kubernetes API server their kinds and remedies.
package kubeerrors

import (
	"fmt"
	"strings"
	"time"

	"github.com/juju/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/chandler-go/chandler/worker/backoff"
)

// Permission is what RBAC must allow for a request.
type Permission struct {
	Verb     string
	Resource schema.GroupResource
	// Namespace is empty for a cluster-wide request.
	Namespace string
}

// String returns text such as `list deployments.apps in namespace "shop"`.
func (p Permission) String() string {
	text := p.Verb + " " + p.Resource.String()
	if p.Namespace != "" {
		text += fmt.Sprintf(" in namespace %q", p.Namespace)
	}
	return text
}

// Classify gives a kind to err, which wraps the error of a request that needs permission.
// The API error stays in the chain.
func Classify(err error, permission Permission) error {
	seconds, delayed := apierrors.SuggestsClientDelay(err)
	switch {
	case delayed || apierrors.IsTooManyRequests(err):
		return backoff.After(err, time.Duration(max(seconds, 1))*time.Second)
	case apierrors.IsUnauthorized(err):
		return errors.WithType(fmt.Errorf("the cluster refuses our credentials: %w", err), errors.Unauthorized)
	case apierrors.IsForbidden(err):
		// A quota or a policy refuses with the same code, and no permission would help. Only
		// the server's message distinguishes them, so only our message depends on it.
		if strings.Contains(err.Error(), " cannot "+permission.Verb+" resource ") {
			err = fmt.Errorf("this needs the right to %s: %w", permission, err)
		}
		return errors.WithType(err, errors.Forbidden)
	case apierrors.IsInvalid(err), apierrors.IsBadRequest(err), apierrors.IsRequestEntityTooLargeError(err):
		return errors.WithType(err, errors.NotValid)
	}
	return err
}

// HasCause reports whether the server attributes err to a field whose path ends with fieldSuffix.
func HasCause(err error, fieldSuffix string) bool {
	var status apierrors.APIStatus
	if !errors.As(err, &status) || status.Status().Details == nil {
		return false
	}
	for _, cause := range status.Status().Details.Causes {
		if strings.HasSuffix(cause.Field, fieldSuffix) {
			return true
		}
	}
	return false
}

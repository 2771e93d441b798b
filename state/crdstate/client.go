package crdstate

import (
	"context"
	"encoding/json"
	stderrors "errors"
	"fmt"
	"log/slog"

	"github.com/juju/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/chandler-go/chandler/internal/kubeerrors"
	"github.com/chandler-go/chandler/worker"
)

// fieldManager is the name of our writes in managedFields, and the source of our Events.
const fieldManager = "chandler"

var (
	secretsResource = schema.GroupVersionResource{Version: "v1", Resource: "secrets"}
	eventsResource  = schema.GroupVersionResource{Version: "v1", Resource: "events"}
)

// collection is one resource in one namespace. With an empty namespace it is cluster-wide.
type collection struct {
	dynamic.ResourceInterface
	resource  schema.GroupVersionResource
	namespace string
}

func (c *Config) newCollection(resource schema.GroupVersionResource, namespace string) collection {
	return collection{c.Client.Resource(resource).Namespace(namespace), resource, namespace}
}

// getLogger returns the logger for a call with ctx.
func (c *Config) getLogger(ctx context.Context) *slog.Logger {
	logger := c.Logger
	if logger == nil {
		logger = worker.Logger(ctx)
	}
	return logger.With("resource", c.Resource.GroupResource().String())
}

// explainError names the request that failed, and the remedy if there is one. It returns nil for nil.
func (c collection) explainError(verb, subresource string, err error) error {
	if err == nil {
		return nil
	}
	resource := c.resource.GroupResource()
	if subresource != "" {
		resource.Resource += "/" + subresource
	}
	err = fmt.Errorf("cannot %s %s: %w", verb, resource, err)
	if apierrors.IsNotFound(err) && c.resource.Group != "" && verb != "patch" {
		return errors.WithType(fmt.Errorf("install the CRD %s with version %s, or check that its scope fits namespace %q: %w",
			resource, c.resource.Version, c.namespace, err), errors.NotSupported)
	}
	return kubeerrors.Classify(err, kubeerrors.Permission{Verb: verb, Resource: resource, Namespace: c.namespace})
}

// getObject returns nil only if the server says that it has no object of that name. Any other
// 404, as for a missing CRD or from a proxy, is an error, since it does not prove absence.
func (c collection) getObject(ctx context.Context, name string) (*unstructured.Unstructured, error) {
	object, err := c.Get(ctx, name, metav1.GetOptions{})
	if status, ok := stderrors.AsType[*apierrors.StatusError](err); ok && apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err) {
		if details := status.ErrStatus.Details; details != nil && details.Name == name {
			return nil, nil
		}
	}
	return object, c.explainError("get", "", err)
}

// patchField replaces the field at the JSON pointer path, if the object still has the
// resourceVersion of base. Otherwise it fails with a conflict.
func (c collection) patchField(ctx context.Context, base *snapshot, path string, value any, options metav1.PatchOptions, subresources ...string) (*unstructured.Unstructured, error) {
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value any    `json:"value"`
	}
	patch, err := json.Marshal([]operation{{"replace", "/metadata/resourceVersion", base.resourceVersion}, {"add", path, value}})
	if err != nil {
		return nil, fmt.Errorf("encoding %s: %w", path, err)
	}
	options.FieldManager = fieldManager
	return c.Patch(ctx, base.name.Name, types.JSONPatchType, patch, options, subresources...)
}

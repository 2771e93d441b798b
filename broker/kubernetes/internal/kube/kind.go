package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/rest"
)

// Object is a pointer to an API type, or to an unstructured.Unstructured.
type Object interface {
	metav1.Object
	runtime.Object
}

// Resource describes a kind of object.
type Resource struct {
	Kind   schema.GroupVersionKind
	Plural string
	// Namespace defaults to the model's, unless the kind is ClusterWide.
	Namespace   string
	ClusterWide bool
	// Optional says that a cluster may lack the API, which is then NotSupported.
	Optional bool
	// KeepForeign makes the informer keep objects that are not the model's too.
	KeepForeign bool
	// Exact lists paths, like "spec.selector", that the server replaces as a whole
	// and where the desired object spells out every default. Anything added there
	// is drift.
	Exact []string
}

// Kind is a client and an informer for one resource. The informer starts when it
// is first needed, so a host needs permissions only for the provisioners it runs.
type Kind[T Object] struct {
	Resource
	cluster *Cluster
	client  *rest.RESTClient
	informer[T]
}

// NewKind makes no request.
func NewKind[T Object](c *Cluster, r Resource) *Kind[T] {
	client, err := c.client(r.Kind.GroupVersion())
	utilruntime.Must(err) // NewCluster has made one from the same configuration.
	if !r.ClusterWide {
		r.Namespace = cmp.Or(r.Namespace, c.Namespace)
	}
	k := &Kind[T]{Resource: r, cluster: c, client: client, informer: newInformer[T]()}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reports = append(c.reports, k.report)
	return k
}

func (k *Kind[T]) empty() T {
	if typed, err := k.cluster.scheme.New(k.Kind); err == nil {
		return typed.(T)
	}
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(k.Kind)
	return Object(object).(T)
}

func (k *Kind[T]) emptyList() runtime.Object {
	if typed, err := k.cluster.scheme.New(k.Kind.GroupVersion().WithKind(k.Kind.Kind + "List")); err == nil {
		return typed
	}
	return &unstructured.UnstructuredList{}
}

// request turns client-go's own retries off: they would sleep in a slot, where
// backoff.After frees it.
func (k *Kind[T]) request(r *rest.Request, options runtime.Object) *rest.Request {
	r = r.NamespaceIfScoped(k.Namespace, !k.ClusterWide).Resource(k.Plural).MaxRetries(0)
	return r.SpecificallyVersionedParams(options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

// Get reads an object, anyone's, from the server.
func (k *Kind[T]) Get(ctx context.Context, name string) (_ T, found bool, _ error) {
	object := k.empty()
	err := k.request(k.client.Get(), &metav1.GetOptions{}).Name(name).Do(ctx).Into(object)
	if apierrors.IsNotFound(err) {
		return object, false, nil
	}
	return object, err == nil, k.explain("get", name, err)
}

// List reads from the server. A missing optional API has no objects.
func (k *Kind[T]) List(ctx context.Context, selector labels.Set) ([]T, error) {
	objects, _, err := k.listAt(ctx, selector)
	return objects, err
}

func (k *Kind[T]) listAt(ctx context.Context, selector labels.Set) (objects []T, _ version, _ error) {
	list, err := k.list(ctx, metav1.ListOptions{LabelSelector: selector.String()})
	if k.Optional && apierrors.IsNotFound(err) {
		return nil, 0, nil
	}
	if err != nil {
		return nil, 0, k.explain("list", "", err)
	}
	err = meta.EachListItem(list, func(object runtime.Object) error {
		objects = append(objects, object.(T))
		return nil
	})
	return objects, parseVersion(list.(metav1.ListInterface).GetResourceVersion()), err
}

func (k *Kind[T]) list(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	list := k.emptyList()
	err := k.request(k.client.Get(), &options).Do(ctx).Into(list)
	if k.Optional && apierrors.IsForbidden(err) && k.absent(ctx) {
		err = apierrors.NewGenericServerResponse(http.StatusNotFound, http.MethodGet, schema.GroupResource{}, "", "", 0, false)
	}
	return list, err
}

// Create makes an object just as it is given. Most callers want [Kind.Ensure].
func (k *Kind[T]) Create(ctx context.Context, object T) (T, error) {
	post := func() (T, error) {
		return k.write(ctx, k.request(k.client.Post(), &metav1.CreateOptions{FieldManager: Manager}).Body(object))
	}
	made, err := post()
	if lacksNamespace(err) {
		if err := k.cluster.makeNamespace(ctx); err != nil {
			return made, err
		}
		made, err = post()
	}
	return made, k.explain("create", object.GetName(), err)
}

// Patch changes an object. The patch must carry the UID or the resource version
// that the caller saw. Most callers want [Kind.Ensure].
func (k *Kind[T]) Patch(ctx context.Context, name string, how types.PatchType, patch []byte) (T, error) {
	options := &metav1.PatchOptions{FieldManager: Manager}
	if how == types.ApplyPatchType {
		options.Force = new(true)
	}
	patched, err := k.write(ctx, k.request(k.client.Patch(how), options).Name(name).Body(patch))
	return patched, k.explain("patch", name, err)
}

// MergePatch sends a JSON merge patch, which fails unless the object is still the version
// that was read.
func (k *Kind[T]) MergePatch[Patch any](ctx context.Context, read T, patch Patch) (T, error) {
	data, err := json.Marshal(patch)
	fields := Fields{}
	if err == nil {
		err = json.Unmarshal(data, &fields)
	}
	if err == nil {
		err = unstructured.SetNestedField(fields, read.GetResourceVersion(), "metadata", "resourceVersion")
	}
	if err == nil {
		data, err = json.Marshal(fields)
	}
	if err != nil {
		return read, fmt.Errorf("encoding a patch of %s %q: %w", k.Kind.Kind, read.GetName(), err)
	}
	return k.Patch(ctx, read.GetName(), types.MergePatchType, data)
}

func (k *Kind[T]) write(ctx context.Context, r *rest.Request) (T, error) {
	object := k.empty()
	if err := k.cluster.passWriteBarrier(ctx); err != nil {
		return object, err
	}
	if err := r.Do(ctx).Into(object); err != nil {
		return object, err
	}
	k.remember(object)
	return object, nil
}

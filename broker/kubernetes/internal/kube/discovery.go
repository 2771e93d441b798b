package kube

import (
	"context"
	"encoding/json"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// absent reports whether discovery, which every user may read, proves that the
// cluster lacks an optional kind. The server checks permissions before it looks
// for an API, so to a narrow role a missing one is merely forbidden.
func (k *Kind[T]) absent(ctx context.Context) bool {
	data, err := k.client.Get().AbsPath("/apis", k.Kind.Group, k.Kind.Version).MaxRetries(0).Do(ctx).Raw()
	if err != nil {
		return apierrors.IsNotFound(err)
	}
	var served metav1.APIResourceList
	if json.Unmarshal(data, &served) != nil || served.GroupVersion != k.Kind.GroupVersion().String() {
		return false
	}
	return !slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name == k.Plural })
}

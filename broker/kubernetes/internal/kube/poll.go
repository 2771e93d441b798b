package kube

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
)

// This file serves what is needed too seldom to be worth a watch.

// Go runs a function in the background, unless the cluster has been killed. Its
// context ends on Kill, and Wait waits for it.
func (c *Cluster) Go(run func(context.Context)) { c.start(run) }

// ListByFields reads from the server the objects, anyone's, that have these fields.
func (k *Kind[T]) ListByFields(ctx context.Context, selector fields.Set) (objects []T, _ error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	list, err := k.list(ctx, metav1.ListOptions{FieldSelector: selector.String()})
	if err != nil {
		return nil, k.explain("list", "", err)
	}
	err = meta.EachListItem(list, func(object runtime.Object) error {
		objects = append(objects, object.(T))
		return nil
	})
	return objects, err
}

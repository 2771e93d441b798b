package kube

import (
	"context"
	"errors"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Delete deletes the very object that was seen, and never a later one of its
// name. It reports gone if the server's reply proves that.
//
// A controller goes last, after its pods, so its absence proves theirs.
func (k *Kind[T]) Delete(ctx context.Context, object T) (gone bool, _ error) {
	if object.GetDeletionTimestamp() != nil {
		return false, nil
	}
	if err := k.cluster.passWriteBarrier(ctx); err != nil {
		return false, err
	}
	options := &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(object.GetUID()))}
	if k.Kind.Group == "apps" || k.Kind.Group == "batch" {
		options.PropagationPolicy = new(metav1.DeletePropagationForeground)
	}
	reply, err := k.request(k.client.Delete(), &metav1.GetOptions{}).Name(object.GetName()).Body(options).Do(ctx).Get()
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return false, k.explain("delete", object.GetName(), err)
	}
	// The reply is a status, or the object as it was left.
	if left, ok := reply.(T); ok && err == nil && left.GetDeletionTimestamp() != nil {
		k.remember(left)
		return false, nil
	}
	k.markDeleted(object)
	return true, nil
}

// ListBlockingFinalizers returns the finalizers of an object whose deletion waits for nothing else.
// It omits those that the cluster itself removes once the object's dependents are gone.
func ListBlockingFinalizers(object metav1.Object) []string {
	if grace := object.GetDeletionGracePeriodSeconds(); object.GetDeletionTimestamp() == nil || grace != nil && *grace > 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(object.GetFinalizers()), func(finalizer string) bool {
		return finalizer == metav1.FinalizerDeleteDependents || finalizer == batchv1.JobTrackingFinalizer
	})
}

// DeleteAll deletes an owner's objects of this kind, and reports gone on proof.
func (k *Kind[T]) DeleteAll(ctx context.Context, owner Owner) (gone bool, _ error) {
	objects, at, err := k.listAt(ctx, k.cluster.Selector(owner))
	if err != nil {
		return false, err
	}
	for _, cached := range k.Owned(owner) {
		listed := slices.ContainsFunc(objects, func(o T) bool { return o.GetUID() == cached.GetUID() })
		if !listed && versionOf(cached) <= at {
			k.forget(cached)
		}
	}
	return k.deleteEach(ctx, objects)
}

// Deleter is [Kind.DeleteAll] for any type of object.
type Deleter interface {
	DeleteAll(context.Context, Owner) (gone bool, _ error)
}

// DeleteAll deletes the objects of owner in each of kinds. It continues after a failure.
func DeleteAll(ctx context.Context, owner Owner, kinds ...Deleter) (allGone bool, failures error) {
	allGone = true
	for _, kind := range kinds {
		gone, err := kind.DeleteAll(ctx, owner)
		allGone, failures = allGone && gone, errors.Join(failures, err)
	}
	return allGone, failures
}

// Prune deletes the objects that the informer has for an owner, but for those
// named, and reports whether they are all gone.
func (k *Kind[T]) Prune(ctx context.Context, owner Owner, keep ...string) (gone bool, _ error) {
	return k.deleteEach(ctx, slices.DeleteFunc(k.Owned(owner), func(o T) bool { return slices.Contains(keep, o.GetName()) }))
}

// deleteEach carries on after a failure.
func (k *Kind[T]) deleteEach(ctx context.Context, objects []T) (allGone bool, failures error) {
	allGone = true
	for _, object := range objects {
		gone, err := k.Delete(ctx, object)
		allGone, failures = allGone && gone, errors.Join(failures, err)
	}
	return allGone, failures
}

package crdstate

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/juju/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/chandler-go/chandler/state"
)

// snapshot is what a write needs of one version of an object. It is immutable.
type snapshot struct {
	name                  types.NamespacedName
	uid                   types.UID
	kind, resourceVersion string
	finalizers            []string
	terminating           bool
	status                map[string]any
	// cached says that the object may have changed or gone before the present call began.
	cached bool
}

func newSnapshot(object *unstructured.Unstructured) *snapshot {
	status, _ := object.Object["status"].(map[string]any)
	return &snapshot{
		name: types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()},
		uid:  object.GetUID(), kind: object.GetKind(), resourceVersion: object.GetResourceVersion(),
		finalizers: object.GetFinalizers(), terminating: object.GetDeletionTimestamp() != nil, status: status,
	}
}

// snapshotCache has the most recent snapshots, so that a write which follows a read needs
// no read of its own. A snapshot is only ever the precondition of a write, so an outdated
// one costs a retry and is never returned to a caller.
type snapshotCache struct {
	mu sync.Mutex
	// slots is a ring, and next the index of its oldest element.
	slots [64]*snapshot
	next  int
}

func (c *snapshotCache) putSnapshot(object *unstructured.Unstructured) {
	latest := newSnapshot(object)
	latest.cached = true
	c.mu.Lock()
	defer c.mu.Unlock()
	index, found := c.findIndex(latest.uid)
	if !found {
		index, c.next = c.next, (c.next+1)%len(c.slots)
	}
	c.slots[index] = latest
}

func (c *snapshotCache) getSnapshot(uid types.UID) *snapshot {
	c.mu.Lock()
	defer c.mu.Unlock()
	if index, found := c.findIndex(uid); found {
		return c.slots[index]
	}
	return nil
}

func (c *snapshotCache) findIndex(uid types.UID) (index int, found bool) {
	for index, slot := range &c.slots {
		if slot != nil && slot.uid == uid {
			return index, true
		}
	}
	return 0, false
}

// errNeedsRead is returned by a write function that cannot decide from a cached snapshot.
const errNeedsRead = errors.ConstError("the snapshot may be outdated")

// maxWriteAttempts bounds the conflicts of one write. The provisioner retries after that.
const maxWriteAttempts = 32

// updateObject calls write with a snapshot of the object, and again with a newer one after
// each conflict. It fails with NotFound if the object has gone.
func (s *State[S, O]) updateObject(ctx context.Context, ref state.Ref, write func(base *snapshot) error) (err error) {
	base := s.snapshots.getSnapshot(types.UID(ref.UID))
	for range maxWriteAttempts {
		if base == nil {
			if base, err = s.readSnapshot(ctx, ref); err != nil {
				return err
			}
		}
		switch err = write(base); {
		case apierrors.IsConflict(err), errors.Is(err, errNeedsRead):
			base = nil
		case apierrors.IsNotFound(err):
			// A missing subresource is a 404 too, so only a read proves that the object has gone.
			_, readErr := s.readSnapshot(ctx, ref)
			return cmp.Or(readErr, err)
		default:
			return err
		}
	}
	return fmt.Errorf("%s changed during each of %d attempts to write it: %w", ref, maxWriteAttempts, err)
}

// readSnapshot fails with NotFound if the object has gone.
func (s *State[S, O]) readSnapshot(ctx context.Context, ref state.Ref) (*snapshot, error) {
	object, err := s.readObject(ctx, ref)
	if err != nil {
		return nil, err
	}
	if object == nil {
		return nil, errors.NotFoundf("%s %s", s.config.Resource.GroupResource(), ref)
	}
	return newSnapshot(object), nil
}

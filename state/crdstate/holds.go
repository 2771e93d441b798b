package crdstate

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/juju/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/chandler-go/chandler/state"
)

// qualifyName prefixes the name of a finalizer or an annotation with the resource's group.
func (c *Config) qualifyName(name string) string { return c.Resource.Group + "/" + name }

// listHolds returns the finalizers that are qualified with the resource's group, as holds.
func (c *Config) listHolds(finalizers []string) (holds []state.Hold) {
	for _, finalizer := range finalizers {
		if group, name, _ := strings.Cut(finalizer, "/"); group == c.Resource.Group {
			holds = append(holds, state.Hold(name))
		}
	}
	return holds
}

// Hold adds the finalizer GROUP/HOLD. It fails with NotFound or state.ErrNotAlive unless the
// object is alive.
func (s *State[S, O]) Hold(ctx context.Context, ref state.Ref, hold state.Hold) error {
	if err := hold.Validate(); err != nil {
		return err
	}
	finalizer := s.config.qualifyName(string(hold))
	return s.updateObject(ctx, ref, func(base *snapshot) error {
		switch {
		case base.terminating:
			return fmt.Errorf("%s: %w", ref, state.ErrNotAlive)
		case !slices.Contains(base.finalizers, finalizer):
			s.entries.updateEntry(base.uid, func(e *entry) { e.lifted = false })
			_, err := s.writeFinalizers(ctx, base, append(slices.Clone(base.finalizers), finalizer))
			return err
		case base.cached:
			return errNeedsRead
		}
		return nil
	})
}

// Claim adds the finalizer GROUP/HOLD to a new object and returns its record, in one request.
// It does so only if the object is unchanged since the watch found it claimable. It implements
// provision.Claimer.
func (s *State[S, O]) Claim(ctx context.Context, ref state.Ref, hold state.Hold) (_ state.Record[S, O], claimed bool) {
	base := &snapshot{uid: types.UID(ref.UID), name: s.GetName(ref)}
	s.entries.updateEntry(base.uid, func(e *entry) { base.resourceVersion, e.claimableVersion = e.claimableVersion, "" })
	if base.resourceVersion == "" || ref != s.makeRef(base.name, base.uid) {
		return state.Record[S, O]{}, false
	}
	// After a failure the provisioner calls Get and Hold, which return the cause.
	object, err := s.writeFinalizers(ctx, base, []string{s.config.qualifyName(string(hold))})
	if err != nil {
		return state.Record[S, O]{}, false
	}
	record, err := s.decodeRecord(ctx, object)
	return record, err == nil
}

// isClaimable reports whether object is new, and certain to be ensured. Any other object
// must not get a finalizer before it has been read.
func (s *State[S, O]) isClaimable(object *unstructured.Unstructured, current fingerprint) bool {
	if current.terminating || current.paused || len(object.GetFinalizers()) > 0 || object.Object["status"] != nil {
		return false
	}
	_, err := decodeSpec[S](object, func(secretKeyRef) (state.Secret, error) { return state.Secret{}, errNeedsRead })
	return err == nil
}

// LiftHold removes the finalizer GROUP/HOLD. It succeeds if that or the object is not there.
func (s *State[S, O]) LiftHold(ctx context.Context, ref state.Ref, hold state.Hold) error {
	finalizer := s.config.qualifyName(string(hold))
	err := s.updateObject(ctx, ref, func(base *snapshot) error {
		switch {
		case slices.Contains(base.finalizers, finalizer):
			s.entries.updateEntry(base.uid, func(e *entry) { e.lifted = !base.terminating })
			_, err := s.writeFinalizers(ctx, base, slices.DeleteFunc(slices.Clone(base.finalizers), func(name string) bool { return name == finalizer }))
			return err
		case base.cached:
			return errNeedsRead
		}
		return nil
	})
	if errors.Is(err, errors.NotFound) {
		return nil
	}
	return err
}

// CanLoseHolds returns true: the API server can delete an object whose finalizer it has just
// acknowledged, and a user can remove a finalizer. It implements provision.LossyHolder.
func (*State[S, O]) CanLoseHolds() bool { return true }

func (s *State[S, O]) writeFinalizers(ctx context.Context, base *snapshot, finalizers []string) (*unstructured.Unstructured, error) {
	objects := s.config.newCollection(s.config.Resource, base.name.Namespace)
	object, err := objects.patchField(ctx, base, "/metadata/finalizers", finalizers, metav1.PatchOptions{})
	if err == nil {
		s.snapshots.putSnapshot(object)
	}
	return object, objects.explainError("patch", "", err)
}

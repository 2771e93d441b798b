package claims

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/juju/errors"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
)

// A StatefulSet finds its claims by name, and a claim cannot be renamed. So an import moves
// the volume from the source claim to a new target claim, in idempotent steps:
//
//  1. Annotate the source, so that no other record imports it.
//  2. Create the target, with the name of the source's volume in its spec.
//  3. Point the volume's claimRef at the target.
//  4. Delete the source.
//
// The volume always belongs to a claim that exists, so the cluster never reclaims it. The
// source is a released claim or an orphan. An orphan keeps its labels until it is deleted.

func (s *Source) importClaim(ctx context.Context, item storage.Item) (state.StorageInfo, error) {
	target, err := s.fetchOwnedClaim(ctx, item)
	if target == nil && err == nil {
		target, err = s.beginImport(ctx, item)
	}
	if err == nil {
		err = s.finishImport(ctx, item, target)
	}
	if err != nil {
		return state.StorageInfo{}, err
	}
	return ToStorageInfo(target), nil
}

// fetchImportSource returns the claim that item.Request.Import identifies by ID or by name,
// or nil if there is none.
func (s *Source) fetchImportSource(ctx context.Context, item storage.Item) (*Claim, error) {
	name, uid, _ := strings.Cut(string(item.Request.Import), "/")
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return nil, nil
	}
	source, found, err := s.config.Claims.Get(ctx, name)
	if !found || uid != "" && uid != string(source.UID) {
		return nil, err
	}
	return source, nil
}

// beginImport takes steps 1 and 2, and returns the target.
func (s *Source) beginImport(ctx context.Context, item storage.Item) (*Claim, error) {
	source, err := s.fetchImportSource(ctx, item)
	if err != nil {
		return nil, err
	}
	if source == nil || source.DeletionTimestamp != nil {
		return nil, errors.NotFoundf("released claim %q", item.Request.Import)
	}
	owner, isInModel := s.getOwnerRecord(source)
	isReleased := source.Annotations[annotationReleased] != ""
	hasOtherImporter := source.Annotations[annotationImportedBy] != "" && !isBeingImportedBy(source, item)
	switch size := getUsableSize(source); {
	case isInModel && owner != item.Orphan:
		return nil, &storage.OwnedError{ID: formatID(source), Owner: owner}
	case !isInModel && !isReleased || hasOtherImporter:
		return nil, errors.NewAlreadyExists(nil, fmt.Sprintf(
			"claim %q has an owner; only a claim with the annotation %s can be imported", source.Name, annotationReleased))
	case item.Request.Size < size:
		return nil, invalid.Errorf("size %s: must not be below the %s that claim %q has", item.Request.Size, size, source.Name)
	}

	metadata := s.buildMetadata(item)
	if source.Name == metadata.Name {
		return s.markOwned(ctx, item, source)
	}
	if isInModel {
		if err := s.checkOrphanUnused(ctx, source); err != nil {
			return nil, err
		}
	}
	if err := s.checkVolumeMovable(ctx, source); err != nil {
		return nil, err
	}
	source, err = s.patchMetadata(ctx, source, metadataPatch{Annotations: map[string]*string{annotationImportedBy: new(string(item.Ref.UID))}})
	if err != nil {
		return nil, err
	}
	metadata.Annotations[annotationImportedFrom] = source.Name
	// The source may still request the larger size of a resize that failed.
	source.Spec.Resources.Requests[corev1.ResourceStorage] = kube.ToQuantity(getUsableSize(source))
	source.Spec.DataSource, source.Spec.DataSourceRef = nil, nil
	return s.createOrAdopt(ctx, item, &Claim{ObjectMeta: metadata, Spec: source.Spec})
}

func isBeingImportedBy(source *Claim, item storage.Item) bool {
	return source != nil && source.Annotations[annotationImportedBy] == string(item.Ref.UID)
}

// checkOrphanUnused fails while a workload may write to orphan. That workload is often an
// orphan too, which the broker leaves running.
func (s *Source) checkOrphanUnused(ctx context.Context, orphan *Claim) error {
	owner, _ := s.config.Cluster.OwnerOf(orphan)
	if owner.Application.UID == "" {
		return nil
	}
	selector := s.config.Cluster.Selector(kube.NewWorkloadOwner(owner.Application))
	newInUseError := func(userKind, userName, controllerResource string) error {
		return errors.NewAlreadyExists(nil, fmt.Sprintf(
			"claim %q is in use by %s %q; if State has no record of that, remove it with: kubectl delete %s,services,secrets --namespace %s --selector %s",
			orphan.Name, userKind, userName, controllerResource, orphan.Namespace, broker.TagApplication+"="+string(owner.Application.UID)))
	}

	sets, err := s.config.StatefulSets.List(ctx, selector)
	if err != nil {
		return err
	}
	for _, set := range sets {
		for _, template := range set.Spec.VolumeClaimTemplates {
			suffix, hasPrefix := strings.CutPrefix(orphan.Name, template.Name+"-"+set.Name+"-")
			if ordinal, err := strconv.Atoi(suffix); hasPrefix && err == nil && ordinal < int(*set.Spec.Replicas) {
				return newInUseError("StatefulSet", set.Name, "statefulsets")
			}
		}
	}

	pods, err := s.config.Pods.List(ctx, selector)
	for _, pod := range pods {
		switch {
		case !slices.Contains(podinfo.ListClaimNames(pod), orphan.Name):
		case podinfo.IsJob(pod):
			return newInUseError("pod", pod.Name, "jobs")
		default:
			return newInUseError("pod", pod.Name, "statefulsets")
		}
	}
	return err
}

// checkVolumeMovable fails unless step 3 can succeed, so that no import begins that cannot
// finish. It tests the permission with an empty patch.
func (s *Source) checkVolumeMovable(ctx context.Context, source *Claim) error {
	name := source.Spec.VolumeName
	if name == "" {
		return nil
	}
	volume, found, err := s.volumes.Get(ctx, name)
	if err != nil {
		return err
	}
	if !found || !isFreeOrBoundTo(volume, source) {
		return errors.NewNotFound(nil, fmt.Sprintf("released claim %q has lost its volume %s", source.Name, name))
	}
	_, err = s.volumes.MergePatch(ctx, volume, struct{}{})
	return err
}

func isFreeOrBoundTo(volume *corev1.PersistentVolume, claim *Claim) bool {
	return volume.Spec.ClaimRef == nil || volume.Spec.ClaimRef.UID == claim.UID
}

// finishImport takes steps 3 and 4, unless they have been taken.
func (s *Source) finishImport(ctx context.Context, item storage.Item, target *Claim) error {
	source, err := s.fetchImportSource(ctx, item)
	if !isBeingImportedBy(source, item) {
		return err
	}
	// A volume that was bound to the source only after the import began is empty, and is not moved.
	if name := source.Spec.VolumeName; name != "" && name == target.Spec.VolumeName {
		if err := s.moveVolume(ctx, source, target); err != nil {
			return err
		}
	}
	// The source now has no data, so there is no need to wait for its deletion.
	_, err = s.config.Claims.Delete(ctx, source)
	return err
}

func (s *Source) moveVolume(ctx context.Context, source, target *Claim) error {
	volume, found, err := s.volumes.Get(ctx, source.Spec.VolumeName)
	if !found || !isFreeOrBoundTo(volume, source) {
		return err
	}
	if target.DeletionTimestamp != nil {
		return s.config.Claims.Going(target) // The cluster would reclaim the volume with the target.
	}
	claimRef := corev1.ObjectReference{Namespace: target.Namespace, Name: target.Name, UID: target.UID, ResourceVersion: target.ResourceVersion}
	_, err = s.volumes.MergePatch(ctx, volume, map[string]map[string]corev1.ObjectReference{"spec": {"claimRef": claimRef}})
	return err
}

// recoverImport finishes an interrupted import whose target exists, and rolls any other back.
func (s *Source) recoverImport(ctx context.Context, item storage.Item) error {
	if item.Request.Import == "" || item.Info.ProviderID != "" {
		return nil
	}
	target, err := s.fetchOwnedClaim(ctx, item)
	switch {
	case err != nil:
		return err
	case target != nil:
		return s.finishImport(ctx, item, target)
	}
	source, err := s.fetchImportSource(ctx, item)
	if isBeingImportedBy(source, item) {
		_, err = s.patchMetadata(ctx, source, metadataPatch{Annotations: map[string]*string{annotationImportedBy: nil}})
	}
	return err
}

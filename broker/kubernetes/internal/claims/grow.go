package claims

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/juju/errors"
	corev1 "k8s.io/api/core/v1"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
)

// A claim grows in three steps. The broker raises its request, the cluster's resizer grows
// the volume, and a node grows the filesystem while a pod has it mounted.

// noExpansionMessage is part of the API server's error for a class that does not allow
// expansion. Only the text distinguishes that error from an exceeded quota, and reading the
// class needs a cluster-wide permission. If the text changes, the request is merely retried.
const noExpansionMessage = "must support resize"

// GetRequestedSize returns the size that the spec of claim requests.
func GetRequestedSize(claim *Claim) state.Size {
	return state.Size(claim.Spec.Resources.Requests.Storage().Value())
}

// GetCapacity returns the size that the status of claim reports, or zero if it is not bound.
func GetCapacity(claim *Claim) state.Size { return state.Size(claim.Status.Capacity.Storage().Value()) }

// getUsableSize returns the requested size, or the capacity while the volume is smaller than that.
func getUsableSize(claim *Claim) state.Size {
	if GetCapacity(claim) == 0 || isNodeResizePending(claim) {
		return GetRequestedSize(claim)
	}
	return min(GetRequestedSize(claim), GetCapacity(claim))
}

// getResizeStatus returns "" unless the resizer's status is about the current request.
func getResizeStatus(claim *Claim) corev1.ClaimResourceStatus {
	status := claim.Status.AllocatedResourceStatuses[corev1.ResourceStorage]
	allocated, requested := state.Size(claim.Status.AllocatedResources.Storage().Value()), GetRequestedSize(claim)
	if allocated < requested || allocated > requested && status == corev1.PersistentVolumeClaimControllerResizeInfeasible {
		return ""
	}
	return status
}

// isNodeResizePending reports whether the volume has grown and its filesystem has not.
func isNodeResizePending(claim *Claim) bool {
	if len(claim.Status.AllocatedResourceStatuses) == 0 { // An older resizer sets only conditions.
		return slices.ContainsFunc(claim.Status.Conditions, func(condition corev1.PersistentVolumeClaimCondition) bool {
			return condition.Type == corev1.PersistentVolumeClaimFileSystemResizePending && condition.Status == corev1.ConditionTrue
		})
	}
	status := getResizeStatus(claim)
	return status == corev1.PersistentVolumeClaimNodeResizePending || status == corev1.PersistentVolumeClaimNodeResizeInProgress
}

// appendResizeErrors appends to message the errors that the resizer and the node report for claim.
func appendResizeErrors(message string, claim *Claim) string {
	for _, condition := range claim.Status.Conditions {
		if condition.Type == corev1.PersistentVolumeClaimControllerResizeError || condition.Type == corev1.PersistentVolumeClaimNodeResizeError {
			message = kube.AppendDetail(message, condition.Message)
		}
	}
	return message
}

// Grow implements storage.Grower.
func (s *Source) Grow(ctx context.Context, growth storage.Growth) (state.Size, error) {
	claim, err := s.fetchIntactClaim(ctx, growth.Item)
	if err != nil {
		return 0, err
	}
	// After an infeasible request, Kubernetes allows a lower one that is above the capacity.
	lowersRequest := growth.Size < GetRequestedSize(claim) && growth.Size > GetCapacity(claim) &&
		getResizeStatus(claim) == corev1.PersistentVolumeClaimControllerResizeInfeasible
	switch {
	case growth.Size <= GetRequestedSize(claim) && !lowersRequest:
	case claim.Status.Phase == corev1.ClaimBound:
		if claim, err = s.raiseRequest(ctx, claim, growth.Size); err != nil {
			return 0, err
		}
	case growth.InUse:
		return 0, newWaitingError(claim, "to be bound, since only a bound claim can grow")
	default:
		// Waiting would block the attachment, and the claim may be bound only for a pod.
		return 0, kube.NotSupportedf("claim %q cannot grow until it is bound, which may need a unit to use it", claim.Name)
	}
	return s.checkResize(ctx, growth, claim)
}

// checkResize returns the new size if the resize is complete, and otherwise an error that says why not.
func (s *Source) checkResize(ctx context.Context, growth storage.Growth, claim *Claim) (state.Size, error) {
	switch status := getResizeStatus(claim); {
	case claim.Status.Phase != corev1.ClaimBound, GetCapacity(claim) >= growth.Size:
		return max(growth.Size, min(GetRequestedSize(claim), GetCapacity(claim))), nil
	case status == corev1.PersistentVolumeClaimControllerResizeInfeasible, status == corev1.PersistentVolumeClaimNodeResizeInfeasible:
		return 0, kube.NotSupportedf("%s", appendResizeErrors(fmt.Sprintf("the cluster reports the resize of claim %q as infeasible", claim.Name), claim))
	case !isNodeResizePending(claim):
		return 0, newWaitingError(claim, "to get a larger volume from the cluster's resizer")
	case growth.InUse && s.mayBeMounted(ctx, growth.Item, claim):
		return 0, newWaitingError(claim, "to have its filesystem grown by the node")
	}
	return getUsableSize(claim), nil // The node grows the filesystem before the next pod starts.
}

func newWaitingError(claim *Claim, condition string) error {
	return errors.NewNotYetAvailable(nil, appendResizeErrors(fmt.Sprintf("waiting for claim %q %s", claim.Name, condition), claim))
}

// mayBeMounted returns false only if a listing proves that no running pod of the application
// uses claim, as after its job has finished. A host that may not list pods therefore waits.
func (s *Source) mayBeMounted(ctx context.Context, item storage.Item, claim *Claim) bool {
	if item.Slot.Storage == "" {
		return true
	}
	pods, err := s.config.Pods.List(ctx, s.buildUnitSelector(item.Scope.Application))
	return err != nil || slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		return !podinfo.HasEnded(pod) && slices.Contains(podinfo.ListClaimNames(pod), claim.Name)
	})
}

// raiseRequest is patchRequestedSize, except that it returns claim unchanged if the cluster
// refuses the request and the volume already has that size.
func (s *Source) raiseRequest(ctx context.Context, claim *Claim, size state.Size) (*Claim, error) {
	patched, err := s.patchRequestedSize(ctx, claim, size)
	if GetCapacity(claim) >= size && (errors.Is(err, errors.NotSupported) || errors.Is(err, errors.Forbidden)) {
		return claim, nil
	}
	return patched, err
}

// patchRequestedSize fails if claim has changed since it was read.
func (s *Source) patchRequestedSize(ctx context.Context, claim *Claim, size state.Size) (*Claim, error) {
	patched, err := s.config.Claims.MergePatch(ctx, claim, map[string]map[string]corev1.VolumeResourceRequirements{"spec": {"resources": buildResources(size)}})
	switch {
	case errors.Is(err, errors.Forbidden) && strings.Contains(err.Error(), noExpansionMessage):
		if class := claim.Spec.StorageClassName; class != nil && *class != "" {
			return nil, kube.NotSupportedf("claim %q cannot grow, since its storage class %q does not have allowVolumeExpansion", claim.Name, *class)
		}
		return nil, kube.NotSupportedf("claim %q cannot grow, since it has no storage class", claim.Name)
	case errors.Is(err, errors.NotValid):
		return nil, kube.NotSupportedf("the cluster rejects the size %s: %v", size, err)
	}
	return patched, err
}

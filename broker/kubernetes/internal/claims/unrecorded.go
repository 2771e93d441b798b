package claims

import (
	"context"
	stderrors "errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/juju/errors"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
)

// A StatefulSet creates any claim that its pod lacks, as after kubectl scale or the deletion
// of a claim. Such an unrecorded claim has only the labels of the StatefulSet's selector,
// which include the application's UID but neither its name nor a storage record.

func (s *Source) isUnrecorded(claim *Claim, app state.Ref) bool {
	owner, _ := s.config.Cluster.OwnerOf(claim)
	return app.UID != "" && owner.Part == kube.Workload && owner.Application.UID == app.UID
}

// buildUnitSelector selects the units' pods of app, and its unrecorded claims.
func (s *Source) buildUnitSelector(app state.Ref) labels.Set {
	return s.config.Cluster.ComponentSelector(kube.NewWorkloadOwner(app), kube.ComponentUnit)
}

// adoptClaim makes item the owner of an unrecorded claim, if that claim satisfies its request.
func (s *Source) adoptClaim(ctx context.Context, item storage.Item, claim *Claim) (*Claim, error) {
	var conflict string
	switch {
	case item.Info.ProviderID != "":
		return nil, s.checkNotLost(item, claim, true)
	case claim.DeletionTimestamp != nil:
		return nil, s.config.Claims.Going(claim)
	case item.Request.Import != "":
		conflict = fmt.Sprintf("blocks the import of %q", item.Request.Import)
	case !matchesClassAndAccessModes(claim.Spec, BuildSpec(item.Request)):
		conflict = "lacks the requested storage class or access mode"
	case GetRequestedSize(claim) >= item.Request.Size:
		return s.markOwned(ctx, item, claim)
	case claim.Status.Phase != corev1.ClaimBound:
		conflict = "is too small, and cannot grow until it is bound"
	default:
		// The StatefulSet's claim template keeps the size that it was created with.
		grown, err := s.raiseRequest(ctx, claim, item.Request.Size)
		if err == nil {
			return s.markOwned(ctx, item, grown)
		}
		if !errors.Is(err, errors.NotSupported) {
			return nil, err
		}
		conflict = "is too small, and cannot grow"
	}
	return nil, errors.NewAlreadyExists(nil, fmt.Sprintf("claim %q, which the cluster created, %s; delete it if its data is not needed", claim.Name, conflict))
}

// matchesClassAndAccessModes accepts any class if desired has none.
func matchesClassAndAccessModes(actual, desired corev1.PersistentVolumeClaimSpec) bool {
	matchesClass := desired.StorageClassName == nil || actual.StorageClassName != nil && *actual.StorageClassName == *desired.StorageClassName
	return matchesClass && slices.Equal(actual.AccessModes, desired.AccessModes)
}

// RemoveUnrecorded destroys or releases each unrecorded claim of app, as its entry in
// entries says. It logs and skips a claim that the host has no permission to change.
func (s *Source) RemoveUnrecorded(ctx context.Context, app state.Ref, entries map[string]state.StorageSpec) (gone bool, failures error) {
	if app.UID.Validate() != nil {
		return false, errors.NotValidf("the UID of %q", app.Name)
	}
	claims, err := s.config.Claims.List(ctx, s.buildUnitSelector(app))
	if errors.Is(err, errors.Forbidden) && len(entries) == 0 {
		return true, nil // An application without storage needs no permission to list claims.
	}
	gone, failures = true, s.ignoreForbidden(app, err)
	for _, claim := range claims {
		removed, err := s.removeUnrecordedClaim(ctx, app, entries, claim)
		gone = gone && (removed || err != nil)
		failures = stderrors.Join(failures, s.ignoreForbidden(app, err))
	}
	return gone && failures == nil, failures
}

// ignoreForbidden logs a Forbidden error, and returns any other.
func (s *Source) ignoreForbidden(app state.Ref, err error) error {
	if !errors.Is(err, errors.Forbidden) {
		return err
	}
	s.config.Cluster.Logger.Warn("cannot clean up claims that the cluster created", "application", app, "error", err)
	return nil
}

// removeUnrecordedClaim destroys claim only if it has exactly the name that a StatefulSet
// gives. A copy that has kept the labels is therefore released.
func (s *Source) removeUnrecordedClaim(ctx context.Context, app state.Ref, entries map[string]state.StorageSpec, claim *Claim) (gone bool, _ error) {
	_, suffix, _ := strings.CutLast(claim.Name, "-")
	ordinal, _ := strconv.Atoi(suffix)
	for name, entry := range entries {
		if entry.OnRemove == state.Destroy && claim.Name == FormatClaimName(app, state.Slot{Storage: name, Ordinal: ordinal}) {
			return s.config.Claims.Delete(ctx, claim)
		}
	}
	item := storage.Item{Ref: state.Ref{Name: claim.Name}, Scope: state.Scope{Application: app}}
	if err := s.markReleased(ctx, item, claim); err != nil {
		return false, err
	}
	s.config.Cluster.Logger.Info("released a claim that the cluster created", "application", app, "claim", claim.Name)
	return true, nil
}

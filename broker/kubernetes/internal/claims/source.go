// Package claims provides filesystems as PersistentVolumeClaims. It creates, grows, imports,
// releases and deletes them. The cluster mounts each claim with its pod.
package claims

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/juju/errors"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
)

// ProviderName is the default name of a [Source] in a storage.Registry.
const ProviderName = "kubernetes"

// Config configures a [Source].
type Config struct {
	Cluster *kube.Cluster
	// Claims, StatefulSets and Pods are shared with the workloads.
	Claims       *kube.Kind[*Claim]
	StatefulSets *kube.Kind[*appsv1.StatefulSet]
	Pods         *kube.Kind[*corev1.Pod]
	// Settle is how long a failed request may still take effect.
	Settle time.Duration
}

// Source manages the claims of one model.
type Source struct {
	config  Config
	volumes *kube.Kind[*corev1.PersistentVolume]
	events  *kube.Hub
}

var _ interface {
	storage.Source
	storage.Lister
	storage.Describer
	storage.Monitor
	storage.Grower
	broker.Settler
} = (*Source)(nil)

// NewSource makes no request. Call it before the informers of config have started.
func NewSource(config Config) *Source {
	s := &Source{
		config: config,
		volumes: kube.NewKind[*corev1.PersistentVolume](config.Cluster, kube.Resource{
			Kind: corev1.SchemeGroupVersion.WithKind("PersistentVolume"), Plural: "persistentvolumes", ClusterWide: true,
		}),
		events: kube.NewHub(config.Cluster),
	}
	config.Claims.Listen(s.notifyWatchers)
	return s
}

// SettleTime implements broker.Settler.
func (s *Source) SettleTime() time.Duration { return s.config.Settle }

// Validate implements storage.Source.
func (s *Source) Validate(_ context.Context, item storage.Item) error {
	if item.Slot.Storage == "" {
		return cmp.Or(state.ValidateStorageName(item.Ref.Name), ValidateRequest(item.Request))
	}
	return cmp.Or(kube.ValidateApplication(item.Scope.Application), ValidateRequest(item.Request))
}

// Create implements storage.Source. It does not wait for the claim to be bound, which may
// happen only once a pod is scheduled.
func (s *Source) Create(ctx context.Context, item storage.Item) (state.StorageInfo, error) {
	if item.Request.Import != "" {
		return s.importClaim(ctx, item)
	}
	claim, err := s.createOrAdopt(ctx, item, &Claim{ObjectMeta: s.buildMetadata(item), Spec: BuildSpec(item.Request)})
	if err != nil {
		return state.StorageInfo{}, err
	}
	info := ToStorageInfo(claim)
	// An adopted claim may still be growing, or have a volume that is larger than its request.
	info.Size = max(GetRequestedSize(claim), min(item.Request.Size, GetCapacity(claim)))
	return info, nil
}

func (s *Source) createOrAdopt(ctx context.Context, item storage.Item, desired *Claim) (*Claim, error) {
	created, createErr := s.config.Claims.Create(ctx, desired)
	// If the existing claim has exhausted a quota, the server answers Forbidden and not AlreadyExists.
	if !apierrors.IsAlreadyExists(createErr) && !apierrors.IsForbidden(createErr) {
		return created, createErr
	}
	existing, found, getErr := s.config.Claims.Get(ctx, desired.Name)
	switch {
	case !found && apierrors.IsForbidden(createErr):
		return nil, createErr
	case !found:
		return nil, cmp.Or(getErr, errors.NewNotYetAvailable(nil, fmt.Sprintf("claim %q already existed, and has just been deleted", desired.Name)))
	case s.isOwnedBy(existing, item):
		return existing, nil
	case s.isUnrecorded(existing, item.Scope.Application):
		return s.adoptClaim(ctx, item, existing)
	}
	return nil, errors.NewAlreadyExists(nil, fmt.Sprintf(
		"claim %q does not belong to this storage, and is left alone; import it if it is released or an orphan, or delete it", desired.Name))
}

// Find implements storage.Source.
func (s *Source) Find(ctx context.Context, item storage.Item) (state.StorageInfo, bool, error) {
	if err := s.recoverImport(ctx, item); err != nil {
		return state.StorageInfo{}, false, err
	}
	claim, err := s.fetchOwnedClaim(ctx, item)
	if claim == nil {
		return state.StorageInfo{}, false, err
	}
	return ToStorageInfo(claim), true, nil
}

// fetchOwnedClaim returns the claim of item, or nil if there is none.
func (s *Source) fetchOwnedClaim(ctx context.Context, item storage.Item) (*Claim, error) {
	claim, found, err := s.config.Claims.Get(ctx, formatItemName(item))
	if !found || !s.isOwnedBy(claim, item) {
		return nil, err
	}
	return claim, nil
}

// Attach implements storage.Source. It only checks that the claim exists.
func (s *Source) Attach(ctx context.Context, attachment storage.Attachment) (state.AttachmentInfo, error) {
	if attachment.Path != "" {
		return state.AttachmentInfo{}, kube.NotSupportedf("path: a claim is mounted only in pods")
	}
	return state.AttachmentInfo{ReadOnly: attachment.ReadOnly}, s.Check(ctx, attachment.Item)
}

// Detach implements storage.Source.
func (*Source) Detach(context.Context, storage.Attachment) error { return nil }

// Destroy implements storage.Source. It waits until the StatefulSet no longer has the
// claim's ordinal, because the cluster would otherwise recreate the claim.
func (s *Source) Destroy(ctx context.Context, item storage.Item) (gone bool, _ error) {
	claim, err := s.fetchClaimToRemove(ctx, item)
	if claim == nil {
		return err == nil, err
	}
	if app := item.Scope.Application; item.Slot.Storage != "" {
		set, found, err := s.config.StatefulSets.Get(ctx, app.Name)
		if err != nil {
			return false, err
		}
		isItemTemplate := func(template Claim) bool { return template.Name == FormatVolumeName(item.Slot.Storage, app.UID) }
		if found && set.DeletionTimestamp == nil && int(*set.Spec.Replicas) > item.Slot.Ordinal &&
			slices.ContainsFunc(set.Spec.VolumeClaimTemplates, isItemTemplate) {
			return false, nil
		}
	}
	return s.config.Claims.Delete(ctx, claim)
}

// Release implements storage.Source.
func (s *Source) Release(ctx context.Context, item storage.Item) error {
	claim, err := s.fetchClaimToRemove(ctx, item)
	if claim == nil {
		return err
	}
	return s.markReleased(ctx, item, claim)
}

// fetchClaimToRemove is like fetchOwnedClaim, but also returns the empty claim that a
// StatefulSet creates after the claim of item has been deleted. Nothing else removes that one.
func (s *Source) fetchClaimToRemove(ctx context.Context, item storage.Item) (*Claim, error) {
	if err := s.recoverImport(ctx, item); err != nil {
		return nil, err
	}
	claim, found, err := s.config.Claims.Get(ctx, formatItemName(item))
	if !found {
		return nil, err
	}
	if s.isOwnedBy(claim, item) || s.isUnrecorded(claim, item.Scope.Application) && item.Info.ProviderID != "" {
		return claim, nil
	}
	return nil, nil
}

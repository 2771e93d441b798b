package claims

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
)

// This file converts between storage records and claims, and makes no request.

// Claim is short for the API type.
type Claim = corev1.PersistentVolumeClaim

// These labels and annotations, and the names below, are stored in users' clusters, so they never change.
const (
	labelRecordUID         = "chandler-storage-uid"
	annotationRecordName   = "chandler-storage-name"
	annotationReleased     = "chandler-released"      // on a claim that can be imported: its last record's name
	annotationImportedBy   = "chandler-imported-by"   // on the source of an import: the importing record's UID
	annotationImportedFrom = "chandler-imported-from" // on the target of an import: the source claim's name
)

// The keys of state.StorageRequest.Attributes.
const (
	attributeStorageClass = "storage-class"
	attributeAccessMode   = "access-mode"
)

var accessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce, corev1.ReadWriteOncePod, corev1.ReadWriteMany, corev1.ReadOnlyMany}

// FormatVolumeName returns the name of a pod's volume, and of a StatefulSet's claim template.
// It includes uid, so that an application never gets the data of a predecessor of the same name.
func FormatVolumeName(storageName string, uid state.UID) string {
	name := storageName + "-" + string(uid)
	if len(name) <= validation.DNS1123LabelMaxLength {
		return name
	}
	digest := sha256.Sum256([]byte(name))
	return name[:42] + "-" + hex.EncodeToString(digest[:10])
}

// FormatClaimName returns the name under which the StatefulSet of app looks for the claim of slot.
func FormatClaimName(app state.Ref, slot state.Slot) string {
	return FormatVolumeName(slot.Storage, app.UID) + "-" + app.Name + "-" + strconv.Itoa(slot.Ordinal)
}

func formatItemName(item storage.Item) string {
	if item.Slot.Storage != "" {
		return FormatClaimName(item.Scope.Application, item.Slot)
	}
	return FormatVolumeName(item.Ref.Name, item.Ref.UID)
}

// BuildSpec returns the spec of a claim for request.
func BuildSpec(request state.StorageRequest) corev1.PersistentVolumeClaimSpec {
	accessMode := cmp.Or(corev1.PersistentVolumeAccessMode(request.Attributes[attributeAccessMode]), corev1.ReadWriteOnce)
	spec := corev1.PersistentVolumeClaimSpec{AccessModes: []corev1.PersistentVolumeAccessMode{accessMode}, Resources: buildResources(request.Size)}
	if class, hasClass := request.Attributes[attributeStorageClass]; hasClass {
		spec.StorageClassName = &class
	}
	return spec
}

func buildResources(size state.Size) corev1.VolumeResourceRequirements {
	return corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: kube.ToQuantity(size)}}
}

// formatID includes the UID, so that a claim that is recreated under the same name has another ID.
func formatID(claim *Claim) state.ProviderID {
	return state.ProviderID(claim.Name + "/" + string(claim.UID))
}

// ToStorageInfo returns the ID and the usable size of claim.
func ToStorageInfo(claim *Claim) state.StorageInfo {
	return state.StorageInfo{ProviderID: formatID(claim), Size: getUsableSize(claim), Persistent: true}
}

// ValidateRequest fails for a request that no claim can satisfy.
func ValidateRequest(request state.StorageRequest) error {
	switch {
	case request.Size == 0 || request.Size > state.PiB:
		return invalid.Errorf("size %s: must be above zero and at most %s", request.Size, state.PiB)
	case request.VolumeBacked:
		return kube.NotSupportedf("volume-backed: the cluster decides what backs a filesystem")
	}
	for _, key := range slices.Sorted(maps.Keys(request.Attributes)) {
		switch value := request.Attributes[key]; key {
		case attributeStorageClass:
			if err := kube.ValidateOptionalName(key, value, validation.IsDNS1123Subdomain); err != nil {
				return err
			}
		case attributeAccessMode:
			if !slices.Contains(accessModes, corev1.PersistentVolumeAccessMode(value)) {
				return invalid.Errorf("%s %q: must be one of %q", key, value, accessModes)
			}
		default:
			return kube.NotSupportedf("attribute %q: must be %s or %s", key, attributeStorageClass, attributeAccessMode)
		}
	}
	return nil
}

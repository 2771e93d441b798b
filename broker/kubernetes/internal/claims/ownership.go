package claims

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
)

// This file reads and writes the labels that say which record owns a claim.

// getOwnerRecord returns the record that the labels of claim name, and whether that is a
// record of this model.
func (s *Source) getOwnerRecord(claim *Claim) (_ state.Ref, isInModel bool) {
	record := state.Ref{UID: state.UID(claim.Labels[labelRecordUID]), Name: claim.Annotations[annotationRecordName]}
	return record, record.UID != "" && broker.Owns(s.config.Cluster.Model, claim.Labels)
}

func (s *Source) isOwnedBy(claim *Claim, item storage.Item) bool {
	record, isInModel := s.getOwnerRecord(claim)
	return isInModel && record.UID == item.Ref.UID
}

func (s *Source) buildMetadata(item storage.Item) metav1.ObjectMeta {
	owner := kube.Owner{Part: kube.Storage, Application: item.Scope.Application}
	return metav1.ObjectMeta{
		Name:        formatItemName(item),
		Labels:      labels.Merge(s.config.Cluster.Label(owner, nil), labels.Set{labelRecordUID: string(item.Ref.UID)}),
		Annotations: map[string]string{annotationRecordName: item.Ref.Name},
	}
}

// markReleased removes from claim the labels of item, and those that a StatefulSet adds.
func (s *Source) markReleased(ctx context.Context, item storage.Item, claim *Claim) error {
	patch := metadataPatch{
		Labels:      map[string]*string{kube.LabelComponent: nil},
		Annotations: map[string]*string{annotationReleased: &item.Ref.Name, annotationRecordName: nil, annotationImportedFrom: nil},
	}
	for key := range s.buildMetadata(item).Labels {
		patch.Labels[key] = nil
	}
	_, err := s.patchMetadata(ctx, claim, patch)
	return err
}

// markOwned gives an existing claim the labels that a new claim of item would have.
func (s *Source) markOwned(ctx context.Context, item storage.Item, claim *Claim) (*Claim, error) {
	patch := metadataPatch{
		Labels:      map[string]*string{},
		Annotations: map[string]*string{annotationRecordName: &item.Ref.Name, annotationReleased: nil},
	}
	if s.isUnrecorded(claim, item.Scope.Application) {
		patch.Labels[kube.LabelComponent] = nil
	}
	for key, value := range s.buildMetadata(item).Labels {
		patch.Labels[key] = &value
	}
	return s.patchMetadata(ctx, claim, patch)
}

// metadataPatch is a JSON merge patch, in which a nil value removes its key.
type metadataPatch struct {
	Labels      map[string]*string `json:"labels,omitempty"`
	Annotations map[string]*string `json:"annotations,omitempty"`
}

// patchMetadata fails if claim has changed since it was read.
func (s *Source) patchMetadata(ctx context.Context, claim *Claim, patch metadataPatch) (*Claim, error) {
	return s.config.Claims.MergePatch(ctx, claim, map[string]metadataPatch{"metadata": patch})
}

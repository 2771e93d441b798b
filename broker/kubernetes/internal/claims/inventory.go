package claims

import (
	"context"
	"slices"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
)

// List implements storage.Lister.
func (s *Source) List(ctx context.Context) ([]state.Ref, error) {
	claims, err := s.config.Claims.List(ctx, broker.Tags(s.config.Cluster.Model, "", nil))
	return s.listOwnerRecords(claims), err
}

// listOwnerRecords skips the claims that no record of this model owns.
func (s *Source) listOwnerRecords(claims []*Claim) (records []state.Ref) {
	for _, claim := range claims {
		if record, isInModel := s.getOwnerRecord(claim); isInModel {
			records = append(records, record)
		}
	}
	return records
}

// Describe implements storage.Describer.
func (s *Source) Describe(ctx context.Context) ([]storage.Stored, error) {
	all, err := s.DescribeAllModels(ctx)
	model := s.config.Cluster.Model
	return slices.DeleteFunc(all, func(item storage.Stored) bool {
		return item.Owner.UID != "" && (item.Model.UUID != model.UUID || item.Model.ControllerUUID != model.ControllerUUID)
	}), err
}

// DescribeAllModels returns the claims of every model in the namespace, and the released ones.
func (s *Source) DescribeAllModels(ctx context.Context) (all []storage.Stored, _ error) {
	claims, err := s.config.Claims.List(ctx, nil) // A released claim has no label to select by.
	for _, claim := range claims {
		item := storage.Stored{Provider: ProviderName, Kind: state.Filesystem, Info: ToStorageInfo(claim)}
		switch owner, _ := s.getOwnerRecord(claim); {
		case claim.DeletionTimestamp != nil:
			continue
		case owner.UID != "":
			item.Owner, item.Model = owner, broker.ModelOf(claim.Labels)
			item.Model.Name = claim.Labels[kube.LabelPartOf]
		case claim.Annotations[annotationReleased] == "":
			continue
		}
		all = append(all, item)
	}
	return all, err
}

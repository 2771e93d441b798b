package claims

import (
	"context"
	"fmt"

	"github.com/juju/errors"
	corev1 "k8s.io/api/core/v1"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// This file detects claims that have been deleted or replaced, or have lost their volume.

// WatchItems implements storage.Monitor.
func (s *Source) WatchItems(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	if err := s.config.Claims.Ready(ctx); err != nil {
		return err
	}
	return s.events.Watch(ctx, sink, func() (records []state.Ref) {
		for _, owner := range s.config.Claims.Owners(kube.Storage) {
			records = append(records, s.listOwnerRecords(s.config.Claims.Owned(owner))...)
		}
		return records
	})
}

func (s *Source) notifyWatchers(changed *Claim) {
	if record, isInModel := s.getOwnerRecord(changed); isInModel {
		s.events.Tell(record, func() bool {
			current, found := s.config.Claims.Cached(changed.Name)
			return found && current.Labels[labelRecordUID] == string(record.UID)
		})
	}
}

// Check implements storage.Monitor. It confirms a loss with the API server, because the cache may lag.
func (s *Source) Check(ctx context.Context, item storage.Item) error {
	if err := s.config.Claims.Ready(ctx); err != nil {
		return err
	}
	cached, found := s.config.Claims.Cached(formatItemName(item))
	if s.checkNotLost(item, cached, found) == nil {
		return nil
	}
	_, err := s.fetchIntactClaim(ctx, item)
	return err
}

// fetchIntactClaim returns the claim of item, or a NotFound error if its data is lost.
func (s *Source) fetchIntactClaim(ctx context.Context, item storage.Item) (*Claim, error) {
	claim, found, err := s.config.Claims.Get(ctx, formatItemName(item))
	if err != nil {
		return nil, err
	}
	return claim, s.checkNotLost(item, claim, found)
}

// checkNotLost returns a NotFound error unless claim, which has the name of item, has its data.
func (s *Source) checkNotLost(item storage.Item, claim *Claim, found bool) error {
	var cause string
	switch {
	case !found || claim.DeletionTimestamp != nil:
		cause = "was deleted by someone else"
	case !s.isOwnedBy(claim, item) || item.Info.ProviderID != "" && formatID(claim) != item.Info.ProviderID:
		cause = "is no longer the one that held the data"
	case claim.Status.Phase == corev1.ClaimLost:
		cause = "has lost its volume " + claim.Spec.VolumeName
	default:
		return nil
	}
	return errors.NewNotFound(nil, fmt.Sprintf("claim %q %s", formatItemName(item), cause))
}

package store

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/rules"
)

// ResourceStatus is how far a resource of any kind has come.
type ResourceStatus struct {
	Kind string
	Ref  state.Ref
	// Life is Dying from the call that removes it, also while that removal is pending.
	Life  state.Life
	Holds []state.Hold
	// Status is its provisioner's, or waiting while that has not caught up with the record.
	// If a resource that it owns has a worse one, it is that.
	Status state.Status
	// Stale says that this run has not confirmed its report.
	Stale bool

	// Owner is zero if it has none. OwnerKind is a kind of resource, or [state.ApplicationKind].
	Owner     state.Ref
	OwnerKind string
	Needs     []state.Ref
	Labels    map[string]string
	// Paused says that the resource or one of its owners is paused.
	Paused bool
	Retain bool
}

// Live reports whether the resource is alive, and is as its record says.
func (r ResourceStatus) Live() bool {
	return r.Life == state.Alive && r.Status.Value == state.StatusActive
}

func (s *Store) getResourceStatus(r *rules.Resource) ResourceStatus {
	resources := getResources(s)
	status := ResourceStatus{
		Kind: r.Kind, Ref: r.Ref, Life: r.GetHostLife(), Holds: slices.Clone(r.Holds),
		Status: resources.GetStatus(r).Clone(), Stale: resources.Role.IsStale(r.UID),
		Needs: s.listRefs(r.Needs), Labels: maps.Clone(r.Labels), Paused: resources.IsPaused(r), Retain: r.Retain,
	}
	status.OwnerKind, status.Owner = getTables(s).Engine.Identify(r.Owner)
	return status
}

// compareResources puts a resource that is being removed before its successor.
func compareResources(a, b ResourceStatus) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Ref.Name, b.Ref.Name), cmp.Compare(b.Life, a.Life))
}

// ResourceRecords reads every resource at one moment, in order of kind and name. It
// includes unowned resources, and kinds that this process has not opened.
func (s *Store) ResourceRecords(ctx context.Context) ([]ResourceStatus, error) {
	return listAll(ctx, s, getResources(s).Table, s.getResourceStatus, compareResources)
}

// CountResources returns the number of resources by kind and then by status. It omits zero
// counts, and its cost does not depend on the number of resources.
func (s *Store) CountResources(ctx context.Context) (counts map[string]map[state.StatusValue]int, err error) {
	err = s.session.Read(ctx, func() { counts = getResources(s).CountByStatus() })
	return counts, err
}

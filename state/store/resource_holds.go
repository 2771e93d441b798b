package store

import (
	"github.com/chandler-go/chandler/internal/provisioner"
	"github.com/chandler-go/chandler/state"
)

// creationHolder is a [Table] of any types, or a wrapper that embeds one.
type creationHolder interface {
	// unwrapTable returns nil unless hostState is the Table itself.
	unwrapTable(hostState any) *resourceTable
}

func init() {
	provisioner.HoldAtCreation = func(hostState any, hold state.Hold) provisioner.CreationHolds {
		if holder, ok := hostState.(creationHolder); ok {
			if t := holder.unwrapTable(hostState); t != nil && viewResources(t).Session.CanWrite() {
				return getResources(t.store).HoldAtCreation(t.kind, hold)
			}
		}
		return nil
	}
}

func (t *Table[S, O]) unwrapTable(hostState any) *resourceTable {
	if table, _ := hostState.(*Table[S, O]); table != t {
		return nil
	}
	return &t.resourceTable
}

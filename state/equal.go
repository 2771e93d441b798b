package state

import (
	"reflect"
	"slices"
)

// Equal reports whether two specs, which may be nil, ask for the same.
func (s *Spec) Equal(other *Spec) bool {
	return reflect.DeepEqual(s, other) || reflect.DeepEqual(s.Clone(), other.Clone())
}

// Equal reports whether two exposures, which may be nil, ask for the same.
func (e *Exposure) Equal(other *Exposure) bool {
	return reflect.DeepEqual(e, other) || reflect.DeepEqual(e.Clone(), other.Clone())
}

// Equal compares everything but the times.
func (r WorkloadReport) Equal(other WorkloadReport) bool {
	return r.Generation == other.Generation && r.Applied == other.Applied && r.Refused == other.Refused && r.Stale == other.Stale &&
		r.Succeeded == other.Succeeded && r.Halt == other.Halt && r.Status.Equal(other.Status) && r.Operator.Equal(other.Operator) &&
		slices.Equal(r.Addresses, other.Addresses) && slices.EqualFunc(r.Units, other.Units, Unit.Equal)
}

// Equal compares everything but the times.
func (u Unit) Equal(other Unit) bool {
	return u.ID == other.ID && u.UID == other.UID && u.Ordinal == other.Ordinal && u.Address == other.Address &&
		u.Restarts == other.Restarts && u.LastExit.Status == other.LastExit.Status && u.LastExit.Cause == other.LastExit.Cause &&
		u.Current == other.Current && u.Status.Equal(other.Status) && slices.Equal(u.Ports, other.Ports) &&
		slices.EqualFunc(u.Filesystems, other.Filesystems, sameFilesystem)
}

func sameFilesystem(a, b UnitFilesystem) bool {
	return a.Storage == b.Storage && a.ProviderID == b.ProviderID && a.Size == b.Size &&
		a.Path == b.Path && a.ReadOnly == b.ReadOnly && a.Status.Equal(b.Status) &&
		a.Volume.ProviderID == b.Volume.ProviderID && a.Volume.Size == b.Volume.Size &&
		a.Volume.Persistent == b.Volume.Persistent && a.Volume.Status.Equal(b.Volume.Status)
}

// Equal compares everything but the time.
func (r FirewallReport) Equal(other FirewallReport) bool {
	return r.Generation == other.Generation && r.Status.Equal(other.Status) && slices.Equal(r.Endpoints, other.Endpoints) && r.Footprint == other.Footprint && r.Stale == other.Stale
}

// Equal compares everything but the time.
func (r OperatorReport) Equal(other OperatorReport) bool {
	return r.Generation == other.Generation && r.Status.Equal(other.Status) && r.Address == other.Address && r.Stale == other.Stale
}

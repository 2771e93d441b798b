package state

import (
	"maps"
	"slices"
)

// A copy shares no memory with its original and has nil for each empty map or slice,
// so copies of values that mean the same are deeply equal.

// cloneSlice copies a slice of plain values.
func cloneSlice[E any](s []E) []E {
	if len(s) == 0 {
		return nil
	}
	return slices.Clone(s)
}

// cloneMap copies a map of plain values.
func cloneMap[V any](m map[string]V) map[string]V {
	if len(m) == 0 {
		return nil
	}
	return maps.Clone(m)
}

// Clone copies a spec, which may be nil.
func (s *Spec) Clone() *Spec {
	if s = clonePointer(s); s == nil {
		return nil
	}
	s.Command, s.Args = cloneSlice(s.Command), cloneSlice(s.Args)
	s.Env = cloneMap(s.Env)
	s.SecretEnv = cloneMap(s.SecretEnv)
	s.Init = cloneSlice(s.Init)
	for i, command := range s.Init {
		s.Init[i] = cloneSlice(command)
	}
	s.Files, s.SecretFiles = cloneMap(s.Files), cloneMap(s.SecretFiles)
	s.User, s.Needs = clonePointer(s.User), cloneSlice(s.Needs)
	s.Ports = cloneSlice(s.Ports)
	s.Readiness = cloneProbe(s.Readiness)
	s.Liveness = cloneProbe(s.Liveness)
	s.Storage = cloneMap(s.Storage)
	for name, storage := range s.Storage {
		storage.Attributes = cloneMap(storage.Attributes)
		storage.Import = cloneSlice(storage.Import)
		s.Storage[name] = storage
	}
	if s.Operator != nil {
		operator := *s.Operator
		operator.Command, operator.Args = cloneSlice(operator.Command), cloneSlice(operator.Args)
		operator.Env = cloneMap(operator.Env)
		operator.SecretEnv = cloneMap(operator.SecretEnv)
		s.Operator = &operator
	}
	return s
}

func cloneProbe(probe *Probe) *Probe {
	if probe == nil {
		return nil
	}
	p := *probe
	p.Command = cloneSlice(p.Command)
	return &p
}

// Clone copies an exposure, which may be nil.
func (e *Exposure) Clone() *Exposure {
	if e = clonePointer(e); e == nil {
		return nil
	}
	e.Ports = cloneSlice(e.Ports)
	e.Sources = cloneSlice(e.Sources)
	e.Annotations = cloneMap(e.Annotations)
	e.Options = cloneMap(e.Options)
	return e
}

// Clone copies a status.
func (s Status) Clone() Status {
	s.Data = cloneMap(s.Data)
	return s
}

// Clone copies a unit.
func (u Unit) Clone() Unit {
	u.Ports, u.Status, u.Filesystems = cloneSlice(u.Ports), u.Status.Clone(), cloneSlice(u.Filesystems)
	for i := range u.Filesystems {
		f := &u.Filesystems[i]
		f.Status, f.Volume.Status = f.Status.Clone(), f.Volume.Status.Clone()
	}
	return u
}

// CloneUnits copies units.
func CloneUnits(units []Unit) []Unit {
	units = cloneSlice(units)
	for i := range units {
		units[i] = units[i].Clone()
	}
	return units
}

// Clone copies a report.
func (r WorkloadReport) Clone() WorkloadReport {
	r.Status = r.Status.Clone()
	r.Units = CloneUnits(r.Units)
	r.Addresses = cloneSlice(r.Addresses)
	r.Operator = r.Operator.Clone()
	return r
}

// Clone copies a report.
func (r FirewallReport) Clone() FirewallReport {
	r.Status = r.Status.Clone()
	r.Endpoints = cloneSlice(r.Endpoints)
	return r
}

// Clone copies a storage record.
func (s Storage) Clone() Storage {
	s.Request.Attributes = cloneMap(s.Request.Attributes)
	s.Holds = cloneSlice(s.Holds)
	s.Info = clonePointer(s.Info)
	s.Status = s.Status.Clone()
	s.Attachments = cloneSlice(s.Attachments)
	for i := range s.Attachments {
		a := &s.Attachments[i]
		a.Holds, a.Info = cloneSlice(a.Holds), clonePointer(a.Info)
	}
	return s
}

func clonePointer[V any](p *V) *V {
	if p == nil {
		return nil
	}
	return new(*p)
}

// Clone copies provisioning info, which may be nil. The copy's
// addresses are sorted and distinct, since nothing else about them matters.
func (o *OperatorInfo) Clone() *OperatorInfo {
	if o = clonePointer(o); o != nil {
		o.APIAddresses = slices.Compact(slices.Sorted(slices.Values(o.APIAddresses)))
	}
	return o
}

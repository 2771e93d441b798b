package brokertest

import (
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
)

// Objects is a copy of what a [Fake] holds under one name.
type Objects struct {
	// Workload is nil if there is none, and Status is then zero.
	Workload *broker.Workload
	Status   broker.WorkloadStatus
	// UnitSpecs has the spec that each of Status.Units was started with, in the same order.
	UnitSpecs []state.Spec
	// Exposure is nil if there is none. Its annotations include those of others.
	Exposure  *broker.Exposure
	Endpoints []state.Endpoint
	// OpenPorts has the exposure's ports, with the targets that they forward to.
	OpenPorts []state.ExposedPort
	// Successes counts the times that a job of this name has run to its end.
	Successes int
}

// Inspect returns what the cloud truly holds, whatever its faults and conditions.
func (f *Fake) Inspect(application string) Objects {
	f.mu.Lock()
	defer f.mu.Unlock()
	objects := Objects{Successes: f.successes[application]}
	if w := f.workloads.byName[application]; w != nil {
		objects.Workload, objects.Status = new(cloneWorkload(w.want)), w.status()
		for _, u := range w.units {
			if u.ID != "" {
				objects.UnitSpecs = append(objects.UnitSpecs, *u.template.spec.Clone())
			}
		}
	}
	if e := f.exposures.byName[application]; e != nil {
		objects.Exposure, objects.Endpoints = new(cloneExposure(e.want)), e.status().Endpoints
		objects.OpenPorts = slices.Clone(e.open)
		if e.foreign != nil {
			objects.Exposure.Annotations = maps.Clone(e.foreign)
			maps.Copy(objects.Exposure.Annotations, e.want.Annotations)
		}
	}
	return objects
}

// Applications returns the names that have a workload or an exposure, in order.
func (f *Fake) Applications() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.names()
}

func (f *Fake) names() []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(f.workloads.byName)), maps.Keys(f.exposures.byName))
	slices.Sort(names)
	return slices.Compact(names)
}

// Reachable reports whether a running unit would answer a client at an endpoint:
// one of an exposure's, or a unit's own address and port.
func (f *Fake) Reachable(from netip.Addr, to state.Endpoint) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if to.URL == "" {
		to.Port.Protocol = to.Port.Protocol.OrTCP()
	}
	if id, ok := strings.CutSuffix(to.Address, unitDomain); ok {
		return f.unitAnswers(id, to.Port)
	}
	e := f.exposures.byName[strings.TrimSuffix(to.Address, publicDomain)]
	if e == nil || e.withheld {
		return false
	}
	admits := func(source netip.Prefix) bool { return source.Contains(from.Unmap()) }
	if len(e.want.Sources) > 0 && !slices.ContainsFunc(e.want.Sources, admits) {
		return false
	}
	w := f.backend(e.want)
	return w.service() != nil && slices.ContainsFunc(e.open, func(p state.ExposedPort) bool {
		return e.endpoint(p) == to && slices.ContainsFunc(w.units, func(u unit) bool {
			return u.answers(state.Port{Number: p.Target, Protocol: p.Protocol})
		})
	})
}

func (f *Fake) unitAnswers(id string, port state.Port) bool {
	hyphen := max(strings.LastIndexByte(id, '-'), 0)
	w := f.workloads.byName[id[:hyphen]]
	if w == nil {
		return false
	}
	ordinal, err := strconv.Atoi(id[hyphen+1:])
	return err == nil && ordinal < len(w.units) && w.units[ordinal].answers(port)
}

func (u unit) answers(port state.Port) bool {
	return isRunning(u.Unit) && slices.ContainsFunc(u.Ports, func(p state.Port) bool {
		return p.Number == port.Number && p.Protocol.OrTCP() == port.Protocol
	})
}

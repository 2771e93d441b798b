package metrics

import (
	"cmp"
	"maps"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

var (
	readableDesc     = prometheus.NewDesc("chandler_state_readable", "1 if State answered this scrape, and otherwise 0.", nil, nil)
	applicationsDesc = prometheus.NewDesc("chandler_applications", "Applications that have each status.", []string{"status"}, nil)
	pausedDesc       = prometheus.NewDesc("chandler_applications_paused", "Applications that are paused.", nil, nil)
	pendingDesc      = prometheus.NewDesc("chandler_applications_pending", "Applications with an edit that is waiting.", nil, nil)
	unitsDesc        = prometheus.NewDesc("chandler_units", "Units that have each status.", []string{"status"}, nil)
	restartsDesc     = prometheus.NewDesc("chandler_unit_restarts_total", "Times that a unit's program has ended and been due to start again.", nil, nil)
	storageDesc      = prometheus.NewDesc("chandler_storage", "Applications' filesystems that have each status.", []string{"status"}, nil)
	resourcesDesc    = prometheus.NewDesc("chandler_resources", "Resources of each kind that have each status.", []string{"kind", "status"}, nil)
)

// unknown stands for a report that is stale, or has a status that is not listed here.
const unknown state.StatusValue = "unknown"

// statusCounts counts by status. Its keys are fixed, so no broker can add a series.
type statusCounts struct {
	counts map[state.StatusValue]int
	// other takes any status that is not a key.
	other state.StatusValue
}

func newStatusCounts(other state.StatusValue, statuses ...state.StatusValue) statusCounts {
	t := statusCounts{counts: map[state.StatusValue]int{other: 0}, other: other}
	for _, status := range statuses {
		t.counts[status] = 0
	}
	return t
}

func (t statusCounts) add(status state.StatusValue, count int) {
	if _, listed := t.counts[status]; !listed {
		status = t.other
	}
	t.counts[status] += count
}

// newSummaryCounts has the statuses of an application or a resource.
func newSummaryCounts() statusCounts {
	return newStatusCounts(state.StatusWaiting, state.StatusActive, state.StatusBlocked, state.StatusError)
}

// counts are the values of one scrape.
type counts struct {
	applications, units, storage statusCounts
	paused, pending, restarts    int
	// resources is by kind.
	resources map[string]statusCounts
}

func newCounts() *counts {
	return &counts{
		applications: newSummaryCounts(),
		units: newStatusCounts(unknown, state.StatusAllocating, state.StatusMaintenance, state.StatusRunning, state.StatusTerminated,
			state.StatusBlocked, state.StatusError),
		storage: newStatusCounts(unknown, state.StatusPending, state.StatusAttaching, state.StatusAttached, state.StatusDetaching,
			state.StatusDetached, state.StatusGrowing, state.StatusAwaitingRestart, state.StatusBlocked, state.StatusError),
	}
}

// applicationCounter keeps the counts of applications, units and storage between reads.
type applicationCounter struct {
	total *counts
	// samples has what each application has added to total.
	samples map[state.UID]sample
}

// sample is all that is counted of one application.
type sample struct {
	status              state.StatusValue
	isPaused, isPending bool
	units, storage      []state.StatusValue
}

func newSample(app *store.ApplicationStatus) sample {
	// The summary allows for stale reports.
	s := sample{status: app.Summary.Value, isPaused: app.Workload.Paused, isPending: app.Pending}
	for _, unit := range app.Workload.Report.Units {
		s.units = append(s.units, selectStatus(unit.Status.Value, app.Workload.Report.Stale))
	}
	for _, item := range app.Storage {
		s.storage = append(s.storage, selectStatus(cmp.Or(item.Status.Value, state.StatusPending), item.Stale))
	}
	return s
}

func selectStatus(status state.StatusValue, isStale bool) state.StatusValue {
	if isStale {
		return unknown
	}
	return status
}

// addSample adds s if delta is 1, and subtracts it if delta is -1.
func (c *counts) addSample(s sample, delta int) {
	c.applications.add(s.status, delta)
	if s.isPaused {
		c.paused += delta
	}
	if s.isPending {
		c.pending += delta
	}
	for _, status := range s.units {
		c.units.add(status, delta)
	}
	for _, status := range s.storage {
		c.storage.add(status, delta)
	}
}

// update applies changes, and returns a copy of the counts.
func (a *applicationCounter) update(changes store.ApplicationChanges) *counts {
	if changes.IsComplete {
		a.total, a.samples = newCounts(), make(map[state.UID]sample, len(changes.Changed))
	}
	for _, uid := range changes.Deleted {
		a.removeSample(uid)
	}
	for i := range changes.Changed {
		app := &changes.Changed[i]
		if !changes.IsComplete { // A host's own State may leave the UIDs empty.
			a.removeSample(app.Ref.UID)
		}
		a.samples[app.Ref.UID] = newSample(app)
		a.total.addSample(a.samples[app.Ref.UID], 1)
	}
	result := *a.total
	for _, byStatus := range []*statusCounts{&result.applications, &result.units, &result.storage} {
		byStatus.counts = maps.Clone(byStatus.counts)
	}
	return &result
}

func (a *applicationCounter) removeSample(uid state.UID) {
	if previous, found := a.samples[uid]; found {
		a.total.addSample(previous, -1)
		delete(a.samples, uid)
	}
}

func countResources(all map[string]map[state.StatusValue]int, hiddenKinds []string) map[string]statusCounts {
	byKind := map[string]statusCounts{}
	for kind, byStatus := range all {
		if !slices.Contains(hiddenKinds, kind) {
			t := newSummaryCounts()
			for status, resourceCount := range byStatus {
				t.add(status, resourceCount)
			}
			byKind[kind] = t
		}
	}
	return byKind
}

func (c *counts) collect(out chan<- prometheus.Metric) {
	for desc, t := range map[*prometheus.Desc]statusCounts{applicationsDesc: c.applications, unitsDesc: c.units, storageDesc: c.storage} {
		for status, n := range t.counts {
			out <- gauge(desc, n, string(status))
		}
	}
	for kind, t := range c.resources {
		for status, resourceCount := range t.counts {
			out <- gauge(resourcesDesc, resourceCount, kind, string(status))
		}
	}
	out <- gauge(pausedDesc, c.paused)
	out <- gauge(pendingDesc, c.pending)
	out <- prometheus.MustNewConstMetric(restartsDesc, prometheus.CounterValue, float64(c.restarts))
}

func gauge(desc *prometheus.Desc, value int, labels ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
}

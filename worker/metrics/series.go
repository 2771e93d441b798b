package metrics

import (
	"maps"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/chandler-go/chandler/worker"
)

var descs []*prometheus.Desc

func describe(name, help string, labels ...string) *prometheus.Desc {
	desc := prometheus.NewDesc("chandler_"+name, help, append([]string{"worker"}, labels...), nil)
	descs = append(descs, desc)
	return desc
}

var (
	workersDesc       = describe("workers", "Workers in each state.", "state")
	restartsDesc      = describe("worker_restarts_total", "Times that a worker was started again.")
	depthDesc         = describe("queue_depth", "Keys that are ready, and wait for a slot.")
	waitDesc          = describe("queue_wait_seconds", "How long ready keys waited for a slot.")
	durationDesc      = describe("reconcile_duration_seconds", "How long attempts to reconcile a key took.")
	outcomesDesc      = describe("reconciles_total", "Attempts to reconcile a key that have ended.", "outcome")
	activeDesc        = describe("reconciles_active", "Attempts that are under way.")
	overdueDesc       = describe("reconciles_overdue", "Attempts that are ignoring their timeout.")
	knownDesc         = describe("keys_known", "Keys that a watch has named and not removed.")
	failingDesc       = describe("keys_failing", "Keys whose last attempt failed.")
	unsyncedDesc      = describe("watches_unsynced", "Watches that are down or still listing.")
	leadingDesc       = describe("leading", "Workers that lead in this process.")
	leaderDesc        = describe("leader_info", "Workers that follow, or are, the named leader.", "leader")
	watchRestartsDesc = describe("watch_restarts_total", "Times that a watch was opened again.")
)

var states = []worker.State{worker.Waiting, worker.Starting, worker.Running, worker.Restarting, worker.Stopping, worker.Stopped, worker.Failed}

// series sums the workers that share a label.
type series struct {
	// gauges are of the last report, and the rest of all so far.
	gauges
	restarts, watchRestarts, succeeded, failed uint64
	wait, duration                             histogram
	// reconciles says that one of the workers has ever reported Work.
	reconciles bool
}

type gauges struct {
	states                                           map[worker.State]int
	depth, active, overdue, known, failing, unsynced int
	// leaders counts the workers that know each leader. It is nil if none campaigns.
	leaders map[string]int
	leading int
}

// counters are one worker's, as it last reported them.
type counters struct {
	restarts int
	work     *worker.WorkReport
}

// add takes in a worker's gauges, and what its counters have grown by.
func (s *series) add(r *worker.Report, last counters) counters {
	if s.states == nil {
		s.states = map[worker.State]int{}
	}
	s.states[r.State]++
	s.restarts += growth(uint64(last.restarts), uint64(r.Restarts))
	if r.Lead != nil {
		s.addLead(*r.Lead)
	}
	work := r.Work
	if work == nil {
		return counters{restarts: r.Restarts}
	}

	s.reconciles = true
	s.depth += work.Ready
	s.active += work.Active
	s.overdue += len(work.Overdue)
	s.known += work.Known
	s.failing += work.Failing
	for _, watch := range work.Watches {
		if !watch.Synced {
			s.unsynced++
		}
	}

	before := last.work
	if before == nil || !before.Started.Equal(work.Started) {
		before = &worker.WorkReport{}
	}
	s.succeeded += growth(before.Succeeded, work.Succeeded)
	s.failed += growth(before.Failed, work.Failed)
	s.watchRestarts += growth(watchRestarts(before), watchRestarts(work))
	s.wait.add(before.QueueWait, work.QueueWait)
	s.duration.add(before.Duration, work.Duration)
	work.Failures, work.Overdue = nil, nil // They are not needed, and may be large.
	return counters{restarts: r.Restarts, work: work}
}

func (g *gauges) addLead(lead worker.LeadReport) {
	if g.leaders == nil {
		g.leaders = map[string]int{}
	}
	if lead.Leader != "" {
		g.leaders[strings.ToValidUTF8(lead.Leader, "\uFFFD")]++
	}
	if lead.Self {
		g.leading++
	}
}

// growth takes a count that has fallen to have started again from zero.
func growth[N uint64 | time.Duration](before, now N) N {
	if now < before {
		return now
	}
	return now - before
}

func watchRestarts(work *worker.WorkReport) (sum uint64) {
	for _, watch := range work.Watches {
		sum += uint64(watch.Restarts)
	}
	return sum
}

type histogram struct {
	count   uint64
	seconds float64
	buckets map[float64]uint64
}

func (h *histogram) add(before, now worker.Histogram) {
	if now.Count < before.Count || len(now.Buckets) != len(before.Buckets) {
		before = worker.Histogram{Buckets: make([]worker.Bucket, len(now.Buckets))}
	}
	if h.buckets == nil {
		h.buckets = map[float64]uint64{}
	}
	h.count += now.Count - before.Count
	h.seconds += growth(before.Sum, now.Sum).Seconds()
	for i, bucket := range now.Buckets {
		h.buckets[bucket.UpTo.Seconds()] += growth(before.Buckets[i].Count, bucket.Count)
	}
}

func (s *series) collect(name label, out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), append([]string{string(name)}, labels...)...)
	}
	counter := func(desc *prometheus.Desc, value uint64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), append([]string{string(name)}, labels...)...)
	}
	for _, state := range states {
		gauge(workersDesc, s.states[state], string(state))
	}
	counter(restartsDesc, s.restarts)
	if s.leaders != nil {
		gauge(leadingDesc, s.leading)
	}
	for leader, count := range s.leaders {
		gauge(leaderDesc, count, leader)
	}
	if !s.reconciles {
		return
	}
	gauge(depthDesc, s.depth)
	gauge(activeDesc, s.active)
	gauge(overdueDesc, s.overdue)
	gauge(knownDesc, s.known)
	gauge(failingDesc, s.failing)
	gauge(unsyncedDesc, s.unsynced)
	counter(outcomesDesc, s.succeeded, "success")
	counter(outcomesDesc, s.failed, "failure")
	counter(watchRestartsDesc, s.watchRestarts)
	// A metric is read after the lock has gone, so it gets its own buckets.
	out <- prometheus.MustNewConstHistogram(waitDesc, s.wait.count, s.wait.seconds, maps.Clone(s.wait.buckets), string(name))
	out <- prometheus.MustNewConstHistogram(durationDesc, s.duration.count, s.duration.seconds, maps.Clone(s.duration.buckets), string(name))
}

package metrics

import (
	"cmp"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/internal/tree"
)

// Config configures [New]. Only Root is required.
type Config struct {
	Root worker.Reporter

	// MaxWorkers bounds how many workers ever get a label of their own. Those
	// nearest the root go first, and the rest count as dynamic. Default 100.
	MaxWorkers int
}

// Validate returns a NotValid error that names the first bad field.
func (c Config) Validate() error {
	switch {
	case invalid.IsNil(c.Root):
		return invalid.Errorf("metrics: Root must be set")
	case c.MaxWorkers < 0:
		return invalid.Errorf("metrics: MaxWorkers must not be negative")
	}
	return nil
}

// New returns a collector for the host to register. To put two in one registry,
// give each a label with [prometheus.WrapRegistererWith].
func New(config Config) (prometheus.Collector, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	return &collector{root: config.Root, spare: cmp.Or(config.MaxWorkers, 100), series: map[label]*series{}}, nil
}

// label is a value of the label "worker".
type label string

type collector struct {
	root worker.Reporter

	// mu covers a whole scrape: an older report would look like a restart.
	mu sync.Mutex
	// spare is how many more workers may get a label of their own.
	spare  int
	series map[label]*series
	// last has the counters of each worker in the last report.
	last map[identity]counters
}

// identity tells workers apart. A group's members may share a name.
type identity struct {
	path       string
	occurrence int
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range descs {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.update(tree.Walk(c.root.Report()))
	for name, s := range c.series {
		s.collect(name, out)
	}
}

func (c *collector) update(nodes []*tree.Node) {
	for _, s := range c.series {
		s.gauges = gauges{}
	}
	seen, occurrences := make(map[identity]counters, len(nodes)), make(map[string]int, len(nodes))
	owners := make(map[*tree.Node]label, len(nodes))
	for _, n := range nodes {
		name := c.labelOf(n, owners[n.Parent])
		owners[n] = name
		if c.series[name] == nil {
			c.series[name] = &series{}
		}
		id := identity{n.Path, occurrences[n.Path]}
		occurrences[n.Path]++
		seen[id] = c.series[name].add(n.Report, c.last[id])
	}
	c.last = seen
}

const others = "*"

func (c *collector) labelOf(n *tree.Node, parent label) label {
	if strings.HasSuffix(string(parent), "/"+others) {
		return parent
	}
	own := label(strings.ToValidUTF8(n.Path, "\uFFFD"))
	switch {
	case n.InDynamic:
	case c.series[own] != nil:
		return own
	case c.spare > 0:
		c.spare--
		return own
	}
	return label(tree.Join(string(parent), others))
}

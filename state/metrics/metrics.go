package metrics

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/internal/kinds"
	"github.com/chandler-go/chandler/state/store"
)

const defaultTimeout = 3 * time.Second

// State is what the collector reads. A [store.Store] is one, and a scrape then reads only the
// applications that have changed since the last. Any other State is read in full at each scrape.
type State interface {
	Applications(context.Context) ([]store.ApplicationStatus, error)
}

// ResourceCounter is an optional interface of a [State], which adds chandler_resources. A
// [store.Store] has it.
type ResourceCounter interface {
	// CountResources returns the number of resources by kind and then by status.
	CountResources(context.Context) (map[string]map[state.StatusValue]int, error)
}

// Config configures [New]. Only State is required.
type Config struct {
	State State

	// Timeout is how long a scrape waits for State. Default 3s.
	Timeout time.Duration
	// HiddenKinds are resource kinds to leave out, such as those in which a host only stores
	// data. With no provisioner, they would count as waiting for ever.
	HiddenKinds []string
}

// Validate returns a NotValid error that names the first bad field.
func (c Config) Validate() error {
	switch {
	case invalid.IsNil(c.State):
		return invalid.Errorf("metrics: State must be set")
	case c.Timeout < 0:
		return invalid.Errorf("metrics: Timeout must not be negative")
	}
	return nil
}

// New returns a collector for the host to register. To put those of two models in one
// registry, give each a label with [prometheus.WrapRegistererWith].
//
// New reads State once, for at most Timeout, so that the count of restarts starts from
// the present. If that read fails, the count starts from the first one that succeeds.
func New(config Config) (prometheus.Collector, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	c := &collector{state: config.State, timeout: cmp.Or(config.Timeout, defaultTimeout), hiddenKinds: append(slices.Clone(config.HiddenKinds), kinds.ModelFileHistory)}
	c.waitForCounts()
	return c, nil
}

type collector struct {
	state       State
	timeout     time.Duration
	hiddenKinds []string

	mu sync.Mutex
	// current is nil unless a read is under way. Scrapes share it, so a State that hangs
	// holds one goroutine, however many of them give up on it.
	current *reading

	// These belong to the read that is under way.
	cursor       store.ApplicationCursor
	applications applicationCounter
	restarts     restartCounter
}

// reading is one read of State.
type reading struct {
	done chan struct{}
	// counts is set before done is closed, unless the read has failed.
	counts *counts
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{readableDesc, applicationsDesc, pausedDesc, pendingDesc, unitsDesc, restartsDesc, storageDesc, resourcesDesc} {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	readable := 0
	if counts := c.waitForCounts(); counts != nil {
		readable = 1
		counts.collect(out)
	}
	out <- gauge(readableDesc, readable)
}

// waitForCounts returns nil if State fails or does not answer within the timeout.
func (c *collector) waitForCounts() *counts {
	r := c.read()
	select {
	case <-r.done:
		return r.counts
	case <-time.After(c.timeout):
		return nil
	}
}

// read returns the read that is under way, or starts one.
func (c *collector) read() *reading {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == nil {
		c.current = &reading{done: make(chan struct{})}
		go c.finish(c.current)
	}
	return c.current
}

// listChanges asks only a store itself for its changes, because a State that embeds one may
// replace its Applications method.
func (c *collector) listChanges(ctx context.Context) (store.ApplicationChanges, error) {
	if records, isStore := c.state.(*store.Store); isStore {
		return records.ListApplicationChanges(ctx, c.cursor)
	}
	apps, err := c.state.Applications(ctx)
	return store.ApplicationChanges{Changed: apps, IsComplete: true}, err
}

func (c *collector) finish(r *reading) {
	ctx, cancel := context.WithTimeout(context.Background(), c.timeout)
	defer cancel()
	var resources map[string]map[state.StatusValue]int
	changes, err := c.listChanges(ctx)
	if counter, ok := c.state.(ResourceCounter); ok && err == nil {
		resources, err = counter.CountResources(ctx)
	}
	if err == nil {
		c.cursor, r.counts = changes.Next, c.applications.update(changes)
		r.counts.restarts = c.restarts.update(changes)
		r.counts.resources = countResources(resources, c.hiddenKinds)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current = nil
	close(r.done)
}

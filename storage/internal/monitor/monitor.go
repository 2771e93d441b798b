// Package monitor is a storage.Monitor for storage that is cheap to look at.
//
// It watches only what a provider has been asked about in this run, so a mount
// that a reboot took away, or that another host made, is no loss.
package monitor

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// Interval is the pause between two looks at every item.
const Interval = 3 * time.Second

// Probe fails while a part of an item is lost. It may make a few system calls.
type Probe func() error

// Monitor holds the probes of one provider's items. The zero value has none.
type Monitor struct {
	mu    sync.Mutex
	items map[state.Ref]watched
}

type watched struct {
	// parts is never changed in place, so it can be probed without the lock.
	parts   []part
	warning string
	// passes counts the calls of Check that found nothing lost.
	passes int
}

type part struct {
	name  string
	probe Probe
}

func (w watched) probe() error {
	for _, p := range w.parts {
		if err := p.probe(); err != nil {
			return err
		}
	}
	return nil
}

func (w watched) without(name string) []part {
	return slices.DeleteFunc(slices.Clone(w.parts), func(p part) bool { return p.name == name })
}

// Expect gives an item a part, or a new probe for one that it has.
func (m *Monitor) Expect(ref state.Ref, name string, probe Probe) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.items == nil {
		m.items = map[state.Ref]watched{}
	}
	w := m.items[ref]
	w.parts = slices.Clone(w.parts)
	if i := slices.IndexFunc(w.parts, func(p part) bool { return p.name == name }); i >= 0 {
		w.parts[i].probe = probe
	} else {
		w.parts = append(w.parts, part{name, probe})
	}
	m.items[ref] = w
}

// ExpectMount makes a part of the mount that is now at path.
func (m *Monitor) ExpectMount(ref state.Ref, name, path string) error {
	root, err := os.Lstat(path)
	if err != nil {
		return err
	}
	m.Expect(ref, name, func() error {
		if now, err := os.Lstat(path); err != nil || !os.SameFile(root, now) {
			return Lostf("it is no longer mounted at %s: mount it there, or restart the host", path)
		}
		return nil
	})
	return nil
}

// Lostf returns a NotFound error with just the given text.
func Lostf(format string, args ...any) error {
	return errors.WithType(fmt.Errorf(format, args...), errors.NotFound)
}

// edit does nothing to an item that has no parts, and forgets one that loses its last.
func (m *Monitor) edit(ref state.Ref, change func(*watched)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	w := m.items[ref]
	if change(&w); len(w.parts) > 0 {
		m.items[ref] = w
	} else {
		delete(m.items, ref)
	}
}

func (m *Monitor) get(ref state.Ref) watched {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.items[ref]
}

// Drop stops watching a part that is about to go.
func (m *Monitor) Drop(ref state.Ref, name string) {
	m.edit(ref, func(w *watched) { w.parts = w.without(name) })
}

// Forget stops watching an item that is about to go.
func (m *Monitor) Forget(ref state.Ref) { m.edit(ref, func(w *watched) { w.parts = nil }) }

// Warn sets an item's warning, or clears it.
func (m *Monitor) Warn(ref state.Ref, warning string) {
	m.edit(ref, func(w *watched) { w.warning = warning })
}

// Warning returns what Warn was last given.
func (m *Monitor) Warning(ref state.Ref) string { return m.get(ref).warning }

// Check fails if any of an item's probes does.
func (m *Monitor) Check(_ context.Context, item storage.Item) error {
	err := m.get(item.Ref).probe()
	if err == nil {
		m.edit(item.Ref, func(w *watched) { w.passes++ })
	}
	return err
}

// WatchItems names an item when its loss or its warning begins, changes or ends.
func (m *Monitor) WatchItems(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return reconcile.Poll(reconcile.PollConfig[state.Ref, trouble]{List: m.troubles, Interval: Interval})(ctx, sink)
}

type trouble struct {
	loss, warning string
	// passes tells a loss from the one before, if Check saw the data in between.
	passes int
}

func (m *Monitor) troubles(context.Context) (map[state.Ref]trouble, error) {
	m.mu.Lock()
	items := maps.Clone(m.items)
	m.mu.Unlock()
	troubles := map[state.Ref]trouble{}
	for ref, w := range items {
		if err := w.probe(); err != nil {
			troubles[ref] = trouble{loss: err.Error(), passes: w.passes}
		} else if w.warning != "" {
			troubles[ref] = trouble{warning: w.warning}
		}
	}
	return troubles, nil
}

package storage

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/provisioner"
	"github.com/chandler-go/chandler/internal/unwrap"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
)

// This file gives each provider a loop of its own, so that it has its own slots.

// driver serves the records of one provider.
type driver struct {
	config *Config
	// name is empty in the driver for providers that the registry lacks.
	name                 string
	filesystems, volumes *source // either may be nil
	mounter              Mounter
	findings             allFindings
	batchesWrites        bool
	// The mounter's optional interfaces are nil if it lacks them.
	mountMonitor     Monitor
	filesystemGrower FilesystemGrower
}

func newDriver(config *Config, name string, found allFindings) *driver {
	provider := config.Providers[name]
	if provider.Static {
		provider.Filesystems, provider.Volumes = static{}, static{}
	}
	d := &driver{config: config, name: name, findings: found, filesystems: newSource(provider.Filesystems), volumes: newSource(provider.Volumes)}
	d.batchesWrites = provisioner.BatchesWrites(config.State)
	if !invalid.IsNil(provider.Mounter) {
		d.mounter = provider.Mounter
		d.mountMonitor, _ = unwrap.As[Monitor](d.mounter)
		d.filesystemGrower, _ = unwrap.As[FilesystemGrower](d.mounter)
	}
	return d
}

// Each unit may have several items, so a provider has more slots than the loop's default.
const singleConcurrency, batchConcurrency = 64, 128

func (d *driver) engineConfig() provision.Config[state.Storage, struct{}] {
	c := d.config
	engine := provision.Config[state.Storage, struct{}]{
		Name: "storage", State: records{d}, Driver: d, OnOrphan: c.OnOrphan, MarksWrites: true, Idempotent: true, Tuning: c.Tuning,
	}
	engine.Backoff = slowBackoff(c.Backoff)
	if c.Filter != nil {
		engine.Filter = d.filter
	}
	for _, s := range d.sources() {
		if s.batches {
			engine.Concurrency = cmp.Or(engine.Concurrency, batchConcurrency)
		}
		if s.monitor != nil {
			engine.Watches = append(engine.Watches, s.monitor.WatchItems)
		}
	}
	engine.Concurrency = cmp.Or(engine.Concurrency, singleConcurrency)
	if d.mountMonitor != nil {
		engine.Watches = append(engine.Watches, d.mountMonitor.WatchItems)
	}
	if len(d.describers()) > 0 {
		engine.Watches = append(engine.Watches, d.watchOrphans)
	}
	return engine
}

func (d *driver) logger() *slog.Logger {
	return d.config.Logger.With("provisioner", "storage", "provider", d.name)
}

// logUnusedBatches reports the batch calls that a wrapper hides, since they cost only speed.
func (d *driver) logUnusedBatches() {
	for _, s := range d.sources() {
		if len(s.unusedBatches) > 0 {
			d.logger().Info("a source's wrapper lacks its batch calls, so single calls are used", "wrapper", fmt.Sprintf("%T", s.Source), "calls", s.unusedBatches)
		}
	}
}

func (d *driver) sources() []*source {
	return slices.DeleteFunc([]*source{d.filesystems, d.volumes}, func(s *source) bool { return s == nil })
}

// SettleTime is the longest of the provider's sources'.
func (d *driver) SettleTime() (longest time.Duration) {
	for _, s := range d.sources() {
		longest = max(longest, provision.SettleTime(s.Source))
	}
	return longest
}

const errUnknownProvider = errors.ConstError("unknown provider")

// choose returns the source for a record, and whether it is a filesystem that
// the mounter makes on one of that source's volumes.
func (d *driver) choose(item state.Storage) (_ *source, backed bool, _ error) {
	request := item.Request
	if d.name == "" {
		return nil, false, errors.WithType(fmt.Errorf("%w %q: must be one of %q",
			errUnknownProvider, request.Provider, slices.Sorted(maps.Keys(d.config.Providers))), errors.NotValid)
	}
	backed = request.Kind == state.Filesystem && (request.VolumeBacked || d.filesystems == nil)
	if item.Info != nil {
		// The provider may have learnt to make filesystems since. One that it made
		// itself may name a volume too, under another ID.
		backed = request.Kind == state.Filesystem && item.Info.Volume != "" && item.Info.Volume == item.Info.ProviderID
	}
	lacks := func(what string) error {
		return errors.WithType(fmt.Errorf("provider %q makes no %s", d.name, what), errors.NotSupported)
	}
	switch {
	case backed && d.mounter == nil:
		return nil, false, lacks("filesystems on volumes")
	case request.Kind == state.Volume && d.volumes == nil:
		return nil, false, lacks("volumes")
	case backed || request.Kind == state.Volume:
		return d.volumes, backed, nil
	case d.filesystems == nil:
		return nil, false, lacks("filesystems")
	}
	return d.filesystems, false, nil
}

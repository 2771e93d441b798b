package storage

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/provisioner"
	"github.com/chandler-go/chandler/internal/unwrap"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// State is the host's record of its storage. Package statetest checks an
// implementation.
//
// Holds are idempotent, and fail with NotFound or state.ErrNotAlive unless what
// they hold is alive. Lifting one succeeds if it, or what it held, is not there.
// The other writes fail with NotFound, and work in any life.
type State interface {
	// WatchStorage names each record, and again when its life or GrowTo changes, or an
	// attachment comes, goes or changes life. Nothing else is a change.
	WatchStorage(context.Context, reconcile.Sink[state.Ref]) error

	// Storage reads a record, never from a cache that may lag.
	Storage(ctx context.Context, storage state.Ref) (_ state.Storage, found bool, _ error)

	HoldStorage(ctx context.Context, storage state.Ref, hold state.Hold) error
	// RecordStorage sets Info. Formatted, once set, stays set.
	RecordStorage(ctx context.Context, storage state.Ref, info state.StorageInfo) error
	LiftStorageHold(ctx context.Context, storage state.Ref, hold state.Hold) error

	HoldAttachment(ctx context.Context, storage state.Ref, attachment state.UID, hold state.Hold) error
	// RecordAttachment sets the attachment's Info.
	RecordAttachment(ctx context.Context, storage state.Ref, attachment state.UID, info state.AttachmentInfo) error
	LiftAttachmentHold(ctx context.Context, storage state.Ref, attachment state.UID, hold state.Hold) error

	// ReportStorage replaces the status.
	ReportStorage(ctx context.Context, storage state.Ref, status state.Status) error
}

// Router is a State that can say cheaply which provider a record names. Without one,
// each provider's loop reads every record.
type Router interface {
	// StorageProvider returns the record's Request.Provider. It is called by the sink
	// of WatchStorage, and must not block.
	StorageProvider(storage state.Ref) (provider string, known bool)
}

// Config configures a [Provisioner]. Only State and Providers are required.
type Config struct {
	State     State
	Providers Registry

	// Scope narrows the provisioner to one application's storage, or makes it
	// serve one machine's. Default: the model's and all its applications'.
	Scope state.Scope
	// Filter picks the applications whose storage to manage, and is asked on every
	// pass. For the model's own storage it is given the zero Ref, which only one of
	// several shards may match. It has no say in cleaning up what is held.
	// Default: all.
	Filter func(context.Context, state.Ref) (bool, error)

	// OnOrphan is called each time that storage is seen which is tagged as the
	// model's and has no record. Such storage is never destroyed, and is listed
	// as a failing key in Report. It is looked for at the start, after an import and
	// every Resync. [Provisioner.Inventory] has its ID.
	OnOrphan func(state.Ref)

	// Tuning applies to each provider separately, with these differences. Concurrency is
	// also the largest batch, and defaults to 64, or 128 for a provider with batch calls.
	// Backoff.Min defaults to 2 seconds and Backoff.Max to 5 minutes.
	provision.Tuning
}

// Validate returns a NotValid error that names the first bad field.
func (c Config) Validate() error {
	if err := provisioner.ValidateRequired("storage: State", c.State); err != nil {
		return err
	}
	if len(c.Providers) == 0 {
		return invalid.Errorf("storage: Providers must not be empty")
	}
	for _, name := range slices.Sorted(maps.Keys(c.Providers)) {
		if rule := c.Providers[name].brokenRule(name); rule != "" {
			return invalid.Errorf("storage: Providers[%q] %s", name, rule)
		}
		field, provider := fmt.Sprintf("storage: Providers[%q].", name), c.Providers[name]
		if err := cmp.Or(
			unwrap.Validate(field+"Filesystems", provider.Filesystems),
			unwrap.Validate(field+"Volumes", provider.Volumes),
			unwrap.Validate(field+"Mounter", provider.Mounter),
		); err != nil {
			return err
		}
	}
	if err := c.Scope.Validate(); err != nil {
		return fmt.Errorf("storage: Scope: %w", err)
	}
	engine := newDriver(&c, "", nil).engineConfig()
	engine.Backoff = c.Backoff
	return engine.Validate()
}

func (p Provider) brokenRule(name string) string {
	hasSource := !invalid.IsNil(p.Filesystems) || !invalid.IsNil(p.Volumes)
	switch {
	case name == "":
		return "must have a name"
	case p.Static == hasSource:
		return "must either be Static or have Filesystems or Volumes"
	case !invalid.IsNil(p.Mounter) && invalid.IsNil(p.Volumes):
		return "must have Volumes for its Mounter"
	}
	return ""
}

// slowBackoff fills in delays that suit calls which take seconds themselves.
func slowBackoff(p backoff.Policy) backoff.Policy {
	if p.Max == 0 {
		p.Max = max(5*time.Minute, p.Min)
	}
	if p.Min == 0 {
		p.Min = min(2*time.Second, p.Max)
	}
	return p
}

package provision

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/provisioner"
	"github.com/chandler-go/chandler/internal/workerpath"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// Config configures a [Provisioner]. Only Name, State and Driver are required.
type Config[S, O any] struct {
	// Name labels errors and logs, and is the default for Hold.
	Name   string
	State  State[S, O]
	Driver Driver[S, O]
	// Watches name what has changed in the cloud, so that drift is undone at once.
	// [reconcile.Poll] makes one from a list call. Without one, that waits for a
	// resync.
	Watches []reconcile.Watch[state.Ref]

	// Filter picks the records to manage, and is asked on every pass. One that stops
	// matching is left as it is until it is removed. Default: all.
	Filter func(context.Context, state.Ref) (bool, error)

	// RemoveOrphans deletes what a [Finder] has and State has no record of. By
	// default that is left, and listed as a failing key in Report.
	RemoveOrphans bool
	// OnOrphan is called each time that one is found. Default: none.
	OnOrphan func(state.Ref)

	// MarksWrites says that the driver makes each write to the cloud through
	// [Pass.Write]. By default the whole of an Ensure counts as one.
	MarksWrites bool

	// Idempotent says that Ensure can be repeated at any time without making a second
	// object, and that Delete sees at once what Ensure made. That is true of a cloud
	// that lets the driver choose each object's name, and false of one that assigns IDs
	// and is searched by tag.
	//
	// By default, until a record is first active, an Ensure after an unknown outcome or
	// a restart waits for Settle. The removal of a record that has just been created
	// also settles. [Pass.Create] guards a create whether or not Idempotent is set.
	Idempotent bool

	Tuning
}

// Validate returns a NotValid error that names the first bad field.
func (c Config[S, O]) Validate() error {
	if c.Name == "" {
		return invalid.Errorf("provision: Name must be set")
	}
	if err := cmp.Or(provisioner.ValidateRequired(c.Name+": State", c.State), provisioner.ValidateRequired(c.Name+": Driver", c.Driver)); err != nil {
		return err
	}
	switch missing := slices.IndexFunc(c.Watches, func(w reconcile.Watch[state.Ref]) bool { return w == nil }); {
	case missing >= 0:
		return invalid.Errorf("%s: Watches[%d] must not be nil", c.Name, missing)
	case c.Concurrency < 0:
		return invalid.Errorf("%s: Concurrency must not be negative", c.Name)
	}
	if _, finds := broker.As[Finder](c.Driver); !finds && (c.RemoveOrphans || c.OnOrphan != nil) {
		return invalid.Errorf("%s: RemoveOrphans and OnOrphan need a Driver that is a Finder", c.Name)
	}
	if err := c.Backoff.Validate(); err != nil {
		return fmt.Errorf("%s: Backoff: %w", c.Name, err)
	}
	if err := cmp.Or(c.Hold, state.Hold(c.Name)).Validate(); err != nil {
		return fmt.Errorf("%s: Hold: %w", c.Name, err)
	}
	return nil
}

// withDefaults leaves the rest to the loop.
func (c Config[S, O]) withDefaults(node *workerpath.Node) Config[S, O] {
	c.Hold = cmp.Or(c.Hold, state.Hold(c.Name))
	c.Logger = cmp.Or(c.Logger, provisioner.NewLogger(node, c.State)).With("provisioner", c.Name)
	if c.Settle == 0 {
		c.Settle = SettleTime(c.Driver)
	}
	return c
}

// SettleTime returns the SettleTime of cloud if [broker.As] finds a broker.Settler, and else
// a minute. It is for the SettleTime method of a driver that calls such a cloud.
func SettleTime[Cloud any](cloud Cloud) time.Duration {
	if settler, ok := broker.As[broker.Settler](cloud); ok {
		return settler.SettleTime()
	}
	return time.Minute
}

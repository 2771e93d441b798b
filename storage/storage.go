package storage

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/chandler-go/chandler/internal/provisioner"
	"github.com/chandler-go/chandler/internal/workerpath"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/worker"
)

// Provisioner is the running worker. It is a [worker.Worker] and a
// [worker.Reporter].
type Provisioner struct {
	group    *worker.Group
	node     *workerpath.Node
	findings *allFindings // a pointer, so that the type is comparable
}

// unknownProvider is the name in reports of the loop for what no provider serves.
const unknownProvider = "(no provider)"

// New starts a provisioner.
func New(config Config) (*Provisioner, error) { return provisioner.New(config, start) }

func start(config Config) (*Provisioner, error) {
	config.Providers, config.Hold = maps.Clone(config.Providers), cmp.Or(config.Hold, "storage")
	group, node := worker.NewGroup(nil), &workerpath.Node{}
	config.Logger = cmp.Or(config.Logger, provisioner.NewLogger(node, config.State))
	names := append(slices.Sorted(maps.Keys(config.Providers)), "")
	found := newFindings(names)
	for _, name := range names {
		d := newDriver(&config, name, found)
		d.logUnusedBatches()
		if len(d.describers()) == 0 {
			found[name].searchEnded(nil)
		}
		loop, err := provision.New(d.engineConfig())
		if err == nil {
			err = group.Add(cmp.Or(name, unknownProvider), loop)
		}
		if err != nil {
			// If State has terminated, an earlier loop has stopped the group with the real cause.
			return nil, fmt.Errorf("provider %q: %w", name, cmp.Or(worker.Stop(group), err))
		}
	}
	return &Provisioner{group, node, &found}, nil
}

// Run runs a provisioner until ctx ends, and then returns nil. It returns earlier, with
// the error, if the State is [provision.Terminable] and fails permanently.
func Run(ctx context.Context, config Config) error { return provisioner.Run(ctx, config, New) }

// SetOwner implements [worker.Owned].
func (p *Provisioner) SetOwner(ctx context.Context) { p.node.SetOwner(ctx) }

// Kill asks the provisioner to stop. Storage is left as it is, attached or not.
func (p *Provisioner) Kill() { p.group.Kill() }

// Wait waits until the provisioner has stopped. Its result is that of [provision.Provisioner.Wait].
func (p *Provisioner) Wait() error { return p.group.Wait() }

// Report has a child for each provider, with its watches and failing items, and one
// called "(no provider)" for the records that name an unknown one.
func (p *Provisioner) Report() worker.Report { return p.group.Report() }

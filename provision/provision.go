package provision

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/internal/provisioner"
	"github.com/chandler-go/chandler/internal/workerpath"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// Provisioner is the running worker. It is a [worker.Worker] and a
// [worker.Reporter].
type Provisioner struct {
	loop *reconcile.Loop[state.Ref]
	end  func()
	node *workerpath.Node
	// flush stores unsaved outputs once, after the loop has stopped.
	flush func()
	// terminalError is set if a Terminable State has stopped the provisioner.
	terminalError atomic.Pointer[error]
}

// New starts a provisioner.
func New[S, O any](config Config[S, O]) (*Provisioner, error) {
	return provisioner.New(config, start[S, O])
}

func start[S, O any](config Config[S, O]) (*Provisioner, error) {
	life, cancel := context.WithCancel(context.Background())
	node := &workerpath.Node{}
	e := &engine[S, O]{Config: config.withDefaults(node), equal: equalFunc[O](), started: time.Now(), life: life}
	e.holder, _ = broker.As[Holder](config.State)
	e.planner, _ = broker.As[Planner[S, O]](config.Driver)
	if lossy, ok := broker.As[LossyHolder](config.State); ok {
		e.canLoseHolds = lossy.CanLoseHolds()
	}
	e.batchesWrites = provisioner.BatchesWrites(config.State)
	if e.planner == nil && e.Filter == nil {
		e.claimer, _ = config.State.(Claimer[S, O])
		e.creationHolds = provisioner.HoldAtCreation(config.State, e.Hold)
	}
	end := func() {
		if cancel(); e.creationHolds != nil {
			e.creationHolds.Stop()
		}
	}
	e.finder, _ = broker.As[Finder](config.Driver)
	e.explainer, _ = broker.As[Explainer[S, O]](config.Driver)
	e.releaser, _ = broker.As[Releaser[S, O]](config.Driver)
	_, e.trustsText = config.Driver.(provisioner.TrustedText)
	if e.Intercept != nil {
		e.interceptDriver()
	}
	watches := []reconcile.Watch[state.Ref]{e.relister.records(config.State.Watch)}
	for _, watch := range config.Watches {
		watches = append(watches, e.relister.cloud(watch))
	}
	loop, err := reconcile.New(reconcile.Config[state.Ref]{
		Watches: watches, Reconcile: e.attempt,
		Concurrency: e.Concurrency, Timeout: e.Timeout, Resync: e.Resync, Backoff: e.Backoff, Logger: e.Logger,
		ListTimeout: e.ListTimeout, RetryRate: e.RetryRate,
	})
	if err != nil {
		end()
		return nil, fmt.Errorf("%s: %w", e.Name, err)
	}
	p := &Provisioner{loop: loop, end: end, node: node, flush: sync.OnceFunc(e.flushOutputs)}
	p.stopOnTermination(life, config.State)
	return p, nil
}

// Run runs a provisioner until ctx ends, and then returns nil. It returns earlier, with
// the error, if the State is [Terminable] and fails permanently.
func Run[S, O any](ctx context.Context, config Config[S, O]) error {
	return provisioner.Run(ctx, config, New[S, O])
}

// NewChild returns a supervisor's child that has the name config.Name, and calls [Run].
func NewChild[S, O any](config Config[S, O]) worker.Child {
	return worker.Child{Name: config.Name, Run: func(ctx context.Context) error { return Run(ctx, config) }}
}

// SetOwner implements [worker.Owned].
func (p *Provisioner) SetOwner(ctx context.Context) { p.node.SetOwner(ctx) }

// Kill asks the provisioner to stop. The cloud is left as it is, and calls that this
// cuts short are not shown as failures. What they return is still stored, which delays
// Wait by up to ten seconds if State does not answer.
func (p *Provisioner) Kill() {
	p.end()
	p.loop.Kill()
}

// Wait waits until the provisioner has stopped. If a [Terminable] State has stopped it, the
// result is that State's error, marked with backoff.Permanent.
func (p *Provisioner) Wait() error {
	defer p.flush()
	err := p.loop.Wait()
	if terminalError := p.terminalError.Load(); terminalError != nil {
		return *terminalError
	}
	return err
}

// Report describes the provisioner's watches, and its failing records and orphans.
func (p *Provisioner) Report() worker.Report { return p.loop.Report() }

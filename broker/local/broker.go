//go:build linux || darwin

package local

import (
	"cmp"
	"context"
	stderrors "errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/broker/local/internal/process"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/reconcile"
)

var errStopped = fmt.Errorf("local broker: %w", worker.ErrStopped)

// Broker runs one model's applications as processes. It is a [worker.Worker] and
// a [worker.Reporter], and serves the units, firewall and model operator
// provisioners. Once it is killed,
// their calls fail with [worker.ErrStopped].
type Broker struct {
	config    Config
	inherited []string
	runner    *process.Runner
	ports     portRegistry
	life      worker.Worker

	// dying is closed by Kill. running counts the units' goroutines.
	dying   <-chan struct{}
	die     context.CancelFunc
	running unitGroup

	workloadEvents, exposureEvents, agentEvents reconcile.Hub[state.Ref]
	// agentFile makes comparing and replacing the agent's file one step.
	agentFile sync.Mutex

	// mu guards these, and all that changes in the applications, units and
	// exposures. It is never held while waiting for a process.
	mu sync.Mutex
	// Both maps are by application name: a new application waits for its predecessor.
	applications map[string]*application
	exposures    map[string]*exposure
	needs        needPorts
	routes       routeHistory
	// wanted is the sum of the applications' scales.
	wanted int
	agent  agent
	// stopPlanned says that each application knows which others to outlast.
	stopPlanned bool
}

// New starts a broker, once it has killed whatever an earlier one left running.
// The error is AlreadyExists if another broker is using the directory.
func New(config Config) (*Broker, error) {
	if err := config.Validate(); err != nil {
		return nil, backoff.Permanent(err)
	}
	config, err := config.resolved()
	if err != nil {
		return nil, err
	}
	runner, err := process.Open(process.Config{Dir: config.Dir, Owner: config.Owner, Logger: config.Logger})
	if err != nil {
		return nil, errors.Annotate(err, "local")
	}
	ctx, cancel := context.WithCancel(context.Background())
	b := &Broker{
		config: config, inherited: inheritedEnv(), runner: runner, dying: ctx.Done(), die: cancel,
		applications: map[string]*application{}, exposures: map[string]*exposure{},
	}
	b.needs.load(config)
	b.routes.load(config)
	b.revokeStaleAccess()
	b.removeFiles(b.filesRoot()) // A host that was killed has left its units'.
	b.life = worker.Go(func(ctx context.Context) error {
		<-ctx.Done()
		return b.shutDown()
	})
	return b, nil
}

// Kill closes the exposed ports and stops every unit, each with its own signal and
// grace. Those of a need go on until its dependants' have gone. The logs stay.
func (b *Broker) Kill() {
	b.die()
	b.life.Kill()
}

// Wait waits until the broker has been killed and every process has gone. It
// returns an error if one could not be killed.
func (b *Broker) Wait() error { return b.life.Wait() }

func (b *Broker) shutDown() error {
	b.workloadEvents.Close(errStopped)
	b.exposureEvents.Close(errStopped)
	b.agentEvents.Close(errStopped)

	b.mu.Lock()
	for _, e := range b.exposures {
		for _, listener := range e.listeners {
			listener.Refuse()
		}
	}
	b.planStop()
	for _, app := range slices.Collect(maps.Values(b.applications)) {
		app.advance()
	}
	b.tendAgent()
	b.mu.Unlock()
	b.running.Wait()

	// A unit's last words may still be on their way to a client.
	flushed, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	for _, e := range b.exposures {
		for _, listener := range e.listeners {
			listener.Close(flushed)
		}
	}
	b.needs.close()
	return errors.Annotate(b.runner.Close(), "local")
}

func (b *Broker) isDying() bool {
	select {
	case <-b.dying:
		return true
	default:
		return false
	}
}

// enter takes the mutex for a provisioner's call, unless it returns an error.
func (b *Broker) enter(ctx context.Context) error {
	b.mu.Lock()
	err := b.usable(ctx)
	if err != nil {
		b.mu.Unlock()
	}
	return err
}

// Report has a dynamic child for each application, and under it one for each unit.
func (b *Broker) Report() worker.Report {
	report := b.life.(worker.Reporter).Report()
	b.mu.Lock()
	defer b.mu.Unlock()
	if report.State != worker.Running && report.State != worker.Stopping {
		return report
	}
	for _, name := range slices.Sorted(maps.Keys(b.applications)) {
		report.Children = append(report.Children, b.applications[name].report())
	}
	if b.agent.unit != nil {
		agent := b.agent.unit.report("(" + agentName + ")")
		agent.Dynamic = true
		report.Children = append(report.Children, agent)
	}
	return report
}

// refs lists the applications in a map, in order of name.
func refs[V any](b *Broker, m map[string]V, refOf func(V) state.Ref) []state.Ref {
	b.mu.Lock()
	defer b.mu.Unlock()
	all := make([]state.Ref, 0, len(m))
	for _, v := range m {
		all = append(all, refOf(v))
	}
	slices.SortFunc(all, func(a, b state.Ref) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

// kindErrorf is fmt.Errorf with a kind.
func kindErrorf(kind errors.ConstError, format string, args ...any) error {
	return errors.WithType(fmt.Errorf(format, args...), kind)
}

// rootCause drops the addresses and operations around a system's error, which
// would make one failure look like many.
func rootCause(err error) error {
	for inner := err; inner != nil; inner = stderrors.Unwrap(inner) {
		err = inner
	}
	return err
}

// SettleTime implements broker.Settler. No call takes effect after it has returned,
// and units end with their host.
func (*Broker) SettleTime() time.Duration { return 0 }

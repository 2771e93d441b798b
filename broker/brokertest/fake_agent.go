package brokertest

import (
	"context"
	"net"
	"path"
	"reflect"
	"strconv"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

const agentHost = "model.agent.invalid"

// fakeModel is what the watch calls the model, since a fake is not told its own.
var fakeModel = state.Ref{UID: "fake-model", Name: "model"}

// modelAgent is what the cloud has of the model operator.
type modelAgent struct {
	// stored has no Revision if there is none.
	stored broker.AgentConfig
	// want is nil if there is no deployment. It is never changed in place.
	want    *broker.ModelOperator
	process *agentProcess
	// stale is what ModelOperator says under StaleReads.
	stale             *agentReading
	revisions, starts int
}

// agentProcess is one start of the agent.
type agentProcess struct {
	startedFor broker.ModelOperator
	// read is the configuration that it started with, and zero once it has crashed.
	read   broker.AgentConfig
	status state.Status
	// starting says that SlowStart holds it, and stopping that SlowStop does.
	starting, stopping bool
}

type agentReading struct {
	status broker.ModelOperatorStatus
	found  bool
}

func (a *modelAgent) exists() bool {
	return a.want != nil || a.process != nil || a.stored.Revision != ""
}

func (a *modelAgent) reading() agentReading {
	var status broker.ModelOperatorStatus
	switch p := a.process; {
	case p != nil && p.stopping:
		status.Status = state.Status{Value: state.StatusTerminated}
	case p != nil:
		status.Status, status.ConfigHash = p.status.Clone(), p.startedFor.ConfigHash
		status.Address = net.JoinHostPort(agentHost, strconv.Itoa(int(p.startedFor.Port)))
	case a.want != nil:
		status.Status = state.Status{Value: state.StatusAllocating, Message: "waiting for its configuration"}
	}
	return agentReading{status, a.want != nil || a.process != nil}
}

func (a *modelAgent) store(data state.Secret) {
	a.revisions++
	a.stored = broker.AgentConfig{Data: data, Revision: strconv.Itoa(a.revisions)}
}

// deploy replaces the deployment, or with nil deletes it.
func (a *modelAgent) deploy(want *broker.ModelOperator) {
	if !reflect.DeepEqual(a.want, want) {
		a.want = want
		a.stop()
	}
}

func (a *modelAgent) stop() {
	switch {
	case a.process == nil:
	case a.process.read.Revision == "":
		a.process = nil
	default:
		a.process.stopping = true
	}
}

func cloneModelOperator(want broker.ModelOperator) *broker.ModelOperator {
	want.Command = append([]string(nil), want.Command...) // Empty is the same as nil.
	return &want
}

// changeAgent makes a change, lets the agent follow as far as its conditions
// allow, and tells the watches. It reports whether anything changed.
func (f *Fake) changeAgent(change func(*modelAgent)) (changed bool) {
	a := &f.agent
	before, reading := *a, a.reading()
	change(a)

	if a.process != nil && a.process.stopping && !f.in("", SlowStop) {
		a.process = nil
	}
	if a.process == nil && a.want != nil && a.stored.Revision != "" {
		a.starts++
		a.process = &agentProcess{startedFor: *a.want, read: a.stored, status: state.Status{Value: state.StatusAllocating}, starting: true}
	}
	if p := a.process; p != nil && p.starting && !f.in("", SlowStart) {
		p.status, p.starting = state.Status{Value: state.StatusRunning}, false
	}

	if changed = *a != before || !reflect.DeepEqual(a.reading(), reading); changed {
		f.announceAgent()
	}
	return changed
}

func (f *Fake) announceAgent() {
	if f.agent.exists() {
		f.agentWatch.Changed(fakeModel)
	} else {
		f.agentWatch.Removed(fakeModel)
	}
}

// refreshAgent lets the agent catch up with its conditions.
func (f *Fake) refreshAgent() {
	a := &f.agent
	switch then, stale := a.stale, f.in("", StaleReads); {
	case stale && then == nil:
		a.stale = new(a.reading())
	case !stale && then != nil:
		if a.stale = nil; !reflect.DeepEqual(*then, a.reading()) {
			f.announceAgent()
		}
	}
	f.changeAgent(func(*modelAgent) {})
}

// writeAgent is changeAgent for a call of the broker.
func (f *Fake) writeAgent(change func(*modelAgent)) {
	if f.changeAgent(change) {
		f.writes++
	}
}

// WatchModelOperator implements modeloperator.Broker. The reference that it gives
// is the same for every model.
func (f *Fake) WatchModelOperator(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	if _, err := f.faults.Do(ctx, WatchModelOperator, "", func() (struct{}, error) { return struct{}{}, nil }); err != nil {
		return err
	}
	return f.agentWatch.Watch(ctx, sink, func() []state.Ref {
		f.mu.Lock()
		defer f.mu.Unlock()
		if !f.agent.exists() {
			return nil
		}
		return []state.Ref{fakeModel}
	})
}

// AgentConfig implements modeloperator.Broker.
func (f *Fake) AgentConfig(ctx context.Context) (_ broker.AgentConfig, found bool, _ error) {
	stored, err := locked(ctx, f, AgentConfig, state.Ref{}, func() (broker.AgentConfig, error) { return f.agent.stored, nil })
	return stored, stored.Revision != "", err
}

// StoreAgentConfig implements modeloperator.Broker.
func (f *Fake) StoreAgentConfig(ctx context.Context, config broker.AgentConfig) error {
	_, err := locked(ctx, f, StoreAgentConfig, state.Ref{}, func() (struct{}, error) {
		if config.Revision != f.agent.stored.Revision {
			return struct{}{}, kindf(broker.ErrConflict, "agent configuration: %s", broker.ErrConflict)
		}
		f.writeAgent(func(a *modelAgent) { a.store(config.Data) })
		return struct{}{}, nil
	})
	return err
}

// ModelOperator implements modeloperator.Broker. A configuration alone is not found.
func (f *Fake) ModelOperator(ctx context.Context) (_ broker.ModelOperatorStatus, found bool, _ error) {
	r, err := locked(ctx, f, ModelOperator, state.Ref{}, func() (agentReading, error) {
		if f.agent.stale == nil {
			return f.agent.reading(), nil
		}
		r := *f.agent.stale
		r.status.Status = r.status.Status.Clone()
		return r, nil
	})
	return r.status, r.found, err
}

// EnsureModelOperator implements modeloperator.Broker. The old agent stops before
// the new one starts, and none starts while no configuration is stored.
func (f *Fake) EnsureModelOperator(ctx context.Context, want broker.ModelOperator) error {
	own := cloneModelOperator(want)
	_, err := locked(ctx, f, EnsureModelOperator, state.Ref{}, func() (struct{}, error) {
		if err := validateModelOperator(own); err != nil {
			return struct{}{}, err
		}
		f.writeAgent(func(a *modelAgent) { a.deploy(own) })
		return struct{}{}, nil
	})
	return err
}

func validateModelOperator(want *broker.ModelOperator) error {
	spec := state.Spec{Image: want.Image, Pull: want.Pull, Command: want.Command, Ports: []state.Port{{Number: want.Port}}}
	if !path.IsAbs(want.DataDir) || !path.IsAbs(want.LogDir) {
		return invalid.Errorf("model operator: DataDir and LogDir must be absolute paths")
	}
	return spec.Validate()
}

// DeleteModelOperator implements modeloperator.Broker.
func (f *Fake) DeleteModelOperator(ctx context.Context) (gone bool, _ error) {
	return locked(ctx, f, DeleteModelOperator, state.Ref{}, func() (bool, error) {
		f.writeAgent(func(a *modelAgent) {
			a.deploy(nil)
			a.stored = broker.AgentConfig{}
		})
		return !f.agent.exists(), nil
	})
}

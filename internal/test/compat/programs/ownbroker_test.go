package programs

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// ownCloud is a broker of one's own, in memory. Its units run at once.
type ownCloud struct {
	model state.Model

	mu        sync.Mutex
	writes    int
	workloads map[state.Ref]ownWorkload
	exposures map[state.Ref]broker.Exposure
	// agents has a row, under the model, while there is anything of the agent.
	agents map[state.Ref]ownAgent
}

type ownWorkload struct {
	want    broker.Workload
	units   []state.Unit
	tags    map[string]string
	version int
}

type ownAgent struct {
	config     broker.AgentConfig
	deployment *broker.ModelOperator
	version    int
}

func newOwnCloud() *ownCloud {
	return &ownCloud{
		model: newModel(), workloads: map[state.Ref]ownWorkload{}, exposures: map[state.Ref]broker.Exposure{}, agents: map[state.Ref]ownAgent{},
	}
}

func (c *ownCloud) lock() (unlock func()) {
	c.mu.Lock()
	return c.mu.Unlock
}

// nameFree fails if an earlier application of the same name still has a row.
func nameFree[R any](rows map[state.Ref]R, app state.Ref) error {
	for other := range rows {
		if other.Name == app.Name && other != app {
			return errors.WithType(fmt.Errorf("%s has not gone", other), errors.NotYetAvailable)
		}
	}
	return nil
}

func deleteRow[R any](c *ownCloud, rows map[state.Ref]R, ref state.Ref) (gone bool, _ error) {
	defer c.lock()()
	if _, ok := rows[ref]; ok {
		c.writes++
		delete(rows, ref)
	}
	return true, nil
}

func (c *ownCloud) WatchWorkloads(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return poll(ctx, sink, &c.mu, c.workloads, func(w ownWorkload) int { return w.version })
}

func (c *ownCloud) Workload(_ context.Context, app state.Ref) (broker.WorkloadStatus, bool, error) {
	defer c.lock()()
	w, ok := c.workloads[app]
	status := broker.WorkloadStatus{Generation: w.want.Generation, Units: clone(w.units)}
	if len(w.want.Spec.Ports) > 0 {
		status.Addresses = []string{"10.0.0.1"}
	}
	return status, ok, nil
}

func (c *ownCloud) EnsureWorkload(_ context.Context, want broker.Workload) error {
	if err := want.Validate(); err != nil {
		return err
	}
	defer c.lock()()
	if err := nameFree(c.workloads, want.Application); err != nil {
		return err
	}
	old := c.workloads[want.Application]
	if reflect.DeepEqual(old.want, want) {
		return nil
	}
	var units []state.Unit
	if reflect.DeepEqual(old.want.Spec, want.Spec) {
		units = old.units[:min(len(old.units), want.Scale)]
	}
	for len(units) < want.Scale {
		uid := state.NewUID()
		unit := state.Unit{
			ID: string(uid), UID: uid, Ordinal: state.NoOrdinal, Address: fmt.Sprintf("10.1.%d.%d", c.writes, len(units)+1),
			Status: state.Status{Value: state.StatusRunning}, Current: true,
		}
		for _, port := range want.Spec.Ports {
			unit.Ports = append(unit.Ports, state.Port{Number: port.Number, Protocol: port.Protocol.OrTCP()})
		}
		units = append(units, unit)
	}
	c.writes++
	c.workloads[want.Application] = ownWorkload{want: clone(want), units: units, version: c.writes, tags: map[string]string{
		broker.TagController: string(c.model.ControllerUUID), broker.TagModel: string(c.model.UUID), broker.TagApplication: string(want.Application.UID),
	}}
	return nil
}

func (c *ownCloud) DeleteWorkload(_ context.Context, app state.Ref) (gone bool, _ error) {
	return deleteRow(c, c.workloads, app)
}

func (c *ownCloud) WatchExposures(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return poll(ctx, sink, &c.mu, c.exposures, func(e broker.Exposure) string { return fmt.Sprint(e, c.service(e)) })
}

// service returns the ports of an exposure's backend.
func (c *ownCloud) service(e broker.Exposure) []state.Port {
	for app, w := range c.workloads {
		if app.Name == e.Service || e.Service == "" && app == e.Application {
			return w.want.Spec.Ports
		}
	}
	return nil
}

func (c *ownCloud) Exposed(_ context.Context, app state.Ref) (bool, error) {
	defer c.lock()()
	_, ok := c.exposures[app]
	return ok, nil
}

func (c *ownCloud) EnsureExposure(_ context.Context, want broker.Exposure) (status broker.ExposureStatus, _ error) {
	if err := want.Validate(); err != nil {
		return status, err
	}
	if want.Hostname != "" || len(want.Sources) > 0 || len(want.Options) > 0 {
		return status, errors.WithType(errors.New("this cloud has only open ports"), errors.NotSupported)
	}
	defer c.lock()()
	if err := nameFree(c.exposures, want.Application); err != nil {
		return status, err
	}
	service, ports := c.service(want), slices.Clone(want.Ports)
	if len(ports) == 0 {
		for _, port := range service {
			ports = append(ports, state.ExposedPort{Number: port.Number, Protocol: port.Protocol})
		}
	}
	for _, port := range ports {
		if len(service) == 0 {
			break
		}
		if port.Target != 0 && !slices.ContainsFunc(service, func(p state.Port) bool { return p.Number == port.Target }) {
			return broker.ExposureStatus{}, errors.NotValidf("target port %d", port.Target)
		}
		status.Endpoints = append(status.Endpoints, state.Endpoint{Address: "192.0.2.1", Port: state.Port{Number: port.Number, Protocol: port.Protocol.OrTCP()}})
	}
	if len(service) == 0 {
		status.Waiting = "there is no service yet"
	}
	if !reflect.DeepEqual(c.exposures[want.Application], want) {
		c.writes++
		c.exposures[want.Application] = clone(want)
	}
	return status, nil
}

func (c *ownCloud) DeleteExposure(_ context.Context, app state.Ref) (gone bool, _ error) {
	return deleteRow(c, c.exposures, app)
}

func (c *ownCloud) WatchModelOperator(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return poll(ctx, sink, &c.mu, c.agents, func(a ownAgent) int { return a.version })
}

func (c *ownCloud) AgentConfig(context.Context) (broker.AgentConfig, bool, error) {
	defer c.lock()()
	config := c.agents[c.model.Ref()].config
	return config, config.Revision != "", nil
}

func (c *ownCloud) StoreAgentConfig(_ context.Context, config broker.AgentConfig) error {
	defer c.lock()()
	a := c.agents[c.model.Ref()]
	if config.Revision != a.config.Revision {
		return broker.ErrConflict
	}
	c.writes++
	a.config, a.version = broker.AgentConfig{Data: config.Data, Revision: fmt.Sprint(c.writes)}, c.writes
	c.agents[c.model.Ref()] = a
	return nil
}

func (c *ownCloud) ModelOperator(context.Context) (status broker.ModelOperatorStatus, found bool, _ error) {
	defer c.lock()()
	a := c.agents[c.model.Ref()]
	if a.deployment == nil {
		return status, false, nil
	}
	return broker.ModelOperatorStatus{Status: state.Status{Value: state.StatusRunning}, ConfigHash: a.deployment.ConfigHash, Address: "10.0.0.2:17071"}, true, nil
}

func (c *ownCloud) EnsureModelOperator(_ context.Context, want broker.ModelOperator) error {
	defer c.lock()()
	if a := c.agents[c.model.Ref()]; !reflect.DeepEqual(a.deployment, &want) {
		c.writes++
		a.deployment, a.version = clone(&want), c.writes
		c.agents[c.model.Ref()] = a
	}
	return nil
}

func (c *ownCloud) DeleteModelOperator(context.Context) (gone bool, _ error) {
	return deleteRow(c, c.agents, c.model.Ref())
}

// hooks are those that the suites share. exists is called under the lock.
func (c *ownCloud) hooks(exists func(state.Ref) bool) brokertest.Hooks {
	return brokertest.Hooks{
		Patience: 5 * time.Second, Quiet: 10 * pollInterval, Model: c.model,
		Writes: func() int { defer c.lock()(); return c.writes },
		Exists: func(app state.Ref) bool { defer c.lock()(); return exists(app) },
	}
}

func (c *ownCloud) reachUnit(_ context.Context, at state.Endpoint) error {
	defer c.lock()()
	for _, w := range c.workloads {
		if slices.ContainsFunc(w.units, func(u state.Unit) bool { return u.Address == at.Address && slices.Contains(u.Ports, at.Port) }) {
			return nil
		}
	}
	return errors.NotFoundf("a unit at %s", at)
}

func serverSpec() state.Spec {
	return state.Spec{Command: []string{"my-server", "$(PORT)"}, Ports: []state.Port{{Number: 8080}}}
}

func TestOwnBrokerKeepsTheUnitsContract(t *testing.T) {
	t.Parallel()
	brokertest.TestUnits(t, func(*testing.T) brokertest.UnitsHarness {
		c := newOwnCloud()
		hooks := c.hooks(func(app state.Ref) bool { return c.workloads[app].version > 0 })
		hooks.Tags = func(app state.Ref) []map[string]string {
			defer c.lock()()
			return []map[string]string{maps.Clone(c.workloads[app].tags)}
		}
		hooks.Reach = c.reachUnit
		return brokertest.UnitsHarness{Broker: c, Spec: serverSpec(), Hooks: hooks}
	})
}

func TestOwnBrokerKeepsTheFirewallContract(t *testing.T) {
	t.Parallel()
	brokertest.TestFirewall(t, func(*testing.T) brokertest.FirewallHarness {
		c, port := newOwnCloud(), uint16(20000)
		return brokertest.FirewallHarness{
			Broker: c, Units: c, Spec: serverSpec(), FreePort: func() uint16 { port++; return port },
			Hooks: c.hooks(func(app state.Ref) bool { return c.exposures[app].Application == app }),
		}
	})
}

func TestOwnBrokerKeepsTheModelOperatorContract(t *testing.T) {
	t.Parallel()
	brokertest.TestModelOperator(t, func(*testing.T) brokertest.ModelOperatorHarness {
		c := newOwnCloud()
		return brokertest.ModelOperatorHarness{
			Broker: c, Agent: broker.ModelOperator{Image: "agent:1", Port: 17071, DataDir: "/data", LogDir: "/logs"},
			Hooks: c.hooks(func(state.Ref) bool { return len(c.agents) > 0 }),
		}
	})
}
